"""The model's input `state`: a raw state's values side by side, before any encoding or scaling."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from multiagentrl.agents.deep.states import Part, Space, StateEncoder
from multiagentrl.common.errors import UsageError, require
from multiagentrl.common.terms import Array

_NO_FIXED_ROW = {
    "list": "a list that varies in length",
    "sequence": "a list that varies in length",
    "one_of": "a choice among spaces",
    "text": "free text",
}


@dataclass(frozen=True)
class Field:
    """One value of a state. A `discrete` one or a `word` is one number, which becomes `count` flags."""

    name: str
    kind: Literal["numbers", "discrete", "word", "picture"]
    shape: tuple[int, ...] = (1,)
    start: int = 0
    count: int = 0
    is_bytes: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def encoded_size(self) -> int:
        """Among the numbers that the network takes, which hold no pictures."""
        return 0 if self.kind == "picture" else self.count or self.size


class StateLayout:
    def __init__(self, encoder: StateEncoder) -> None:
        """Refuses states that no row of numbers can hold."""
        self._encoder, self.words = encoder, list(encoder.words)
        self.fields: list[Field] = []
        self._build_state = self._walk(encoder.space, "")
        # The encoder takes a lone number of no declared space also as an index.
        is_lone = [field.encoded_size for field in self.fields] == [1] and encoder.space["kind"] == "unknown"
        self.index_flags = encoder.vocabulary * is_lone
        size = self.index_flags + sum(field.encoded_size for field in self.fields)
        require(size == encoder.size, "its states are not as their declared space says")
        is_whole = len(self.fields) == 1
        self.shape = self.fields[0].shape if is_whole else (sum(field.size for field in self.fields),)

    def _walk(self, space: Space, name: str) -> Callable[[Iterator[Any]], Any]:
        """Add the fields in the encoder's order. The result builds a state from a value for each."""
        kind, own_name = space["kind"], name.removeprefix(".") or "state"
        if kind in _NO_FIXED_ROW:
            raise UsageError(
                f"its {_called(own_name)} is {_NO_FIXED_ROW[kind]}, which fits no row of numbers"
            )
        if kind == "dict":
            parts = {
                key: self._walk(space["parts"][key], f"{name}.{key}")
                for key in sorted(space["parts"], key=repr)
            }
            return lambda values: {key: build(values) for key, build in parts.items()}
        if kind == "tuple":
            items = [self._walk(part, f"{name}.{index}") for index, part in enumerate(space["parts"])]
            return lambda values: tuple(build(values) for build in items)
        if kind == "unknown":
            found = list(map(self._undeclared_field, self._parts_under(name.removeprefix("."))))
            self.fields += found
            return lambda values: [next(values) for _ in found]
        if kind == "discrete":
            self.fields.append(Field(own_name, kind, start=space["start"], count=space["count"]))
        else:
            shape, is_bytes = tuple(space["shape"]) or (1,), kind == "picture" and space["dtype"] == "uint8"
            self.fields.append(
                Field(own_name, "picture" if kind == "picture" else "numbers", shape, is_bytes=is_bytes)
            )
        return next

    def _parts_under(self, name: str) -> list[Part]:
        """What the first state showed where no space was declared."""
        encoder = self._encoder
        if not encoder.parts:  # only the size was saved
            require(not encoder.words, "its policy does not say where a state's words are")
            return [
                Part("state", "numbers", (1 if encoder.size == 1 + encoder.vocabulary else encoder.size,))
            ]
        return [part for part in encoder.parts if not name or f"{part.name}.".startswith(f"{name}.")]

    def _undeclared_field(self, part: Part) -> Field:
        require(
            part.text != "sentence", f"its {_called(part.name)} is free text, which fits no row of numbers"
        )
        if part.text:
            return Field(part.name, "word", count=self._encoder.vocabulary)
        return Field(part.name, "numbers", part.shape)

    def split(self, rows: Any) -> list[Any]:
        """Each field's columns, of an array or a tensor with a row for each state."""
        ends = np.cumsum([field.size for field in self.fields]).tolist()
        return [rows[:, end - field.size : end] for field, end in zip(self.fields, ends, strict=True)]

    def to_states(self, rows: Array) -> Array:
        """The states that these rows stand for, as a simulator would send them."""
        columns = [self._values(*pair) for pair in zip(self.fields, self.split(rows), strict=True)]
        states = (self._build_state(iter(values)) for values in zip(*columns, strict=True))
        return np.fromiter(states, object, len(rows))

    def _values(self, field: Field, columns: Array) -> list[Any]:
        if field.kind in ("numbers", "picture"):
            return list(columns.reshape(-1, *field.shape).astype(np.uint8 if field.is_bytes else np.float32))
        numbers: list[Any] = columns[:, 0].astype(int).tolist()
        return numbers if field.kind == "discrete" else [[*self.words, "\0"][place] for place in numbers]

    def describe(self) -> list[dict[str, Any]]:
        described, offset = [], 0
        for field in self.fields:
            more: dict[str, Any] = {"words": self.words} if field.kind == "word" else {}
            more |= {"start": field.start, "count": field.count} if field.kind == "discrete" else {}
            described.append(
                {"name": field.name, "kind": field.kind, "offset": offset, "shape": field.shape} | more
            )
            offset += field.size
        return described


def _called(name: str) -> str:
    return name if name == "state" else f"state's {name}"
