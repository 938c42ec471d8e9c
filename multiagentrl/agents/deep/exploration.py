"""Epsilon-greedy exploration whose random actions last (Dabney et al. 2021)."""

import numpy as np

from multiagentrl.agents.deep.heads import masked_argmax
from multiagentrl.common.terms import Array


class RepeatingExplorer:
    """A random action is kept up for n steps, with a probability in proportion to 1 / n**2.

    A fresh random action at every step only jitters, and never gets far from where it began.
    """

    def __init__(self, seat_count: int, max_repeat: int) -> None:
        self.max_repeat, lengths = max_repeat, np.arange(1, max_repeat + 1)
        shares = lengths**-2.0 / (lengths**-2.0).sum()
        self._bounds, self._mean_length = shares.cumsum()[:-1], float(shares @ lengths)
        self._actions, self._steps_left = np.zeros(seat_count, np.intp), np.zeros(seat_count, np.intp)

    def reset(self, seats: Array) -> None:
        self._steps_left[seats] = 0

    def choose(
        self, seats: Array, values: Array, mask: Array, epsilon: float, rng: np.random.Generator
    ) -> Array:
        """In a long game, a share `epsilon` of the actions is random."""
        noise = rng.random((len(values), 1 + values.shape[1]))
        chance = epsilon / (epsilon + (1 - epsilon) * self._mean_length)
        is_random = noise[:, 0] < chance
        choices = masked_argmax(np.where(is_random[:, None], noise[:, 1:], values), mask)
        if self.max_repeat == 1:
            return choices
        steps_left, kept = self._steps_left[seats], self._actions[seats]
        repeats = (steps_left > 0) & mask[np.arange(len(seats)), kept]
        further = self._bounds.searchsorted(noise[:, 0] / chance) * is_random if chance else 0
        self._steps_left[seats] = np.where(repeats, steps_left - 1, further)
        self._actions[seats] = choices = np.where(repeats, kept, choices)
        return choices
