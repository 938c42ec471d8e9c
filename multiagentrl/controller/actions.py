"""Turns legal and chosen actions into the columns that an agent takes, and back.

There is one codec for each kind of action space. As they arrive, legal actions are None for all, a row of
flags for each state, or a column of objects that are each None, a row of flags or what a State holds.
"""

import itertools
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from functools import cached_property, lru_cache
from typing import Any, cast

import numpy as np

from multiagentrl.common import limits
from multiagentrl.common.errors import ProtocolError
from multiagentrl.common.hashing import hashable
from multiagentrl.common.terms import Actions, Array, Box, Parts
from multiagentrl.controller.columns import all_below, all_set, column, lone
from multiagentrl.messages.spaces import write_actions

_FLAG_TYPES = frozenset({bool, int, np.bool_, np.int8, np.int64})


class MalformedActionError(Exception):
    """What the agent returned is no action at all."""

    def __init__(self, chosen: Any, wanted: str, row: int | None = None) -> None:
        super().__init__(f"chose the illegal action {chosen!r:.200}: `act` must return {wanted}")
        self.row = row


class ActionCodec(ABC):
    """An action is a row of `shape`. The legal actions are `width` flags."""

    shape: tuple[int, ...] = ()
    dtype: type = np.float64
    width = 0
    usual: Array | None = None  # the flags of a state that gives none, unless those are all set

    @abstractmethod
    def to_row(self, action: Any) -> Any:
        """Raises ValueError or TypeError for what is no action."""

    @abstractmethod
    def to_actions(self, rows: Array) -> list[Any]:
        """As a reply carries them."""

    @abstractmethod
    def are_legal(self, rows: Array, flags: Array | None) -> Array | None:
        """None stands for all, in both places."""

    @abstractmethod
    def allowed_by(self, flags: Array) -> Any:
        """One state's legal actions, as ordinary values."""

    def flag_places(self, legal: Any) -> Sequence[int]:
        return ()

    def by_action(self, row: Array) -> dict[Any, float]:
        """A number for each flag, under its action as a key. With parts, the key is (part, value)."""
        return {}

    def read_flags(self, legal: Any, count: int) -> Array:
        """From a message that has a row of flags for each of `count` states."""
        return column("legal_actions", legal, np.bool_, (count, self.width))

    def read_legal(self, legal: Array | None, count: int) -> Array:
        """The column that the agent is given."""
        if legal is not None and legal.ndim == 2:
            return self.read_flags(legal, count)
        if legal is None:
            flags = np.empty((count, self.width), bool)
            flags[:] = True if self.usual is None else self._usual_flags()
            return flags
        places = list(map(self._places_in, legal.tolist()))  # first, since it may add actions
        flags = np.zeros((count, self.width), bool)
        for row, own in enumerate(places):
            flags[row].put(own, True)
        return flags

    def _usual_flags(self) -> Array:
        return np.isin(np.arange(self.width), cast(Array, self.usual))

    def _places_in(self, legal: Any) -> Any:
        if legal is None:
            return range(self.width) if self.usual is None else self.usual
        if type(legal) is np.ndarray:
            return self.read_flags(legal[None], 1)[0].nonzero()[0]
        return self.flag_places(legal)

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

    def check(self, chosen: Any, count: int, legal: Array | None) -> tuple[Array, Array | None]:
        """What the agent chose as a column, and whether each action is legal. None stands for all."""
        rows = self.checked_rows(chosen, count)
        return rows, self.are_legal(rows, legal)


class ActionTable(ActionCodec):
    """Numbers the declared actions or, if there are none, each legal action in the order first seen."""

    dtype = np.intp

    def __init__(self, declared: Sequence[Any] | None) -> None:
        self.values: list[Any] = []
        self._places: dict[Hashable, int] = {}
        self.is_declared = False
        if declared is None:
            self.usual = np.empty(0, np.intp)
        elif not 0 < len(declared) == len(set(self.places(declared))):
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

    def allowed_by(self, flags: Array) -> list[Any]:
        return list(itertools.compress(self.values, flags.tolist()))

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
        return np.asarray(flags @ _all_flags(self.width))  # far quicker than `any` on short rows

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

    def read_legal(self, legal: Array | None, count: int) -> Array:
        return np.empty((count, 0), bool)

    def to_row(self, action: Any) -> Array:
        return np.array(action, float).reshape(self.shape)

    def to_actions(self, rows: Array) -> list[Any]:
        return list(rows.tolist() if self._replies_in_lists else rows)

    def are_legal(self, rows: Array, flags: Array | None) -> Array:
        return self._box.holds(rows)

    def allowed_by(self, flags: Array) -> Box:
        return self._box


