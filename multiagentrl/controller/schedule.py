"""An experiment's stretches, and the blocks in which their games are handed out.

A block's games all finish before the next block begins, so between blocks a checkpoint is exact.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from multiagentrl.common.terms import Array, Phase
from multiagentrl.controller.assignment import Assignment

# A block's last games leave slots idle, so it should be long; exact resume waits for it, so not too long.
_MOST_GAMES_PER_SLOT, _LEAST_GAMES_PER_SLOT = 16, 2
_SHORT_BLOCK_GAMES, _SHORT_BLOCK_STEPS = 4096, {Phase.LEARN: 2_000_000, Phase.TEST: 8_000_000}


@dataclass(frozen=True)
class Stretch:
    """Games of one phase. It lasts until the phase has had `games` games or `steps` steps."""

    phase: Phase
    games: int
    steps: int | None = None
    learners: Collection[str] = ()  # teams
    least_blocks: int = 1
    has_endless_games: bool = False  # if so, they are cut off for a pause


class Schedule:
    def __init__(self, stretches: Sequence[Stretch], parallel: int, count_steps: Callable[[], int]) -> None:
        """`count_steps` gives all the steps that this process has seen."""
        self._stretches, self._parallel, self._count_steps = list(stretches), parallel, count_steps
        self.first = self.size = self.finished = 0  # games of the block
        self._step_offset = self._steps_before_block = 0
        self._steps_per_game = 0.0  # in the last block
        self._waiting = np.empty(0, np.intp)
        self.pause_at: int | None = None  # the steps at which a block should end
        self._paused_steps: int | None = None

    @property
    def stretch(self) -> Stretch:
        return self._stretches[0]

    @property
    def steps(self) -> int:
        """Of the phase."""
        return self._count_steps() + self._step_offset if self._paused_steps is None else self._paused_steps

    def pause(self) -> None:
        """The steps until `go_on` are another schedule's."""
        self._paused_steps = self.steps

    def go_on(self) -> None:
        self._step_offset, self._paused_steps = self.steps - self._count_steps(), None

    @property
    def is_out_of_steps(self) -> bool:
        return self.stretch.steps is not None and self.steps >= self.stretch.steps

    @property
    def must_cut_games(self) -> bool:
        is_pause_due = self.stretch.has_endless_games and self.steps >= (self.pause_at or math.inf)
        return is_pause_due or self.is_out_of_steps

    @property
    def progress(self) -> float:
        by_games = (self.first + self.finished) / max(1, self.stretch.games)
        return min(1.0, max(by_games, self.steps / self.stretch.steps)) if self.stretch.steps else by_games

    @property
    def is_stretch_over(self) -> bool:
        """Ask between blocks."""
        return self.first >= self.stretch.games or self.is_out_of_steps

    def next_stretch(self) -> bool:
        """Whether there is one."""
        if len(self._stretches) == 1:
            return False
        del self._stretches[0]
        self.first, self._step_offset = 0, -self._count_steps()
        return True

    def open_block(self) -> None:
        stretch, steps_per_game = self.stretch, self._steps_per_game
        short = max(
            _SHORT_BLOCK_GAMES,
            int(_SHORT_BLOCK_STEPS[stretch.phase.as_played] / (steps_per_game or math.inf)),
        )
        size = min(_MOST_GAMES_PER_SLOT * self._parallel, max(_LEAST_GAMES_PER_SLOT * self._parallel, short))
        if stretch.least_blocks > 1:
            expected = (stretch.steps or math.inf) / steps_per_game if steps_per_game else 0
            share = int(min(expected, stretch.games) / stretch.least_blocks)
            size = min(size, max(_LEAST_GAMES_PER_SLOT * self._parallel, share))
        if stretch.steps is not None:  # blocks shrink near the budget, so that adapters reach it together
            fitting = (stretch.steps - self.steps) / steps_per_game / 2 if steps_per_game else 0
            size = min(size, max(self._parallel, int(fitting)))
        if self.pause_at is not None and stretch.phase is Phase.LEARN:
            fitting = (self.pause_at - self.steps) / steps_per_game if steps_per_game else 0
            size = min(size, max(self._parallel, math.ceil(0.75 * fitting)))
        self.size, self._steps_before_block = min(size, stretch.games - self.first), self.steps
        self._waiting = np.arange(self.first, self.first + self.size)

    def count_finished(self, games: int) -> None:
        self.finished += games

    def close_block(self) -> None:
        self._steps_per_game = (self.steps - self._steps_before_block) / self.size
        self.first += self.size
        self.size = self.finished = 0

    def deal_all(self, assignment: Assignment) -> None:
        self._deal(assignment, len(self._waiting), self._parallel)

    def deal_share(
        self, assignment: Assignment, others: list[Assignment], adapters: int, in_arrays: bool
    ) -> None:
        if in_arrays:  # few games take nearly as long as many
            games = math.ceil(self.size / adapters)
        else:  # deals shrink towards the block's end, so that all adapters reach it together
            games = min(assignment.next_deal_size(), math.ceil(len(self._waiting) / (2 * adapters - 1)))
        free = self._parallel - sum(other.parallel for other in others if other.unfinished)
        self._deal(assignment, games if free else 0, min(free, math.ceil(self._parallel / adapters)))

    def _deal(self, assignment: Assignment, games: int, parallel: int) -> None:
        dealt, self._waiting = self._waiting[:games], self._waiting[games:]
        assignment.take(dealt, min(len(dealt), parallel))

    def take_back(self, games: Array) -> None:
        self._waiting = np.union1d(self._waiting, games)

    def drop_waiting(self) -> None:
        """Count the games that nobody holds as done with."""
        self.finished += len(self._waiting)
        self._waiting = self._waiting[:0]

    def get_checkpoint(self) -> dict[str, Any]:
        position = {"phase": self.stretch.phase.value, "first": self.first, "steps": self.steps}
        return position | {
            "steps_per_game": self._steps_per_game,
            "size": self.size,
            "before": self._steps_before_block,
        }

    def set_checkpoint(self, saved: dict[str, Any], finished_games: Array) -> None:
        """A checkpoint from within a block opens that block again, without its `finished_games`."""
        while self.stretch.phase != saved["phase"]:
            self.next_stretch()
        self.first, self._step_offset = saved["first"], saved["steps"]
        self._steps_per_game = saved["steps_per_game"]
        if size := saved.get("size"):
            self.size, self._steps_before_block, self.finished = size, saved["before"], len(finished_games)
            self._waiting = np.setdiff1d(np.arange(self.first, self.first + size), finished_games)
