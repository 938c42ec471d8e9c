"""Sums a run's tables into bins, in memory that does not grow with the number of games."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from multiagentrl.common.terms import Array, Outcome, Phase
from multiagentrl.report.columns import Columns, TableReader
from multiagentrl.report.markup import reading
from multiagentrl.storage.run_folder import RunFolder
from multiagentrl.storage.tables import FIGURES_HEADER, GAMES_HEADER

BINS = 256
BARS = 48
MOST_FIGURES = 48  # over all teams
_LARGEST = 1e200  # a value past this, like NaN, is left out, so that sums stay finite


class Curve:
    """A value by game. When the games outgrow the bins, each pair of bins becomes one."""

    def __init__(self) -> None:
        self.width = 1  # games in a bin
        self.games = 0
        self.counts, self.totals = np.zeros(BINS), np.zeros(BINS)

    def add(self, games: Array, values: Array) -> None:
        self.games = max(self.games, int(games.max()) + 1)
        while self.games > self.width * BINS:
            self.width *= 2
            self.counts, self.totals = _halved(self.counts), _halved(self.totals)
        known = abs(values) < _LARGEST
        bins = games[known] >> (self.width.bit_length() - 1)
        self.counts += np.bincount(bins, minlength=BINS)
        self.totals += np.bincount(bins, values[known], BINS)

    @property
    def mean(self) -> float | None:
        return float(self.totals.sum() / self.counts.sum()) if self.counts.any() else None

    def points(self, reach: int = 0) -> tuple[Array, Array]:
        """Each bin's middle game, and the mean over up to `reach` bins on each side of it."""
        used = np.flatnonzero(self.counts)
        places = np.arange(len(used))
        reaches = np.minimum(reach, np.minimum(places, places[::-1] + reach // 2))  # keeps an early rise
        near = abs(places[:, None] - places) <= reaches[:, None]
        middles = (used * self.width + 1 + np.minimum((used + 1) * self.width, self.games)) / 2
        return middles, (near * self.totals[used]).sum(axis=1) / (near * self.counts[used]).sum(axis=1)


def _halved(sums: Array) -> Array:
    return np.append(sums[::2] + sums[1::2], np.zeros(BINS // 2))


class Histogram:
    """Bars widen, two into one, until few enough of them span all the values."""

    def __init__(self) -> None:
        self.width = 2.0**-20
        self.low, self.high = math.inf, -math.inf
        self.bars: Counter[int] = Counter()  # by the value divided by `width`

    def add(self, values: Array) -> None:
        values = values[abs(values) < _LARGEST]
        if not len(values):
            return
        self.low, self.high = min(self.low, float(values.min())), max(self.high, float(values.max()))
        span, doublings = max(self.high - self.low, abs(self.high) * 2.0**-20), 0
        while span > self.width * BARS:
            self.width, doublings = self.width * 2, doublings + 1
        narrow, self.bars = self.bars, Counter()
        for bar, count in narrow.items():
            self.bars[bar >> doublings] += count
        bars, counts = np.unique(np.floor(values / self.width).astype(np.int64), return_counts=True)
        self.bars.update(dict(zip(bars.tolist(), counts.tolist(), strict=True)))


@dataclass
class Scores:
    """One team in one phase."""

    returns: Curve = field(default_factory=Curve)
    wins: Curve = field(default_factory=Curve)
    spread: Histogram = field(default_factory=Histogram)
    outcomes: Counter[str] = field(default_factory=Counter)


class Tally:
    def __init__(self, folder: RunFolder) -> None:
        self._games = TableReader(folder.games, GAMES_HEADER)
        self._figures = TableReader(folder.figures, FIGURES_HEADER)
        self.teams: dict[str, dict[Phase, Scores]] = defaultdict(lambda: {phase: Scores() for phase in Phase})
        self.figures: dict[tuple[str, str], dict[Phase, Curve]] = {}  # by team and name
        self.has_more_figures = False

    @property
    def is_stale(self) -> bool:
        return self._games.is_stale or self._figures.is_stale

    def games(self, phase: Phase) -> int:
        return max((phases[phase].returns.games for phases in self.teams.values()), default=0)

    def read_on(self, is_complete: bool) -> None:
        for reader, add in ((self._games, self._add_games), (self._figures, self._add_figures)):
            with reading(reader.path):
                for columns in reader.read_on(is_complete):
                    add(columns)

    def _add_games(self, columns: Columns) -> None:
        games, returns = columns.counts("game"), columns.numbers("return")
        names, outcomes = columns.labels("outcome")
        won = np.array([Outcome(name) is Outcome.WON for name in names], float)[outcomes]
        for (phase, team), rows in _groups(columns, "phase", "team"):
            scores = self.teams[team][Phase(phase)]
            scores.returns.add(games[rows], returns[rows])
            scores.wins.add(games[rows], won[rows])
            scores.outcomes.update(dict(zip(names, np.bincount(outcomes[rows]).tolist(), strict=False)))
            if phase == Phase.TEST:
                scores.spread.add(returns[rows])

    def _add_figures(self, columns: Columns) -> None:
        games, values = columns.counts("game"), columns.numbers("value")
        for (phase, team, name), rows in _groups(columns, "phase", "team", "figure"):
            if (team, name) not in self.figures and len(self.figures) == MOST_FIGURES:
                self.has_more_figures = True
                continue
            curves = self.figures.setdefault((team, name), {phase: Curve() for phase in Phase})
            curves[Phase(phase)].add(games[rows], values[rows])


def _groups(columns: Columns, *names: str) -> Iterator[tuple[list[str], Array]]:
    """Each combination of labels in these columns, with its rows."""
    labelled = [columns.labels(name) for name in names]
    keys = np.ravel_multi_index([places for _, places in labelled], [len(texts) for texts, _ in labelled])
    order = keys.astype(np.min_scalar_type(keys.max())).argsort(kind="stable")  # small keys sort by radix
    for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        yield [texts[places[rows[0]]] for texts, places in labelled], rows
