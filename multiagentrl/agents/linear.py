"""Learners whose score for each action is a weighted sum of features: what they share, and Q-learning.

Their optimisers divide the gradient by the second moments of the features. That makes one rate suit features
of any scale, however correlated they are. Its danger is wind-up: once a feature has become rare and its
moments are forgotten, one sample of it takes a huge step. Each optimiser therefore keeps something about
every feature that it has ever met.
"""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from multiagentrl.agents.batch import BatchAgent, Decisions, Transitions
from multiagentrl.agents.choosing import anneal, draw, epsilon_greedy, max_legal
from multiagentrl.agents.monitor import Monitor
from multiagentrl.agents.vectors import check_keys, vectors
from multiagentrl.common.errors import AgentError, UsageError, require
from multiagentrl.common.terms import Array, Box, Phase

_RIDGE = 1e-3  # holds back steps along features that nearly repeat each other
_FORGETTING = 0.9  # the weight that a sample keeps in least squares after each update
_SETTLING_UPDATES = 200  # until then, gradients shrink mostly because the critic is catching up
MAX_FEATURES = 1024  # an update takes time in proportion to the cube
# OpenBLAS can raise this flag in a product of finite numbers, whose result is right.
ignore_invalid = np.errstate(invalid="ignore")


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
        """Weights that have diverged are refused, so that the last sound checkpoint stays."""
        self.require_sound_weights()
        return copy.deepcopy(vars(self))

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Self:
        return cls(**copy.deepcopy(saved))

    def _solve(self, moments: Array, gradient: Array, squares: Array) -> Array:
        """`squares` gives each feature's scale, to which its ridge is in proportion."""
        ridge = np.where(squares > 1e-24, _RIDGE * squares, 1.0)
        return np.asarray(np.linalg.solve(moments + np.diag(ridge), gradient))

    def _apply(self, change: Array) -> None:
        self.weights += change
        self.gradient[:] = 0
        self.require_sound_weights()

    def require_sound_weights(self) -> None:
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

    def add_samples(self, features: Array) -> None:
        super().add_samples(features)
        self.scales = np.maximum(self.scales, np.abs(features).max(axis=0, initial=0))

    @np.errstate(over="ignore", invalid="ignore")
    def step(self) -> None:
        self._apply(self._solve(self.moments, self.gradient, max(1, self.samples) * self.scales**2))
        self.moments *= _FORGETTING
        self.samples *= _FORGETTING


class FeatureLearner(BatchAgent):
    """By default the features are the state's numbers and a constant, with weights for each action.

    A subclass's `perceive` may instead return [row, action, feature], and all actions then share
    one set of weights.
    """

    feature_names: tuple[str, ...] = ()  # a subclass's own, saved to tell its policies from others
    _optimiser: NaturalGradient | None = None  # made when the first state shows the number of features
    _keys: list[str] | None = None  # of the states that it has learned from
    _is_loaded = False

    @cached_property
    def _monitor(self) -> Monitor:
        return Monitor(self)

    def prepare(self) -> None:
        name = type(self).__name__
        require(not isinstance(self.actions, Box), f"{name} cannot choose continuous actions")
        require(self.actions, f"{name} needs a simulator that lists its `actions`; q-learning does not")
        if type(self).perceive is FeatureLearner.perceive:  # other features may use ids, or remember
            self.tells_teammates_apart = self.has_memory = False

    def perceive(self, decisions: Decisions) -> Array:
        is_new = self.phase is Phase.LEARN and not self._is_loaded
        self._keys = check_keys(self._keys, decisions.states, is_learning=is_new)
        numbers = vectors(decisions.states)
        return np.column_stack([numbers, np.ones(len(numbers))])

    def without_outliers(self, t: Transitions) -> Transitions:
        """One wild number would set a feature's moments for good. A subclass's own features are trusted."""
        if self.feature_names or t.states.ndim != 2:
            return self._monitor.see(t)
        t, usual = self._monitor.see(t, t.states), self._monitor.usual_states
        return replace(t, states=usual(t.states), next_states=usual(t.next_states))

    def learning_notice(self) -> str:
        return self._monitor.notice()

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
        weights = None if self._optimiser is None else self._optimiser.save()["weights"]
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
        return {
            "fit": self._optimiser and self._optimiser.save(),
            "keys": self._keys,
            "monitor": self._monitor.save(),
        }

    def set_checkpoint(self, checkpoint: Any) -> None:
        self._optimiser = checkpoint["fit"] and NaturalGradient.restore(checkpoint["fit"])
        self._keys, self._monitor = (
            checkpoint.get("keys"),
            Monitor.restore(self, checkpoint.get("monitor", {})),
        )


