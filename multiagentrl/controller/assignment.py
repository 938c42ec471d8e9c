"""The games that one adapter holds, and the slot of each that is in flight."""

import time
from typing import Any

import numpy as np

from multiagentrl.common.errors import ProtocolError
from multiagentrl.common.terms import Array
from multiagentrl.controller.columns import all_set

_NOT_STARTED, _FINISHED, _NOT_DEALT = -1, -2, -3
_PROBLEMS = {
    _NOT_STARTED: "has not been started",
    _FINISHED: "has finished",
    _NOT_DEALT: "is not among those that NextGames gave this adapter",
}
_QUICK_DEAL_SECONDS, _SLOW_DEAL_SECONDS = 0.5, 2.0


class Assignment:
    def __init__(self) -> None:
        self.in_flight: dict[int, int] = {}  # each game's slot
        self._deal_size = 1
        self.evaluations: list[Any] = []  # news for its next deal
        self.figures: list[Any] = []
        self.take(np.empty(0, np.intp), 0)

    def take(self, games: Array, parallel: int) -> None:
        self.games, self.parallel = games, parallel
        self.unfinished, self._dealt_at = len(games), time.monotonic()
        self.in_flight.clear()
        # A slot or a status for each game. The entry at each end stands for every number outside the range.
        self._before = int(games[0]) - 1 if len(games) else 0
        self._table = np.full(int(games[-1]) - self._before + 2 if len(games) else 1, _NOT_DEALT)
        self._table[games - self._before] = _NOT_STARTED

    def add_figures(self, steps: int, figures: dict[str, float]) -> None:
        self.figures.append([steps, figures])

    def next_deal_size(self) -> int:
        """Deals aim at about a second, so that an adapter that joins need not wait long."""
        seconds = time.monotonic() - self._dealt_at
        if len(self.games) >= self._deal_size and seconds < _QUICK_DEAL_SECONDS:
            self._deal_size *= 2
        elif len(self.games) and seconds > _SLOW_DEAL_SECONDS:
            self._deal_size = max(1, len(self.games) // 2)
        return self._deal_size

    def meant_game(self, game: int | None, starting: bool = False) -> int:
        """The game that a message means when it may have left the number out."""
        if game is not None:
            return game if abs(game) < 2**62 else -1
        if len(self.in_flight) == 1:
            return next(iter(self.in_flight))
        if starting and not self.unfinished:
            raise ProtocolError("no game is left to start: ask for more with NextGames")
        if starting and not self.in_flight:
            return int(self.games[len(self.games) - self.unfinished])
        raise ProtocolError(f"`game` is needed, since {len(self.in_flight)} games are in flight")

    def slots(self, games: Array) -> Array:
        slots = self._table.take(games - self._before, mode="clip")
        if not all_set(slots >= 0):
            raise ProtocolError(f"game {games[slots < 0][0]} {_PROBLEMS[slots[slots < 0][0]]}")
        return slots

    def check_startable(self, games: Array) -> None:
        statuses = self._table.take(games - self._before, mode="clip")
        if not all_set(is_new := statuses == _NOT_STARTED):
            raise ProtocolError(
                f"game {games[~is_new][0]} {_PROBLEMS.get(statuses[~is_new][0], 'has started already')}"
            )
        if len(set(games.tolist())) < len(games):
            raise ProtocolError("a game is started twice")
        if len(self.in_flight) + len(games) > self.parallel:
            raise ProtocolError(f"at most {self.parallel} games may be in flight: finish one first")

    def start(self, games: Array, slots: Array) -> None:
        self._table[games - self._before] = slots
        self.in_flight.update(zip(games.tolist(), slots.tolist(), strict=True))

    def finish(self, games: Array) -> None:
        self._table[games - self._before] = _FINISHED
        for game in games.tolist():
            del self.in_flight[game]
        self.unfinished -= len(games)

    def give_up(self) -> Array:
        """Returns its unfinished games."""
        unfinished: Array = self.games[self._table[self.games - self._before] != _FINISHED]
        self.take(np.empty(0, np.intp), 0)
        return unfinished
