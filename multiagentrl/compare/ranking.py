"""Ranks entries from their run folders. Every entry has played the same worlds, so differences are paired."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from multiagentrl.common.self_play import returns_cancel
from multiagentrl.common.statistics import (
    differences,
    interquartile_mean,
    mean_ci95,
    mean_of_known,
    paired,
    repeat_length,
    seeds_by_games_ci95,
)
from multiagentrl.common.terms import Array, Outcome, Phase
from multiagentrl.compare.entries import Entry
from multiagentrl.report.aggregates import read_cut_off, whole_and_cut_off
from multiagentrl.storage.files import reading
from multiagentrl.storage.run_folder import RunFolder
from multiagentrl.storage.tables import FIGURES_HEADER, GAMES_HEADER, SIMULATOR, Chunk, TableReader


@dataclass
class Score:
    mean: float
    ci95: float | None
    win_rate: float | None


@dataclass
class Estimate:
    mean: float
    ci95: float | None
    difference: float | None = None  # its value minus the leader's, on the same worlds
    difference_ci95: float | None = None
    higher: float | None = None  # the share of games in which it was, like the next
    lower: float | None = None


@dataclass
class Learning:
    """The mean height of an entry's learning curve. It is higher for one that learns sooner."""

    measure: str
    mean: float
    ci95: float | None  # over the seeds, like the next
    behind: float  # the entry that earned the most
    behind_ci95: float | None


@dataclass
class Standing:
    """One entry of ranking.json."""

    agent: str
    runs: list[str] = field(default_factory=list)  # folders, one for each seed
    forfeit: str | None = None  # how the entry failed
    error: str | None = None  # how an opponent or the simulator failed, which leaves the entry unranked
    failed_seed: int | None = None
    rank: int | None = None
    mean: float | None = None
    ci95: float | None = None
    win_rate: float | None = None
    behind: float | None = None  # the mean difference from the leader
    behind_ci95: float | None = None
    behind_previous: float | None = None  # the same from the entry above it
    behind_previous_ci95: float | None = None
    iqm: float | None = None  # the interquartile mean of the seeds' means
    iqm_interval: list[float] | None = None
    repeats_after: int | None = None  # test games, if the rest only repeat their results
    seats: dict[str, Score] = field(default_factory=dict)  # if the team plays itself
    figures: dict[str, Estimate] = field(default_factory=dict)  # the simulator's own
    seeds: dict[str, float] = field(default_factory=dict)  # each one's mean
    learning: Learning | None = None


class _Totals:
    """Sums over a team's agents, or one seat's. Each has a row for each seed and a column for each game."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self.agents, self.total_return, self.steps, self.wins, self.losses = np.zeros((5, *shape))

    def add(self, seed: int, chunk: Chunk) -> None:
        games = chunk.rows["game"]
        np.add.at(self.agents[seed], games, 1)
        np.add.at(self.total_return[seed], games, chunk.rows["return"])
        np.add.at(self.steps[seed], games, chunk.rows["steps"])
        np.add.at(self.wins[seed], games, chunk.matches("outcome", Outcome.WON))
        np.add.at(self.losses[seed], games, chunk.matches("outcome", Outcome.LOST))

    @property
    def returns(self) -> Array:
        """One agent's mean return. It is NaN where no agent took part, or no reward was sent."""
        return np.asarray(self.total_return / np.where(self.agents, self.agents, np.nan))

    @property
    def net_wins(self) -> Array:
        """From 1 where all its agents won, to -1 where all lost."""
        return np.asarray((self.wins - self.losses) / np.maximum(self.agents, 1))

    @property
    def win_rate(self) -> float:
        return float(self.wins.sum() / self.agents.sum())


