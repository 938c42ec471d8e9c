"""A saved team's players, with room for as many games as are asked for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from multiagentrl.common import limits
from multiagentrl.common.errors import UsageError, require
from multiagentrl.common.terms import AgentId, Array
from multiagentrl.controller.columns import lone, record
from multiagentrl.controller.declarations import Group
from multiagentrl.controller.plan import TeamPlan
from multiagentrl.controller.player import Observer, Player, make_players
from multiagentrl.controller.seats import Seats, Slots
from multiagentrl.messages.spaces import write_actions
from multiagentrl.shipping.gym_form import GymForm, gym_forms

_GROWTH = 4  # an agent's slots are fixed when it is made, so more games take another, larger agent


@dataclass(slots=True)
class Seat:
    """One agent in one game."""

    player: Player
    number: int
    form: GymForm | None = None

    def act(self, state: Any, legal: Any, observer: Observer | None = None) -> Any:
        player, (states, legal) = self.player, self._read(state, legal)
        action = player.action_in(player.act(np.array((self.number,)), states, legal, False, observer), 0)
        return action if self.form is None else self.form.to_action(action)

    def is_familiar(self, state: Any) -> bool:
        """The agent perceives the state, and may remember it."""
        player, agent, states = self.player, self.player.agent, self._read(state, None)[0]
        player.call("check_states", agent.check_states, states)
        now = player.decisions(np.array((self.number,)), states, player.codec.read_legal(None, 1))
        try:
            now.states = player.call("perceive", agent.perceive, now)
        except UsageError:
            if _is_finite(state):
                raise
            return False
        return bool(player.call("are_familiar", agent.are_familiar, now)[0])

    def _read(self, state: Any, legal: Any) -> tuple[Array, Any]:
        """As columns with one row."""
        if self.form is not None:
            state, legal = self.form.read(state, legal)
        if type(legal) is np.ndarray and legal.dtype == bool:
            legal = legal[None].copy()
        elif legal is not None:
            legal = lone(legal if type(legal) is dict else write_actions(legal))
        dtype = self.player.group.state_dtype
        return lone(state) if dtype is None else record(state, dtype), legal

    def leave(self) -> None:
        seats, own = self.player.seats, np.array([self.number])
        seats.leave(own, np.zeros(1, bool), np.zeros(1, np.intp))
        seats.take_scores(seats.slot_of[own])  # nobody reads them, and in an endless game they would pile up


class Slot(NamedTuple):
    """Where one game is played. There is a player for each of the team's groups."""

    players: list[Player]
    number: int

    def seat(self, group: int, member: int, form: GymForm | None) -> Seat:
        player = self.players[group]
        return Seat(player, self.number * player.seats.size + member, form)

    def give_birth(self, group: int, agent_id: AgentId, forms: Mapping[AgentId, GymForm]) -> Seat | None:
        """None if every place is taken."""
        player = self.players[group]
        if len(player.seats.living[self.number]) == len(player.group.vacancies):
            return None
        player.start_lives(born := player.seats.join(player.seats.seat_newborn(self.number, agent_id, None)))
        return Seat(player, born.item(), forms.get(player.group.agent_ids[born.item() % player.seats.size]))

    def finish_game(self) -> None:
        try:
            for player in self.players:
                player.finish_games(np.array([self.number]))
        finally:
            self.players[0].seats.slots.free([self.number])


class TeamPlayers:
    def __init__(self, plan: TeamPlan, groups: list[Group], enemies: Sequence[AgentId], seed: int) -> None:
        self.plan, self.groups = replace(plan, checks_states=True), groups
        self._enemies, self._seed = enemies, seed
        self.forms = {agent_id: form for group in groups for agent_id, form in gym_forms(group).items()}
        self.places = {  # of the declared agents, as `Slot.seat` takes them
            agent_id: (number, member, self.forms.get(agent_id))
            for number, group in enumerate(groups)
            for member, agent_id in enumerate(group.agent_ids)
            if member not in group.vacancies
        }
        self.birth_group = next((number for number, group in enumerate(groups) if group.vacancies), None)
        self._sets: dict[Slots, list[Player]] = {}
        self.players = self._add_slots(1)  # one for each group

    @property
    def needs_ids(self) -> bool:
        """Whether it matters which of its agents acts."""
        return len(self.groups) > 1 or (len(self.places) > 1 and self.players[0].agent.tells_teammates_apart)

    def _add_slots(self, count: int) -> list[Player]:
        slots = Slots(count, self._seed)
        self._sets[slots] = make_players(
            self.plan, [Seats(group, slots) for group in self.groups], self._enemies
        )
        return self._sets[slots]

    def start_game(self, game: int) -> Slot:
        if not any(slots.has_room for slots in self._sets):
            most = min(limits.GAMES_IN_FLIGHT, limits.SEATS // len(self.plan.choices))
            counts = [slots.count for slots in self._sets]
            require(
                most > sum(counts),
                f"team {self.plan.name} remembers its limit of {most:,} games: finish some",
            )
            self._add_slots(min(most - sum(counts), _GROWTH * counts[-1]))
        slots, players = next(own for own in self._sets.items() if own[0].has_room)
        taken = slots.occupy(np.array([game]))
        try:
            for player in players:
                player.seats.start_games(taken)
                player.start_games(taken)
                if len(declared := player.seats.declared_by_slot[taken].ravel()):
                    player.start_lives(player.seats.join(declared))
        except BaseException:
            slots.free(taken.tolist())
            raise
        return Slot(players, taken.item())


def _is_finite(state: Any) -> bool:
    if isinstance(state, np.ndarray | np.generic):
        state = state.tolist()
    if isinstance(state, Mapping | list | tuple):
        return all(map(_is_finite, state.values() if isinstance(state, Mapping) else state))
    return not isinstance(state, float) or math.isfinite(state)