@dataclass(eq=False)
class LinearQ(FeatureLearner):
    """Q-learning with each action's value a weighted sum of the state's numbers.

    rate: how far an update goes toward the best fit of its batch; it falls to a tenth as learning ends.
    discount: what a reward is worth one step earlier.
    trace: lambda of the eligibility traces: the share of credit that passes back to the action before.
    epsilon: the share of random actions at first.
    final_epsilon: that share from the middle of the learn phase on.
    batch: the fewest transitions in an update.
    """

    rate: float = 0.2
    discount: float = 0.95
    trace: float = 0.0
    epsilon: float = 1.0
    final_epsilon: float = 0.05
    batch: int = 32

    parallel = 64  # each tick makes one update at most, so more games in flight mean fewer updates

    is_epsilon_greedy = True

    def __post_init__(self) -> None:
        require(0 < self.rate <= 1, f"rate must be above 0 and at most 1, not {self.rate}")
        require(self.batch >= 1, f"batch must be at least 1, not {self.batch}")
        require_shares(discount=self.discount, trace=self.trace)
        require_shares(epsilon=self.epsilon, final_epsilon=self.final_epsilon)
        self._traces: Array | None = None

    def start_games(self, slots: Array) -> None:
        """A game that was abandoned leaves its traces behind."""
        if self._traces is not None:
            self._traces.reshape(self.slot_count, -1)[slots] = 0

    def act(self, decisions: Decisions, explore: bool) -> Array:
        return draw(self.probabilities(decisions.states, decisions.legal, explore), decisions.random())

    def action_probabilities(self, decisions: Decisions) -> Array:
        return self.probabilities(decisions.states, decisions.legal, explore=False)

    def probabilities(self, features: Array, legal: Array, explore: bool) -> Array:
        epsilon = anneal(self.epsilon, self.final_epsilon, self.progress, span=0.5) if explore else 0.0
        return epsilon_greedy(self.scores(features, legal.shape[1]), legal, epsilon)

    def learn(self, transitions: Transitions) -> None:
        self.update(
            self.without_outliers(transitions), np.eye(transitions.legal.shape[1])[transitions.actions]
        )

    def update(self, transitions: Transitions, taken: Array) -> None:
        """`taken[row, action]` is how much the transition counts for that action."""
        features, action_count = transitions.states, taken.shape[1]
        optimiser, values = self.optimiser_for(features, action_count), self.scores(features, action_count)
        next_values = max_legal(self.scores(transitions.next_states, action_count), transitions.next_legal)
        discounts = transitions.discounts(self.discount)
        targets = transitions.rewards + discounts * next_values
        td_errors = targets[:, None] - values
        optimiser.gradient += score_gradients(features, td_errors * taken).sum(axis=0)
        optimiser.add_samples(combined_features(features, taken))

        if self.trace:  # Peng's Q(lambda): earlier actions learn from the TD error of the greedy value
            if self._traces is None:
                self._traces = np.zeros((self.seat_count, *optimiser.weights.shape))
            traces = self._traces[transitions.seats]
            optimiser.gradient += np.tensordot(targets - max_legal(values, transitions.legal), traces, 1)
            goes_on = ~(transitions.terminated | transitions.truncated)
            decay = (discounts * self.trace * goes_on)[:, None, None]
            self._traces[transitions.seats] = decay * (traces + score_gradients(features, taken))
        if optimiser.samples >= self.batch:
            optimiser.step(anneal(self.rate, self.rate / 10, self.progress))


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
