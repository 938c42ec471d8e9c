"""Where an experiment stands and what is due next. That is what a checkpoint saves, beside the agents."""

import math
from typing import Any

import msgspec

from multiagentrl.common import limits
from multiagentrl.common.settings import Settings
from multiagentrl.common.terms import Phase
from multiagentrl.controller.league import Standings
from multiagentrl.controller.requirements import Multiplier
from multiagentrl.controller.results import PhaseTotals

# A teacher's two lessons, each of this share of the budget. It plays the first, and corrects the second.
LESSONS, _LESSON_SHARE = 2, 0.05


class Position(msgspec.Struct):
    """Games are played in blocks, and between two blocks none is in flight."""

    phase: Phase = Phase.LEARN
    # By phase: the first game of the present block, or of the next. All the games before it are in `totals`.
    first: dict[Phase, int] = msgspec.field(default_factory=lambda: dict.fromkeys(Phase, 0))
    end: int = 0  # the present block has at most the games below this one. It is 0 between blocks
    steps: int = 0  # of the learn phase
    evaluated_at: int = 0  # those steps, at the last evaluation
    totals: dict[Phase, PhaseTotals] = msgspec.field(
        default_factory=lambda: {own: PhaseTotals() for own in Phase}
    )
    standings: Standings | None = None
    lessons: int = 0  # of a teacher, that are over
    multipliers: dict[str, Multiplier] = {}  # by requirement
    baseline_means: dict[str, float] = {}  # on the evaluations' worlds, under the names of `BlockRows.means`
    detours: int = 0  # the blocks that have followed the test, for the baseline
    comparison: dict[str, Any] = {}  # as the summary has it

    def restart(self, phase: Phase) -> None:
        self.first[phase], self.totals[phase], self.end = 0, PhaseTotals(), 0
        self.detours, self.comparison = 0, {}

    def phase_games(self, settings: Settings) -> int:
        counts = {Phase.LEARN: settings.learn_games, Phase.EVALUATE: settings.eval_games}
        return limits.GAMES if (count := counts.get(self.phase, settings.test_games)) is None else count

    def is_learning_over(self, settings: Settings) -> bool:
        pairs = (self.first[Phase.LEARN], settings.learn_games), (self.steps, settings.learn_steps)
        return any(budget is not None and done >= budget for done, budget in pairs)

    def next_evaluation(self, settings: Settings) -> float:
        """In learn steps. The final policy is evaluated too, since it may be the best."""
        if not (every := settings.eval_every):
            return math.inf
        return (
            self.evaluated_at + 1
            if self.is_learning_over(settings)
            else (self.evaluated_at // every + 1) * every
        )

    def lesson_end(self, settings: Settings) -> tuple[float, float]:
        """In learn games, and in learn steps."""
        if not settings.imitate or self.lessons >= LESSONS:
            return math.inf, math.inf
        wave, count = settings.parallel or 1, self.lessons + 1
        games = (
            count * wave * math.ceil(_LESSON_SHARE * settings.learn_games / wave)
            if settings.learn_games
            else math.inf
        )
        return games, count * _LESSON_SHARE * (settings.learn_steps or math.inf)

    def end_evaluation(self) -> None:
        self.restart(Phase.EVALUATE)
        self.phase, self.evaluated_at = Phase.LEARN, self.steps


class Checkpoint(msgspec.Struct):
    position: Position | None = None  # None until something has been played
    block: dict[str, Any] | None = None  # the present block's finished games
    tables: dict[str, tuple[int, int]] = {}  # by file: the length and CRC-32 of the earlier blocks' rows
    teams: dict[str, Any] = {}  # each as `SavedPolicy.plain` gives it

    def plain(self) -> dict[str, Any]:
        position = msgspec.to_builtins(self.position, builtin_types=(bytes,))
        return msgspec.structs.asdict(self) | {"position": position}
