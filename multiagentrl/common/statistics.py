"""Means with their 95% intervals, and how pages and terminals write them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from multiagentrl.common.terms import Array

_FEW_DEGREES = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776}
_ROUNDING = 1e-12  # as a share of a sum
_MOST_PLACES = 9  # on either side of the point. Beyond them, a number has an exponent


def student_95(degrees: int) -> float:
    """The two-sided 95% point of Student's t. Past four degrees, a series that is good to 0.2%."""
    return _FEW_DEGREES.get(degrees) or 1.95996 + 2.3723 / degrees + 2.8225 / degrees**2 + 2.5558 / degrees**3


def number(value: float | None, spread: float | None = None) -> str:
    """With the digits that show two figures of `spread`, such as its interval. Without one, up to six."""
    if value is None:
        return "n/a"
    if not (spread and _is_spread(spread, value)):
        return f"{value:z,.0f}" if 1e5 <= abs(value) < 1e12 else f"{value:z,.6g}"
    places = 1 - math.floor(math.log10(spread))
    if abs(places) > _MOST_PLACES:
        return f"{value:z.{max(1, places + math.floor(math.log10(abs(value) or spread)))}e}"
    return f"{value:z,.{max(0, places)}f}"


def _is_spread(spread: float, value: float) -> bool:
    """Identical values leave only rounding, which says nothing of how others might vary."""
    return 1e-10 * abs(value) < spread < math.inf


def with_interval(mean: float | None, ci95: float | None) -> str:
    if mean is None or ci95 is None or not _is_spread(ci95, mean):
        return number(mean)
    return f"{number(mean, ci95)} ± {number(ci95, ci95)}"


def percent(share: float | None) -> str:
    """Only all is 100%, and only none is 0%."""
    if share is None:
        return "n/a"
    nearest = min(share, 1 - share)
    return f"{share:.{max(1, -2 - math.floor(math.log10(nearest))) if nearest > 1e-10 else 1}%}"


@dataclass
class Mean:
    """The mean return of one agent, in constant memory.

    Agents of one game share their luck, so the interval treats each game as one observation.
    """

    games: int = 0
    origin: float = 0.0  # sums are kept about the first games' mean, so that squares do not cancel
    count: float = 0.0
    total: float = 0.0
    count_squares: float = 0.0
    total_squares: float = 0.0
    products: float = 0.0

    def add(self, totals: Array, counts: Array) -> None:
        """Add games, given the sum of the returns in each and how many agents took part."""
        totals, counts = totals[counts > 0], counts[counts > 0].astype(float)
        if not self.games and len(counts):
            self.origin = float(totals.sum() / counts.sum())
        totals = totals - self.origin * counts
        self.games += len(counts)
        self.count += float(counts.sum())
        self.total += float(totals.sum())
        self.count_squares += float((counts * counts).sum())
        self.total_squares += float((totals * totals).sum())
        self.products += float((totals * counts).sum())

    def add_rows(self, games: Array, values: Array) -> None:
        """Add a value for each agent. `games` has the number of each one's game."""
        places = np.unique(games, return_inverse=True)[1]
        self.add(np.bincount(places, values), np.bincount(places))

    @property
    def value(self) -> float | None:
        return self.origin + self.total / self.count if self.games else None

    @property
    def ci95(self) -> float | None:
        """Half the interval's width."""
        if self.games < 2:
            return None
        mean = self.total / self.count
        spread = max(0.0, self.total_squares - 2 * mean * self.products + mean**2 * self.count_squares)
        return student_95(self.games - 1) * math.sqrt(spread * self.games / (self.games - 1)) / self.count


def mean_ci95(values: Array) -> float | None:
    """Half the width of the interval for the mean of independent values. NaN marks a missing one."""
    mean = Mean()
    mean.add(values, ~np.isnan(values))
    return mean.ci95


