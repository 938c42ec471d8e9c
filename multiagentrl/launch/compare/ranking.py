"""Ranks entries from their run folders. Every entry has played the same worlds, so differences are paired."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from multiagentrl.adapters.conduct import Result
from multiagentrl.common.statistics import Mean
from multiagentrl.common.terms import Array
from multiagentrl.storage.run_folder import RunFolder

_RESAMPLES = 2000


@dataclass
class Standing:
    agent: str
    runs: list[str] = field(default_factory=list)  # folders, one for each seed
    forfeit: str | None = None
    rank: int | None = None
    mean: float | None = None
    ci95: float | None = None
    win_rate: float | None = None
    behind: float | None = None  # the mean difference from the leader
    behind_ci95: float | None = None
    iqm: float | None = None  # the interquartile mean of the seeds' means
    iqm_interval: list[float] | None = None


def rank(standings: Sequence[Standing], parent: Path, team: str) -> list[Standing]:
    """Fill in the figures of the entries that have not forfeited, and sort."""
    scored: list[tuple[Standing, list[Array]]] = []
    any_learned = False
    for standing in (standing for standing in standings if standing.forfeit is None):
        results = [Result(parent / run, {}, RunFolder(parent / run).read_summary()) for run in standing.runs]
        tests = [result.summary["test"]["teams"].get(team, {}) for result in results]
        if any(test.get("mean") is None for test in tests):
            standing.forfeit = "its test games sent no rewards"
            continue
        any_learned |= any(result.summary["learn"]["games"] for result in results)
        standing.win_rate = float(np.mean([test["win_rate"] for test in tests]))
        scored.append((standing, [result.returns(team) for result in results]))

    def observations(by_seed: list[Array]) -> Array:
        """A learner's games with one seed share its luck in learning, so then each seed counts once."""
        by_means = any_learned and len(by_seed) > 1
        return np.array([games.mean() for games in by_seed]) if by_means else np.concatenate(by_seed)

    scored.sort(key=lambda pair: -observations(pair[1]).mean())
    for place, (standing, by_seed) in enumerate(scored):
        own, leader = observations(by_seed), observations(scored[0][1])
        standing.mean, standing.ci95 = _mean(own)
        above = scored[place - 1][0]
        standing.rank = above.rank if place and above.mean == standing.mean else place + 1
        if place and len(own) == len(leader):
            standing.behind, standing.behind_ci95 = _mean(own - leader)
        if len(by_seed) > 1:
            means = np.array([games.mean() for games in by_seed])
            resampled = np.random.default_rng(0).choice(means, (_RESAMPLES, len(means)))
            standing.iqm = float(interquartile_mean(means))
            standing.iqm_interval = np.percentile(interquartile_mean(resampled), [2.5, 97.5]).tolist()
    return [standing for standing, _ in scored] + [standing for standing in standings if standing.forfeit]


def _mean(values: Array) -> tuple[float | None, float | None]:
    mean = Mean()
    mean.add(values, np.ones(len(values)))
    return mean.value, mean.ci95


def interquartile_mean(values: Array) -> Array:
    """Along the last axis: the mean without the lowest and the highest quarter, rounded down."""
    count = values.shape[-1]
    return np.asarray(np.sort(values)[..., count // 4 : count - count // 4].mean(axis=-1))
