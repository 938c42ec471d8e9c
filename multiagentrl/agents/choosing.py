"""Choosing among legal actions, for many rows at once, and how much to explore."""

from bisect import bisect_right
from itertools import accumulate

import numpy as np

from multiagentrl.common.terms import Array

_FEW_COLUMNS = 16


def draw(weights: Array, uniform: Array) -> Array:
    """For each row a column, with a probability in proportion to its weight. Weights may be booleans."""
    if len(weights) == 1:  # several times quicker without arrays
        return draw_one(weights[0].tolist(), uniform)
    if weights.dtype == bool and weights.shape[1] <= _FEW_COLUMNS < len(weights) / 16:  # short rows are slow
        totals = np.tri(weights.shape[1], dtype=np.float32) @ weights.T.astype(np.float32)
        return np.asarray((totals <= uniform * totals[-1]).sum(axis=0) % len(totals))
    totals = weights.cumsum(axis=1, dtype=np.float64)
    return np.asarray((totals > (uniform * totals[:, -1])[:, None]).argmax(axis=1))


def draw_one(weights: list[float], uniform: Array) -> Array:
    """As `draw`, for one row."""
    running = list(accumulate(weights))
    return np.array([bisect_right(running, uniform.item() * running[-1]) % len(running)])


def row_maxima(values: Array) -> Array:
    """As a column. NumPy is slow along many short rows, so those are turned first."""
    if len(values) > _FEW_COLUMNS >= values.shape[1]:
        return np.asarray(np.maximum.reduce(values.T.copy())[:, None])
    return np.asarray(np.maximum.reduce(values, 1, keepdims=True))


def best(values: Array, legal: Array) -> Array:
    """Flags for the legal actions of highest value."""
    masked = np.where(legal, values, -np.inf)
    return np.asarray(legal & (masked == row_maxima(masked)))


def max_legal(values: Array, legal: Array) -> Array:
    """Each row's highest value of a legal action, or 0 where a final state has none."""
    highest = values.max(axis=1, where=legal, initial=-np.inf)
    return np.where(highest > -np.inf, highest, 0.0)


def epsilon_greedy(values: Array, legal: Array, epsilon: float) -> Array:
    """Each action's probability when a share `epsilon` of choices is random. Tied actions share equally."""
    greedy = best(values, legal)
    greedy_share = greedy / greedy.sum(axis=1, keepdims=True)
    return np.asarray((1 - epsilon) * greedy_share + epsilon * legal / legal.sum(axis=1, keepdims=True))


def anneal(start: float, end: float, progress: float, span: float = 1.0) -> float:
    """Go linearly from `start` to `end` over the first `span` of the learn phase."""
    return start + (end - start) * min(1.0, progress / span) if span else end
