"""Means with their 95% intervals."""

import math
from dataclasses import dataclass

from multiagentrl.common.terms import Array

_FEW_DEGREES = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776}


def student_95(degrees: int) -> float:
    """The two-sided 95% point of Student's t. Past four degrees, a series that is good to 0.2%."""
    return _FEW_DEGREES.get(degrees) or 1.95996 + 2.3723 / degrees + 2.8225 / degrees**2 + 2.5558 / degrees**3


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
