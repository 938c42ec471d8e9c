"""Q-learning with linear approximation."""

from dataclasses import dataclass

import numpy as np

from multiagentrl.agents.batch import Decisions, Transitions
from multiagentrl.agents.choosing import anneal, draw, epsilon_greedy
from multiagentrl.agents.features import FeatureLearner, directions, require_shares, slopes
from multiagentrl.common.errors import require
from multiagentrl.common.terms import Array


@dataclass(eq=False)
class LinearQ(FeatureLearner):
    """Q-learning with each action's value a weighted sum of the state's numbers.

    rate: how far an update goes toward the best fit of its batch; it falls to a tenth as learning ends.
    discount: what a reward is worth one step earlier.
    trace: the share of credit that passes back from one action to the one before (lambda).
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

    def __post_init__(self) -> None:
        require(0 < self.rate <= 1, f"rate must be above 0 and at most 1, not {self.rate}")
        require(self.batch >= 1, f"batch must be at least 1, not {self.batch}")
        require_shares(discount=self.discount, trace=self.trace)
        require_shares(epsilon=self.epsilon, final_epsilon=self.final_epsilon)
        self._traces: Array | None = None

    def act(self, decisions: Decisions, explore: bool) -> Array:
        return draw(self.chances(decisions.states, decisions.legal, explore), decisions.random())

    def chances(self, features: Array, legal: Array, explore: bool) -> Array:
        epsilon = anneal(self.epsilon, self.final_epsilon, self.progress, span=0.5) if explore else 0.0
        return epsilon_greedy(self.scores(features, legal.shape[1]), legal, epsilon)

    def learn(self, transitions: Transitions) -> None:
        self.update(transitions, np.eye(transitions.legal.shape[1])[transitions.actions])

    def update(self, transitions: Transitions, taken: Array) -> None:
        """`taken[row, action]` is how much the transition counts for that action."""
        features, seats, choices = transitions.states, transitions.seats, taken.shape[1]
        fit, values = self.fit_for(features, choices), self.scores(features, choices)
        next_values = _highest(self.scores(transitions.next_states, choices), transitions.next_legal)
        targets = transitions.rewards + self.discount * ~transitions.terminated * next_values
        fit.gradient += slopes(features, (targets[:, None] - values) * taken).sum(axis=0)
        fit.meet(directions(features, taken))

        if self.trace:  # Peng's Q(lambda): earlier actions share in how this one differs from the best
            if self._traces is None:
                self._traces = np.zeros((self.seat_count, *fit.weights.shape))
            traces, goes_on = self._traces[seats], ~(transitions.terminated | transitions.truncated)
            fit.gradient += np.tensordot(targets - _highest(values, transitions.legal), traces, 1)
            fading = self.discount * self.trace * goes_on[:, None, None]
            self._traces[seats] = fading * (traces + slopes(features, taken))
        if fit.samples >= self.batch:
            fit.step(anneal(self.rate, self.rate / 10, self.progress))


def _highest(values: Array, legal: Array) -> Array:
    """Of each row's legal actions; 0 where a final state has none."""
    highest = values.max(axis=1, where=legal, initial=-np.inf)
    return np.where(highest > -np.inf, highest, 0.0)
