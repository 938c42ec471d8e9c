"""Holds a group's legal and chosen actions by seat, in the form that its agent takes them."""

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from multiagentrl.common import limits
from multiagentrl.common.errors import ProtocolError, require
from multiagentrl.common.hashing import hashable
from multiagentrl.common.terms import Array, Box
from multiagentrl.controller.columns import SeatTable, all_below, all_set, column
from multiagentrl.controller.declarations import Group

_FLAG_TYPES = frozenset({bool, int, np.bool_, np.int8, np.int64})


class MalformedAction(Exception):  # noqa: N818
    """What the agent returned is no action at all."""

    def __init__(self, chosen: Any, wanted: str) -> None:
        super().__init__(f"chose the illegal action {chosen!r:.200}: `act` must return {wanted}")


class ActionTable:
    """Numbers the declared actions or, if there are none, each legal action in the order first seen."""

    def __init__(self, declared: Sequence[Any] | None) -> None:
        self.values: list[Any] = []
        self._places: dict[Hashable, int] = {}
        self.is_declared = False
        if declared is not None and not 0 < len(declared) == len(set(self.places(declared))):
            raise ProtocolError(
                f"a team's actions must be one or more, all different: {reprlib.repr(declared)}"
            )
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
            return [
                self._add(action) if (place := self.find(action)) is None else place for action in actions
            ]

    def _add(self, action: Any) -> int:
        if self.is_declared:
            raise ProtocolError(
                f"{reprlib.repr(action)} is not among the declared actions {reprlib.repr(self.values)}"
            )
        if len(self.values) == limits.ACTIONS:
            raise ProtocolError(f"a team has more than the limit of {limits.ACTIONS:,} different actions")
        self._places[hashable(action)] = len(self.values)
        self.values.append(action)
        return len(self.values) - 1


class ActionStore(ABC):
    """`legal`, `last_legal` and `last_actions` are indexed by seats."""

    legal: Any
    last_legal: Any
    last_actions: Any

    def __init__(self, group: Group, table: ActionTable) -> None:
        self.table, self.space = table, group.actions
        # Until it does, every action of the table is legal in every seat.
        self.varies = self.space is None or (table.is_declared and len(table.values) > len(self.space))  # type: ignore[arg-type]
        self._has_records = group.state_dtype is not None
        self._replies_in_lists = (
            isinstance(self.space, Box) and type(group.facts["actions"]["low"]) is not np.ndarray
        )

    def set_legal(self, seats: Any, legal: Any) -> None:
        """For one seat a list. For many, a list for each, or a row of flags. None stands for all actions."""
        if isinstance(self.space, Box):
            return
        self.varies = True
        if type(seats) is int:
            self._set_listed(seats, self.space if legal is None else self._unless_flags(legal))
        elif type(legal) is list:
            if len(legal) != len(seats) or not all(row is None or type(row) is list for row in legal):
                raise ProtocolError(f"legal_actions must hold a list for each of the {len(seats)} states")
            for seat, row in zip(seats.tolist(), legal, strict=True):
                self.set_legal(seat, row)
        else:
            shape = (len(seats), len(self.table.values))
            self._set_flags(seats, None if legal is None else column("legal_actions", legal, np.bool_, shape))

    def _unless_flags(self, legal: list[Any]) -> list[Any]:
        if (
            legal
            and type(legal[0]) in _FLAG_TYPES
            and all(type(a) in _FLAG_TYPES and a in (0, 1) for a in legal)
        ):
            are_numbers = self.table.is_declared and type(self.table.values[0]) not in (bool, np.bool_)
            if len(set(legal)) < len(legal) or (are_numbers and type(legal[0]) in (bool, np.bool_)):
                raise ProtocolError(
                    f"legal actions must be the actions themselves, not the flags {reprlib.repr(legal)}"
                )
        return legal

    @abstractmethod
    def _set_listed(self, seat: int, actions: Any) -> None: ...

    @abstractmethod
    def _set_flags(self, seats: Array, flags: Array | None) -> None: ...

    @abstractmethod
    def dead_ends(self, seats: Any) -> Sequence[int]:
        """The seats that have no legal action."""

    @abstractmethod
    def set_executed(self, seat: int, action: Any) -> None: ...

    @abstractmethod
    def check(self, chosen: Any, legal: Any) -> tuple[Any, Any, Any]:
        """The actions as stored, the same for the reply, and True or else a flag for each that is legal."""

    def places(self, actions: Any) -> list[int]:
        return self.table.places(actions)

    def listed(self, seat: int) -> Any:
        return self.legal[seat]


