"""Optimisers for linear weights, which divide the gradient by the second moments of the features.

That preconditioning makes one rate suit features of any scale, however correlated they are. Its danger is
wind-up: once a feature has become rare and its moments are forgotten, one sample of it takes a huge step.
Each optimiser therefore keeps something about every feature that it has ever met.
"""

import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from multiagentrl.common.errors import AgentError
from multiagentrl.common.terms import Array

_RIDGE = 1e-3  # holds back steps along features that nearly repeat each other
_FORGETTING = 0.9  # the weight that a sample keeps in least squares after each update
_SETTLING_UPDATES = 200  # until then, gradients shrink mostly because the critic is catching up
# Format 1 saved a moving average of the moments, with no counts. It is taken to stand for this many.
_FORMAT_1_UPDATES, _FORMAT_1_SAMPLES = 20, 100


@dataclass(eq=False)
class _Optimiser:
    weights: Array  # [feature, output]
    gradient: Array  # summed by the learner since the last step
    moments: Array  # [feature, feature], summed over `samples`
    samples: float

    def add_samples(self, features: Array) -> None:
        features = features.astype(float, copy=False)  # in single precision the moments could turn singular
        self.moments += features.T @ features
        self.samples += len(features)

    def save(self) -> dict[str, Any]:
        return copy.deepcopy(vars(self))

    def _solve(self, moments: Array, gradient: Array, squares: Array) -> Array:
        """`squares` gives each feature's scale, to which its ridge is in proportion."""
        ridge = np.where(squares > 1e-24, _RIDGE * squares, 1.0)
        return np.asarray(np.linalg.solve(moments + np.diag(ridge), gradient))

    def _apply(self, change: Array) -> None:
        self.weights += change
        self.gradient[:] = 0
        if not np.abs(self.weights).max() < 1e18:
            raise AgentError("learning has diverged: the weights grow without bound. Lower rate or discount.")


@dataclass(eq=False)
class NaturalGradient(_Optimiser):
    """Preconditions each batch by its own moments and the mean of all batches so far, half and half."""

    mean_moments: Array
    updates: int
    mean_length: float = 0.0  # of the natural gradients so far

    @classmethod
    def of(cls, weights: Array) -> Self:
        square = (len(weights), len(weights))
        return cls(weights, np.zeros_like(weights), np.zeros(square), 0, np.zeros(square), 0)

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Self:
        saved = copy.deepcopy(saved)
        if "usual_moments" in saved:
            average = saved.pop("usual_moments")
            saved |= {"mean_moments": average, "updates": _FORMAT_1_UPDATES if average.any() else 0}
        return cls(**saved)

    @np.errstate(over="ignore", invalid="ignore")
    def step(self, rate: float, *, normalise: bool = False) -> None:
        """Go `rate` of the way to the batch's best fit.

        With `normalise`, a gradient of the usual length or more changes the outputs by about `rate`. A
        shorter one is not stretched: once little is left to learn it is mostly noise, which undoes learning.
        """
        if not self.samples:
            return
        batch_moments, gradient = self.moments / self.samples, self.gradient / self.samples
        self.updates += 1
        self.mean_moments += (batch_moments - self.mean_moments) / self.updates
        moments = (batch_moments + self.mean_moments) / 2
        direction = self._solve(moments, gradient, moments.diagonal())
        if normalise:
            length = float(np.sqrt(max(0.0, np.sum(direction * gradient))))
            self.mean_length += (length - self.mean_length) / self.updates
            usual_length = self.mean_length * min(1.0, self.updates / _SETTLING_UPDATES)
            direction /= max(length, usual_length) or 1.0
        self._apply(rate * direction)
        self.moments[:], self.samples = 0, 0


@dataclass(eq=False)
class RecursiveLeastSquares(_Optimiser):
    """With forgetting. Every sample counts alike, whether its batch is large or small.

    TD learning is stable only if states count as often as the policy meets them. A step of one size for
    each batch would break that, since games that end together make batches of very different sizes.
    """

    scales: Array  # the largest size that each feature has had

    @classmethod
    def of(cls, weights: Array) -> Self:
        size = len(weights)
        return cls(weights, np.zeros_like(weights), np.zeros((size, size)), 0, np.zeros(size))

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Self:
        saved = copy.deepcopy(saved)
        if "usual_moments" in saved:
            saved["moments"] = saved["moments"] + _FORMAT_1_SAMPLES * saved.pop("usual_moments")
            saved["samples"] += _FORMAT_1_SAMPLES
            saved["scales"] = np.sqrt(saved["moments"].diagonal() / saved["samples"])
        return cls(**saved)

    def add_samples(self, features: Array) -> None:
        super().add_samples(features)
        self.scales = np.maximum(self.scales, np.abs(features).max(axis=0, initial=0))

    @np.errstate(over="ignore", invalid="ignore")
    def step(self) -> None:
        self._apply(self._solve(self.moments, self.gradient, max(1, self.samples) * self.scales**2))
        self.moments *= _FORGETTING
        self.samples *= _FORGETTING
