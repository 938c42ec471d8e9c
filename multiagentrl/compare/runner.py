"""Runs a comparison from start to end."""

import dataclasses
import itertools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from multiagentrl.common.errors import require
from multiagentrl.common.options import parse_agent
from multiagentrl.compare import files
from multiagentrl.compare.conditions import Budget, Planner
from multiagentrl.compare.cross_play import CrossPlay
from multiagentrl.compare.entries import Comparison, Setup, list_rankings
from multiagentrl.compare.experiments import Experiments
from multiagentrl.compare.ranking import GameResults, rank
from multiagentrl.launch.cluster import dask_cluster, local_processes
from multiagentrl.launch.experiment_file import read_settings
from multiagentrl.launch.hosting import DEFAULT_PARENT
from multiagentrl.storage.run_folder import RunFolder, slug


def compare(
    asked: Comparison,
    out: Path | None = None,
    reuse: bool = False,
    jobs: int | None = None,
    cluster: str | None = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> tuple[Path, dict[str, Any]]:
    """The comparison's folder, and what its ranking.json holds."""
    require(asked.settings.test_games != 0, "a comparison needs test games")
    with local_processes(jobs) if cluster is None else dask_cluster(cluster) as run_all:
        setup = Setup(asked, run_all)
        is_cross_play = asked.is_cross_play or (setup.has_rival_policies and len(setup.teams) == 2)
        contest = CrossPlay(setup) if is_cross_play else _Rankings(setup)
        out = out or DEFAULT_PARENT / f"compare-{slug(setup.variants[0][1].simulator)}"
        with files.opened(out, reuse, [*setup.policy_labels, *setup.shared.policies.values()]):
            experiments = Experiments(setup, out, run_all, on_progress)
            if isinstance(contest, _Rankings) and contest.policies_are_opposed(experiments, out):
                contest = CrossPlay(setup)
            content = contest.play(experiments, out)
            if reuse and not experiments.played:
                logging.getLogger("multiagentrl").warning("Every experiment has been played already.")
            content = _heading(setup, content, out) | content
            files.save(content, out)
    return out, content


class _Rankings:
    def __init__(self, setup: Setup) -> None:
        """Checks every name and option, and plans the entries."""
        self._setup = setup
        self._team, self._rankings = list_rankings(setup)
        self._budgets: list[Budget | None] = []
        for settings, rankings in itertools.groupby(self._rankings, lambda ranking: ranking.settings):
            with Planner.of(settings) as planner:
                self._budgets += [planner.share_conditions(own.entries, self._team) for own in rankings]

    def policies_are_opposed(self, experiments: Experiments, out: Path) -> bool:
        """Only its games show whether the two agents of one team cooperate, so each policy plays itself."""
        if not self._setup.has_rival_policies:
            return False
        saved = [entry for entry in self._rankings[0].entries if entry.is_saved]
        experiments.play(saved)
        finished = ([RunFolder(out / run) for run in own.run_folders()] for own in saved if not own.faults)
        results = [GameResults(runs, self._team) for runs in finished]
        # Perfect players may draw every game, and returns that are all zero could rank nobody.
        are_all_zero = bool(results) and not any(own.team.total_return.any() for own in results)
        return are_all_zero or any(own.plays_itself for own in results)

    def play(self, experiments: Experiments, out: Path) -> dict[str, Any]:
        """What ranking.json holds."""
        experiments.play([entry for ranking in self._rankings for entry in ranking.entries])
        tables = []
        for ranking, budget in zip(self._rankings, self._budgets, strict=True):
            runs = [run for entry in ranking.entries for run in entry.run_folders()]
            agents = read_settings(RunFolder(out / runs[0]).settings).agents if runs else {}
            opponents = {name: parse_agent(text)[0] for name, text in agents.items() if name != self._team}
            entries = list(map(dataclasses.asdict, rank(ranking.entries, out, self._team)))
            tables.append(
                {
                    "conditions": ranking.conditions,
                    "opponents": opponents,
                    "learning": budget,
                    "entries": entries,
                }
            )
        return {"team": self._team, "rankings": tables}


def _heading(setup: Setup, content: dict[str, Any], out: Path) -> dict[str, Any]:
    """The simulator's options are taken from a run, which has their defaults too."""
    lines = [entry for ranking in content["rankings"] for entry in ranking["entries"]]
    lines += content.get("cross_play", {}).get("pairings", [])
    first = next((RunFolder(out / run) for line in lines for run in line["runs"]), None)
    varied, settings = setup.variants[0]
    options = read_settings(first.settings).options if first else settings.options
    return {
        "simulator": settings.simulator,
        "options": {name: value for name, value in options.items() if name not in varied},
        "seeds": setup.seeds,
        "test_games": first.read_summary()["test"]["games"] if first else 0,
    }
