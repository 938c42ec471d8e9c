"""States of any form as a network's inputs: rows of float32."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from multiagentrl.agents.vectors import vectors
from multiagentrl.common.errors import UsageError
from multiagentrl.common.terms import AgentId, Array

_UNKNOWN: Mapping[str, Any] = {"kind": "unknown"}


class StateEncoder:
    """Numbers stay numbers. Words, and the values of a discrete space, become one-hot flags."""

    def __init__(self, space: Any, vocabulary: int) -> None:
        """`space` describes the states, and is None if the adapter named none."""
        self._space, self._vocabulary = space or _UNKNOWN, vocabulary
        self.words: dict[str | None, int] = {}
        self.takes_new_words = False  # only while learning

    def __call__(self, states: Array) -> Array:
        if states.dtype == object and states.ndim == 1:
            values = states.tolist()
            shapes = {value.shape if type(value) is np.ndarray else () for value in values}
            if len(shapes) == 1 and () not in shapes:
                states = np.array(values)
            else:
                states = np.fromiter((self._numeric(value, self._space) for value in values), object)
        rows = vectors(states).astype(np.float32)
        if rows.shape[1] == 1 and self._space is _UNKNOWN:
            # A lone number is often a state's index, and near indices need not be alike.
            return np.hstack([rows, rows == np.arange(self._vocabulary)])
        return rows

    def _numeric(self, value: Any, space: Any) -> Any:
        kind = space["kind"] if space else None
        if kind == "discrete":
            if not 0 <= value - space["start"] < space["count"]:
                raise UsageError(f"a state holds {value!r}, which is outside its discrete space")
            return np.arange(space["count"]) == value - space["start"]
        if value is None or isinstance(value, str):
            return np.arange(self._vocabulary) == self._index(value)
        if isinstance(value, dict):
            parts = space["parts"] if kind == "dict" else {}
            return {name: self._numeric(part, parts.get(name)) for name, part in value.items()}
        if isinstance(value, tuple | list):
            parts = space["parts"] if kind == "tuple" else [None] * len(value)
            return list(map(self._numeric, value, parts))
        return value

    def _index(self, word: str | None) -> int:
        """A word first met after learning has no index, and sets no flag."""
        if word not in self.words and self.takes_new_words:
            if len(self.words) == self._vocabulary:
                raise UsageError(
                    f"the states hold more than vocabulary={self._vocabulary} different words, "
                    f"such as {word!r:.60}: raise it, or send numbers"
                )
            self.words[word] = len(self.words)
        return self.words.get(word, -1)


class History:
    """Each seat's state, followed by the action and the state before it, and so on back."""

    def __init__(self, seat_count: int, state_size: int, action_size: int, length: int) -> None:
        self._state_size, self._step_size = state_size, state_size + action_size
        self.size = state_size + length * self._step_size
        self._rows = np.zeros((seat_count, self.size), np.float32)

    def blank(self, seat_count: int) -> "History":
        history = copy.copy(self)
        history._rows = np.zeros((seat_count, self.size), np.float32)
        return history

    def reset(self, seats: Array) -> None:
        self._rows[seats] = 0

    def add_states(self, seats: Array, states: Array) -> Array:
        self._rows[seats, : self._state_size] = states
        return self._rows[seats]

    def add_actions(self, seats: Array, actions: Array) -> None:
        self._rows[seats, self._state_size :] = np.hstack([actions, self._rows[seats, : -self._step_size]])


class InputEncoder:
    """A row holds the state's numbers, then its history if any, then in a team a flag for each agent."""

    def __init__(
        self,
        states: StateEncoder,
        state_size: int,
        agent_ids: Sequence[AgentId],
        history: History | None,
    ) -> None:
        self.states, self.state_size, self.history = states, state_size, history
        self.agent_ids = list(agent_ids)
        self._agent_flags = np.eye(len(agent_ids), dtype=np.float32) if len(agent_ids) > 1 else None
        flag_count = 0 if self._agent_flags is None else len(agent_ids)
        self.size = (history.size if history else state_size) + flag_count

    def __call__(self, states: Array, seats: Array, members: Array) -> Array:
        rows = self.encode_states(states)
        if self.history:
            rows = self.history.add_states(seats, rows)
        return rows if self._agent_flags is None else np.hstack([rows, self._agent_flags[members]])

    def encode_states(self, states: Array) -> Array:
        """Only the states' own numbers. No seat's memory changes."""
        rows = self.states(states)
        if rows.shape[1] != self.state_size:
            raise UsageError(
                f"its network takes states of {self.state_size} numbers, but this one has {rows.shape[1]}"
            )
        return rows

    def reset(self, seats: Array) -> None:
        if self.history:
            self.history.reset(seats)

    def copy(self, seat_count: int) -> "InputEncoder":
        """With an empty memory, and the words known so far."""
        encoder = copy.copy(self)
        encoder.states = copy.copy(self.states)
        encoder.states.words, encoder.states.takes_new_words = dict(self.states.words), False
        encoder.history = self.history.blank(seat_count) if self.history else None
        return encoder