def differences(ours: Array, theirs: Array) -> Array:
    """The same rewards in another order give a sum that differs by rounding, which is no difference."""
    sizes = np.maximum(abs(ours), abs(theirs))
    usual = np.median(np.append(np.nan_to_num(sizes), 0.0))  # for sums that cancel
    return np.where(abs(ours - theirs) < _ROUNDING * np.maximum(sizes, usual), 0.0, ours - theirs)


def paired(ours: Array, theirs: Array) -> dict[str, Any]:
    """Compares two players' values on the same worlds, where both have one. If none do, it is empty."""
    is_known = ~np.isnan(gaps := differences(ours, theirs))
    if not len(gaps := gaps[is_known]):
        return {}
    means = {"mean": theirs[is_known], "difference": gaps, "higher": gaps > 0, "lower": gaps < 0}
    return {name: float(values.mean()) for name, values in means.items()} | {"ci95": mean_ci95(gaps)}


def mean_of_known(values: Array, axis: int) -> Array:
    """Like `np.nanmean`, but with no warning where every value is missing."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values, axis) / (~np.isnan(values)).sum(axis))


def seeds_by_games_ci95(returns: Array, seeds_differ: bool) -> float | None:
    """Half the width of the interval for a table's mean. Its rows are seeds, and its columns are games.

    Every seed may meet the same world in its nth game, so a column counts as one observation.
    `seeds_differ` says that a row's games share some luck too, as they do after learning.
    """
    by_game, by_seed = mean_of_known(returns, 0), mean_of_known(returns, 1)
    over_games, over_seeds = mean_ci95(by_game), mean_ci95(by_seed)
    if over_games is None:
        return over_seeds if seeds_differ else over_seeds or None  # equal results are one observation
    if over_seeds is None or not seeds_differ:
        return over_games
    # The seeds' interval lacks only the part of the games' variance that all seeds have in common.
    seeds, games = returns.shape
    residuals = returns - by_game - by_seed[:, None] + np.nanmean(returns)
    noise = float(np.nansum(residuals**2)) / ((seeds - 1) * (games - 1) * seeds * games)
    return math.sqrt(over_seeds**2 + max(0.0, over_games**2 - student_95(games - 1) ** 2 * noise))


def interquartile_mean(values: Array) -> tuple[float, float]:
    """The mean of two or more values without the outer quarters, and half the width of its interval.

    The interval is Student's, from the winsorized variance (Tukey and McLaughlin's method).
    A bootstrap interval would be far too narrow for a few values.
    """
    cut = len(values) // 4
    kept = np.sort(values)[cut : len(values) - cut]
    winsorized = values.clip(kept[0], kept[-1])
    variance = float(winsorized.var()) * len(values) / (len(kept) * (len(kept) - 1))
    return float(kept.mean()), student_95(len(kept) - 1) * math.sqrt(variance)


def fit_bradley_terry(signs: Array, points: Array, games: Array, prior: Array) -> tuple[Array, Array, Array]:
    """Strengths in log odds, their covariance, and each pairing's expected score.

    `signs` has a row for each pairing, with 1 and -1 for its two players. `prior` is a precision matrix.
    Where it leaves the strengths' mean free, the pseudo-inverse keeps that at 0.
    """
    strengths = np.zeros(len(prior))
    for _ in range(100):  # Newton's method, with short steps while it is far off
        expected = (1 + np.tanh(signs @ strengths / 2)) / 2
        precision = signs.T * (games * expected * (1 - expected)) @ signs + prior
        covariance = np.linalg.pinv(precision, 1e-10, hermitian=True)
        step = covariance @ (signs.T @ (points - games * expected) - prior @ strengths)
        strengths += step / max(1.0, longest := abs(step).max())
        if longest < 1e-6:
            break
    return strengths, covariance, expected


def repeat_length(rows: Array) -> int:
    """The period of rows that repeat whole at least once. Otherwise, the number of rows."""
    data, row_bytes = rows.tobytes(), rows[0].nbytes
    shift = data.find(data[: (len(rows) + 1) // 2 * row_bytes], row_bytes)
    is_periodic = shift > 0 and shift % row_bytes == 0 and data[shift:] == data[:-shift]
    return shift // row_bytes if is_periodic else len(rows)
