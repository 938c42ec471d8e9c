"""Reads a message from a map of fields: strictly by msgspec, or else mending what other languages send."""

import reprlib
import types
from collections.abc import Mapping
from typing import Any, get_args, get_origin

import msgspec
import numpy as np

from multiagentrl.common.errors import ProtocolError, unknown
from multiagentrl.messages import replies, requests

_KINDS = {int: "an integer", float: "a number", bool: "a boolean", str: "a string", bytes: "binary"}
_KINDS |= {list: "a list", dict: "a map"}


def _classes(module: types.ModuleType) -> dict[str, Any]:
    found = {name.removesuffix("Message"): kind for name, kind in vars(module).items() if "Message" in name}
    return {name: kind for name, kind in found.items() if name}


REQUESTS, REPLIES = _classes(requests), _classes(replies)


def name_of(message: Any) -> str:
    return str(message.__struct_config__.tag)


def read_message(fields: Any, classes: Mapping[str, Any]) -> Any:
    try:
        return msgspec.convert(fields, classes[fields["type"]])
    except (msgspec.ValidationError, LookupError, TypeError):
        return read_leniently(fields, classes)


def read_leniently(fields: Any, classes: Mapping[str, Any]) -> Any:
    """Takes nil for an absent field, and any form of a value whose meaning is plain.

    Else says what is wrong.
    """
    if type(fields) is not dict or type(name := fields.pop("type", None)) is not str:
        raise ProtocolError(f"a message must be a map with a string `type`, not {reprlib.repr(fields)}")
    if name not in classes:
        raise ProtocolError(unknown("message type", name, classes))
    known = {field.encode_name: field for field in msgspec.structs.fields(classes[name])}
    if strange := [key for key in fields if key not in known]:
        raise ProtocolError(f"{name}: {unknown('field', strange[0], known)}")
    if missing := [key for key, field in known.items() if field.required and key not in fields]:
        raise ProtocolError(f"{name} lacks the field {', '.join(missing)}")
    given = {key: value for key, value in fields.items() if value is not None or known[key].required}
    return classes[name](
        **{known[key].name: _convert(f"{name}.{key}", value, known[key].type) for key, value in given.items()}
    )


def _convert(label: str, value: Any, annotation: Any) -> Any:
    forms = [value]
    if isinstance(value, np.generic | np.ndarray):
        forms.append(value.tolist())
    if isinstance(plain := forms[-1], int | float):
        forms += [whole(plain + 0), *([bool(plain)] if plain in (0, 1) else [])]
    elif isinstance(plain, list | dict) and not plain:  # Lua and PHP cannot tell the two apart
        forms += [[], {}]
    for form in forms:
        try:
            return msgspec.convert(form, annotation)
        except msgspec.ValidationError as error:
            reason = str(error)
    while hasattr(annotation, "__metadata__"):
        annotation = annotation.__origin__
    options = get_args(annotation) if isinstance(annotation, types.UnionType) else (annotation,)
    kinds = [kind for option in options if (kind := get_origin(option) or option) in _KINDS]
    if type(value) in kinds:
        raise ProtocolError(f"{label} is not valid: {reason}")
    raise ProtocolError(
        f"{label} must be {' or '.join(map(_KINDS.__getitem__, kinds))}, not {reprlib.repr(value)}"
    )


def whole(number: Any) -> Any:
    """An integer for a number such as 2.0, since some languages have no other kind."""
    return int(number) if isinstance(number, float) and number % 1 == 0 else number


def as_list(collection: Any) -> list[Any]:
    """Sets are sorted, since their order differs between processes."""
    if isinstance(collection, set | frozenset):
        return sorted(collection, key=repr)
    return collection.tolist() if isinstance(collection, np.ndarray) else list(collection)
