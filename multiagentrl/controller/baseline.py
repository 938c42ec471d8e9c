"""Plays the baseline on the worlds of the test and of the evaluations, and pairs its results with ours."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from multiagentrl.common import limits
from multiagentrl.common.seeds import world_seeds
from multiagentrl.common.statistics import differences, paired
from multiagentrl.common.terms import Array, Phase
from multiagentrl.controller.games import Substitute, Substitutions
from multiagentrl.controller.plan import Plan
from multiagentrl.controller.position import Position
from multiagentrl.controller.results import BlockRows
from multiagentrl.storage import tables
from multiagentrl.storage.run_folder import RunFolder

_WORST_WORLDS = 3


class Detour(NamedTuple):
    """A block whose games count in no phase's totals."""

    games: Array
    is_baseline: bool
    recorded_below: int  # the games that get a replay


class Baseline:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._settings = plan, plan.settings
        numbers = {team: number for number, team in enumerate(plan.baselines, 1)}
        self.substitutions = Substitutions(
            [Substitute(team) for team in plan.baselines.values()],
            lambda games, group: np.full((len(games), 1), numbers.get(group.team, 0)),
        )

    def due(self, position: Position) -> Detour | None:
        """The baseline plays before the first evaluation and after the test. Replays of the worst follow."""
        settings, plan = self._settings, self._plan
        if not plan.baselines:
            return None
        if position.phase is Phase.EVALUATE:
            is_constant = all(name in plan.baselines or not team.learns for name, team in plan.teams.items())
            is_due = is_constant and not position.baseline_means
            return Detour(np.arange(settings.eval_games), True, 0) if is_due else None
        if position.phase is not Phase.TEST or not 0 < settings.test_games <= position.first[Phase.TEST]:
            return None
        if not position.detours:
            return Detour(np.arange(settings.test_games), True, settings.record)
        worst = sorted(
            {own["game"] for own in position.comparison["worst"] if own["game"] >= settings.record}
        )
        is_due = bool(worst and settings.record) and position.detours < 3
        return Detour(np.array(worst), position.detours == 1, limits.GAMES) if is_due else None

    def close(self, position: Position, block: BlockRows, folder: RunFolder) -> None:
        """The detour that was due is over."""
        block.scores = block.scores.copy()
        block.scores["player"] = 0
        if position.phase is Phase.EVALUATE:
            position.baseline_means = block.means(block.scores, block.figures) | {"games": block.count}
            return
        if not position.detours:
            folder.write_baseline(block.score_lines(Phase.TEST.value), block.figure_lines(Phase.TEST.value))
            position.comparison = self._compare(folder, position.totals[Phase.TEST].unpaid)
        position.detours += 1

    def _compare(self, folder: RunFolder, unpaid: list[str]) -> dict[str, Any]:
        count, teams = self._settings.test_games, [own for own in self._plan.baselines if own not in unpaid]
        ours, theirs = (_test_values(own, count) for own in (folder, folder.baseline))
        pairs = {key: pair for key in ours if key in theirs and (pair := paired(ours[key], theirs[key]))}
        behind = [
            (gaps.item(game), game, team)
            for team in teams
            for gaps in [differences(ours[team, ""], theirs[team, ""])]
            for game in np.argsort(gaps, kind="stable")[:_WORST_WORLDS].tolist()
            if gaps[game] < 0
        ]
        worst, seed = sorted(behind)[:_WORST_WORLDS], self._settings.seed
        rows = tables.read_rows(folder.worlds, tables.WORLDS_HEADER) if folder.worlds.exists() else ()
        wanted = {(Phase.TEST.value, str(game)) for _, game, _ in worst}
        names = {int(game): tables.as_given(name) for phase, game, name in rows if (phase, game) in wanted}
        return {
            "agents": {team: own.label for team, own in self._plan.baselines.items()},
            "games": count,
            "teams": {team: pairs[team, ""] for team in teams if (team, "") in pairs},
            "figures": {name: pair for (team, name), pair in pairs.items() if team == tables.SIMULATOR},
            "worst": [
                {"game": game, "seed": world_seeds(seed, Phase.TEST, np.array([game])).item()}
                | {"world": names.get(game), "team": team, "difference": gap}
                for gap, game, team in worst
            ],
        }


def _test_values(folder: RunFolder, count: int) -> dict[tuple[str, str], Array]:
    """By team and figure, a mean for each test game, or NaN. A team's returns are under the figure ""."""
    sums: dict[tuple[str, str], Array] = defaultdict(lambda: np.zeros((2, count)))
    for path, header, column, keys in (
        (folder.games, tables.GAMES_HEADER, "return", ("team",)),
        (folder.figures, tables.FIGURES_HEADER, "value", ("team", "figure")),
    ):
        for chunk in tables.TableReader(path, header).read_new(is_complete=True):
            for (phase, team, *figure), group in chunk.groups("phase", *keys):
                if phase == Phase.TEST:
                    totals, counts = sums[team, "".join(figure)]
                    np.add.at(totals, group.rows["game"], group.rows[column])
                    np.add.at(counts, group.rows["game"], 1)
    return {key: totals / np.where(counts, counts, np.nan) for key, (totals, counts) in sums.items()}
