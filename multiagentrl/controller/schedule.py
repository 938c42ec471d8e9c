"""Hands out game numbers in blocks. A block's games all finish before the next block begins."""

import math
import time

import numpy as np

from multiagentrl.common.errors import ProtocolError
from multiagentrl.common.seeds import MAX_GAMES
from multiagentrl.common.terms import Array, Phase
from multiagentrl.controller.columns import all_set

# A block's last games leave slots idle, so it should be long; a checkpoint waits for it, so not too long.
_MOST_GAMES_PER_SLOT, _LEAST_GAMES_PER_SLOT = 16, 2
_SHORT_BLOCK_GAMES, _SHORT_BLOCK_STEPS = 4096, {Phase.LEARN: 2_000_000, Phase.TEST: 8_000_000}
_NOT_STARTED, _FINISHED, _NOT_DEALT = -1, -2, -3
_PROBLEMS = {
    _NOT_STARTED: "has not been started",
    _FINISHED: "has finished",
    _NOT_DEALT: "is not among those that NextGames gave this adapter",
}
_QUICK_DEAL_SECONDS, _SLOW_DEAL_SECONDS = 0.5, 2.0


class Hand:
    """The games that one adapter holds, and the slot of each that is in flight."""

    def __init__(self) -> None:
        self.appetite = 1  # how many games of a shared experiment it gets at a time
        self.take(np.empty(0, np.intp), 0)

    def take(self, games: Array, parallel: int) -> None:
        self.games, self.parallel = games, parallel
        self.unfinished, self.in_flight, self.dealt_at = len(games), 0, time.monotonic()
        # An entry at each end stands for every number outside the range.
        self._before = int(games[0]) - 1 if len(games) else 0
        self._slots = np.full(int(games[-1]) - self._before + 2 if len(games) else 1, _NOT_DEALT)
        self._slots[games - self._before] = _NOT_STARTED
        self._newest = self._before

    def adapt_appetite(self) -> None:
        """Aim at deals of about a second, so that an adapter that joins need not wait long."""
        seconds = time.monotonic() - self.dealt_at
        if len(self.games) >= self.appetite and seconds < _QUICK_DEAL_SECONDS:
            self.appetite *= 2
        elif len(self.games) and seconds > _SLOW_DEAL_SECONDS:
            self.appetite = max(1, len(self.games) // 2)

    def meant_game(self, game: int | None, starting: bool = False) -> int:
        """The game that a message means when it may have left the number out."""
        if game is not None:
            return game
        if self.in_flight == 1 and self._status(self._newest) >= 0:
            return self._newest
        if starting and not self.in_flight and self.unfinished:
            return int(self.games[len(self.games) - self.unfinished])
        if starting and not self.unfinished:
            raise ProtocolError("no game is left to start: ask for more with NextGames")
        raise ProtocolError(f"`game` is needed, since {self.in_flight} games are in flight")

    def _status(self, game: int) -> int:
        place = game - self._before
        return self._slots.item(place) if 0 < place < len(self._slots) else _NOT_DEALT

    def is_in_flight(self, game: int) -> bool:
        return self._status(game) >= 0

    def slot(self, game: int) -> int:
        slot = self._status(game)
        if slot < 0:
            raise ProtocolError(f"game {game} {_PROBLEMS[slot]}")
        return slot

    def slots(self, games: Array) -> Array:
        slots = self._slots.take(games - self._before, mode="clip")
        if not all_set(slots >= 0):
            self.slot(int(games[slots < 0][0]))
        return slots

    def check_startable(self, games: list[int]) -> None:
        if len(set(games)) < len(games):
            raise ProtocolError("a game is started twice")
        for game in games:
            if (status := self._status(game)) != _NOT_STARTED:
                raise ProtocolError(f"game {game} {_PROBLEMS.get(status, 'has started already')}")
        if self.in_flight + len(games) > self.parallel:
            raise ProtocolError(f"at most {self.parallel} games may be in flight: finish one first")

    def start(self, games: Array, slots: Array) -> None:
        self._slots[games - self._before] = slots
        self.in_flight += len(games)
        self._newest = games.item(-1)

    def finish(self, games: Array) -> None:
        self._slots[games - self._before] = _FINISHED
        self.in_flight -= len(games)
        self.unfinished -= len(games)

    def give_up(self) -> tuple[Array, Array]:
        """Its unfinished games, and the slots of those in flight."""
        slots = self._slots[self.games - self._before]
        unfinished = self.games[slots != _FINISHED]
        self.take(np.empty(0, np.intp), 0)
        return unfinished, slots[slots >= 0]


class Schedule:
    def __init__(
        self, learn_games: int | None, learn_steps: int | None, test_games: int, parallel: int
    ) -> None:
        self._totals = {
            Phase.LEARN: MAX_GAMES if learn_games is None else learn_games,
            Phase.TEST: test_games,
        }
        self._learn_steps, self.parallel = learn_steps, parallel
        self.phase = Phase.LEARN
        self.first = self.size = self.finished = self.dropped = 0  # of the block
        self.steps = 0  # of the phase
        self._steps_per_game = 0.0  # in the last block
        self._steps_before_block = 0
        self._waiting = np.empty(0, np.intp)

    @property
    def is_out_of_steps(self) -> bool:
        return self.phase is Phase.LEARN and self._learn_steps is not None and self.steps >= self._learn_steps

    @property
    def progress(self) -> float:
        by_games = (self.first + self.finished) / max(1, self._totals[self.phase])
        if self.phase is Phase.LEARN and self._learn_steps:
            return min(1.0, max(by_games, self.steps / self._learn_steps))
        return by_games

    def close_block(self) -> None:
        self._steps_per_game = (self.steps - self._steps_before_block) / self.size
        self.first, self.size, self.finished = self.first + self.size, 0, 0
        self.dropped = 0

    def open_block(self) -> bool:
        """Move on to the next block, if there is one."""
        if self.phase is Phase.LEARN and (self.first >= self._totals[Phase.LEARN] or self.is_out_of_steps):
            self.phase, self.first, self.steps = Phase.TEST, 0, 0
        short = max(
            _SHORT_BLOCK_GAMES, int(_SHORT_BLOCK_STEPS[self.phase] / (self._steps_per_game or math.inf))
        )
        size = min(_MOST_GAMES_PER_SLOT * self.parallel, max(_LEAST_GAMES_PER_SLOT * self.parallel, short))
        self.size = min(size, self._totals[self.phase] - self.first)
        if self.phase is Phase.LEARN and self._learn_steps is not None:
            # Games past the budget teach nothing, so near it the blocks shrink.
            fitting = (
                (self._learn_steps - self.steps) / self._steps_per_game / 2 if self._steps_per_game else 0
            )
            self.size = min(self.size, max(self.parallel, int(fitting)))
        self._waiting = np.arange(self.first, self.first + self.size)
        self._steps_before_block = self.steps
        return self.size > 0

    def deal_all(self, hand: Hand) -> None:
        self._deal(hand, len(self._waiting), self.parallel)

    def deal_share(self, hand: Hand, hands: list[Hand], adapters: int, in_arrays: bool) -> None:
        if in_arrays:  # few games take nearly as long as many
            games = math.ceil(self.size / adapters)
        else:  # deals shrink towards the block's end, so that all adapters reach it together
            hand.adapt_appetite()
            games = min(hand.appetite, math.ceil(len(self._waiting) / (2 * adapters - 1)))
        free = self.parallel - sum(other.parallel for other in hands if other.unfinished)
        self._deal(
            hand,
            min(games, len(self._waiting)) if free else 0,
            min(free, math.ceil(self.parallel / adapters)),
        )

    def _deal(self, hand: Hand, games: int, parallel: int) -> None:
        hand.take(self._waiting[:games], min(games, parallel))
        self._waiting = self._waiting[games:]

    def drop_unstarted(self, hand: Hand) -> None:
        """Count the games that nobody has started, here or waiting, as done with."""
        count, self._waiting = len(hand.give_up()[0]) + len(self._waiting), self._waiting[:0]
        self.dropped += count
        self.finished += count

    def take_back(self, games: Array) -> None:
        self._waiting = np.union1d(self._waiting, games)

    def get_checkpoint(self) -> list[object]:
        return [self.phase.value, self.first, self.steps, self._steps_per_game]

    def set_checkpoint(self, checkpoint: tuple[str, int, int, float]) -> None:
        phase, self.first, self.steps, self._steps_per_game = checkpoint
        self.phase = Phase(phase)
