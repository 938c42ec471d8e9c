"""A trained policy as an object that acts, with no controller."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from multiagentrl.agents.batch import Decisions
from multiagentrl.common import seeds
from multiagentrl.common.errors import UsageError, require, unknown
from multiagentrl.common.terms import AgentId, Array
from multiagentrl.controller.player import Player
from multiagentrl.launch.api import AgentChoice, PathName, read_arguments
from multiagentrl.shipping.players import Seat, Slot, TeamPlayers
from multiagentrl.shipping.saved_run import SavedRun


def load_policy(
    run: PathName,
    team: str | None = None,
    *,
    seed: int = 0,
    agents: AgentChoice | Mapping[str, AgentChoice] | None = None,
    agents_from: PathName | Sequence[PathName] = (),
    simulator: Any = None,
) -> "Policy":
    """The policy that `team` learned in the folder `run`, or those of all its teams.

    `agents` and `agents_from` are as for `multiagentrl.run`: they give a class of your own, or change an
    option, as in "ppo:deterministic=true". A policy without saved spaces may need its `simulator`.
    """
    given, classes = read_arguments(simulator, agents, {"seed": seed, "agents_from": agents_from})
    # The process is the caller's, so its numbers of threads stay as they are.
    saved = SavedRun(Path(os.fspath(run)), given, [] if team is None else [team], classes, {"threads": 0})
    return Policy([saved.players(name) for name in saved.teams], itertools.count())


class _Probabilities:
    def __init__(self, player: Player) -> None:
        self._player = player
        self.found: dict[Any, float] = {}

    def on_states(self, decisions: Decisions) -> None:
        self.found = self._player.codec.by_action(self._player.agent.action_probabilities(decisions)[0])

    def on_actions(self, decisions: Decisions, actions: Array) -> None:
        pass


class Policy:
    """Plays one game at a time, as in a test game, and has a memory for each agent id. For one thread."""

    def __init__(self, teams: list[TeamPlayers], game_numbers: Iterator[int]) -> None:
        """A game's number and the seed decide its random draws."""
        self._teams, self._game_numbers, self._game = teams, game_numbers, -1
        self._seats: dict[AgentId | None, Seat] = {}
        self._slots: dict[TeamPlayers, Slot] = {}  # where each team plays this game
        self._apart: dict[AgentId, Slot] = {}  # of agents that have no seat there
        self._departed: set[AgentId] = set()  # declared agents that have left their seat
        self._newcomers = 0

    @property
    def teams(self) -> dict[str, list[AgentId]]:
        """The ids of the agents that it was trained for."""
        return {team.plan.name: list(team.places) for team in self._teams}

    @property
    def playing(self) -> list[AgentId]:
        """The agents that have a memory of this game."""
        return [agent_id for agent_id in self._seats if agent_id is not None]

    def act(self, state: Any, legal_actions: Any = None, agent_id: AgentId | None = None) -> Any:
        """The action for this state. By default every action is legal."""
        return (self._seats.get(agent_id) or self.join(agent_id)).act(state, legal_actions)

    def act_with_probabilities(
        self, state: Any, legal_actions: Any = None, agent_id: AgentId | None = None
    ) -> tuple[Any, dict[Any, float]]:
        """As `act`, with the probability that each discrete action had. A list becomes a tuple as a key."""
        seat = self._seats.get(agent_id) or self.join(agent_id)
        observer = _Probabilities(seat.player)
        return seat.act(state, legal_actions, observer), observer.found

    def is_familiar(self, state: Any, agent_id: AgentId | None = None) -> bool:
        """Whether the state is within what training saw. No memory changes."""
        aside, seat = Policy(self._teams, itertools.repeat(0)), self._seats.get(agent_id)
        team = next((own for own in self._teams if seat and own.plan is seat.player.plan), None)
        try:
            return aside.join(agent_id, team).is_familiar(state)
        finally:
            aside.reset()

    def reset(self, agent_id: AgentId | None = None) -> None:
        """Forget the game, before the next one. With an id, only that agent forgets."""
        if agent_id is not None:
            return self._forget(agent_id)
        ended = [*self._slots.values(), *self._apart.values()]
        self._seats, self._slots, self._apart, self._departed = {}, {}, {}, set()
        self._game, self._newcomers = -1, 0
        for slot in ended:
            slot.finish_game()
        return None

    def _forget(self, agent_id: AgentId) -> None:
        if (seat := self._seats.pop(agent_id, None)) is None:
            return
        self._seats.pop(None, None)
        if apart := self._apart.pop(agent_id, None):
            apart.finish_game()
        else:
            seat.leave()
            self._departed |= {agent_id for team in self._teams if agent_id in team.places}

    def join(self, agent_id: AgentId | None, team: TeamPlayers | None = None) -> Seat:
        """`team` is needed only for a newborn that several teams could have."""
        if agent_id is None:
            if len(self._teams) > 1 or self._teams[0].needs_ids:
                raise UsageError(f"say which agent acts, as agent_id: the teams are {self.teams!r:.500}")
            first = next(iter(self._teams[0].places), 0)
            seat = self._seats.get(first) or self.join(first)
        else:
            seat = self._find_seat(team or self._team_of(agent_id), agent_id)
        self._seats[agent_id] = seat
        return seat

    def _team_of(self, agent_id: AgentId) -> TeamPlayers:
        """An id that was not in training is a newborn, or else another copy of the only agent."""
        teams = [team for team in self._teams if agent_id in team.places]
        teams = teams or [team for team in self._teams if team.birth_group is not None]
        known = [own for team in self._teams for own in team.places]
        if not teams and len(known) != 1:
            raise UsageError(unknown("agent", agent_id, known))
        require(
            len(teams) < 2,
            f"agent {agent_id!r} could be born into several teams: load them one by one or, if they are "
            "served, send a StartGame with its agent_team",
        )
        return (teams or self._teams)[0]

    def _find_seat(self, team: TeamPlayers, agent_id: AgentId) -> Seat:
        if self._game < 0:
            self._game = next(self._game_numbers)
        is_declared = agent_id in team.places
        births = None if is_declared else team.birth_group
        if births is not None or (is_declared and agent_id not in self._departed):
            slot = self._slots[team] = self._slots.get(team) or team.start_game(self._game)
            if births is None:
                return slot.seat(*team.places[agent_id])
            if seat := slot.give_birth(births, agent_id, team.forms):
                return seat
        # In a game of its own it has a fresh memory, and other random draws than the rest.
        self._newcomers += 1
        slot = team.start_game(seeds.key(self._game, self._newcomers) >> 2)
        self._apart[agent_id] = slot
        born = None if births is None else slot.give_birth(births, agent_id, team.forms)
        return born or slot.seat(*team.places.get(agent_id) or next(iter(team.places.values())))