class GameResults:
    """One entry's test games, with all seeds."""

    def __init__(self, folders: list[RunFolder], team: str) -> None:
        summaries = [folder.read_summary() for folder in folders]
        self.has_learned = any(summary["learn"]["games"] for summary in summaries)
        self.has_winners = False  # whether any game, in either phase, was won or lost
        self._shape = (len(folders), summaries[0]["test"]["games"])
        self.team, self.seats = _Totals(self._shape), dict[str, _Totals]()
        self.plays_itself = any(team in summary["test"]["seats"] for summary in summaries)
        self.figures: dict[str, Array] = {}  # the simulator's own, each by seed and game
        # Of learning, each seed's total and its weight. The first two are of whole games' returns.
        self.by_games, self.by_steps, self.for_a_step = np.zeros((3, len(folders), 2))
        for seed, folder in enumerate(folders):
            self._read_figures(seed, folder)
            cut_off = read_cut_off(folder)
            with reading(folder.games):
                for chunk in TableReader(folder.games, GAMES_HEADER).read_new(is_complete=True):
                    self.has_winners |= bool({Outcome.WON, Outcome.LOST} & set(chunk.labels["outcome"]))
                    for labels, rows in chunk.groups("phase", "team"):
                        if labels == [Phase.TEST, team]:
                            self._add(seed, rows)
                        elif labels == [Phase.LEARN, team]:
                            self._add_learning(seed, rows, cut_off)

    def _read_figures(self, seed: int, folder: RunFolder) -> None:
        with reading(folder.figures):
            for chunk in TableReader(folder.figures, FIGURES_HEADER).read_new(is_complete=True):
                for (phase, team, name), group in chunk.groups("phase", "team", "figure"):
                    rows = group.rows[np.isfinite(group.rows["value"])]
                    if (phase, team) == (Phase.TEST, SIMULATOR) and len(rows):
                        table = self.figures.setdefault(name, np.full(self._shape, np.nan))
                        table[seed, rows["game"]] = rows["value"]

    def _add(self, seed: int, chunk: Chunk) -> None:
        self.team.add(seed, chunk)
        if self.plays_itself:
            for (seat,), rows in chunk.groups("agent_id"):
                self.seats.setdefault(seat, _Totals(self._shape)).add(seed, rows)

    def _add_learning(self, seed: int, chunk: Chunk, cut_off: Array) -> None:
        for part, is_cut_off in whole_and_cut_off(chunk, cut_off):
            returns, steps = part.rows["return"], part.rows["steps"]
            self.for_a_step[seed] += returns.sum(), steps.sum()
            if not is_cut_off:
                self.by_games[seed] += returns.sum(), len(returns)
                self.by_steps[seed] += returns @ steps, steps.sum()

    @property
    def mean(self) -> float:
        return float(np.nanmean(self.team.returns))


def _standing(entry: Entry, team: str) -> Standing:
    """Only its own fault makes an entry forfeit."""
    standing = Standing(entry.label, entry.run_folders())
    if failures := sorted(entry.failures(), key=lambda failure: failure[1].team != team):
        standing.failed_seed, fault = failures[0]
        if fault.team == team:
            standing.forfeit = fault.reason
        else:
            standing.error = f"the opponent in team {fault.team} failed: " * bool(fault.team) + fault.reason
    return standing


def rank(entries: Sequence[Entry], parent: Path, team: str) -> list[Standing]:
    """The entries' standings, the best first."""
    standings = [_standing(entry, team) for entry in entries]
    scored: list[tuple[Standing, GameResults]] = []
    learners = []
    for entry, standing in zip(entries, standings, strict=True):
        if standing.forfeit is None and standing.error is None:
            results = GameResults([RunFolder(parent / run) for run in standing.runs], team)
            if np.isnan(results.team.returns).all(axis=1).any():
                standing.error = "the simulator sent its team no rewards in the test games"
            else:
                scored.append((standing, results))
                means = mean_of_known(results.team.returns, 1).tolist()
                standing.seeds = dict(zip(map(str, sorted(entry.runs)), means, strict=True))
                has_policy = team in RunFolder(parent / standing.runs[0]).policy_files()
                cancels = results.plays_itself and returns_cancel(results.mean)
                if results.has_learned and has_policy and not (cancels or team in entry.settings.frozen):
                    learners.append(scored[-1])
    _compare_learning(learners, any(entry.settings.learn_steps for entry in entries))
    scored.sort(key=lambda pair: -pair[1].mean)
    has_winners = any(results.has_winners for _, results in scored)
    for index, (standing, results) in enumerate(scored):
        _fill_in(standing, results, has_winners)
        (above, previous), leader = scored[index - 1], scored[0][1]
        is_tied = index and math.isclose(previous.mean, results.mean, abs_tol=1e-12)
        standing.rank = above.rank if is_tied else index + 1
        if index:
            standing.behind, standing.behind_ci95 = _gap(results, leader)
            standing.behind_previous, standing.behind_previous_ci95 = _gap(results, previous)
            _pair_figures(standing, results, leader)
    return [standing for standing, _ in scored] + [standing for standing in standings if not standing.rank]


