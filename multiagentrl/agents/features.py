"""What the linear learners share: each action's score is a weighted sum of features."""

import copy
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from multiagentrl.agents.batch import BatchAgent, Decisions
from multiagentrl.agents.vectors import vectors
from multiagentrl.common.errors import AgentError, UsageError, require
from multiagentrl.common.terms import Array, Box

MAX_FEATURES = 1024  # an update takes time in proportion to the cube
_MEMORY = 0.95  # the share of the features' running moments that outlives an update
_RIDGE = 1e-3  # holds back steps along features that nearly repeat each other
# OpenBLAS can raise this flag in a product of finite numbers, whose result is right.
ignoring_false_alarms = np.errstate(invalid="ignore")


@dataclass(eq=False)
class Fit:
    """Weights that step along a gradient divided by the second moments of their features.

    That makes one rate suit features of any scale, however closely they go together.
    """

    weights: Array  # [feature, output]
    gradient: Array  # summed since the last step, like the next two
    moments: Array
    samples: int
    usual_moments: Array

    @classmethod
    def of(cls, weights: Array) -> "Fit":
        square = (len(weights), len(weights))
        return cls(weights, np.zeros_like(weights), np.zeros(square), 0, np.zeros(square))

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> "Fit":
        return cls(**copy.deepcopy(saved))

    def save(self) -> dict[str, Any]:
        return copy.deepcopy(vars(self))

    def meet(self, features: Array) -> None:
        features = features.astype(float, copy=False)  # in single precision the moments could turn singular
        self.moments += features.T @ features
        self.samples += len(features)

    def step(self, rate: float, *, fixed_length: bool = False) -> None:
        """Go `rate` of the way to the best fit, or with `fixed_length` change outputs by about `rate`."""
        if not self.samples:
            return
        recent, gradient = self.moments / self.samples, self.gradient / self.samples
        self.usual_moments += (1 - _MEMORY if self.usual_moments.any() else 1) * (recent - self.usual_moments)
        # Recent samples count for half, so that a feature never met before cannot take a huge step.
        moments = (recent + self.usual_moments) / 2
        ridge = np.where(moments.diagonal() > 1e-24, _RIDGE * moments.diagonal(), 1.0)
        with np.errstate(over="ignore", invalid="ignore"):
            direction = np.linalg.solve(moments + np.diag(ridge), gradient)
            if fixed_length and (square := np.sum(direction * gradient)) > 0:  # a sure policy's rounds to 0
                direction /= np.sqrt(square)
            self.weights += rate * direction
        if not np.abs(self.weights).max() < 1e18:
            raise AgentError("learning has diverged: the weights grow without bound. Lower rate or discount.")
        self.gradient[:], self.moments[:], self.samples = 0, 0, 0


class FeatureLearner(BatchAgent):
    """By default the features are the state's numbers and a constant, with weights for each action.

    A subclass's `perceive` may instead return [row, action, feature], and all actions then share
    one set of weights.
    """

    feature_names: ClassVar[tuple[str, ...]] = ()  # a subclass's own, saved to tell its policies from others
    _fit: Fit | None = None  # made on the first state, which shows how many features there are

    def prepare(self) -> None:
        name = type(self).__name__
        require(not isinstance(self.actions, Box), f"{name} cannot choose continuous actions")
        require(self.actions, f"{name} needs a simulator that lists its `actions`; q-learning does not")

    def perceive(self, decisions: Decisions) -> Array:
        numbers = vectors(decisions.states)
        return np.column_stack([numbers, np.ones(len(numbers))])

    def fit_for(self, features: Array, choices: int) -> Fit:
        shape = (features.shape[-1], choices if features.ndim == 2 else 1)
        if self._fit is None:
            require(
                shape[0] <= MAX_FEATURES,
                f"a linear learner takes up to {MAX_FEATURES:,} features, and these states give {shape[0]:,}",
            )
            self._fit = Fit.of(np.zeros(shape))
        if self._fit.weights.shape != shape:
            raise UsageError(
                f"the policy has weights of shape {self._fit.weights.shape}, but these states and actions "
                f"need {shape}: it is from another simulator, or the states change in size"
            )
        return self._fit

    @ignoring_false_alarms
    def scores(self, features: Array, choices: int) -> Array:
        """[row, action]"""
        weights = self.fit_for(features, choices).weights.astype(features.dtype, copy=False)
        return np.asarray(features.reshape(-1, len(weights)) @ weights).reshape(len(features), choices)

    def get_policy(self) -> Any:
        weights = None if self._fit is None else self._fit.weights.copy()
        return {"features": list(self.feature_names), "weights": weights}

    def set_policy(self, policy: Any) -> None:
        foreign = f"this policy was not learned by {type(self).__name__}"
        require(isinstance(policy, dict) and policy.keys() == {"features", "weights"}, foreign)
        require(policy["features"] == list(self.feature_names), f"{foreign}, or not with the same features")
        weights = policy["weights"]
        if weights is not None:
            is_table = isinstance(weights, np.ndarray) and weights.ndim == 2 and weights.dtype.kind == "f"
            require(
                is_table and np.isfinite(weights).all(), "the policy's weights are not a table of numbers"
            )
            wanted = len(self.feature_names) or min(len(weights), MAX_FEATURES)
            require(
                len(weights) == wanted, f"the policy has weights for {len(weights)} features, not {wanted}"
            )
        self._fit = None if weights is None else Fit.of(np.array(weights, float))

    def get_checkpoint(self) -> Any:
        return {"fit": self._fit and self._fit.save()}

    def set_checkpoint(self, checkpoint: Any) -> None:
        self._fit = checkpoint["fit"] and Fit.restore(checkpoint["fit"])


@ignoring_false_alarms
def slopes(features: Array, mix: Array) -> Array:
    """[row, feature, output]: how each row's scores, summed by `mix`, change with each weight."""
    if features.ndim == 2:
        return np.asarray(features[:, :, None] * mix[:, None, :])
    return np.asarray(mix.astype(features.dtype)[:, None, :] @ features).transpose(0, 2, 1)


def directions(features: Array, mix: Array) -> Array:
    """[row, feature]: the features that those slopes are made of."""
    return features if features.ndim == 2 else slopes(features, mix)[:, :, 0]


def require_shares(**options: float) -> None:
    for name, value in options.items():
        require(0 <= value <= 1, f"{name} must be from 0 to 1, not {value}")
