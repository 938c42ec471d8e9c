"""Scores the policies while they learn, and keeps each team's best."""

import math
from typing import Any

from multiagentrl.common.terms import Phase
from multiagentrl.controller.plan import Plan
from multiagentrl.controller.records.block_rows import BlockRows
from multiagentrl.controller.records.totals import PhaseTotals
from multiagentrl.controller.schedule import Schedule, Stretch
from multiagentrl.controller.teams import Teams
from multiagentrl.storage.run_folder import RunFolder
from multiagentrl.storage.tables import EVALUATIONS_HEADER, StepTable, as_text


class Evaluations:
    """No checkpoint holds an evaluation: one that is interrupted is played again."""

    def __init__(self, folder: RunFolder, plan: Plan, teams: Teams, steps: int) -> None:
        """`steps` is how far the learn phase has come."""
        self._plan, self._teams, self._table = plan, teams, StepTable(folder.evaluations, EVALUATIONS_HEADER)
        self._last_steps = 0
        self._best: dict[str, tuple[float, int]] = {}  # each learning team's mean, and its steps then
        names = {as_text(name): name for name in plan.teams}
        for row in self._table.cut_back(steps):
            self._note(names.get(row["team"], ""), float(row["mean"] or "nan"), int(row["steps"]))

    def _note(self, team: str, mean: float, steps: int) -> bool:
        """Whether it is the team's best. Of equals the later wins, as when a team plays itself."""
        self._last_steps, mean = steps, round(mean, 9)
        learns = team in self._plan.teams and self._plan.teams[team].learns
        if is_best := learns and mean >= self._best.get(team, (-math.inf, 0))[0]:
            self._best[team] = mean, steps
        return is_best

    @property
    def next_steps(self) -> int | None:
        every = self._plan.settings.eval_every
        return every and (self._last_steps // every + 1) * every  # type: ignore[no-any-return]

    def is_due(self, learning: Schedule) -> bool:
        """Ask between blocks. The final policy is evaluated too, since it may be the best."""
        if self.next_steps is None or learning.stretch.phase is not Phase.LEARN:
            return False
        return learning.steps >= (self._last_steps + 1 if learning.is_stretch_over else self.next_steps)

    def begin(self) -> Schedule:
        self.block, self._totals = BlockRows(self._plan, self._teams.groups), PhaseTotals()
        stretch = Stretch(Phase.EVALUATE, self._plan.settings.eval_games)
        return Schedule([stretch], self._plan.parallel, self._teams.count_steps)

    def close_block(self) -> None:
        self._totals.take_games(self.block, self._teams.paid)

    def conclude(self, games: int, steps: int, seconds: float) -> tuple[dict[str, Any], list[str]]:
        """Given the learn phase's counts. Returns the evaluation, and the teams that were at their best."""
        teams = {team: scores.summary() for team, scores in self._totals.teams.items()}
        means = {team: math.nan if own["mean"] is None else own["mean"] for team, own in teams.items()}
        improved = [team for team, mean in means.items() if self._note(team, mean, steps)]
        return {"steps": steps, "games": games, "seconds": round(seconds, 3), "teams": teams}, improved

    def write(self, evaluation: dict[str, Any]) -> None:
        teams = evaluation["teams"].items()
        self._table.append([evaluation | own | {"team": team} for team, own in teams], durably=True)

    def notices(self, folder: RunFolder) -> list[str]:
        return [
            f"The test played the final policy. The best evaluation of {team} was {mean:.4g}, after "
            f"{steps:,} steps: --policy {folder.best.path} loads that policy."
            for team, (mean, steps) in self._best.items()
            if steps < self._last_steps
        ]
