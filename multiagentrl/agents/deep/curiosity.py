"""A bonus for states that are unlike those seen so far, for as long as the rewards give no lead."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from multiagentrl.agents.choosing import anneal
from multiagentrl.agents.deep.inputs import pack, unpack
from multiagentrl.agents.monitor import Monitor
from multiagentrl.common.terms import Array

_INFORMATIVE_GAMES = 16  # over which it fades
_SPAN = 0.5  # the share of learning over which it also fades, unless every step has paid the same
_SAMPLE_SIZE = 256
_BANDWIDTH = 0.01  # as a share of the mean squared distance between states
_MOST_DEVIATIONS = 5.0


def curiosity_left(monitor: Monitor, progress: float) -> float:
    """From 1, while all games end with about the same return, to 0."""
    by_games = max(0.0, 1 - monitor.totals.informative_games / _INFORMATIVE_GAMES)
    return by_games * anneal(1.0, 0.0, progress * monitor.have_rewards_varied, _SPAN)


def novelty(states: Tensor, seen: Tensor) -> Tensor:
    """How low the density of `seen` is at each state, in standard deviations from the mean of these states.

    A mean of zero gives no reason to end a game early, or to drag it out.
    """
    squares = torch.addmm(seen.square().sum(1), states, seen.T, alpha=-2).add_(states.square().sum(1, True))
    surprise = -squares.clamp_(min=0).add_(_BANDWIDTH * squares.mean() + 1e-6).reciprocal_().mean(1).log()
    return ((surprise - surprise.mean()) / (surprise.std(correction=0) + 1e-3)).clamp(max=_MOST_DEVIATIONS)


class StateSample:
    """A uniform sample of all the rows that it has been shown, by reservoir sampling."""

    def __init__(self) -> None:
        self.rows: Array = np.zeros(0)
        self._seen = 0

    def add(self, rows: Array, rng: np.random.Generator) -> None:
        if not self._seen:
            self.rows = rows[rng.integers(len(rows), size=_SAMPLE_SIZE)]
        self._seen += len(rows)
        replaced = np.flatnonzero(rng.random(_SAMPLE_SIZE) < len(rows) / self._seen)
        self.rows[replaced] = rows[rng.integers(len(rows), size=len(replaced))]

    def get_checkpoint(self) -> dict[str, Any]:
        return {"seen": self._seen} | pack([self.rows])

    def set_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._seen, [self.rows] = checkpoint["seen"], unpack(checkpoint)
