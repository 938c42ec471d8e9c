"""Tells from a team's results whether its agents play against each other."""

import numpy as np

from multiagentrl.common.statistics import Mean
from multiagentrl.common.terms import Array

MAX_SEATS = 12  # a larger team is shown only as a whole
ROUNDING = 1e-6  # what is left of rewards that cancel, if they were 32-bit floats


def count_opposed(games: Array, returns: Array, won: Array, lost: Array) -> int:
    """The games in which the agents' returns cancelled, or one won and another lost. `games` count from 0."""
    sums, sizes, wins, losses = (np.bincount(games, own) for own in (returns, abs(returns), won, lost))
    return int(np.count_nonzero((abs(sums) < ROUNDING * sizes) | (wins * losses > 0)))


def returns_cancel(mean: float | None) -> bool:
    """If so, only the seats of a team that plays itself have returns worth showing."""
    return abs(mean or 0) < ROUNDING


def plays_itself(returns: Mean, opposed_games: int) -> bool:
    """A mean of exactly zero is what is left of opposed returns, however many games were drawn."""
    return (opposed_games > 0 and returns_cancel(returns.value)) or 2 * opposed_games > returns.games
