"""The transitions since PPO's last update, and their advantages."""

from typing import NamedTuple

import numpy as np

from multiagentrl.common.terms import Array


class Rollout(NamedTuple):
    """Columns, with rows in the order in which they arrived."""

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

    @classmethod
    def join(cls, pieces: list["Rollout"]) -> "Rollout":
        return cls(*map(np.concatenate, zip(*pieces, strict=True)))

    def select(self, rows: Array) -> "Rollout":
        return Rollout._make(column[rows] for column in self)

    def advantages(self, values: Array, next_values: Array, discount: float, gae_lambda: float) -> Array:
        """Generalised advantage estimates, along each agent's own decisions in one game.

        A trajectory that a time limit or the rollout's end cuts off keeps the value of its next state.
        """
        td_errors = self.rewards + discount * np.where(self.terminated, 0.0, next_values) - values
        order = np.argsort(self.seats, kind="stable")
        is_followed = ~(self.terminated | self.truncated)[order]
        # A game that its adapter gave up has no ending, so the step numbers are checked too.
        is_followed[:-1] &= (np.diff(self.seats[order]) == 0) & (np.diff(self.steps[order]) == 1)
        sums, carries = td_errors[order].tolist(), (discount * gae_lambda * is_followed).tolist()
        for row in reversed(range(len(sums) - 1)):
            sums[row] += carries[row] * sums[row + 1]
        td_errors[order] = sums
        return np.asarray(td_errors, np.float32)
