"""Messages as maps of fields, checked against their classes' annotations."""

import dataclasses
import reprlib
import types
from collections.abc import Mapping
from typing import Any, get_args, get_origin

import numpy as np

from multiagentrl.common.errors import ProtocolError, unknown
from multiagentrl.messages import replies, requests

_KINDS = {
    int: "an integer",
    float: "a number",
    bool: "a boolean",
    str: "a string",
    bytes: "binary",
    list: "a list",
    dict: "a map",
    np.ndarray: "an array",
    type(None): "nil",
}


class Schema:
    """The fields of one message class."""

    def __init__(self, message_class: Any) -> None:
        self.message_class = message_class
        self.name: str = message_class.__name__.removesuffix("Message")
        fields = dataclasses.fields(message_class)
        self._defaults = [(field.name, field.default) for field in fields]
        self._required = [f.name for f in fields if f.default is f.default_factory is dataclasses.MISSING]
        self._kinds = {field.name: _kinds(field.type) for field in fields}

    def write(self, message: Any) -> dict[str, Any]:
        fields = {"type": self.name}
        for name, default in self._defaults:
            value = getattr(message, name)
            if value is not default:
                fields[name] = value
        return fields

    def read(self, fields: dict[str, Any]) -> Any:
        kinds = self._kinds
        try:
            for name, value in fields.items():
                allowed = kinds[name]
                if allowed and type(value) not in allowed:
                    fields[name] = _coerce(f"{self.name}.{name}", value, allowed)
            return self.message_class(**fields)
        except KeyError:  # tolerating it would hide a misspelt `truncated`
            raise ProtocolError(f"{self.name}: {unknown('field', name, kinds)}") from None
        except TypeError:
            missing = ", ".join(name for name in self._required if name not in fields)
            raise ProtocolError(f"{self.name} lacks the field {missing}") from None


def _kinds(annotation: Any) -> tuple[type, ...]:
    """The types that a field takes; none for any."""
    options = get_args(annotation) if isinstance(annotation, types.UnionType) else (annotation,)
    return tuple(kind for option in options if (kind := get_origin(option) or option) in _KINDS)


def _coerce(label: str, value: Any, allowed: tuple[type, ...]) -> Any:
    """Accept the forms that mean the same: NumPy scalars, 1 for 1.0, and any collection for a list."""
    if isinstance(value, np.generic) or (type(value) is np.ndarray and value.ndim == 0):
        value = value.item()
    if type(value) in allowed:
        return value
    if float in allowed and isinstance(value, int) and abs(value) < 2**1023:
        return float(value)
    if list in allowed and type(value) is np.ndarray:
        return value.tolist()
    if list in allowed and isinstance(value, tuple | set | frozenset):
        return as_list(value)
    expected = " or ".join(_KINDS[kind] for kind in allowed if kind is not type(None))
    raise ProtocolError(f"{label} must be {expected}, not {reprlib.repr(value)}")


def as_list(collection: Any) -> list[Any]:
    """Sets are sorted, since their order differs between processes."""
    if isinstance(collection, set | frozenset):
        return sorted(collection, key=repr)
    return collection.tolist() if isinstance(collection, np.ndarray) else list(collection)


def _schemas(module: types.ModuleType) -> dict[str, Schema]:
    schemas = (Schema(value) for name, value in vars(module).items() if name.endswith("Message"))
    return {schema.name: schema for schema in schemas}


REQUESTS = _schemas(requests)
REPLIES = _schemas(replies)
_BY_CLASS = {schema.message_class: schema for schema in (REQUESTS | REPLIES).values()}


def name_of(message: Any) -> str:
    return _BY_CLASS[type(message)].name


def write_message(message: Any) -> dict[str, Any]:
    return _BY_CLASS[type(message)].write(message)


def read_message(fields: Any, schemas: Mapping[str, Schema]) -> Any:
    if type(fields) is not dict or type(name := fields.pop("type", None)) is not str:
        raise ProtocolError(f"a message must be a map with a string `type`, not {reprlib.repr(fields)}")
    if name not in schemas:
        raise ProtocolError(unknown("message type", name, schemas))
    return schemas[name].read(fields)
