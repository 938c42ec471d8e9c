"""Plays each player against each, and works out the tables and ratings."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from multiagentrl.common.statistics import repeat_length, seeds_by_games_ci95
from multiagentrl.common.terms import Array
from multiagentrl.compare.experiments import EntryJobs, learning_budget
from multiagentrl.compare.faults import ENTRY, opponent_in
from multiagentrl.compare.pairings import Pairings, Player
from multiagentrl.compare.ranking import GameResults, distinct_games
from multiagentrl.compare.ratings import elo_ratings
from multiagentrl.launch.input_files import InputFiles
from multiagentrl.storage.run_folder import RunFolder

Pair = tuple[str, str]  # the labels of the first side's player and of the second's


@dataclass
class Rating:
    """One player of ranking.json."""

    agent: str
    rank: int | None = None
    rating: float | None = None
    ci95: float | None = None
    score: float | None = None  # against all the others
    forfeit: str | None = None
    error: str | None = None
    failed_seed: int | None = None


@dataclass
class Cell:
    """How the row's player did against the column's."""

    row: str
    column: str
    runs: list[str] = field(default_factory=list)
    score: float | None = None
    score_ci95: float | None = None
    mean: float | None = None  # the return of one agent
    ci95: float | None = None
    error: str | None = None


def play_cross(
    pairings: Pairings, out: Path, time_limit: float | None, play: Callable[[list[EntryJobs]], None]
) -> dict[str, Any]:
    """What ranking.json holds under `cross_play`. `play` plays entries under the same conditions."""
    inputs, (side, other_side) = InputFiles(), pairings.sides
    ratings = {player.label: Rating(player.label) for player in pairings.players}

    def judge(entry: EntryJobs, culprits: dict[str | None, Player]) -> None:
        for seed, fault in entry.failures():
            if fault.culprit in culprits and not (own := ratings[culprits[fault.culprit].label]).forfeit:
                own.forfeit, own.failed_seed = fault.reason, seed

    files = (player for player in pairings.players if player.file)
    if trials := {one: EntryJobs.of(pairings.trial(one), side, inputs, time_limit) for one in files}:
        play(list(trials.values()))
    for player, entry in trials.items():
        judge(entry, {ENTRY: player})
    pairs = pairings.pairs([player for player in pairings.players if not ratings[player.label].forfeit])
    entries = {pair: EntryJobs.of(pairings.entry(*pair), side, inputs, time_limit) for pair in pairs}
    play(list(entries.values()))
    for (first, second), entry in entries.items():
        judge(entry, {ENTRY: first, opponent_in(other_side): second})

    cells = {}
    for (first, second), entry in entries.items():
        if not (ratings[first.label].forfeit or ratings[second.label].forfeit):
            error = next((fault.text for _, fault in entry.failures()), None)
            cells[first.label, second.label] = Cell(first.label, second.label, entry.runs(out), error=error)
    budget = learning_budget(list(entries.values()))
    finished = {pair: cell for pair, cell in cells.items() if not cell.error}
    table = _Table(finished, out, pairings.sides, bool(budget))
    return {
        "sides": pairings.sides,
        "learning": budget,
        "repeats_after": table.repeats_after,
        "players": list(map(asdict, table.rate(ratings))),
        "pairings": list(map(asdict, cells.values())),
        "head_to_head": list(map(asdict, table.head_to_head())),
    }


class _Table:
    """Fills in the cells. Its arrays are by side, seed and game."""

    def __init__(self, cells: dict[Pair, Cell], out: Path, sides: tuple[str, ...], has_learned: bool) -> None:
        self._has_learned = has_learned
        results = {
            pair: [GameResults([RunFolder(out / run) for run in cell.runs], side) for side in sides]
            for pair, cell in cells.items()
        }
        has_winners = any(both[0].has_winners for both in results.values())
        self._returns = {pair: np.array([one.team.returns for one in both]) for pair, both in results.items()}
        self._distinct = {pair: distinct_games(*both) for pair, both in results.items()}
        self._scores: dict[Pair, Array] = {}
        for pair, both in results.items():
            first, second = (one.team.net_wins for one in both) if has_winners else self._returns[pair]
            lead = np.sign(np.nan_to_num(first - second))
            self._scores[pair] = np.array([1 + lead, 1 - lead]) / 2
            self._distinct[pair] = max(self._distinct[pair], repeat_length(lead.T))
            self._fill_in(cells[pair], self._scores[pair][0], self._returns[pair][0], self._distinct[pair])
        games = max((own.shape[-1] for own in self._scores.values()), default=0)
        longest = max(self._distinct.values(), default=0)
        self.repeats_after = longest if longest < games else None

    def _fill_in(self, cell: Cell, scores: Array, returns: Array, distinct: int) -> Cell:
        cell.score = float(scores.mean())
        cell.score_ci95 = seeds_by_games_ci95(scores[:, :distinct], self._has_learned)
        if not np.isnan(returns).all():
            cell.mean = float(np.nanmean(returns))
            cell.ci95 = seeds_by_games_ci95(returns[:, :distinct], self._has_learned)
        return cell

    def head_to_head(self) -> list[Cell]:
        """For two players that have swapped seats, each world's two games are one observation."""
        cells = []
        for pair in self._scores:
            if pair[0] != pair[1] and (swapped := (pair[1], pair[0])) in self._scores:
                scores, returns = (
                    (own[pair][0] + own[swapped][1]) / 2 for own in (self._scores, self._returns)
                )
                distinct = max(self._distinct[pair], self._distinct[swapped])
                cells.append(self._fill_in(Cell(*pair), scores, returns, distinct))
        return cells

    def rate(self, ratings: dict[str, Rating]) -> list[Rating]:
        """Fill in and sort. Games against oneself say nothing of strength, and are left out."""
        pairs = [pair for pair in self._scores if pair[0] != pair[1]]
        names = dict.fromkeys(name for pair in pairs for name in pair)
        numbers = {name: number for number, name in enumerate(names)}
        if pairs:
            distinct = max(self._distinct[pair] for pair in pairs)
            scores = np.array([self._scores[pair][0, :, :distinct] for pair in pairs])
            found = elo_ratings([(numbers[a], numbers[b]) for a, b in pairs], scores, self._has_learned)
            for name, (rating, ci95) in zip(numbers, found, strict=True):
                own = [self._scores[pair][pair.index(name)] for pair in pairs if name in pair]
                ratings[name].rating, ratings[name].ci95 = round(rating, 6) + 0.0, ci95
                ratings[name].score = float(np.mean(own))
        rated = [one.rating for one in ratings.values() if one.rating is not None]
        for one in ratings.values():
            if one.rating is not None:
                one.rank = 1 + sum(other > one.rating for other in rated)
            elif not one.forfeit:
                one.error = "it has finished no game against another player"
        return sorted(ratings.values(), key=lambda one: one.rank or np.inf)
