"""Q-learning with linear approximation."""

from dataclasses import dataclass

import numpy as np

from multiagentrl.agents.batch import Decisions, Transitions
from multiagentrl.agents.choosing import anneal, draw, epsilon_greedy, max_legal
from multiagentrl.agents.features import FeatureLearner, combined_features, require_shares, score_gradients
from multiagentrl.common.errors import require
from multiagentrl.common.terms import Array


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
        self.update(transitions, np.eye(transitions.legal.shape[1])[transitions.actions])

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
