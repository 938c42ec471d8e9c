"""Turns actions into rows of numbers and back, with one class for each kind of action space."""

import itertools
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np

from multiagentrl.common import limits
from multiagentrl.common.errors import ProtocolError
from multiagentrl.common.hashing import hashable
from multiagentrl.common.terms import Array, Box, Parts
from multiagentrl.controller.columns import all_below, all_set, column

_FLAG_TYPES = frozenset({bool, int, np.bool_, np.int8, np.int64})


class MalformedActionError(Exception):
    """What the agent returned is no action at all."""

    def __init__(self, chosen: Any, wanted: str) -> None:
        super().__init__(f"chose the illegal action {chosen!r:.200}: `act` must return {wanted}")


class ActionCodec(ABC):
    """An action is a row of `shape`. The legal actions are `width` flags."""

    shape: tuple[int, ...] = ()
    dtype: type = np.float64
    width = 0

    @abstractmethod
    def to_row(self, action: Any) -> Any:
        """Raises ValueError or TypeError for what is no action."""

    @abstractmethod
    def to_actions(self, rows: Array) -> list[Any]:
        """As a reply carries them."""

    @abstractmethod
    def are_legal(self, rows: Array, flags: Array | None) -> Array | None:
        """None stands for all, in both places."""

    def flag_places(self, legal: Any) -> Sequence[int]:
        return ()

    def by_action(self, row: Array) -> dict[Any, float]:
        """A number for each flag, under its action as a key. With parts, the key is (part, value)."""
        return {}

    def read_flags(self, legal: Any, count: int) -> Array:
        """From a message that has a row of flags for each of `count` states."""
        return column("legal_actions", legal, np.bool_, (count, self.width))

    def to_reply(self, rows: Array) -> Array:
        """As the reply to records carries them."""
        return rows.astype(np.uint16) if self.dtype is np.intp else rows

    def from_reply(self, row: Any) -> Any:
        """The action itself."""
        return self.to_actions(np.array([row]))[0]

    def have_choice(self, flags: Array) -> Array:
        return np.ones(len(flags), bool)

    def checked_rows(self, chosen: Any, count: int) -> Array:
        rows = np.asarray(chosen)
        if (
            rows.shape != (count, *self.shape)
            or rows.dtype.kind not in "iuf"
            or not all_set(np.isfinite(rows))
        ):
            raise MalformedActionError(chosen, f"finite numbers, of shape {(count, *self.shape)}")
        return rows.astype(float, copy=False)


class ActionTable(ActionCodec):
    """Numbers the declared actions or, if there are none, each legal action in the order first seen."""

    dtype = np.intp

    def __init__(self, declared: Sequence[Any] | None) -> None:
        self.values: list[Any] = []
        self._places: dict[Hashable, int] = {}
        self.is_declared = False
        if declared is not None and not 0 < len(declared) == len(set(self.places(declared))):
            raise ProtocolError(f"actions must be one or more, all different: {reprlib.repr(declared)}")
        self.is_declared = declared is not None

    def find(self, action: Any) -> int | None:
        try:
            return self._places.get(hashable(action))
        except TypeError:  # an object that could never have been sent
            return None

    def places(self, actions: Sequence[Any]) -> list[int]:
        try:
            return [self._places[action] for action in actions]
        except (KeyError, TypeError):
            return list(map(self.to_row, actions))

    def to_row(self, action: Any) -> int:
        if (place := self.find(action)) is not None:
            return place
        if self.is_declared:
            declared = reprlib.repr(self.values)
            raise ProtocolError(f"{reprlib.repr(action)} is not among the declared actions {declared}")
        if self.width == limits.ACTIONS:
            raise ProtocolError(f"a team has more than the limit of {limits.ACTIONS:,} different actions")
        self._places[hashable(action)] = self.width
        self.values.append(action)
        self.width += 1
        return self.width - 1

    def truncate(self, width: int) -> None:
        """Forget the actions that were met last."""
        while self.width > width:
            self._places.popitem()
            self.values.pop()
            self.width -= 1

    def to_actions(self, rows: Array) -> list[Any]:
        return list(map(self.values.__getitem__, rows.tolist()))

    def listed(self, legal: Any) -> list[Any]:
        """Legal actions from a message, as a list of the actions themselves."""
        if type(legal) is not list:
            raise ProtocolError(f"legal actions must be a list, not {reprlib.repr(legal)}")
        if legal and type(legal[0]) in _FLAG_TYPES and self._is_mask(legal):
            raise ProtocolError(
                f"legal actions must be the actions themselves, not the flags {reprlib.repr(legal)}. "
                "A mask must be an array of booleans"
            )
        return legal

    def _is_mask(self, legal: list[Any]) -> bool:
        if not all(type(action) in _FLAG_TYPES and action in (0, 1) for action in legal):
            return False
        are_numbers = self.is_declared and type(self.values[0]) not in (bool, np.bool_)
        return len(set(legal)) < len(legal) or (are_numbers and type(legal[0]) in (bool, np.bool_))

    def flag_places(self, legal: Any) -> Sequence[int]:
        return self.places(self.listed(legal))

    def by_action(self, row: Array) -> dict[Any, float]:
        return dict(zip(self._places, row.tolist(), strict=True))

    def have_choice(self, flags: Array) -> Array:
        return np.asarray(flags @ np.ones(self.width, bool))  # far quicker than `any` on short rows

    def checked_rows(self, chosen: Any, count: int) -> Array:
        rows = np.asarray(chosen)
        if rows.shape != (count,) or rows.dtype.kind not in "iu":
            raise MalformedActionError(chosen, f"places in `actions`, of shape {(count,)}")
        rows = rows.astype(np.intp, copy=False)
        if not all_below(rows, self.width):
            stray = rows[(rows < 0) | (rows >= self.width)].item(0)
            raise MalformedActionError(stray, f"places in `actions`, from 0 to {self.width - 1}")
        return rows

    def are_legal(self, rows: Array, flags: Array | None) -> Array | None:
        return None if flags is None else flags.take(np.arange(0, flags.size, self.width) + rows)


