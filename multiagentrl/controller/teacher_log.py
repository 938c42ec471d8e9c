"""Shows a team's learners the decisions in a log, as if a teacher had made them in games."""

import io
from collections import OrderedDict
from collections.abc import Sequence
from typing import IO, Any

import msgspec
import numpy as np

from multiagentrl.common.errors import MultiagentError, UsageError, require
from multiagentrl.common.terms import Array
from multiagentrl.controller.columns import lone, record
from multiagentrl.controller.player import Player

_LONGEST_LINE = 2**26


class _Line(msgspec.Struct):
    """Any other field is ignored."""

    state: Any
    action: Any
    agent_id: int | str | None = None
    legal_actions: Any = None
    game: int | str | None = None


class _LineError(Exception):
    """Has the line's number, and the cause."""


def show_log(name: str, file: IO[bytes], players: Sequence[Player]) -> None:
    """`players` are those of the teams that learn from it."""
    readers = list(map(_Reader, players))
    places = {str(own): (reader, member) for reader in readers for member, own in enumerate(reader.agent_ids)}
    file.seek(0)
    text = io.TextIOWrapper(file, "utf-8-sig", "replace")
    decode, count = msgspec.json.Decoder(_Line).decode, 0
    try:
        for number, written in enumerate(iter(lambda: text.readline(_LONGEST_LINE), ""), 1):
            if written := written.strip():
                try:
                    line, count = decode(written), count + 1
                except (msgspec.DecodeError, RecursionError) as error:
                    raise _LineError(number, error) from None
                agent = (
                    next(iter(places)) if line.agent_id is None and len(places) == 1 else str(line.agent_id)
                )
                if agent not in places:
                    given = "is missing" if line.agent_id is None else f"{line.agent_id!r:.70} is unknown"
                    raise _LineError(number, f"agent_id {given}. It may be {list(places)!r:.200}")
                places[agent][0].add(number, line, places[agent][1])
        for reader in readers:
            reader.show()
    except _LineError as error:
        raise UsageError("{}, line {:,}: {}".format(name, *error.args)) from None
    require(count, f"{name} has no decisions")


class _Reader:
    """Gathers one group's lines until a seat comes again. Each game has a slot, while there are enough."""

    def __init__(self, player: Player) -> None:
        self._player, self.agent_ids = player, player.group.agent_ids
        self._slots = OrderedDict[Any, int]()
        # By seat: a line's number, state, legal actions and action.
        self._rows: dict[int, tuple[int, Array, Any, Any]] = {}

    def add(self, number: int, line: _Line, member: int) -> None:
        player, codec, dtype = self._player, self._player.codec, self._player.group.state_dtype
        field = "state"
        try:
            state = lone(line.state) if dtype is None else record(line.state, dtype)
            field = "legal_actions"
            legal = None if line.legal_actions is None else codec.read_legal(lone(line.legal_actions), 1)
            field = "action"
            action = codec.to_row(line.action)
            are_legal = codec.are_legal(np.array([action]), legal)
            require(are_legal is None or are_legal[0], f"{line.action!r:.100} is not legal there")
        except (MultiagentError, TypeError, ValueError) as error:
            raise _LineError(number, f"in {field}: {error}") from None
        if (seat := self._slot(line.game) * player.seats.size + member) in self._rows:
            self.show()
        self._rows[seat] = number, state, line.legal_actions, action

    def _slot(self, game: Any) -> int:
        player, count = self._player, self._player.seats.slots.count
        if not player.agent.has_memory:
            return len(self._rows) % count
        if game not in self._slots:
            self.show()
            slot = self._slots[game] = (
                len(self._slots) if len(self._slots) < count else self._slots.popitem(False)[1]
            )
            player.seats.start_games(np.array([slot]))
            player.start_games(np.array([slot]))
        self._slots.move_to_end(game)
        return self._slots[game]

    def show(self) -> None:
        rows, self._rows = self._rows, {}
        if not rows:
            return
        numbers, states, legal, actions = zip(*rows.values(), strict=True)
        flags = None if set(map(type, legal)) == {type(None)} else np.fromiter(legal, object, len(legal))
        try:
            self._player.act(
                np.array(list(rows)), np.concatenate(states), flags, False, advice=np.array(actions)
            )
        except MultiagentError as error:
            for seat, row in rows.items() if len(rows) > 1 else ():  # to find the line
                self._rows = {seat: row}
                self.show()
            raise _LineError(numbers[0], f"in state: {str(error).split('): ', 1)[-1]}") from None
