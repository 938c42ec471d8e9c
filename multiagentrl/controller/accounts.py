"""Each seat's score in its game, and which agent sits there."""

from collections import defaultdict
from typing import Any

import numpy as np

from multiagentrl.common.errors import ProtocolError
from multiagentrl.common.terms import AgentId, Array
from multiagentrl.controller.columns import whole_rows
from multiagentrl.controller.declarations import Group, check_name

ACCOUNT = np.dtype(
    [("returns", "f8"), ("steps", "i8"), ("illegal", "i4"), ("outcome", "i1"), ("took_part", "?")], align=True
)
Life = tuple[AgentId, tuple[Any, ...]]  # of an agent that was born: its id and its account


class Accounts:
    """A declared agent has one seat for a whole game.

    An agent that is born takes a vacant one for its life.
    """

    def __init__(self, group: Group, slot_count: int) -> None:
        self._group, self._size = group, len(group.agent_ids)
        self._table = np.zeros(slot_count * self._size, ACCOUNT)
        self.returns, self.steps, self.illegal, self.outcome, self.took_part = map(
            self._table.__getitem__, ACCOUNT.names or ()
        )
        self._by_slot = whole_rows(self._table.reshape(slot_count, self._size))
        self._blank = self._by_slot[:1].copy()
        self._born_ids: dict[int, AgentId] = {}  # by seat
        self.living: dict[int, dict[AgentId, int]] = defaultdict(dict)  # by slot: the seats of those born
        self._lives: dict[int, list[Life]] = defaultdict(list)  # by slot: those that are over

    def agent_id(self, seat: int) -> AgentId:
        return self._born_ids.get(seat, self._group.agent_ids[seat % self._size])

    def open(self, slots: Array) -> None:
        self._by_slot[slots] = self._blank
        for slot in slots.tolist() if self._group.vacancies else ():
            self.living[slot].clear()
            self._lives[slot].clear()

    def begin_life(self, slot: int, agent_id: AgentId, member: int | None) -> int:
        """Returns its seat. Without a `member`, that is the first vacant one."""
        check_name("a newborn's id", str(agent_id))
        taken = set(self.living[slot].values())
        vacant = (own for own in self._group.vacancies if slot * self._size + own not in taken)
        if (member := next((own for own in vacant if member in (None, own)), None)) is None:
            raise ProtocolError(
                f"there is no vacant place for agent {agent_id!r} among the max_agents of team "
                f"{self._group.team}, {len(self._group.vacancies)}"
            )
        seat = self.living[slot][agent_id] = slot * self._size + member
        self._born_ids[seat], self._table[seat] = agent_id, (0, 0, 0, 0, False)
        return seat

    def end_lives(self, seats: Array) -> None:
        for seat in seats.tolist() if self._group.vacancies else ():
            if seat % self._size in self._group.vacancies:
                slot, agent_id = seat // self._size, self._born_ids[seat]
                del self.living[slot][agent_id]
                self._lives[slot].append((agent_id, self._table[seat].item()))

    def close(self, slots: Array) -> tuple[Array, list[list[Life]]]:
        """A table of slots by declared agents, and for each slot its lives if the group has births."""
        table = self._by_slot[slots].view(ACCOUNT).reshape(len(slots), self._size)
        if not self._group.vacancies:
            return table, []
        table["took_part"][:, self._group.vacancies] = False
        return table, [self._lives.pop(slot, []) for slot in slots.tolist()]
