"""Q-learning and SARSA with a table: one row of action values for each state met."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from multiagentrl.agents.batch import BatchAgent, Decisions, Transitions
from multiagentrl.agents.choosing import anneal, draw, epsilon_greedy
from multiagentrl.common.errors import AgentError, require
from multiagentrl.common.hashing import hashable
from multiagentrl.common.terms import Array, Box, Phase

_UNSEEN = 0  # the row of every state first met in a test game; it stays all zeros


@dataclass
class QLearning(BatchAgent):
    """Tabular Q-learning. Any state will do, if states repeat."""

    discount: float = 0.99
    rate: float = 0.5  # the learning rate, which falls to `final_rate` over the learn phase
    final_rate: float = 0.02
    epsilon: float = 1.0  # the share of random actions, which falls to `final_epsilon`
    final_epsilon: float = 0.05
    explore_span: float = 0.7  # over this share of the learn phase
    shared: bool = True  # one table for the whole team
    max_states: int = 2_000_000

    parallel = 64

    def __post_init__(self) -> None:
        for name in ("discount", "rate", "final_rate", "epsilon", "final_epsilon", "explore_span"):
            require(0 <= getattr(self, name) <= 1, f"{name} must be 0 to 1, not {getattr(self, name)}")

    def prepare(self) -> None:
        require(not isinstance(self.actions, Box), "a table needs discrete actions; try ppo")
        self._rows: dict[Hashable, int] = {}
        self._values = np.zeros((64, 0))

    def perceive(self, decisions: Decisions) -> Array:
        """Each state's row in the table."""
        keys: Any = map(hashable, decisions.states)
        if not self.shared:
            keys = zip(map(self.agent_ids.__getitem__, decisions.members.tolist()), keys, strict=True)
        known = self._rows
        if self.phase is Phase.LEARN:
            rows = [known.setdefault(key, len(known) + 1) for key in keys]
        else:
            rows = [known.get(key, _UNSEEN) for key in keys]
        self._make_room(decisions.legal.shape[1])
        return np.array(rows)

    def _make_room(self, action_count: int) -> None:
        height, width = self._values.shape
        if len(self._rows) > self.max_states:
            raise AgentError(
                f"the table has passed max_states={self.max_states}, so states hardly repeat: "
                "make them coarser, or use linear-q, dqn or ppo"
            )
        if len(self._rows) >= height or action_count > width:
            more_rows = 2 * len(self._rows) - height if len(self._rows) >= height else 0
            self._values = np.pad(self._values, ((0, more_rows), (0, max(0, action_count - width))))

    def act(self, decisions: Decisions, explore: bool) -> Array:
        return draw(self._chances(decisions.states, decisions.legal, explore), decisions.random())

    def _chances(self, rows: Array, legal: Array, explore: bool) -> Array:
        epsilon = (
            anneal(self.epsilon, self.final_epsilon, self.progress, self.explore_span) if explore else 0.0
        )
        return epsilon_greedy(self._values[rows], legal, epsilon)

    def learn(self, transitions: Transitions) -> None:
        best_next = np.where(transitions.next_legal, self._values[transitions.next_states], -np.inf).max(
            axis=1
        )
        future = np.where(transitions.terminated, 0.0, best_next)
        self._update(transitions.states, transitions.actions, transitions.rewards + self.discount * future)

    def _update(self, rows: Array, actions: Array, targets: Array) -> None:
        """One at a time, since games side by side often update the same entry."""
        rate, values = (
            anneal(self.rate, self.final_rate, self.progress),
            self._values.data.cast("B").cast("d"),
        )
        for entry, target in zip(
            (rows * self._values.shape[1] + actions).tolist(), targets.tolist(), strict=True
        ):
            values[entry] += rate * (target - values[entry])

    def thought(self, seat: int) -> str:
        return f"{len(self._rows):,} states in my table."

    def get_policy(self) -> dict[str, Any]:
        return {"states": list(self._rows), "values": self._values[1 : len(self._rows) + 1]}

    def set_policy(self, policy: dict[str, Any]) -> None:
        self._rows = {key: row for row, key in enumerate(policy["states"], 1)}
        self._values = np.pad(policy["values"], ((1, 0), (0, 0)))


@dataclass
class Sarsa(QLearning):
    """Tabular SARSA: learns the value of the policy that it follows, exploration included."""

    def prepare(self) -> None:
        super().prepare()
        # A transition is held until the next shows which action was executed after it.
        self._is_held = np.zeros(self.seat_count, bool)
        self._held = np.zeros(self.seat_count, [("row", np.intp), ("action", np.intp), ("reward", float)])

    def start_games(self, slots: Array) -> None:
        self._is_held.reshape(self.slot_count, -1)[slots] = False

    def learn(self, transitions: Transitions) -> None:
        rows, actions, rewards, seats = (
            transitions.states,
            transitions.actions,
            transitions.rewards,
            transitions.seats,
        )
        follows = self._is_held[seats]
        held = self._held[seats[follows]]
        future = self._values[rows[follows], actions[follows]]
        self._update(held["row"], held["action"], held["reward"] + self.discount * future)

        ends = transitions.terminated | transitions.truncated
        if ends.any():  # no action follows a time limit, so take the mean over those that might have
            last_rows = transitions.next_states[ends]
            chances = self._chances(last_rows, transitions.next_legal[ends], explore=True)
            future = (chances * self._values[last_rows]).sum(axis=1) * transitions.truncated[ends]
            self._update(rows[ends], actions[ends], rewards[ends] + self.discount * future)
        self._is_held[seats] = ~ends
        self._held["row"][seats], self._held["action"][seats], self._held["reward"][seats] = (
            rows,
            actions,
            rewards,
        )
