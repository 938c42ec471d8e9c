"""Sums a run's tables into bins, in memory that does not grow with the number of games."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from multiagentrl.common.self_play import MAX_SEATS, count_opposed, plays_itself, returns_cancel
from multiagentrl.common.statistics import Mean
from multiagentrl.common.terms import PHASES, Array, Outcome, Phase
from multiagentrl.storage.files import reading
from multiagentrl.storage.run_folder import RunFolder
from multiagentrl.storage.tables import (
    CUT_OFF_HEADER,
    FIGURES_HEADER,
    GAMES_HEADER,
    SIMULATOR,
    Chunk,
    TableReader,
)

BINS = 256
BARS = 48
_SMOOTHING = 20  # the moving average takes a twentieth of the bins on each side
MAX_FIGURES = 48  # of the simulator, and again over all teams
_LARGEST = 1e140  # larger values are left out, as NaN is, so that sums of squares stay finite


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

    def points(self) -> tuple[Array, Array]:
        """Each bin's middle game, counting from 1, and its mean."""
        used = np.flatnonzero(self.counts)
        middles = (used * self.width + 1 + np.minimum((used + 1) * self.width, self.games)) / 2
        return middles, self.totals[used] / self.counts[used]

    def moving_average(self) -> tuple[Array, Array]:
        """Towards the ends the window narrows to half, to show an early rise, and there the line stops."""
        used = np.flatnonzero(self.counts)
        indices, radius = np.arange(len(used)), len(used) // _SMOOTHING
        radii = np.minimum(radius, np.minimum(indices, indices[::-1]))
        kept = 2 * radii >= radius
        near = (abs(indices[:, None] - indices) <= radii[:, None])[kept]
        return self.points()[0][kept], (near * self.totals[used]).sum(1) / (near * self.counts[used]).sum(1)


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
    """One team, or one of its agents, in one phase."""

    returns: Curve = field(default_factory=Curve)
    wins: Curve = field(default_factory=Curve)
    histogram: Histogram = field(default_factory=Histogram)  # of a test's returns
    mean: Mean = field(default_factory=Mean)  # of a test's returns
    outcomes: Counter[str] = field(default_factory=Counter)
    illegal: int = 0

    def add(self, chunk: Chunk, phase: Phase) -> None:
        games, returns = chunk.rows["game"], chunk.rows["return"]
        self.returns.add(games, returns)
        self.wins.add(games, chunk.matches("outcome", Outcome.WON).astype(float))
        counts = np.bincount(chunk.rows["outcome"]).tolist()
        self.outcomes.update(dict(zip(map(Outcome, chunk.labels["outcome"]), counts, strict=False)))
        self.illegal += int(chunk.rows["illegal"].sum())
        if phase is Phase.TEST:
            self.histogram.add(returns)
            self.mean.add_rows(games[known := abs(returns) < _LARGEST], returns[known])


def _scores_by_phase() -> dict[Phase, Scores]:
    return {phase: Scores() for phase in PHASES}


class TeamScores:
    """A team's scores, and each of its seats' in case it plays itself. A seat is one agent id."""

    def __init__(self) -> None:
        self.phases = _scores_by_phase()
        self._seats: dict[str, dict[Phase, Scores]] = defaultdict(_scores_by_phase)
        self._returns: dict[Phase, Mean] = defaultdict(Mean)
        self._opposed_games: Counter[Phase] = Counter()
        self.cut_off_return, self.cut_off_steps = 0.0, 0  # in the learn games that were cut off

    def add(self, chunk: Chunk, phase: Phase) -> None:
        self.phases[phase].add(chunk, phase)
        if len(self._seats) > MAX_SEATS:
            return
        for (seat,), rows in itertools.islice(chunk.groups("agent_id"), MAX_SEATS + 1):
            self._seats[seat][phase].add(rows, phase)
        games = np.unique(chunk.rows["game"], return_inverse=True)[1]
        returns = np.nan_to_num(chunk.rows["return"])
        won, lost = (chunk.matches("outcome", outcome) for outcome in (Outcome.WON, Outcome.LOST))
        self._returns[phase].add(np.bincount(games, returns), np.bincount(games))
        self._opposed_games[phase] += count_opposed(games, returns, won, lost)

    @property
    def _deciding_phase(self) -> Phase:
        """The test, since a league's opponents have no rows in the learn phase."""
        return Phase.TEST if Phase.TEST in self._returns else Phase.LEARN

    @property
    def seats(self) -> dict[str, dict[Phase, Scores]]:
        """Empty unless the team plays itself."""
        phase, has_seats = self._deciding_phase, 1 < len(self._seats) <= MAX_SEATS
        return (
            self._seats
            if has_seats and plays_itself(self._returns[phase], self._opposed_games[phase])
            else {}
        )

    @property
    def agent_count(self) -> int:
        return len(self._seats)

    @property
    def shows_only_seats(self) -> bool:
        return bool(self.seats) and returns_cancel(self._returns[self._deciding_phase].value)


