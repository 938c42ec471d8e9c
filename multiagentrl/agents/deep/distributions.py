"""How an actor's outputs become actions. A log chance or entropy comes with its slope by them."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from multiagentrl.common.terms import Array, Box

_WIDEST_RANGE = 1e6  # wider bounds stand for none, and say nothing about the size of a good action
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def penalties(legal: Array) -> Array:
    """To add to the outputs. Finite, so that an illegal action's share of the entropy is 0 and not NaN."""
    return np.where(legal, np.float32(0), np.float32(-1e30))


class Categorical:
    """The outputs are logits."""

    def draw(self, outputs: Array, legal: Array, rng: np.random.Generator | None) -> Array:
        """The likeliest, without `rng`."""
        scores = outputs if rng is None else outputs + rng.gumbel(size=outputs.shape)
        return np.asarray(np.where(legal, scores, -np.inf).argmax(axis=1))

    def action(self, drawn: Array) -> Array:
        return drawn

    def log_chance(self, outputs: Array, penalty: Array, drawn: Array) -> tuple[Array, Array]:
        logs, places = _log_softmax(outputs, penalty), (np.arange(len(drawn)), drawn)
        slopes = -np.exp(logs)
        slopes[places] += 1
        return logs[places], slopes

    def entropy(self, outputs: Array, penalty: Array) -> tuple[Array, Array]:
        logs = _log_softmax(outputs, penalty)
        chances = np.exp(logs)
        entropies = -(chances * logs).sum(1)
        return entropies, -chances * (logs + entropies[:, None])


def _log_softmax(outputs: Array, penalty: Array) -> Array:
    logits = np.add(outputs, penalty, order="F")  # short rows are slow to reduce in the usual order
    logits -= logits.max(1, keepdims=True)
    return np.asarray(logits - np.log(np.exp(logits).sum(1, keepdims=True)))


class Gaussian:
    """The outputs are means and then log spreads, in units where the bounds are -1 and 1."""

    def __init__(self, box: Box) -> None:
        self._box = box
        is_bounded = (box.low > -_WIDEST_RANGE) & (box.high < _WIDEST_RANGE)
        low, high = np.where(is_bounded, box.low, -1), np.where(is_bounded, box.high, 1)
        self._middle, self._reach = (low + high) / 2, (high - low) / 2

    def draw(self, outputs: Array, legal: Array, rng: np.random.Generator | None) -> Array:
        means, log_spreads = self._halves(outputs)
        return means if rng is None else means + np.exp(log_spreads) * rng.standard_normal(means.shape, "f")

    def action(self, drawn: Array) -> Array:
        unbounded = self._middle + self._reach * drawn.reshape(len(drawn), *self._middle.shape)
        return np.asarray(np.minimum(np.maximum(unbounded, self._box.low), self._box.high))

    def log_chance(self, outputs: Array, penalty: Array, drawn: Array) -> tuple[Array, Array]:
        """Up to a constant, which a ratio of chances does not see."""
        means, log_spreads = self._halves(outputs)
        spreads = np.exp(log_spreads)
        errors = (drawn - means) / spreads
        return (errors**2 / -2 - log_spreads).sum(1), np.hstack([errors / spreads, errors**2 - 1])

    def entropy(self, outputs: Array, penalty: Array) -> tuple[Array, Array]:
        means, log_spreads = self._halves(outputs)
        slopes = np.hstack([np.zeros_like(means), np.ones_like(log_spreads)])
        return (log_spreads + (0.5 + _LOG_ROOT_TWO_PI)).sum(1), slopes

    def _halves(self, outputs: Array) -> tuple[Array, Array]:
        return outputs[:, : self._middle.size], outputs[:, self._middle.size :]


class WithSpread(nn.Module):
    """Adds to a network's means a learned log spread that is the same in every state."""

    def __init__(self, means: nn.Module, size: int, spread: float) -> None:
        super().__init__()
        self.means, self.log_spread = means, nn.Parameter(torch.full((size,), math.log(spread)))

    def forward(self, rows: Tensor) -> Tensor:
        return torch.cat([self.means(rows), self.log_spread.expand(len(rows), -1)], 1)
