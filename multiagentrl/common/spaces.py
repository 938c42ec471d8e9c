"""What one agent's states look like. Learners choose their inputs from it. docs/protocol.md has each kind."""

from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

from msgspec import Meta, Struct

from multiagentrl.common.terms import Actions

_Size = Annotated[int, Meta(ge=0)]


class _Space(Struct, frozen=True, tag_field="kind", forbid_unknown_fields=True):
    pass


class UnknownSpace(_Space, frozen=True, tag="unknown"):
    """Nothing is declared, so a learner goes by the first states that it meets."""


class DiscreteSpace(_Space, frozen=True, tag="discrete"):
    """One of `count` whole numbers, from `start` on. Near numbers need not be alike."""

    count: _Size
    start: int = 0


class ArraySpace(_Space, frozen=True, tag="array"):
    shape: tuple[_Size, ...]
    dtype: str = "float32"


class TextSpace(_Space, frozen=True, tag="text"):
    pass


class DictSpace(_Space, frozen=True, tag="dict"):
    parts: "dict[Any, StateSpace]"


class TupleSpace(_Space, frozen=True, tag="tuple"):
    parts: "tuple[StateSpace, ...]"


class SequenceSpace(_Space, frozen=True, tag="sequence"):
    """Any number of items."""

    item: "StateSpace"


class OneOfSpace(_Space, frozen=True, tag="one_of"):
    """A pair: a place in `parts`, and a value of that space."""

    parts: "tuple[StateSpace, ...]"


StateSpace: TypeAlias = (
    UnknownSpace
    | DiscreteSpace
    | ArraySpace
    | TextSpace
    | DictSpace
    | TupleSpace
    | SequenceSpace
    | OneOfSpace
)


@dataclass(frozen=True)
class Spaces:
    """One agent's states and actions. Teammates whose spaces are equal are alike, and form a group."""

    state: StateSpace = UnknownSpace()  # noqa: RUF009  (it is frozen)
    actions: Actions | None = None  # None: each step lists its own legal actions
