"""What an on-policy learner gathers between two updates, and the advantages that follow from it."""

from typing import NamedTuple

import numpy as np

from multiagentrl.common.terms import Array


class Rollout(NamedTuple):
    """The transitions since the last update, as columns, in the order in which they arrived."""

    seats: Array
    steps: Array
    states: Array
    mask: Array
    outputs: Array  # the actor's, when it chose
    choices: Array  # what it chose, before any bounds
    rewards: Array
    next_states: Array
    terminated: Array
    truncated: Array
    durations: Array
    context: Array  # what only the critic sees beside `states`
    next_context: Array
    worlds: Array  # a number that is the same for one agent in the games on one world

    @classmethod
    def join(cls, pieces: list["Rollout"]) -> "Rollout":
        return cls(*map(np.concatenate, zip(*pieces, strict=True)))

    def select(self, rows: Array) -> "Rollout":
        return Rollout._make(column[rows] for column in self)

    def trajectories(self) -> tuple[Array, Array]:
        """The rows in order, agent by agent, and in that order whether the next row continues each."""
        order = np.argsort(self.seats, kind="stable")
        is_followed = ~(self.terminated | self.truncated)[order]
        # A game that its adapter gave up has no ending, so the step numbers are checked too.
        is_followed[:-1] &= (np.diff(self.seats[order]) == 0) & (np.diff(self.steps[order]) == 1)
        is_followed[-1] = False
        return order, is_followed

    def sequences(self, longest: int) -> list[Array]:
        """The rows of each stretch of a trajectory."""
        order, is_followed = self.trajectories()
        whole = np.split(order, np.flatnonzero(~is_followed)[:-1] + 1)
        cut = [rows[start : start + longest] for rows in whole for start in range(0, len(rows), longest)]
        return sorted(cut, key=lambda rows: rows[0])  # not by seat, which a resumed run deals out differently

    def advantages(self, values: Array, next_values: Array, discount: float, gae_lambda: float) -> Array:
        """Generalised advantage estimates, along each agent's own decisions in one game.

        A trajectory that a time limit or the rollout's end cuts off keeps the value of its next state.
        """
        discounts, (order, is_followed) = discount**self.durations, self.trajectories()
        next_values = discounts.astype(next_values.dtype) * np.where(self.terminated, 0.0, next_values)
        td_errors = self.rewards + next_values - values
        sums, carries = td_errors[order].tolist(), (discounts[order] * gae_lambda * is_followed).tolist()
        for row in reversed(range(len(sums) - 1)):
            sums[row] += carries[row] * sums[row + 1]
        td_errors[order] = sums
        return np.asarray(td_errors, np.float32)

    def without_luck(self, advantages: Array) -> Array:
        """Takes out of each what the same step's in the world's other games predicts (Mao et al. 2019).

        Those games did not depend on this one's actions, so the gradient's mean stays as it is.
        """
        _, groups, sizes = np.unique(
            [self.worlds, self.steps], axis=1, return_inverse=True, return_counts=True
        )
        groups, centred = groups.ravel(), advantages - advantages.mean()
        others = (np.bincount(groups, centred)[groups] - centred) / np.maximum(1, sizes[groups] - 1)
        weight = np.clip(others.dot(centred) / (others.dot(others) + 1e-30), 0, 1)
        return np.asarray(centred - weight * others, np.float32)