class PartsCodec(ActionCodec):
    """A row has each part's numbers in turn, and the flags have each discrete part's in turn."""

    def __init__(self, space: Parts, replies_in_lists: bool) -> None:
        codecs = [
            BoxCodec(p, replies_in_lists) if isinstance(p, Box) else ActionTable(p) for p in space.parts
        ]
        self._space, self._parts = space, list(zip(codecs, space.columns, space.flags, strict=True))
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

    def allowed_by(self, flags: Array) -> Parts:
        return self._space.allowed_by(flags)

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


class PlainValues(ActionCodec):
    """For ordinary agents: columns of the actions themselves, the legal ones in the simulator's order."""

    dtype = object

    def __init__(self, space: Actions | None, numbers: ActionCodec, replies_in_rows: bool) -> None:
        """`numbers` is the codec that a BatchAgent would have."""
        self._space, self._numbers = space or [], numbers
        self.usual = numbers.usual
        self._are_replies = type(numbers) is ActionTable and not replies_in_rows

    def read_legal(self, legal: Array | None, count: int) -> Array:
        rows = np.empty(count, object)
        if legal is None or isinstance(self._space, Box):
            rows.fill(self._space)
        elif legal.ndim == 2:
            flags = self._numbers.read_flags(legal, count)
            for row, has_choice in enumerate(self._numbers.have_choice(flags).tolist()):
                rows[row] = self._numbers.allowed_by(flags[row]) if has_choice else []
        else:
            for row, own in enumerate(legal.tolist()):
                rows[row] = self._space if own is None else self._listed(own)
        return rows

    def _listed(self, legal: Any) -> Any:
        numbers = self._numbers
        if not isinstance(numbers, ActionTable) or type(legal) is np.ndarray:
            flags = numbers.read_legal(lone(legal), 1)
            return numbers.allowed_by(flags[0]) if numbers.have_choice(flags)[0] else []
        listed = numbers.listed(legal)
        if numbers.is_declared:
            numbers.places(listed)  # refuses one that was not declared
        return listed

    def have_choice(self, flags: Array) -> Array:
        return flags.astype(bool)

    def allowed_by(self, flags: Any) -> Any:
        return flags

    def to_row(self, action: Any) -> Any:
        return action

    def check(self, chosen: Any, count: int, legal: Array | None) -> tuple[Array, Array | None]:
        rows, are_legal = np.empty(count, object), None
        for row, action in enumerate(chosen):
            try:
                rows[row], is_legal = self._check(action, self._space if legal is None else legal[row])
            except (TypeError, ValueError, ProtocolError, MalformedActionError):
                raise MalformedActionError(action, f"one of {self._space!r:.500}", row) from None
            if not is_legal:
                are_legal = np.ones(count, bool) if are_legal is None else are_legal
                are_legal[row] = False
        return rows, are_legal

    def _check(self, chosen: Any, legal: Any) -> tuple[Any, bool]:
        numbers = self._numbers
        if type(legal) is not list:
            flags = None if legal is self._space else numbers.read_legal(lone(write_actions(legal)), 1)
            rows, are_legal = numbers.check([numbers.to_row(chosen)], 1, flags)
            return numbers.to_actions(rows)[0], bool(are_legal)
        try:
            return legal[legal.index(chosen)], True  # the simulator's own value, such as 1 for np.int64(1)
        except ValueError:  # it may be an array, or a tuple for a list
            if matches := [action for action in legal if hashable(action) == hashable(chosen)]:
                return matches[0], True
        if not self._are_replies:
            numbers.to_row(chosen)  # refuses what no reply could carry
        return chosen, False

    def are_legal(self, rows: Array, flags: Array | None) -> Array | None:
        return self.check(rows, len(rows), flags)[1]

    def to_actions(self, rows: Array) -> list[Any]:
        return list(map(list, rows)) if type(self._numbers) is CombinationTable else rows.tolist()

    def to_reply(self, rows: Array) -> Array:
        numbers = self._numbers
        return numbers.to_reply(np.array(list(map(numbers.to_row, rows)), numbers.dtype))

    def from_reply(self, row: Any) -> Any:
        return self._numbers.from_reply(row)


@lru_cache(maxsize=64)
def _all_flags(width: int) -> Array:
    return np.ones(width, bool)


def _legal_parts(legal: Any, count: int) -> list[Any]:
    """The legal values of each part, or None for all."""
    parts = legal.get("parts") if type(legal) is dict else None
    if type(parts) is not list or len(parts) != count:
        raise ProtocolError(
            f"legal actions must be a map whose `parts` has {count} lists, not {reprlib.repr(legal)}"
        )
    return [own if type(own) is list else None for own in parts]
