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
    epsilon: the share of random actions at first.
    final_epsilon: that share from the middle of the learn phase on.
    batch: the fewest transitions in an update.
    """

    rate: float = 0.2
    discount: float = 0.95
    epsilon: float = 1.0
    final_epsilon: float = 0.05
    batch: int = 32

    parallel = 64  # each tick makes one update at most, so more games in flight mean fewer updates

    def __post_init__(self) -> None:
        require(0 < self.rate <= 1, f"rate must be above 0 and at most 1, not {self.rate}")
        require(self.batch >= 1, f"batch must be at least 1, not {self.batch}")
        require_shares(discount=self.discount, epsilon=self.epsilon, final_epsilon=self.final_epsilon)

    def act(self, decisions: Decisions, explore: bool) -> Array:
        return self.choose(decisions.states, decisions.legal, decisions.random(), explore)

    def learn(self, transitions: Transitions) -> None:
        discounts = self.discount * ~transitions.terminated
        targets = self.targets(
            transitions.rewards, discounts, transitions.next_states, transitions.next_legal
        )
        self.update(transitions.states, np.eye(transitions.legal.shape[1])[transitions.actions], targets)

    def choose(self, features: Array, legal: Array, uniform: Array, explore: bool) -> Array:
        epsilon = anneal(self.epsilon, self.final_epsilon, self.progress, span=0.5) if explore else 0.0
        return draw(epsilon_greedy(self.scores(features, legal.shape[1]), legal, epsilon), uniform)

    def targets(self, rewards: Array, discounts: Array, next_features: Array, next_legal: Array) -> Array:
        values = self.scores(next_features, next_legal.shape[1])
        best_values = values.max(axis=1, where=next_legal, initial=-np.inf)
        return np.asarray(rewards + discounts * np.where(next_legal.any(axis=1), best_values, 0.0))

    def update(self, features: Array, taken: Array, targets: Array) -> None:
        """Move the value of the action that each row of `taken` flags toward its target."""
        fit = self.fit_for(features, taken.shape[1])
        errors = targets - (self.scores(features, taken.shape[1]) * taken).sum(axis=1)
        fit.gradient += np.tensordot(errors, slopes(features, taken), 1)
        fit.meet(directions(features, taken))
        if fit.samples >= self.batch:
            fit.step(anneal(self.rate, self.rate / 10, self.progress))
