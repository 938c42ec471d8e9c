"""Holds a group's legal and chosen actions by seat, in the form that its agent takes them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from multiagentrl.common import limits
from multiagentrl.common.errors import ProtocolError, require
from multiagentrl.common.hashing import hashable
from multiagentrl.common.terms import Actions, Array, Box, Parts
from multiagentrl.controller.action_codecs import (
    ActionCodec,
    ActionTable,
    CombinationTable,
    MalformedActionError,
)
from multiagentrl.controller.columns import SeatTable, all_set


class ActionStore(ABC):
    """`legal`, `last_legal` and `last_actions` are indexed by seats."""

    legal: Any
    last_legal: Any
    last_actions: Any

    def __init__(
        self, space: Actions | None, codec: ActionCodec, seat_count: int, replies_in_rows: bool
    ) -> None:
        """States that come as records are answered by rows of numbers, and not by the actions themselves."""
        self.space, self.codec = space, codec
        self._seat_count, self._replies_in_rows = seat_count, replies_in_rows
        # Until it does, every action that the codec knows is legal in every seat.
        self.varies = space is None or (isinstance(space, Sequence) and len(space) < codec.width)
        self._allocate()

    @abstractmethod
    def _allocate(self) -> None: ...

    def set_legal(self, seats: Any, legal: Any) -> None:
        """For one seat, its legal actions. For many, a list of those or a row of flags each. None is all."""
        if isinstance(self.space, Box):
            return
        self.varies = True
        if type(seats) is int:
            self._set_listed(seats, legal)
        elif type(legal) is list and not (legal and type(legal[0]) is list and self._are_flags(legal[0])):
            if len(legal) != len(seats):
                raise ProtocolError(f"legal_actions must hold a list for each of the {len(seats)} states")
            for seat, own in zip(seats.tolist(), legal, strict=True):
                self._set_listed(seat, own)
        elif legal is None:
            self._set_listed(seats.item(0), None)
            self._set_alike(seats)
        else:
            self._set_flags(seats, self.codec.read_flags(legal, len(seats)))

    def _are_flags(self, row: list[Any]) -> bool:
        """A list of booleans stands for an array of flags, unless the actions are booleans themselves."""
        first_action = self.space[0] if isinstance(self.space, Sequence) else None
        return (
            bool(row) and type(row[0]) is bool and self.space is not None and type(first_action) is not bool
        )

    @abstractmethod
    def _set_listed(self, seat: int, legal: Any) -> None: ...

    @abstractmethod
    def _set_alike(self, seats: Array) -> None:
        """Give them all the legal actions of the first."""

    @abstractmethod
    def _set_flags(self, seats: Array, flags: Array) -> None: ...

    @abstractmethod
    def dead_ends(self, seats: Any) -> Sequence[int]:
        """The seats that have no legal action."""

    @abstractmethod
    def set_executed(self, seat: int, action: Any) -> None: ...

    @abstractmethod
    def check(self, chosen: Any, seats: Any) -> tuple[Any, Any, Any]:
        """The actions as stored, the same for the reply, and True or else a flag for each that is legal."""

    def fit_width(self) -> None:
        """Call it when the codec has gained actions, as it does if none were declared."""

    def listed(self, seat: int) -> Any:
        return self.legal[seat]

    def in_reply(self, replies: Any, row: int) -> Any:
        """The action itself."""
        return self.codec.from_reply(replies[row]) if self._replies_in_rows else replies[row]

    def _allowed_by(self, flags: Array) -> Any:
        if isinstance(self.codec, ActionTable):
            return list(compress(self.codec.values, flags.tolist()))
        return self.space.allowed_by(flags) if isinstance(self.space, Parts) else self.space


class ActionValues(ActionStore):
    """For ordinary agents, one seat at a time: the actions themselves, in the simulator's own order."""

    def _allocate(self) -> None:
        codec, seat_count = self.codec, self._seat_count
        self.legal, self.last_legal, self.last_actions = ([self.space or []] * seat_count for _ in range(3))
        self._flags: list[Array | None] = [None] * seat_count  # of actions with parts
        self._replies_as_given = isinstance(codec, ActionTable) and not (
            self._replies_in_rows or isinstance(codec, CombinationTable)
        )

    def _set_listed(self, seat: int, legal: Any) -> None:
        if legal is None:
            self.legal[seat], self._flags[seat] = self.space or [], None
        elif isinstance(self.codec, ActionTable):
            self.legal[seat] = self.codec.listed(legal)
            if self.codec.is_declared:
                self.codec.places(self.legal[seat])  # refuses one that was not declared
        else:
            self._set_flags(
                np.array([seat]), np.isin(np.arange(self.codec.width), self.codec.flag_places(legal))[None]
            )

    def _set_alike(self, seats: Array) -> None:
        for seat in seats.tolist():
            self._set_listed(seat, None)

    def _set_flags(self, seats: Array, flags: Array) -> None:
        for seat, own, has_choice in zip(seats.tolist(), flags, self.codec.have_choice(flags), strict=True):
            self.legal[seat], self._flags[seat] = self._allowed_by(own) if has_choice else [], own[None]

    def dead_ends(self, seats: Any) -> Sequence[int]:
        return [seat for seat in ([seats] if type(seats) is int else seats.tolist()) if not self.legal[seat]]

    def set_executed(self, seat: int, action: Any) -> None:
        self.last_actions[seat] = action

    def check(self, chosen: Any, seats: int) -> tuple[Any, Any, Any]:
        legal, codec = self.legal[seats], self.codec
        if type(legal) is list:
            try:
                # The simulator's own value, such as 1 for np.int64(1).
                action, is_legal = legal[legal.index(chosen)], True
            except ValueError:  # it may be an array, or a tuple for a list
                matches = [action for action in legal if hashable(action) == hashable(chosen)]
                action, is_legal = matches[0] if matches else chosen, bool(matches)
            if self._replies_as_given:
                return action, action, is_legal
            chosen = action
        try:
            rows = codec.checked_rows([codec.to_row(chosen)], 1)
        except (TypeError, ValueError, ProtocolError, MalformedActionError):
            raise MalformedActionError(chosen, f"one of {self.space!r:.500}") from None
        [reply] = codec.to_actions(rows)
        if type(legal) is not list:
            action, is_legal = reply, bool(codec.are_legal(rows, self._flags[seats]))
        return action, codec.to_reply(rows)[0] if self._replies_in_rows else reply, is_legal


