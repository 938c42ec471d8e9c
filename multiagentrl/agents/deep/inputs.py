"""A network's rows of inputs: each state, with what is remembered of the game and whose state it is."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, cycle
from typing import Any

import numpy as np

from multiagentrl.agents.deep.states import StateEncoder, make_rows, split_rows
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
        seat_count: int,
        action_size: int,
        length: int,
        memory_size: int,
    ) -> None:
        """`agent_ids` is who it learned for, and `length` is that of the history."""
        history = History(seat_count, states, action_size, length) if length or memory_size else None
        self.states, self.history, self.remembered = states, history, (action_size, length, memory_size)
        self.memory, self.memory_size = np.zeros((seat_count, memory_size), np.float32), memory_size
        self.agent_ids, self.flag_count = list(agent_ids), len(agent_ids) * has_flags
        self.size = (history.size if history else states.size) + self.flag_count
        self.ages = history.length + 1 if history else 1
        self._flag_numbers = np.arange(self.flag_count)

    def members_of(self, agent_ids: Sequence[AgentId]) -> Array:
        """Whose flag each of these agents gets. A stranger takes an absent agent's, or shares one."""
        known = {agent_id: member for member, agent_id in enumerate(self.agent_ids)}
        absent = sorted(set(known.values()) - set(map(known.get, agent_ids)))
        spare = chain(absent, cycle(known.values()))
        return np.array([known[own] if own in known else next(spare) for own in agent_ids])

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

    def own_numbers(self, rows: Array) -> Array:
        """Those that come from each row's present state."""
        return split_rows(rows)[0][:, self.memory_size : self.memory_size + self.states.size]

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


def pack(columns: list[Array]) -> dict[str, Any]:
    """Columns for a checkpoint. Numbers are views, and the whole parts are copied once, stacked by shape."""
    by_shape: dict[Any, list[Array]] = defaultdict(list)
    places: dict[int, tuple[int, int]] = {}
    stack_numbers: dict[Any, int] = {}

    def place(whole: Any) -> tuple[int, int]:
        if not isinstance(whole, np.ndarray):
            return -1, -1
        if id(whole) not in places:
            key = whole.shape, whole.dtype
            places[id(whole)] = stack_numbers.setdefault(key, len(stack_numbers)), len(by_shape[key])
            by_shape[key].append(whole)
        return places[id(whole)]

    def plain(column: Array) -> Any:
        if column.dtype.names:
            return {
                "rows": column.shape,
                "fields": {name: plain(column[name]) for name in column.dtype.names},
            }
        if column.dtype != object:
            return column
        return {"places": np.array(list(map(place, column.flat)), np.int32).reshape(*column.shape, 2)}

    plain_columns = list(map(plain, columns))
    return {"columns": plain_columns, "stacks": list(map(np.stack, by_shape.values()))}


def unpack(packed: dict[str, Any]) -> list[Array]:
    stacks = [list(stack) for stack in packed["stacks"]]

    def restore(column: Any) -> Array:
        if isinstance(column, np.ndarray):
            return column
        if "places" in column:
            pairs = column["places"].reshape(-1, 2).tolist()
            wholes = (None if stack < 0 else stacks[stack][row] for stack, row in pairs)
            return np.fromiter(wholes, object, len(pairs)).reshape(column["places"].shape[:-1])
        fields, shape = {name: restore(own) for name, own in column["fields"].items()}, tuple(column["rows"])
        records = np.empty(
            shape, [(name, own.dtype, own.shape[len(shape) :]) for name, own in fields.items()]
        )
        for name, own in fields.items():
            records[name] = own
        return records

    return list(map(restore, packed["columns"]))