@dataclass
class Figure:
    learn: Curve = field(default_factory=Curve)
    cut_off: Curve = field(default_factory=Curve)  # in the learn games that were cut off
    test: Mean = field(default_factory=Mean)

    def add(self, chunk: Chunk, phase: Phase, is_cut_off: bool) -> None:
        games, values = chunk.rows["game"], chunk.rows["value"]
        if phase is Phase.LEARN:
            (self.cut_off if is_cut_off else self.learn).add(games, values)
        else:
            self.test.add_rows(games[known := abs(values) < _LARGEST], values[known])


def read_cut_off(folder: RunFolder) -> Array:
    """The learn games that a budget of steps cut off. Their returns are not those of whole games."""
    chunks = TableReader(folder.cut_off, CUT_OFF_HEADER).read_new(is_complete=False)
    return np.concatenate([np.empty(0, int), *(chunk.rows["game"] for chunk in chunks)])


def whole_and_cut_off(chunk: Chunk, cut_off: Array) -> Iterator[tuple[Chunk, bool]]:
    """The rows of whole games, and those of games that were cut off, each with which they are."""
    is_cut_off = np.isin(chunk.rows["game"], cut_off) & chunk.matches("phase", Phase.LEARN)
    if not is_cut_off.all():
        yield Chunk(chunk.rows[~is_cut_off], chunk.labels) if is_cut_off.any() else chunk, False
    if is_cut_off.any():
        yield Chunk(chunk.rows[is_cut_off], chunk.labels), True


class RunAggregates:
    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.cut_off = folder, read_cut_off(folder)
        self._games = TableReader(folder.games, GAMES_HEADER)
        self._figures = TableReader(folder.figures, FIGURES_HEADER)
        self.teams: dict[str, TeamScores] = defaultdict(TeamScores)
        self.figures: dict[tuple[str, str], Figure] = {}  # by team and name
        self.has_more_figures = False
        self.games: Counter[str] = Counter()  # that have finished, by phase
        self.learn_steps = Curve()  # of all agents
        self._last_games: dict[str, int] = {}

    @property
    def is_stale(self) -> bool:
        has_changed = not np.array_equal(self.cut_off, read_cut_off(self.folder))
        return has_changed or self._games.is_stale or self._figures.is_stale

    @property
    def is_duel(self) -> bool:
        """Whether two agents play for a win, so that a game which neither won is a draw."""
        outcomes = sum(
            (own.outcomes for team in self.teams.values() for own in team.phases.values()), Counter()
        )
        is_pair = sum(team.agent_count for team in self.teams.values()) == 2
        return is_pair and outcomes[Outcome.WON] > 0 and outcomes[Outcome.LOST] > 0

    def read_new(self, is_complete: bool) -> None:
        for reader, add in ((self._games, self._add_games), (self._figures, self._add_figures)):
            with reading(reader.path):
                for chunk in reader.read_new(is_complete):
                    add(chunk)

    def _add_games(self, chunk: Chunk) -> None:
        for (phase,), rows in chunk.groups("phase"):
            # Games may finish out of order, but the rows of one are always together.
            games = rows.rows["game"]
            changes = np.diff(games, prepend=self._last_games.get(phase, -1))
            self.games[phase] += int(np.count_nonzero(changes))
            self._last_games[phase] = int(games[-1])
            if phase == Phase.LEARN:
                self.learn_steps.add(games, rows.rows["steps"])
            for part, is_cut_off in whole_and_cut_off(rows, self.cut_off):
                for (team,), own in part.groups("team"):
                    if is_cut_off:
                        self.teams[team].cut_off_return += float(own.rows["return"].sum())
                        self.teams[team].cut_off_steps += int(own.rows["steps"].sum())
                    else:
                        self.teams[team].add(own, Phase(phase))

    def _add_figures(self, chunk: Chunk) -> None:
        for part, is_cut_off in whole_and_cut_off(chunk, self.cut_off):
            for (phase, team, name), rows in part.groups("phase", "team", "figure"):
                if (team, name) not in self.figures:
                    is_simulators = team == SIMULATOR
                    if sum((own == SIMULATOR) == is_simulators for own, _ in self.figures) == MAX_FIGURES:
                        self.has_more_figures = True
                        continue
                    self.figures[team, name] = Figure()
                self.figures[team, name].add(rows, Phase(phase), is_cut_off)
