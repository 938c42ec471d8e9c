"""States of any form as rows of float32, and rows that remember the last few steps."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from multiagentrl.agents.vectors import vectors
from multiagentrl.common.errors import UsageError
from multiagentrl.common.terms import Array

_UNKNOWN: Mapping[str, Any] = {"kind": "unknown"}


class StateEncoder:
    """Numbers stay numbers. Words, and the values of a discrete space, become one-hot flags."""

    def __init__(self, space: Any, vocabulary: int) -> None:
        """`space` is the team's entry in the constant `state_spaces`, if there is one."""
        self._space, self._vocabulary = space or _UNKNOWN, vocabulary
        self.words: dict[str | None, int] = {}
        self._takes_new_words = False

    def __call__(self, states: Array, takes_new_words: bool) -> Array:
        if states.dtype == object and states.ndim == 1:
            values = states.tolist()
            shapes = {value.shape if type(value) is np.ndarray else () for value in values}
            if len(shapes) == 1 and () not in shapes:
                states = np.array(values)
            else:
                self._takes_new_words = takes_new_words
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
            return np.arange(self._vocabulary) == self._place(value)
        if isinstance(value, dict):
            parts = space["parts"] if kind == "dict" else {}
            return {name: self._numeric(part, parts.get(name)) for name, part in value.items()}
        if isinstance(value, tuple | list):
            parts = space["parts"] if kind == "tuple" else [None] * len(value)
            return list(map(self._numeric, value, parts))
        return value

    def _place(self, word: str | None) -> int:
        """A word first met in a test game has no place, and sets no flag."""
        if word not in self.words and self._takes_new_words:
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

    def forget(self, seats: Array) -> None:
        self._rows[seats] = 0

    def add_states(self, seats: Array, states: Array) -> Array:
        self._rows[seats, : self._state_size] = states
        return self._rows[seats]

    def add_actions(self, seats: Array, actions: Array) -> None:
        self._rows[seats, self._state_size :] = np.hstack([actions, self._rows[seats, : -self._step_size]])
