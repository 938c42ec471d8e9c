"""Ticks from a `BatchSimulator`, with no Python work for each row."""

import math
from typing import Any

import numpy as np

from multiagentrl.adapters.loop import Games, Loop, Tick, world_name
from multiagentrl.adapters.roster import Group, Member
from multiagentrl.common.errors import SimulatorError, require
from multiagentrl.common.pictures import Picture
from multiagentrl.common.terms import Array, Box, Parts, Phase
from multiagentrl.messages import requests
from multiagentrl.messages.requests import StartGameMessage
from multiagentrl.simulators.batch import BatchSimulator, BatchStep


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

    def __init__(self, places: list[Member], capacity: int) -> None:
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


class BatchGames(Games):
    def __init__(self, loop: Loop[BatchSimulator], capacity: int) -> None:
        self._loop, self._simulator = loop, loop.new_simulator()
        self._simulator.allocate(capacity)
        roster = loop.roster
        require(len(roster.vacancies) < 2, "a BatchSimulator's agents can be born into only one team")
        vacancies = [place for places in roster.vacancies.values() for place in places]
        places = [*roster.members.values(), *vacancies]
        columns = {group.agent_ids[member]: column for column, (group, member) in enumerate(places)}
        groups = dict.fromkeys(group for group, _ in places)
        self._groups = [GroupColumns(group, loop.simulator, columns) for group in groups]
        self._births = BirthColumns(vacancies, capacity) if vacancies else None
        self._declared_count, self._agent_count = len(roster.members), len(places)
        self._games, self._in_use = np.zeros(capacity, np.int32), np.zeros(capacity, bool)  # by slot
        # Who is out of a game that goes on. Most simulators never need it, so it is made on first use.
        self._gone: Array | None = np.zeros((capacity, len(places)), bool) if vacancies else None
        self._live = self._in_use.nonzero()[0]
        self._asked: list[tuple[GroupColumns, Array, Array]] = []
        # Actions of different shapes are flattened, and padded with zeros to the longest.
        shapes = {own.action_shape for own in self._groups}
        self._action_shape = shapes.pop() if len(shapes) == 1 else (max(map(math.prod, shapes)),)
        self._action_dtype = (
            float if any(isinstance(own.actions, Box | Parts) for own in self._groups) else np.intp
        )

    def reset(self, slots: list[int], games: list[int], seeds: list[int]) -> Tick:
        filled = np.array(slots)
        self._games[filled], self._in_use[filled] = games, True
        self._simulator.reset(filled, np.array(seeds))
        tick = Tick(self._games[filled])
        if self._gone is not None:
            self._gone[filled] = np.arange(self._agent_count) >= self._declared_count
        if self._births is not None:
            self._births.clear(filled)
            self._add_births(tick, filled)
        if (names := self._simulator.world_names(filled)) is not None:
            tick.infos.append(requests.InfosMessage(games, worlds=list(map(world_name, names))))
        self._add_infos(tick, filled, None, None)
        return tick

    def _add_births(self, tick: Tick, slots: Array) -> None:
        if self._births is not None and self._gone is not None and len(slots):
            is_born, tick.born = self._births.read(slots, self._games[slots], self._simulator.born_ids(slots))
            self._gone[slots, self._declared_count :] &= ~is_born

    def _add_infos(self, tick: Tick, slots: Array, times: Array | None, figures: Any) -> None:
        global_states = self._simulator.observe_global(slots) if self._loop.needs_global_state else None
        if times is not None or figures or global_states is not None:
            tick.infos.append(
                requests.InfosMessage(self._games[slots], times, figures and dict(figures), global_states)
            )

    def observe(self) -> list[Any]:
        live = self._live = self._in_use.nonzero()[0]
        due = self._grid("due", self._simulator.due(live))
        if self._gone is not None:
            due = due & ~self._gone[live]
        self._asked = [(own, *flagged) for own in self._groups if len((flagged := own.flagged(due))[0])]
        return [self._states(own, live[rows], places, is_due=True) for own, rows, places in self._asked]

    def step(self, actions: list[Any]) -> Tick:
        live = self._live
        chosen = np.zeros((len(live), self._agent_count, *self._action_shape), self._action_dtype)
        by_seat = (
            chosen.reshape(len(live) * self._agent_count, -1) if self._action_shape else chosen.reshape(-1)
        )
        for (own, rows, places), answers in zip(self._asked, actions, strict=False):
            seats = rows * self._agent_count + own.agents[places]
            if self._action_shape:
                by_seat[seats, : math.prod(own.action_shape)] = answers.reshape(len(seats), -1)
            else:
                by_seat[seats] = answers
        step = self._simulator.step(live, chosen)
        ends = (step.terminated, step.truncated)
        if not np.shape(ends[0]) == np.shape(ends[1]) == live.shape:
            ends = (self._grid("terminated", ends[0]), self._grid("truncated", ends[1]))
        ended = np.logical_or(*ends)
        ending_rows = np.flatnonzero(ended if ended.ndim == 1 else ended.any(axis=1))
        tick = Tick(rewards=self._rewards(self._grid("rewards", step.rewards), ending_rows))
        if step.executed is not None and self._loop.phase is Phase.LEARN:
            tick.executed = self._replaced(chosen, step.executed)
        self._add_infos(tick, live, step.time, step.figures)
        if len(ending_rows):
            self._finish(step, ending_rows, tick)
        if self._births is not None:
            self._add_births(tick, live[self._in_use[live]])
        return tick

    def _grid(self, name: str, values: Array) -> Array:
        """`values` with a column for each agent."""
        values, shape = np.asarray(values), (len(self._live), self._agent_count)
        if values.shape == shape[:1]:
            return values[:, None].repeat(self._agent_count, axis=1)
        if values.shape != shape:
            raise SimulatorError(f"{name} must have the shape {shape} or {shape[:1]}, not {values.shape}")
        return values

    def _address(self, own: GroupColumns, slots: Array, places: Array) -> tuple[str, Array, Array]:
        return own.group.team, self._games[slots], own.members[places]

    def _rewards(self, rewards: Array, ending_rows: Array) -> list[requests.RewardsMessage]:
        paid, messages = rewards != 0, []
        # A last reward of zero tells the controller that this simulator does pay.
        paid[ending_rows] |= True if self._gone is None else ~self._gone[self._live[ending_rows]]
        for own in self._groups:
            rows, places = own.flagged(paid)
            if len(rows):
                amounts = rewards.take(rows * self._agent_count + own.agents[places])
                messages.append(
                    requests.RewardsMessage(*self._address(own, self._live[rows], places), amounts)
                )
        return messages

    def _replaced(self, chosen: Array, executed: Array) -> list[requests.RewardMessage]:
        differs, messages = (chosen != executed).reshape(len(chosen), self._agent_count, -1), []
        for own, rows, places in self._asked if np.count_nonzero(differs) else ():
            changed = differs.any(axis=2)[rows, own.agents[places]]
            for row, place in zip(rows[changed].tolist(), places[changed].tolist(), strict=True):
                action = own.action_in(executed[row, own.agents[place]])
                agent_id = own.group.agent_ids[own.members.item(place)]
                messages.append(
                    requests.RewardMessage(agent_id, None, action, 0.0, self._games.item(self._live[row]))
                )
        return messages

    def _finish(self, step: BatchStep, rows: Array, tick: Tick) -> None:
        """Add the agents that finish in these rows, and the games that are over."""
        over = slots = self._live[rows]
        terminated = self._grid("terminated", step.terminated)[rows].astype(bool)
        leaving = terminated | self._grid("truncated", step.truncated)[rows].astype(bool)
        outcomes = None if step.outcomes is None else self._grid("outcomes", step.outcomes)[rows]
        if self._gone is None and np.count_nonzero(leaving) < leaving.size:
            self._gone = np.zeros((len(self._games), self._agent_count), bool)
        if self._gone is not None:
            is_over = leaving.all(axis=1)  # with births, a game goes on while it is empty
            leaving &= ~self._gone[slots]
            self._gone[slots] |= leaving
            over = slots[is_over if self._births else self._gone[slots].all(axis=1)]
        tick.final_states, tick.left = [], []
        for own in self._groups:
            own_rows, places = own.flagged(leaving)
            if len(own_rows):
                if self._loop.phase is Phase.LEARN:
                    tick.final_states.append(self._states(own, slots[own_rows], places, is_due=False))
                at = (own_rows, own.agents[places])
                ending = ~terminated[at], None if outcomes is None else outcomes[at]
                tick.left.append(
                    requests.FinishAgentsMessage(*self._address(own, slots[own_rows], places), *ending)
                )
        self._in_use[over] = False
        tick.ended, tick.truncated = over.tolist(), np.zeros(len(over), bool)

    def _states(self, own: GroupColumns, slots: Array, places: Array, is_due: bool) -> requests.StatesMessage:
        states, legal = self._simulator.observe(own.team, slots, own.agents[places])
        shape = (len(slots), *own.dtype.shape)
        if states.dtype != own.dtype.base or states.shape != shape:
            raise SimulatorError(
                f"observe must return states of {own.dtype.base} in the shape {shape}, as state_dtype says, "
                f"not {states.dtype} in {states.shape}"
            )
        return requests.StatesMessage(*self._address(own, slots, places), states.tobytes(), legal, is_due)

    def abandon(self, slots: list[int]) -> Tick:
        self._simulator.abandon(np.array(slots))
        rewards = self._rewards(
            np.zeros((len(self._live), self._agent_count)), np.searchsorted(self._live, slots)
        )
        self._in_use[slots] = False
        return Tick(rewards=rewards)

    def picture(self, slot: int) -> Picture | None:
        return self._simulator.picture(slot)
