"""How an actor's outputs become actions. Drawing is in NumPy, which is quicker for a few rows."""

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

    def log_chance(self, outputs: Tensor, penalty: Tensor, drawn: Tensor) -> Tensor:
        return (outputs + penalty).log_softmax(1).gather(1, drawn)

    def entropy(self, outputs: Tensor, penalty: Tensor) -> Tensor:
        logs = (outputs + penalty).log_softmax(1)
        return (logs.exp() * logs).sum() / -len(logs)


class Gaussian:
    """The outputs are means and then log spreads, in units where the bounds are -1 and 1."""

    def __init__(self, box: Box) -> None:
        self._box = box
        is_bounded = (box.low > -_WIDEST_RANGE) & (box.high < _WIDEST_RANGE)
        low, high = np.where(is_bounded, box.low, -1), np.where(is_bounded, box.high, 1)
        self._middle, self._reach = (low + high) / 2, (high - low) / 2

    def draw(self, outputs: Array, legal: Array, rng: np.random.Generator | None) -> Array:
        means, log_spreads = outputs[:, : self._middle.size], outputs[:, self._middle.size :]
        return means if rng is None else means + np.exp(log_spreads) * rng.standard_normal(means.shape, "f")

    def action(self, drawn: Array) -> Array:
        unbounded = self._middle + self._reach * drawn.reshape(len(drawn), *self._middle.shape)
        return np.asarray(np.minimum(np.maximum(unbounded, self._box.low), self._box.high))

    def log_chance(self, outputs: Tensor, penalty: Tensor, drawn: Tensor) -> Tensor:
        """Up to a constant, which a ratio of chances does not see."""
        means, log_spreads = outputs.chunk(2, 1)
        errors = (drawn - means) / log_spreads.exp()
        return torch.addcmul(-log_spreads, errors, errors, value=-0.5).sum(1, keepdim=True)

    def entropy(self, outputs: Tensor, penalty: Tensor) -> Tensor:
        return (outputs.chunk(2, 1)[1] + (0.5 + _LOG_ROOT_TWO_PI)).sum() / len(outputs)


class WithSpread(nn.Module):
    """Adds to a network's means a learned log spread that is the same in every state."""

    def __init__(self, means: nn.Module, size: int, spread: float) -> None:
        super().__init__()
        self.means, self.log_spread = means, nn.Parameter(torch.full((size,), math.log(spread)))

    def forward(self, rows: Tensor) -> Tensor:
        return torch.cat([self.means(rows), self.log_spread.expand(len(rows), -1)], 1)