class CombinationTable(ActionTable):
    """Lists the combinations of discrete parts, as tuples. Messages go by parts, whichever agent plays."""

    def __init__(self, declared: Sequence[Any], space: Parts) -> None:
        super().__init__(declared)
        self._parts = [ActionTable(cast(list[Any], part)) for part in space.parts]
        self._first_flags, self._flag_count = [own.start for own in space.flags], space.flags[-1].stop

    @cached_property
    def _part_places(self) -> Array:
        """For each combination, the place of each part's value."""
        by_part = zip(self._parts, zip(*self.values, strict=True), strict=True)
        return np.array([part.places(values) for part, values in by_part]).T

    def to_actions(self, rows: Array) -> list[Any]:
        return list(map(list, super().to_actions(rows)))

    def listed(self, legal: Any) -> list[Any]:
        if type(legal) is not dict:
            return super().listed(legal)
        pairs = zip(_legal_parts(legal, len(self._parts)), self._parts, strict=True)
        return list(itertools.product(*(part.values if own is None else own for own, part in pairs)))

    def read_flags(self, legal: Any, count: int) -> Array:
        by_part = column("legal_actions", legal, np.bool_, (count, self._flag_count))
        flags = np.ones((count, self.width), bool)
        for places in (self._part_places + self._first_flags).T:
            flags &= by_part[:, places]
        return flags

    def to_reply(self, rows: Array) -> Array:
        return self._part_places[rows].astype(float)

    def from_reply(self, row: Any) -> Any:
        return [part.values[int(place)] for part, place in zip(self._parts, row, strict=True)]


class BoxCodec(ActionCodec):
    def __init__(self, box: Box, replies_in_lists: bool) -> None:
        """A client that declared its bounds as lists may not read arrays."""
        self._box, self.shape, self._replies_in_lists = box, box.low.shape, replies_in_lists

    def to_row(self, action: Any) -> Array:
        return np.array(action, float).reshape(self.shape)

    def to_actions(self, rows: Array) -> list[Any]:
        return list(rows.tolist() if self._replies_in_lists else rows)

    def are_legal(self, rows: Array, flags: Array | None) -> Array:
        return self._box.holds(rows)


class PartsCodec(ActionCodec):
    """A row has each part's numbers in turn, and the flags have each discrete part's in turn."""

    def __init__(self, space: Parts, replies_in_lists: bool) -> None:
        codecs = [
            BoxCodec(p, replies_in_lists) if isinstance(p, Box) else ActionTable(p) for p in space.parts
        ]
        self._parts = list(zip(codecs, space.columns, space.flags, strict=True))
        self.shape, self.width = (space.size,), space.flags[-1].stop

    def to_row(self, action: Any) -> Array:
        try:
            return np.hstack(
                [np.ravel(codec.to_row(own)) for (codec, _, _), own in zip(self._parts, action, strict=True)]
            )
        except ProtocolError as error:
            raise ValueError(str(error)) from None

    def _split(self, rows: Array) -> list[Array]:
        return [
            rows[:, columns].astype(codec.dtype).reshape(len(rows), *codec.shape)
            for codec, columns, _ in self._parts
        ]

    def to_actions(self, rows: Array) -> list[Any]:
        by_part = [
            codec.to_actions(own) for (codec, _, _), own in zip(self._parts, self._split(rows), strict=True)
        ]
        return list(map(list, zip(*by_part, strict=True)))

    def flag_places(self, legal: Any) -> Sequence[int]:
        places: list[int] = []
        for (codec, _, flags), own in zip(self._parts, _legal_parts(legal, len(self._parts)), strict=True):
            places += (
                flags.start + at for at in (range(codec.width) if own is None else codec.flag_places(own))
            )
        return places

    def by_action(self, row: Array) -> dict[Any, float]:
        return {
            (part, value): number
            for part, (codec, _, flags) in enumerate(self._parts)
            for value, number in codec.by_action(row[flags]).items()
        }

    def have_choice(self, flags: Array) -> Array:
        return np.logical_and.reduce([codec.have_choice(flags[:, own]) for codec, _, own in self._parts])  # type: ignore[no-any-return]

    def checked_rows(self, chosen: Any, count: int) -> Array:
        rows = super().checked_rows(chosen, count)
        for (codec, _, _), own in zip(self._parts, self._split(rows), strict=True):
            codec.checked_rows(own, count)
        return rows

    def are_legal(self, rows: Array, flags: Array | None) -> Array:
        verdict = np.ones(len(rows), bool)
        for (codec, _, own_flags), own in zip(self._parts, self._split(rows), strict=True):
            if (
                are_legal := codec.are_legal(own, None if flags is None else flags[:, own_flags])
            ) is not None:
                verdict &= are_legal
        return verdict


def _legal_parts(legal: Any, count: int) -> list[Any]:
    """The legal values of each part, or None for all."""
    parts = legal.get("parts") if type(legal) is dict else None
    if type(parts) is not list or len(parts) != count:
        raise ProtocolError(
            f"legal actions must be a map whose `parts` has {count} lists, not {reprlib.repr(legal)}"
        )
    return [own if type(own) is list else None for own in parts]
