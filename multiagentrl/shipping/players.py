"""A saved team's agents, hosted as for test games, with room for as many games as are asked for."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from multiagentrl.common import limits
from multiagentrl.common.errors import UsageError, require
from multiagentrl.common.terms import AgentId, Array, Phase
from multiagentrl.controller.declarations import Group
from multiagentrl.controller.hosted_agent import HostedAgent
from multiagentrl.controller.plan import TeamPlan
from multiagentrl.controller.slots import Slots
from multiagentrl.controller.teams import host_team
from multiagentrl.controller.transitions import TransitionBuilder
from multiagentrl.messages.spaces import write_actions
from multiagentrl.shipping.checked_builder import checked_builder
from multiagentrl.shipping.gym_form import GymForm, gym_forms

_GROWTH = 4  # an agent's slots are fixed when it is made, so more games take another, larger agent
_TERMINATED = np.zeros(1, bool), np.zeros(1, np.intp)  # not truncated, and with no outcome


@dataclass(slots=True)
class Seat:
    """One agent in one game."""

    builder: TransitionBuilder
    number: int
    form: GymForm | None = None

    def act(self, state: Any, legal: Any) -> Any:
        builder, seat, form = self.builder, self.number, self.form
        if form is not None:
            state, legal = form.read(state, legal)
        is_flags = type(legal) is np.ndarray and legal.dtype == bool
        if not (legal is None or is_flags or type(legal) is dict):
            legal = write_actions(legal)
        if (dtype := builder.group.state_dtype) is None and not is_flags:
            builder.report(seat, None, state, legal, True)
            action = builder.decide(seat, False)
        else:
            seats = np.array([seat])
            states = np.fromiter([state], object, 1) if dtype is None else _record(state, dtype)
            builder.report(seats, None, states, legal[None] if is_flags else [legal], True)
            action = builder.hosted.actions.in_reply(builder.decide(seats, False), 0)
        return action if form is None else form.to_action(action)

    def leave(self) -> None:
        self.builder.leave(np.array([self.number]), *_TERMINATED)
        # Nobody reads the scores of the lives that are over, and in an endless game they would pile up.
        self.builder.accounts.close(np.array([self.number // self.builder.size]))


class Slot(NamedTuple):
    """Where one game is played. There is a builder for each of the team's groups."""

    builders: list[TransitionBuilder]
    slots: Slots
    number: int

    def seat(self, group: int, member: int, form: GymForm | None) -> Seat:
        builder = self.builders[group]
        return Seat(builder, self.number * builder.size + member, form)

    def give_birth(self, group: int, agent_id: AgentId) -> Seat | None:
        """None if every place is taken."""
        builder = self.builders[group]
        living = builder.accounts.living[self.number]
        if len(living) == len(builder.group.vacancies):
            return None
        builder.give_birth(self.number, agent_id, None)
        return Seat(builder, living[agent_id])


class TeamPlayers:
    def __init__(self, plan: TeamPlan, groups: list[Group], enemies: Sequence[AgentId], seed: int) -> None:
        self.plan, self.groups, self._enemies, self._seed = plan, groups, enemies, seed
        forms = {agent_id: form for group in groups for agent_id, form in gym_forms(group).items()}
        self.places = {  # of the declared agents, as `Slot.seat` takes them
            agent_id: (number, member, forms.get(agent_id))
            for number, group in enumerate(groups)
            for member, agent_id in enumerate(group.agent_ids)
            if member not in group.vacancies
        }
        self.birth_group = next((number for number, group in enumerate(groups) if group.vacancies), None)
        self._hosts: list[tuple[list[TransitionBuilder], Slots]] = []
        self._add_slots(1)

    @property
    def hosted(self) -> list[HostedAgent]:
        """One for each group."""
        return [builder.hosted for builder in self._hosts[0][0]]

    def _add_slots(self, count: int) -> None:
        slots = Slots(count)
        builders = host_team(self.plan, self.groups, self._enemies, slots, self._seed, checked_builder)
        for builder in builders:
            builder.start_block(Phase.TEST, 0, is_learning=False, explores=False)
            builder.hosted.set_progress(1.0)
        self._hosts.append((builders, slots))

    def start_game(self, game: int) -> Slot:
        if not any(slots.has_room for _, slots in self._hosts):
            most = min(limits.GAMES_IN_FLIGHT, limits.SEATS // len(self.plan.choices))
            room = most - sum(slots.count for _, slots in self._hosts)
            require(room, f"team {self.plan.name} remembers its limit of {most:,} games: finish some")
            self._add_slots(min(room, _GROWTH * self._hosts[-1][1].count))
        builders, slots = next(host for host in self._hosts if host[1].has_room)
        taken = slots.occupy(np.array([game]))
        try:
            for builder in builders:
                builder.start_games(taken)
                builder.join(builder.declared_seats_by_slot[taken].ravel())
        except BaseException:
            slots.free(taken.tolist())
            raise
        return Slot(builders, slots, taken.item())

    def finish_game(self, slot: Slot) -> None:
        try:
            for builder in slot.builders:
                builder.finish_games(np.array([slot.number]), *_TERMINATED)
        finally:
            slot.slots.free([slot.number])


def _record(state: Any, dtype: np.dtype[Any]) -> Array:
    """A BatchSimulator's state, from a record, an array, its bytes, or a mapping of its fields."""
    rows = np.zeros(1, dtype)
    try:
        if isinstance(state, bytes):
            return np.frombuffer(state, dtype).reshape(rows.shape)
        if dtype.names and not isinstance(state, Mapping | np.void | np.ndarray):
            state = dict(zip(dtype.names, state, strict=True))
        pairs = [(rows[name], state[name]) for name in dtype.names] if dtype.names else [(rows, state)]
        for field, value in pairs:
            field[:] = np.reshape(value, field.shape)
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise UsageError(f"a state must fit {dtype!s:.500}, unlike {reprlib.repr(state)}: {error}") from None
    return rows