def _compare_learning(learners: list[tuple[Standing, GameResults]], is_by_steps: bool) -> None:
    """On the axis of the budget that all share. Where some have no whole game, by the reward for a step."""
    measure, sums = "return", np.array([own.by_steps if is_by_steps else own.by_games for _, own in learners])
    if learners and not sums[..., 1].all():
        measure, sums = "reward for a step", np.array([own.for_a_step for _, own in learners])
    if not (learners and sums[..., 1].all() and np.isfinite(sums).all()):
        return
    means = sums[..., 0] / sums[..., 1]  # by entry and seed
    for (standing, _), own in zip(learners, means, strict=True):
        gaps = own - means[means.mean(1).argmax()]
        standing.learning = Learning(
            measure, float(own.mean()), mean_ci95(own), float(gaps.mean()), mean_ci95(gaps)
        )


def _gap(own: GameResults, other: GameResults) -> tuple[float | None, float | None]:
    """The mean difference on the same worlds, and half the width of its interval."""
    gaps = differences(own.team.returns, other.team.returns)
    if np.isnan(gaps).all():
        return None, None
    distinct = gaps[:, : distinct_games(own, other)]
    return float(np.nanmean(gaps)), seeds_by_games_ci95(distinct, own.has_learned or other.has_learned)


def _pair_figures(standing: Standing, own: GameResults, leader: GameResults) -> None:
    distinct, has_learned = distinct_games(own, leader), own.has_learned or leader.has_learned
    for name in own.figures.keys() & leader.figures.keys():
        ours, theirs, figure = own.figures[name], leader.figures[name], standing.figures[name]
        if not (pair := paired(ours.ravel(), theirs.ravel())):
            continue
        figure.difference, figure.higher, figure.lower = pair["difference"], pair["higher"], pair["lower"]
        # Seeds share their worlds, so the games of all seeds are not independent observations.
        games = max(distinct, repeat_length(np.vstack([ours, theirs]).T))
        figure.difference_ci95 = seeds_by_games_ci95(differences(ours, theirs)[:, :games], has_learned)


def distinct_games(*entries: GameResults) -> int:
    """How many games come before the results start to repeat, as they do between deterministic players."""
    totals = [one for entry in entries for one in (entry.team, *entry.seats.values())]
    return repeat_length(
        np.concatenate([table for one in totals for table in (one.total_return, one.steps)]).T
    )


def _fill_in(standing: Standing, results: GameResults, has_winners: bool) -> None:
    returns, distinct = results.team.returns, distinct_games(results)

    def score(totals: _Totals) -> Score:
        ci95 = seeds_by_games_ci95(totals.returns[:, :distinct], results.has_learned)
        return Score(float(np.nanmean(totals.returns)), ci95, totals.win_rate if has_winners else None)

    whole = score(results.team)
    standing.mean, standing.ci95, standing.win_rate = whole.mean, whole.ci95, whole.win_rate
    standing.seats = {seat: score(totals) for seat, totals in results.seats.items()}
    for name, table in results.figures.items():
        games = max(distinct, repeat_length(table.T))  # a figure may vary while the returns repeat
        ci95 = seeds_by_games_ci95(table[:, :games], results.has_learned)
        standing.figures[name] = Estimate(float(np.nanmean(table)), ci95)
    standing.repeats_after = distinct if distinct < returns.shape[1] else None
    if len(returns) > 1:
        standing.iqm, over_seeds = interquartile_mean(mean_of_known(returns, 1))
        if whole.ci95 is not None:
            # With under four seeds nothing is trimmed, so this is the mean and has the mean's interval.
            over_games = mean_ci95(mean_of_known(returns[:, :distinct], 0)) or 0.0
            margin = whole.ci95 if len(returns) < 4 else max(over_seeds, over_games)
            standing.iqm_interval = [standing.iqm - margin, standing.iqm + margin]
