"""Hands a block's games to the adapters. A deal is the games that one adapter holds at a time."""

import math

import numpy as np

from multiagentrl.common.errors import ProtocolError
from multiagentrl.common.terms import Array
from multiagentrl.controller.columns import all_set
from multiagentrl.messages.requests import OpenMessage

_NOT_STARTED, _FINISHED, _NOT_DEALT = -1, -2, -3
_PROBLEMS = {
    _NOT_STARTED: "has not been started",
    _FINISHED: "has finished",
    _NOT_DEALT: "is not among those that NextGames gave this adapter",
}
_SUSPECT_SETS = 8
NO_GAMES = np.empty(0, np.intp)


class Deal:
    """One adapter's present games, and the slot of each that is in flight."""

    def __init__(self, opening: OpenMessage) -> None:
        self.opening = opening
        self.in_flight: dict[int, int] = {}  # each game's slot
        self.is_new = True  # its simulator has finished no game since it was started
        self.take(NO_GAMES, 0)

    def take(self, games: Array, parallel: int, are_suspects: bool = False) -> None:
        self.are_suspects = are_suspects
        self.has_crashed = False  # if so, it may drop the games that have not started
        self.games, self.parallel, self.unfinished = games, parallel, len(games)
        self.in_flight.clear()
        # A slot or a status for each game. The entry at each end stands for every number outside the range.
        self._before = int(games[0]) - 1 if len(games) else 0
        self._table = np.full(int(games[-1]) - self._before + 2 if len(games) else 1, _NOT_DEALT)
        self._table[games - self._before] = _NOT_STARTED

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
            self.in_flight.pop(game, None)
        self.unfinished -= len(games)

    @property
    def games_in_reach(self) -> Array:
        """Those in flight, and those that its simulator may have been starting."""
        unstarted = self.games[self._table[self.games - self._before] == _NOT_STARTED]
        return np.union1d(np.array(list(self.in_flight), np.intp), unstarted[: self.parallel])

    @property
    def unfinished_games(self) -> Array:
        return self.games[self._table[self.games - self._before] != _FINISHED]  # type: ignore[no-any-return]


class Dealer:
    """The present block's games. They are dealt from a counter, until a barrier ends the block."""

    def __init__(self, settings: OpenMessage, in_arrays: bool) -> None:
        self._settings, self._in_arrays = settings, in_arrays
        self.deals: list[Deal] = []
        self._adapters_seen: set[object] = set()
        self.open_block(0, 0, NO_GAMES, ends_by_steps=False)

    def open_block(self, first: int, end: int, finished: Array, ends_by_steps: bool) -> None:
        self._waiting = np.setdiff1d(np.arange(first, end), finished, assume_unique=True)
        self.started_below = max(first, int(finished.max(initial=-1)) + 1)
        self._ends_by_steps = ends_by_steps
        self._suspects: list[Array] = []  # sets of games that were lost in crashes, the latest first
        self.is_pausing = False  # if so, only the games below `started_below` are still dealt
        self.is_cutting = False  # if so, none is

    def add_adapter(self, opening: OpenMessage) -> Deal:
        self.deals.append(Deal(opening))
        self._adapters_seen.add(
            (opening.command, opening.worker) if opening.command else len(self._adapters_seen)
        )
        return self.deals[-1]

    def take_back(self, deal: Deal) -> None:
        """Its unfinished games will be dealt again."""
        if deal.unfinished:
            self.deal_again(deal.unfinished_games)
        deal.take(NO_GAMES, 0)

    def deal_again(self, games: Array) -> None:
        self._waiting = np.union1d(self._waiting, games)

    def suspect(self, games: Array) -> None:
        """Deal these again before any others, a few at a time, so that a further crash narrows them down."""
        self.deal_again(games)
        self._suspects[:0] = np.array_split(games, min(len(games), _SUSPECT_SETS)) if len(games) else []

    def leave_out(self, game: int) -> None:
        self.started_below = max(self.started_below, game + 1)

    @property
    def _dealable(self) -> int:
        """How many of the waiting games."""
        if self.is_pausing:
            return 0 if self.is_cutting else int(np.searchsorted(self._waiting, self.started_below))
        return len(self._waiting)

    @property
    def is_block_over(self) -> bool:
        return not (self._dealable or any(deal.unfinished for deal in self.deals))

    def deal(self, deal: Deal) -> None:
        settings, count = self._settings, self._dealable
        parallel = settings.parallel or 1
        # Games that an adapter holds and has not started could keep a barrier waiting.
        only_those_that_start = self._ends_by_steps and not deal.opening.can_pause
        if settings.expects_others or len(self._adapters_seen) > 1:
            adapters = len(self.deals) + max(0, (settings.workers or 1) - len(self._adapters_seen))
            free = parallel - sum(other.parallel for other in self.deals if other.unfinished)
            parallel = min(free, math.ceil(parallel / adapters), deal.opening.max_parallel or parallel)
            # Arrays take nearly as long for few games as for many. Other deals shrink towards the block's
            # end, so that all adapters reach it together.
            count = math.ceil(count / (adapters if self._in_arrays else 2 * adapters - 1)) * (parallel > 0)
            only_those_that_start = self._ends_by_steps or not self._in_arrays
        while self._suspects and parallel:
            if len(suspects := np.intersect1d(self._suspects.pop(0), self._waiting[: self._dealable])):
                self._waiting = np.setdiff1d(self._waiting, suspects, assume_unique=True)
                return deal.take(suspects, min(len(suspects), parallel), are_suspects=True)
        count = min(count, parallel) if only_those_that_start else count
        dealt, self._waiting = self._waiting[:count], self._waiting[count:]
        return deal.take(dealt, min(len(dealt), parallel))
