"""Which agents are in which columns of a `BatchSimulator`'s arrays."""

import math
from typing import Any

import numpy as np

from multiagentrl.adapters.roster import Group, Place
from multiagentrl.common.errors import SimulatorError
from multiagentrl.common.terms import Array, Box, Parts
from multiagentrl.messages.requests import StartGameMessage
from multiagentrl.simulators.batch import BatchSimulator


class GroupColumns:
    """Where one group is in the simulator's arrays."""

    def __init__(self, group: Group, rules: BatchSimulator, columns: dict[Any, int]) -> None:
        self.group = group
        self.actions: Any = group.spaces.actions
        self.agents = np.array([columns[agent_id] for agent_id in group.agent_ids.values()])
        self.members = np.array(list(group.agent_ids), np.uint16)
        first = next(iter(group.agent_ids.values()))
        self.team = rules.teams.get(first, group.team)  # the simulator's name for it
        self.dtype = np.dtype(rules.state_dtype(self.team))
        self.action_shape: tuple[int, ...] = (self.actions.size,) if isinstance(self.actions, Parts) else ()
        if isinstance(self.actions, Box):
            self.action_shape = self.actions.low.shape

    def action_in(self, row: Array) -> Any:
        """The action that a row of the simulator's array stands for."""
        numbers = np.ravel(row)[: math.prod(self.action_shape)]
        if isinstance(self.actions, Box):
            return numbers.reshape(self.action_shape)
        if isinstance(self.actions, Parts):
            pairs = zip(self.actions.parts, self.actions.columns, strict=True)
            return [
                numbers[own] if isinstance(part, Box) else part[int(numbers[own.start])]
                for part, own in pairs
            ]
        return self.actions[int(numbers[0])]

    def flagged(self, flags: Array) -> tuple[Array, Array]:
        """The row of each of this group's flags that is set, and its agent's place in the group."""
        places = flags.take(self.agents, axis=1).ravel().nonzero()[0]  # quicker than in two dimensions
        rows = places // len(self.agents)
        return rows, places - rows * len(self.agents)


class BirthColumns:
    """The last columns, which newborns take. A birth is an id that its column did not have before."""

    def __init__(self, places: list[Place], capacity: int) -> None:
        self._places = places
        self._ids = np.full((capacity, len(places)), -1)  # by slot; -1 is a vacant column

    def clear(self, slots: Array) -> None:
        self._ids[slots] = -1

    def read(self, slots: Array, games: Array, ids: Array) -> tuple[Array, list[StartGameMessage]]:
        """Takes the result of `born_ids`. Returns a flag for each birth in it, and their messages."""
        ids, shape = np.asarray(ids), (len(slots), len(self._places))
        if ids.shape != shape or ids.dtype.kind != "i":
            raise SimulatorError(f"born_ids must return integers in the shape {shape}")
        is_born = (ids >= 0) & (ids != self._ids[slots])
        self._ids[slots] = ids
        messages = []
        for row, column in np.argwhere(is_born).tolist():
            group, member = self._places[column]
            messages.append(StartGameMessage(ids.item(row, column), games.item(row), group.team, member))
        return is_born, messages