class ActionValues(ActionStore):
    """For ordinary agents, one seat at a time: the actions themselves, in the simulator's own order."""

    def __init__(self, group: Group, table: ActionTable, seat_count: int) -> None:
        super().__init__(group, table)
        self.legal, self.last_legal, self.last_actions = ([self.space or []] * seat_count for _ in range(3))

    def _set_listed(self, seat: int, actions: Any) -> None:
        if self.table.is_declared and actions is not self.space:
            self.table.places(actions)  # refuses one that was not declared
        self.legal[seat] = actions or []

    def _set_flags(self, seats: Array, flags: Array | None) -> None:
        for row, seat in enumerate(seats.tolist()):
            self.legal[seat] = (
                (self.space or []) if flags is None else list(compress(self.table.values, flags[row]))
            )

    def dead_ends(self, seats: Any) -> Sequence[int]:
        return [seat for seat in ([seats] if type(seats) is int else seats.tolist()) if not self.legal[seat]]

    def set_executed(self, seat: int, action: Any) -> None:
        self.last_actions[seat] = action

    def check(self, chosen: Any, legal: Any) -> tuple[Any, Any, Any]:
        try:
            action, is_legal = legal[legal.index(chosen)], True  # the simulator's own, as 1 for np.int64(1)
        except (ValueError, AttributeError, TypeError):
            if isinstance(legal, Box):
                point = _points(np.asarray(chosen, object).reshape(1, -1), legal, 1)
                action = point[0].tolist() if self._replies_in_lists else point[0]
                return action, action, bool(legal.holds(point)[0])
            key = hashable(chosen)  # it may be an array, or a tuple for a list
            matches = [action for action in legal if hashable(action) == key]
            action, is_legal = matches[0] if matches else chosen, bool(matches)
        if not self._has_records:
            return action, action, is_legal
        if (place := self.table.find(action)) is None:
            raise MalformedAction(chosen, f"one of {reprlib.repr(self.table.values)}")
        return action, place, is_legal


class ActionColumns(ActionStore):
    """For a BatchAgent: a flag for each legal action, and chosen actions as places or as points in a Box."""

    def __init__(self, group: Group, table: ActionTable, seat_count: int) -> None:
        super().__init__(group, table)
        self._seat_count, space = seat_count, self.space
        self.legal, self.last_legal = (SeatTable(seat_count, (bool, (1,))) for _ in range(2))
        self.last_actions = (
            np.zeros((seat_count, *space.low.shape))
            if isinstance(space, Box)
            else np.zeros(seat_count, np.intp)
        )
        self.widen()
        if space is not None and not isinstance(space, Box):
            self._set_flags(np.arange(seat_count), None)

    def widen(self) -> None:
        """Give each action in the table a column."""
        needed = len(self.table.values) * self._seat_count
        require(
            needed <= limits.TABLE_BYTES, f"the legal actions would need {needed:,} bytes: lower --parallel"
        )
        self.legal.resize(len(self.table.values))
        self.last_legal.resize(len(self.table.values))

    def places(self, actions: Any) -> list[int]:
        places = self.table.places(actions)
        if len(self.table.values) > self.legal.array.shape[1]:
            self.widen()
        return places

    def _set_listed(self, seat: int, actions: Any) -> None:
        places = self.places(actions or ())
        flags = self.legal.array[seat]
        flags.fill(False)
        flags.put(places, True)

    def _set_flags(self, seats: Array, flags: Array | None) -> None:
        if flags is None:
            self._set_listed(seats.item(0), self.space)
            self.legal.array[seats] = self.legal.array[seats[0]]
        else:
            self.legal[seats] = flags

    def dead_ends(self, seats: Any) -> Sequence[int]:
        legal = self.legal[seats]
        if type(seats) is int:
            return () if np.count_nonzero(legal) else [seats]
        has_choice = legal @ np.ones(legal.shape[1], bool)  # far quicker than `any` on short rows
        return () if all_set(has_choice) else seats[~has_choice].tolist()

    def set_executed(self, seat: int, action: Any) -> None:
        try:
            self.last_actions[seat] = action if isinstance(self.space, Box) else self.places([action])[0]
        except (TypeError, ValueError):
            raise ProtocolError(f"the executed action {action!r:.100} does not fit the team's Box") from None

    def check(self, chosen: Any, legal: Any) -> tuple[Any, Any, Any]:
        actions, (count, width) = np.asarray(chosen), legal.shape
        if isinstance(box := self.space, Box):
            if actions.shape != (count, *box.low.shape):
                raise MalformedAction(chosen, f"numbers, of shape {(count, *box.low.shape)}")
            points = _points(actions, box, count)
            replies = (
                points if self._has_records else points.tolist() if self._replies_in_lists else list(points)
            )
            return points, replies, all_set(is_inside := box.holds(points)) or is_inside
        if actions.shape != (count,) or actions.dtype.kind not in "iu":
            raise MalformedAction(chosen, f"places in `actions`, of shape {(count,)}")
        actions = actions.astype(np.intp, copy=False)
        if not all_below(actions, width):
            raise MalformedAction(
                actions[(actions < 0) | (actions >= width)].item(0),
                f"places in `actions`, from 0 to {width - 1}",
            )
        is_legal: Any = not self.varies or legal.take(np.arange(0, count * width, width) + actions)
        replies = (
            actions.astype(np.uint16)
            if self._has_records
            else list(map(self.table.values.__getitem__, actions.tolist()))
        )
        return actions, replies, is_legal is True or all_set(is_legal) or is_legal

    def listed(self, seat: int) -> Any:
        return (
            self.space if isinstance(self.space, Box) else list(compress(self.table.values, self.legal[seat]))
        )


def _points(actions: Array, box: Box, count: int) -> Array:
    try:
        points = actions.astype(float).reshape(count, *box.low.shape)
    except (TypeError, ValueError):
        points = np.array(np.nan)
    if not all_set(np.isfinite(points)):
        raise MalformedAction(actions.tolist(), f"finite numbers in the shape of {box}")
    return points
