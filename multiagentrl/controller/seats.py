"""Where games and agents are while they are in flight.

A slot holds one game, from its start to its end. A seat holds one agent in such a game, and its number is
slot * size + member, where `size` counts the agents of its group.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from multiagentrl.common import limits, seeds
from multiagentrl.common.errors import ProtocolError
from multiagentrl.common.terms import AgentId, Array, Outcome, Phase
from multiagentrl.controller.columns import all_set, whole_rows
from multiagentrl.controller.declarations import Group, check_name
from multiagentrl.messages import order
from multiagentrl.messages.order import Status

# `player` is 0 for the team's own agent, and otherwise the number of one that plays in its place.
SCORE = np.dtype(
    [
        ("returns", "f8"),
        ("steps", "i8"),
        ("illegal", "i4"),
        ("outcome", "i1"),
        ("player", "i2"),
        ("took_part", "?"),
    ]
)
Life = tuple[AgentId, tuple[Any, ...]]  # of an agent that was born: its id and its score


class Slots:
    """What is known of each game in flight as a whole."""

    def __init__(self, count: int, seed: int) -> None:
        self.count, self.seed = count, seed
        self.phase = Phase.TEST  # as agents are told it
        self.games = np.zeros(count, np.intp)
        # These two are made when a simulator first sends one.
        self.times: Array | None = None
        self.global_states: Array | None = None
        self._figures: dict[str, Array] = {}
        self.worlds: dict[int, str] = {}  # by slot, where the simulator has named one
        self._free = list(reversed(range(count)))

    @property
    def has_room(self) -> bool:
        return bool(self._free)

    def occupy(self, games: Array) -> Array:
        slots = np.array([self._free.pop() for _ in range(len(games))])
        self.games[slots] = games
        if self.times is not None:
            self.times[slots] = np.nan
        if self.global_states is not None:
            self.global_states[slots] = None
        for values in self._figures.values():
            values[slots] = np.nan
        return slots

    def free(self, slots: list[int]) -> None:
        self._free += slots
        for slot in slots if self.worlds else ():
            self.worlds.pop(slot, None)

    def name_worlds(self, slots: Array, names: list[str | None]) -> None:
        if len(names) != len(slots):
            raise ProtocolError(f"worlds must have a name or null for each of the {len(slots)} games")
        for slot, name in zip(slots.tolist(), names, strict=True):
            if name is not None:
                check_name("a world's name", name)
                self.worlds[slot] = name

    def set_times(self, slots: Array, times: Array) -> None:
        if self.times is None:
            self.times = np.full(self.count, np.nan)
        if not all_set(is_right := np.isfinite(times) & ~(times < self.times[slots])):
            slot, time = slots[~is_right][0], times[~is_right][0]
            raise ProtocolError(
                f"the time must be finite and never go back, but game {self.games[slot]} has {time} "
                f"after {self.times[slot]}"
            )
        self.times[slots] = times

    def set_global_states(self, slots: Array, states: Array) -> None:
        if self.global_states is None:
            self.global_states = np.empty(self.count, object)
        self.global_states[slots] = states

    def set_figures(self, slots: Array, name: str, values: Array) -> Array:
        """Returns the values before. One that is not finite counts as none, and leaves the last one."""
        if name not in self._figures:
            check_name("a figure's name", name)
            if len(self._figures) == limits.FIGURES:
                raise ProtocolError(f"a simulator has more than the limit of {limits.FIGURES:,} figures")
            self._figures[name] = np.full(self.count, np.nan)
        before = self._figures[name][slots]
        self._figures[name][slots] = np.where(np.isfinite(values), values, before)
        return np.asarray(before)

    def figures(self, slots: Array) -> Mapping[str, Any]:
        return {name: values[slots, None] for name, values in self._figures.items()}


class Seats:
    """One group's agents: who sits where, whether they are in the game, and their scores.

    A declared agent has one seat for a whole game. One that is born takes a vacant seat for its life.
    """

    def __init__(self, group: Group, slots: Slots) -> None:
        self.group, self.slots, self.size = group, slots, len(group.agent_ids)
        self.count = slots.count * self.size
        self.by_slot = np.arange(self.count).reshape(slots.count, self.size)
        self.declared_by_slot = np.delete(self.by_slot, group.vacancies, axis=1)
        self.slot_of, self.member_of = np.divmod(np.arange(self.count), self.size)
        self.status, self.keys = np.zeros(self.count, np.intp), np.zeros(self.count, np.uint64)
        self._phase_keys = {
            phase: np.array([seeds.key(slots.seed, phase, own) for own in group.agent_ids], np.uint64)
            for phase in (Phase.LEARN, Phase.TEST)
        }
        self._scores = np.zeros(self.count, SCORE)
        self.returns, self.steps, self.illegal, self.outcome, self.player, self.took_part = map(
            self._scores.__getitem__, SCORE.names or ()
        )
        self._scores_by_slot = whole_rows(self._scores.reshape(slots.count, self.size))
        self._blank = self._scores_by_slot[:1].copy()
        self._born_ids: dict[int, AgentId] = {}  # by seat
        self.living: dict[int, dict[AgentId, int]] = defaultdict(dict)  # by slot: the seats of those born
        self._lives: dict[int, list[Life]] = defaultdict(list)  # by slot: those that are over

    def agent_id(self, seat: int) -> AgentId:
        return self._born_ids.get(seat, self.group.agent_ids[seat % self.size])

    def describe(self, seats: Array) -> str:
        """For an error."""
        seat, *others = seats.tolist()
        game = f"{self.slots.phase} game {self.slots.games[self.slot_of[seat]]}"
        more = f", and {len(others)} more" if others else ""
        return f"agent {self.agent_id(seat)!r} in {game}, step {self.steps[seat]}{more}"

    def start_games(self, slots: Array) -> None:
        self._scores_by_slot[slots] = self._blank
        seats = self.by_slot[slots]
        self.status[seats] = Status.ABSENT  # an adapter may have left mid-game
        self.keys[seats] = seeds.scramble(self._phase_keys[self.slots.phase], self.slots.games[slots, None])
        for slot in slots.tolist() if self.group.vacancies else ():
            self.living[slot].clear()
            self._lives[slot].clear()

    def join(self, seats: Array) -> Array:
        """Returns the seats of those that enter their games for the first time."""
        self.advance(order.JOIN, seats)
        newcomers: Array = seats[~self.took_part[seats]]
        self.took_part[seats] = True
        return newcomers

    def seat_newborn(self, slot: int, agent_id: AgentId, member: int | None) -> Array:
        """Without a `member`, its seat is the first vacant one."""
        check_name("a newborn's id", str(agent_id))
        taken = set(self.living[slot].values())
        vacant = (own for own in self.group.vacancies if slot * self.size + own not in taken)
        if (member := next((own for own in vacant if member in (None, own)), None)) is None:
            raise ProtocolError(
                f"there is no vacant place for agent {agent_id!r} among the max_agents of team "
                f"{self.group.team}, {len(self.group.vacancies)}"
            )
        seat = self.living[slot][agent_id] = slot * self.size + member
        self._born_ids[seat], self._scores[seat] = agent_id, (0, 0, 0, 0, self.player[seat], False)
        seats = np.array([seat])
        self.keys[seats] = seeds.scramble(self.keys[seats], 1)
        return seats

    def advance(self, event: Array, seats: Array) -> None:
        """`event` is a row of the table in `messages/order.py`."""
        self.status[seats] = self._allowed(seats, event[self.status[seats]])

    def _allowed(self, seats: Array, following: Array) -> Array:
        if following.item(following.argmin()) == order.REFUSED:  # several times quicker than `min`
            seat = seats.item(following.argmin())
            where = {"game": self.slots.games[self.slot_of[seat]], "phase": self.slots.phase}
            reason = order.REFUSALS[self.status[seat]].format(**where)
            raise ProtocolError(f"agent {self.agent_id(seat)!r} {reason}")
        return following

    def check_endings(self, seats: Array, truncated: Array) -> None:
        status = self.status[seats]
        self._allowed(seats, np.where(truncated, order.TRUNCATION[status], order.TERMINATION[status]))

    def leave(self, seats: Array, truncated: Array, outcomes: Array) -> None:
        self.outcome[seats] = np.where(outcomes, outcomes, truncated * Outcome.TIMEOUT.code)
        self.status[seats] = Status.ABSENT
        for seat in seats.tolist() if self.group.vacancies else ():
            if seat % self.size in self.group.vacancies:
                slot, agent_id = seat // self.size, self._born_ids[seat]
                del self.living[slot][agent_id]
                self._lives[slot].append((agent_id, self._scores[seat].item()))

    def take_scores(self, slots: Array) -> tuple[Array, list[list[Life]]]:
        """A table of slots by declared agents, and for each slot its lives if the group has births."""
        table = self._scores_by_slot[slots].view(SCORE).reshape(len(slots), self.size)
        if not self.group.vacancies:
            return table, []
        table["took_part"][:, self.group.vacancies] = False
        return table, [self._lives.pop(slot, []) for slot in slots.tolist()]
