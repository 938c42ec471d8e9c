"""What the linear learners share: each action's score is a weighted sum of features."""

from typing import Any

import numpy as np

from multiagentrl.agents.batch import BatchAgent, Decisions
from multiagentrl.agents.linear_optimisers import NaturalGradient
from multiagentrl.agents.vectors import check_keys, vectors
from multiagentrl.common.errors import UsageError, require
from multiagentrl.common.terms import Array, Box, Phase

MAX_FEATURES = 1024  # an update takes time in proportion to the cube
# OpenBLAS can raise this flag in a product of finite numbers, whose result is right.
ignore_invalid = np.errstate(invalid="ignore")


class FeatureLearner(BatchAgent):
    """By default the features are the state's numbers and a constant, with weights for each action.

    A subclass's `perceive` may instead return [row, action, feature], and all actions then share
    one set of weights.
    """

    feature_names: tuple[str, ...] = ()  # a subclass's own, saved to tell its policies from others
    _optimiser: NaturalGradient | None = None  # made when the first state shows the number of features
    _keys: list[str] | None = None  # of the states that it has learned from
    _is_loaded = False

    def prepare(self) -> None:
        name = type(self).__name__
        require(not isinstance(self.actions, Box), f"{name} cannot choose continuous actions")
        require(self.actions, f"{name} needs a simulator that lists its `actions`; q-learning does not")

    def perceive(self, decisions: Decisions) -> Array:
        is_new = self.phase is Phase.LEARN and not self._is_loaded
        self._keys = check_keys(self._keys, decisions.states, is_learning=is_new)
        numbers = vectors(decisions.states)
        return np.column_stack([numbers, np.ones(len(numbers))])

    def optimiser_for(self, features: Array, action_count: int) -> NaturalGradient:
        shape = (features.shape[-1], action_count if features.ndim == 2 else 1)
        if self._optimiser is None:
            require(
                shape[0] <= MAX_FEATURES,
                f"a linear learner takes up to {MAX_FEATURES:,} features, and these states give {shape[0]:,}",
            )
            self._optimiser = NaturalGradient.of(np.zeros(shape))
        if self._optimiser.weights.shape != shape:
            raise UsageError(
                f"the policy has weights of shape {self._optimiser.weights.shape}, but these states and "
                f"actions need {shape}: it is from another simulator, or the states change in size"
            )
        return self._optimiser

    @ignore_invalid
    def scores(self, features: Array, action_count: int) -> Array:
        """[row, action]"""
        weights = self.optimiser_for(features, action_count).weights.astype(features.dtype, copy=False)
        return np.asarray(features.reshape(-1, len(weights)) @ weights).reshape(len(features), action_count)

    def get_policy(self) -> Any:
        weights = None if self._optimiser is None else self._optimiser.weights.copy()
        keys = {"keys": self._keys} if self._keys else {}
        return {"features": list(self.feature_names), "weights": weights} | keys

    def set_policy(self, policy: Any) -> None:
        foreign = f"this policy was not learned by {type(self).__name__}"
        require(isinstance(policy, dict) and policy.keys() - {"keys"} == {"features", "weights"}, foreign)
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
        self._optimiser = None if weights is None else NaturalGradient.of(np.array(weights, float))
        self._keys, self._is_loaded = policy.get("keys"), True

    def get_checkpoint(self) -> Any:
        return {"fit": self._optimiser and self._optimiser.save(), "keys": self._keys}

    def set_checkpoint(self, checkpoint: Any) -> None:
        self._optimiser = checkpoint["fit"] and NaturalGradient.restore(checkpoint["fit"])
        self._keys = checkpoint.get("keys")


@ignore_invalid
def score_gradients(features: Array, coefficients: Array) -> Array:
    """[row, feature, output]: the gradient of each row's sum of `coefficients[row, action]` times scores."""
    if features.ndim == 2:
        return np.asarray(features[:, :, None] * coefficients[:, None, :])
    return np.asarray(coefficients.astype(features.dtype)[:, None, :] @ features).transpose(0, 2, 1)


def combined_features(features: Array, coefficients: Array) -> Array:
    """[row, feature]: the state's own features, or the sum of `coefficients` times each action's."""
    return features if features.ndim == 2 else score_gradients(features, coefficients)[:, :, 0]


def require_shares(**options: float) -> None:
    for name, value in options.items():
        require(0 <= value <= 1, f"{name} must be from 0 to 1, not {value}")