class ActionColumns(ActionStore):
    """For a BatchAgent: the legal actions as rows of flags, and the chosen ones as rows of numbers."""

    def _allocate(self) -> None:
        codec, seat_count = self.codec, self._seat_count
        self.legal, self.last_legal = (SeatTable(seat_count, (bool, (1,))) for _ in range(2))
        self.last_actions = np.zeros((seat_count, *codec.shape), codec.dtype)
        self.fit_width()
        self._set_listed(0, None)
        self._set_alike(np.arange(seat_count))

    def fit_width(self) -> None:
        if (width := self.codec.width) != self.legal.array.shape[1]:
            needed = width * self._seat_count
            require(
                needed <= limits.TABLE_BYTES, f"legal actions would take {needed:,} bytes: lower --parallel"
            )
            self.legal.resize(width)
            self.last_legal.resize(width)

    def _set_listed(self, seat: int, legal: Any) -> None:
        if legal is not None:
            places = self.codec.flag_places(legal)
            self.fit_width()
        elif isinstance(self.space, Sequence) and len(self.space) < self.codec.width:
            places = self.codec.flag_places(self.space)
        else:
            self.legal.array[seat] = self.space is not None
            return
        flags = self.legal.array[seat]
        flags.fill(False)
        flags.put(places, True)

    def _set_alike(self, seats: Array) -> None:
        self.legal.array[seats] = self.legal.array[seats[0]]

    def _set_flags(self, seats: Array, flags: Array) -> None:
        self.legal[seats] = flags

    def dead_ends(self, seats: Any) -> Sequence[int]:
        if type(seats) is int and isinstance(self.codec, ActionTable):
            return () if np.count_nonzero(self.legal.array[seats]) else [seats]
        seats = np.atleast_1d(seats)
        have_choice = self.codec.have_choice(self.legal[seats])
        return () if all_set(have_choice) else seats[~have_choice].tolist()

    def set_executed(self, seat: int, action: Any) -> None:
        try:
            self.last_actions[seat] = self.codec.to_row(action)
        except (TypeError, ValueError):
            raise ProtocolError(
                f"the executed action {action!r:.100} does not fit {self.space!r:.300}"
            ) from None
        self.fit_width()

    def check(self, chosen: Any, seats: Array) -> tuple[Any, Any, Any]:
        codec = self.codec
        rows = codec.checked_rows(chosen, len(seats))
        are_legal = codec.are_legal(rows, self.legal[seats] if self.varies else None)
        replies = codec.to_reply(rows) if self._replies_in_rows else codec.to_actions(rows)
        return rows, replies, are_legal is None or all_set(are_legal) or are_legal

    def listed(self, seat: int) -> Any:
        return self._allowed_by(self.legal[seat])
