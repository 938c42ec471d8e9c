"""What a policy adds to each state: what it remembers of the game, and whose state it is."""

import copy
import math
from collections.abc import Sequence
from itertools import chain, cycle
from typing import Any

import numpy as np

from multiagentrl.agents.deep.encoding import StateEncoder
from multiagentrl.agents.deep.rows import make_rows, split_rows
from multiagentrl.common.terms import AgentId, Array

_USUAL_LIST_ITEMS = 32  # to estimate a buffer's size
_ARRAY_BYTES = 128  # of an array's own object


class History:
    """Each seat's state, followed by the action and the state before it, and so on back.

    With a length of 0 it holds the state and the last action.
    """

    def __init__(self, seat_count: int, states: StateEncoder, action_size: int, length: int) -> None:
        self._state_size, self.length = states.size, length
        self.size = states.size + max(action_size, length * (states.size + action_size))
        self._numbers = np.zeros((seat_count, self.size), np.float32)
        self._wholes = np.empty((seat_count, length + 1, len(states.whole_parts)), object)

    def blank(self, seat_count: int) -> "History":
        history = copy.copy(self)
        history._numbers = np.zeros((seat_count, self.size), np.float32)
        history._wholes = np.empty((seat_count, *self._wholes.shape[1:]), object)
        return history

    def reset(self, seats: Array) -> None:
        self._numbers[seats], self._wholes[seats] = 0, None

    def add_states(self, seats: Array, numbers: Array, wholes: Array | None) -> tuple[Array, Array | None]:
        self._numbers[seats, : self._state_size] = numbers
        if wholes is None:
            return self._numbers[seats], None
        self._wholes[seats, :1] = wholes
        return self._numbers[seats], self._wholes[seats]

    def add_actions(self, seats: Array, actions: Array) -> None:
        earlier = self._numbers[seats, : self.size - self._state_size - actions.shape[1]]
        self._numbers[seats, self._state_size :] = np.hstack([actions, earlier])
        if self._wholes.size:
            self._wholes[seats, 1:] = self._wholes[seats, :-1]


class InputEncoder:
    """A row's numbers are the recurrent memory, the state, its history, and a flag for each agent.

    All but the state may be missing. `size` does not count the memory.
    """

    def __init__(
        self,
        states: StateEncoder,
        agent_ids: Sequence[AgentId],
        has_flags: bool,
        history: History | None,
        memory: Array,
    ) -> None:
        """`agent_ids` is who it learned for. `memory` has a row for each seat, empty if not recurrent."""
        self.states, self.history, self.memory = states, history, memory
        self.agent_ids, self.flag_count = list(agent_ids), len(agent_ids) * has_flags
        self.memory_size: int = memory.shape[1]
        self.size = (history.size if history else states.size) + self.flag_count
        self.ages = history.length + 1 if history else 1
        self._flag_numbers = np.arange(self.flag_count)

    def members_of(self, agent_ids: Sequence[AgentId]) -> Array:
        """Whose flag each of these agents gets. A stranger takes an absent agent's, or shares one."""
        known = {agent_id: member for member, agent_id in enumerate(self.agent_ids)}
        absent = sorted(set(known.values()) - set(map(known.get, agent_ids)))
        spare = chain(absent, cycle(known.values()))
        return np.array([known[own] if own in known else next(spare) for own in agent_ids])

    def __call__(self, states: Array, seats: Array, members: Array) -> Array:
        return self.complete(self.states(states), seats, members)

    def complete(self, rows: Array, seats: Array, members: Array) -> Array:
        """From the rows that `states` gave."""
        if not (self.history or self.flag_count):
            return rows
        numbers, wholes = split_rows(rows)
        if self.history:
            numbers, wholes = self.history.add_states(seats, numbers, wholes)
        before = [self.memory[seats]] if self.memory_size else []
        after = [members[:, None] == self._flag_numbers] if self.flag_count else []
        return make_rows(np.concatenate([*before, numbers, *after], 1), wholes)

    @property
    def row_dtype(self) -> np.dtype[Any]:
        count = len(self.states.whole_parts)
        numbers = np.zeros((0, self.memory_size + self.size), np.float32)
        rows = make_rows(numbers, np.empty((0, self.ages, count), object) if count else None)
        return np.dtype((rows.dtype, rows.shape[1:]))

    @property
    def step_bytes(self) -> int:
        """About what a buffer takes for one step: two rows of numbers, and each whole part once."""
        wholes = (
            math.prod(part.shape) * (1 if part.is_bytes else 4 * _USUAL_LIST_ITEMS ** (part.kind == "list"))
            for part in self.states.whole_parts
        )
        return 8 * (self.memory_size + self.size) + sum(size + _ARRAY_BYTES for size in wholes)

    def reset(self, seats: Array) -> None:
        if self.history:
            self.history.reset(seats)
            self.memory[seats] = 0

    def copy(self, seat_count: int) -> "InputEncoder":
        """With an empty memory, and the words known so far."""
        encoder = copy.copy(self)
        encoder.states = self.states.frozen_copy()
        encoder.history = self.history.blank(seat_count) if self.history else None
        encoder.memory = np.zeros((seat_count, self.memory_size), np.float32)
        return encoder
