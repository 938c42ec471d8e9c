"""Q-learning and SARSA with a table: one row of action values for each state met."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from multiagentrl.agents.batch import BatchAgent, Decisions, Transitions
from multiagentrl.agents.choosing import anneal, draw, epsilon_greedy, max_legal
from multiagentrl.agents.monitor import Monitor
from multiagentrl.common.errors import AgentError, require
from multiagentrl.common.hashing import hashable, zero_padding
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
    limits = ("max_states",)

    is_epsilon_greedy = True

    def __post_init__(self) -> None:
        for name in ("discount", "rate", "final_rate", "epsilon", "final_epsilon", "explore_span"):
            require(0 <= getattr(self, name) <= 1, f"{name} must be 0 to 1, not {getattr(self, name)}")

    def prepare(self) -> None:
        require(not isinstance(self.actions, Box), "a table needs discrete actions; try ppo")
        self._rows: dict[Hashable, int] = {}
        self._values = np.zeros((64, 0))
        self._keys_hold_padding = False
        self._monitor = Monitor(self)
        if type(self) in (QLearning, Sarsa):  # a subclass may use ids, or remember
            self.tells_teammates_apart, self.has_memory = not self.shared, False

    def perceive(self, decisions: Decisions) -> Array:
        """Each state's row in the table."""
        if self._keys_hold_padding and len(decisions):
            self._zero_loaded_padding(decisions.states[0])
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

    def _zero_loaded_padding(self, state: Any) -> None:
        """For a table whose keys are records with their padding. Only a state shows where that is."""
        self._keys_hold_padding = False
        if not (isinstance(state, np.ndarray | np.void) and state.dtype.names):
            return

        def rekey(key: Any) -> Any:
            is_record = type(key) is tuple and key[:2] == (state.shape, state.dtype.str)
            return (*key[:2], zero_padding(key[2], state.dtype)) if is_record else key

        # Of the rows that stood for one state, keep the one whose values have moved furthest from 0.
        sizes, rows = np.abs(self._values).sum(axis=1), dict[Hashable, int]()
        for stored, row in self._rows.items():
            key = rekey(stored) if self.shared else (stored[0], rekey(stored[1]))  # type: ignore[index]
            if key not in rows or sizes[row] > sizes[rows[key]]:
                rows[key] = row
        self._set_table(list(rows), self._values[list(rows.values())])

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
        return draw(self._probabilities(decisions.states, decisions.legal, explore), decisions.random())

    def action_probabilities(self, decisions: Decisions) -> Array:
        return self._probabilities(decisions.states, decisions.legal, explore=False)

    def are_familiar(self, decisions: Decisions) -> Array:
        return np.asarray(decisions.states != _UNSEEN)

    def _probabilities(self, rows: Array, legal: Array, explore: bool) -> Array:
        epsilon = (
            anneal(self.epsilon, self.final_epsilon, self.progress, self.explore_span) if explore else 0.0
        )
        return epsilon_greedy(self._values[rows], legal, epsilon)

    def learn(self, transitions: Transitions) -> None:
        transitions = self._monitor.see(transitions)
        next_values = max_legal(self._values[transitions.next_states], transitions.next_legal)
        targets = transitions.rewards + transitions.discounts(self.discount) * next_values
        self._update(transitions.states, transitions.actions, targets)

    def _update(self, rows: Array, actions: Array, targets: Array) -> None:
        """One at a time, since games side by side often update the same entry."""
        rate = anneal(self.rate, self.final_rate, self.progress)
        values = self._values.data.cast("B").cast("d")  # a flat view, quicker than NumPy for single entries
        entries = rows * self._values.shape[1] + actions
        for entry, target in zip(entries.tolist(), targets.tolist(), strict=True):
            values[entry] += rate * (target - values[entry])

    def learning_notice(self) -> str:
        return self._monitor.notice()

    def thought(self, seat: int) -> str:
        return f"{len(self._rows):,} states in my table."

    def get_policy(self) -> dict[str, Any]:
        padding = {"keys_hold_padding": True} if self._keys_hold_padding else {}
        return {"states": list(self._rows), "values": self._values[1 : len(self._rows) + 1]} | padding

    def set_policy(self, policy: dict[str, Any]) -> None:
        self._set_table(policy["states"], policy["values"])
        self._keys_hold_padding = policy.get("keys_hold_padding", False)

    def get_checkpoint(self) -> dict[str, Any]:
        return self.get_policy() | {"monitor": self._monitor.save()}

    def set_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.set_policy(checkpoint)
        self._monitor = Monitor.restore(self, checkpoint.get("monitor", {}))

    def _set_table(self, keys: list[Hashable], values: Array) -> None:
        self._rows = {key: row for row, key in enumerate(keys, 1)}
        self._values = np.pad(values, ((1, 0), (0, 0)))


@dataclass
class Sarsa(QLearning):
    """Tabular SARSA: learns the value of the policy that it follows, exploration included."""

    def prepare(self) -> None:
        super().prepare()
        # A transition is held until the next shows which action was executed after it.
        self._is_held = np.zeros(self.seat_count, bool)
        self._held = np.zeros(
            self.seat_count, [("row", int), ("action", int), ("reward", float), ("discount", float)]
        )

    def start_games(self, slots: Array) -> None:
        self._is_held.reshape(self.slot_count, -1)[slots] = False

    def learn(self, transitions: Transitions) -> None:
        transitions = self._monitor.see(transitions)
        rows, seats = transitions.states, transitions.seats
        actions, rewards = transitions.actions, transitions.rewards
        discounts = transitions.discounts(self.discount)
        follows = self._is_held[seats]
        held = self._held[seats[follows]]
        next_values = self._values[rows[follows], actions[follows]]
        self._update(held["row"], held["action"], held["reward"] + held["discount"] * next_values)

        ends = transitions.terminated | transitions.truncated
        if ends.any():  # no action follows a time limit, so use the expected value, as Expected SARSA does
            last_rows = transitions.next_states[ends]
            probabilities = self._probabilities(last_rows, transitions.next_legal[ends], explore=True)
            next_values = (probabilities * self._values[last_rows]).sum(axis=1)
            self._update(rows[ends], actions[ends], rewards[ends] + discounts[ends] * next_values)
        self._is_held[seats] = ~ends
        self._held["row"][seats] = rows
        self._held["action"][seats] = actions
        self._held["reward"][seats] = rewards
        self._held["discount"][seats] = discounts
