"""A softmax policy over linear scores, learned by natural actor-critic with eligibility traces."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from multiagentrl.agents.batch import Decisions, Transitions
from multiagentrl.agents.choosing import anneal, best, draw, row_maxima
from multiagentrl.agents.linear import (
    FeatureLearner,
    NaturalGradient,
    RecursiveLeastSquares,
    combined_features,
    ignore_invalid,
    require_shares,
    score_gradients,
)
from multiagentrl.common.errors import require
from multiagentrl.common.terms import Array

# The Fisher matrix of a nearly deterministic policy is nearly 0, which would allow huge steps.
# So it is estimated as if this share of the probability were spread evenly over the legal actions.
_FISHER_SMOOTHING = 0.1


class _Traces:
    """What each seat keeps about the choices made so far in its game."""

    def __init__(self, seats: int, shape: tuple[int, ...]) -> None:
        self.eligibility = np.zeros((seats, shape[0], shape[1] + 1))  # the actor's outputs, then the critic's
        self.partial_td_errors = np.zeros(seats)  # reward since the last choice, less that state's value
        self.discounts = np.zeros(seats)  # the product since the last choice


@dataclass(eq=False)
class PolicyGradient(FeatureLearner):
    """Makes actions likelier when they turn out better than expected, from the state's numbers.

    rate: about how much an update changes the log-probabilities; it falls to a tenth as learning ends.
    discount: what a reward is worth one step earlier.
    trace: lambda of the eligibility traces: the share of credit that passes back to the choice before.
    batch: the fewest agents' games that end between updates.
    deterministic: when it is not learning, take the likeliest action rather than sample one.
    """

    rate: float = 0.3
    discount: float = 0.99
    trace: float = 0.95
    batch: int = 8
    deterministic: bool = False

    parallel = 64  # each tick makes one update at most, so more games in flight mean fewer updates

    def __post_init__(self) -> None:
        require(0 < self.rate <= 100, f"rate must be above 0 and at most 100, not {self.rate}")
        require(self.batch >= 1, f"batch must be at least 1, not {self.batch}")
        require_shares(discount=self.discount, trace=self.trace)
        self._critic: RecursiveLeastSquares | None = None
        self._traces: _Traces | None = None
        self._ended = 0  # agents' games since the last update

    def start_games(self, slots: Array) -> None:
        if self._traces is not None:
            self._traces.eligibility.reshape(self.slot_count, -1)[slots] = 0

    def act(self, decisions: Decisions, explore: bool) -> Array:
        actions = decisions.legal.argmax(axis=1)
        rows = np.flatnonzero(has_choice(decisions.legal))
        features, legal = decisions.states.take(rows, 0), decisions.legal.take(rows, 0)
        if self.deterministic and not explore:
            weights = best(self.scores(features, legal.shape[1]), legal)
        else:
            weights = self.probabilities(features, legal)
        actions[rows] = draw(weights, decisions.random()[rows])
        return np.asarray(actions)

    def action_probabilities(self, decisions: Decisions) -> Array:
        features, legal = decisions.states, decisions.legal
        if self.deterministic:
            return _uniform(best(self.scores(features, legal.shape[1]), legal))
        return self.probabilities(features, legal)

    def probabilities(self, features: Array, legal: Array) -> Array:
        """[row, action]: the softmax of the legal actions' scores."""
        logits = np.where(legal, self.scores(features, legal.shape[1]), np.float64(-np.inf))
        exponentials = np.exp(logits - row_maxima(logits))
        return np.asarray(exponentials / exponentials.sum(axis=1, keepdims=True))

    def learn(self, transitions: Transitions) -> None:
        """A forced move teaches nothing, so a TD error runs from one real choice to the next."""
        transitions = self.without_outliers(transitions)
        actor = self.optimiser_for(transitions.states, transitions.legal.shape[1])
        critic = self._critic = self._critic or RecursiveLeastSquares.of(np.zeros((len(actor.weights), 1)))
        traces = self._traces = self._traces or _Traces(self.seat_count, actor.weights.shape)
        self._add_choices(transitions, actor, critic, traces)

        seats, over = transitions.seats, transitions.terminated | transitions.truncated
        traces.partial_td_errors[seats] += traces.discounts[seats] * transitions.rewards
        traces.discounts[seats] *= transitions.discounts(self.discount)

        rows = np.flatnonzero(over | has_choice(transitions.next_legal))
        next_states, next_legal = transitions.next_states.take(rows, 0), transitions.next_legal.take(rows, 0)
        next_features = combined_features(next_states, _uniform(next_legal))
        due, next_values = seats[rows], next_features @ critic.weights[:, 0]
        td_errors = traces.partial_td_errors[due] + traces.discounts[due] * next_values
        gradient = np.tensordot(td_errors, traces.eligibility.take(due, 0), 1)
        actor.gradient += gradient[:, :-1]
        critic.gradient += gradient[:, -1:]
        traces.eligibility[seats[over]] = 0

        self._ended += int(over.sum())
        if self._ended >= self.batch:
            actor.step(anneal(self.rate, self.rate / 10, self.progress), normalise=True)
            critic.step()
            self._ended = 0

    def _add_choices(
        self, transitions: Transitions, actor: NaturalGradient, critic: RecursiveLeastSquares, traces: _Traces
    ) -> None:
        """Extend the traces by each real choice, and begin its TD error."""
        rows = np.flatnonzero(has_choice(transitions.legal))
        columns = transitions.states, transitions.legal, transitions.seats, transitions.actions
        features, legal, seats, actions = (column.take(rows, 0) for column in columns)
        uniform = _uniform(legal)
        critic_features = combined_features(features, uniform)  # the mean of the legal actions' own
        if features.ndim == 3:  # a feature that is alike for all actions then has a gradient of exactly 0
            features -= features[np.arange(len(rows)), actions, None]
        taken, probabilities = np.eye(legal.shape[1])[actions], self.probabilities(features, legal)
        smoothed = (1 - _FISHER_SMOOTHING) * probabilities + _FISHER_SMOOTHING * uniform
        actor.add_samples(combined_features(features, taken - smoothed))
        critic.add_samples(critic_features)

        log_prob_gradients = score_gradients(features, taken - probabilities)
        eligibility = traces.eligibility.take(seats, 0)
        eligibility *= (self.trace * traces.discounts[seats])[:, None, None]
        eligibility[..., :-1] += log_prob_gradients
        eligibility[..., -1] += critic_features
        traces.eligibility[seats] = eligibility
        traces.partial_td_errors[seats] = -critic_features @ critic.weights[:, 0]
        traces.discounts[seats] = 1.0

    def get_checkpoint(self) -> Any:
        return super().get_checkpoint() | {
            "critic": self._critic and self._critic.save(),
            "ended": self._ended,
        }

    def set_checkpoint(self, checkpoint: Any) -> None:
        super().set_checkpoint(checkpoint)
        self._critic = checkpoint["critic"] and RecursiveLeastSquares.restore(checkpoint["critic"])
        self._ended = checkpoint["ended"]


@ignore_invalid
def _counts(legal: Array) -> Array:
    return np.asarray(legal.dot(np.ones(legal.shape[1])))  # far quicker than sum on short rows


def has_choice(legal: Array) -> Array:
    """Flags for the rows with more than one legal action."""
    return np.asarray(_counts(legal) > 1)


def _uniform(legal: Array) -> Array:
    return np.asarray(legal / np.maximum(1, _counts(legal))[:, None])
