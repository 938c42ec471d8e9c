"""Works out a simulator's teams and groups, and the messages that declare them."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from multiagentrl.adapters.trial import play_randomly
from multiagentrl.common.errors import require
from multiagentrl.common.hashing import hashable
from multiagentrl.common.spaces import Spaces, UnknownSpace
from multiagentrl.common.team_names import Regroup, regrouped
from multiagentrl.common.terms import AgentId, Phase
from multiagentrl.messages.requests import StartExperimentMessage
from multiagentrl.messages.spaces import describe_layout, vacancy_id, write_actions
from multiagentrl.simulators.base import Game, Rules, Simulator
from multiagentrl.simulators.batch import BatchSimulator

STEPS_TO_FIND_BIRTHS = 200


@dataclass(frozen=True, eq=False)
class Group:
    """The agents of one team that are alike. A column message is about one group."""

    team: str
    spaces: Spaces
    agent_ids: dict[int, AgentId]  # by their places in the team


Member = tuple[Group, int]  # an agent's group, and its number in the team


def teams_of(rules: Rules, named: Collection[str], regroup: Regroup) -> dict[str, str]:
    """Each team's name in the controller, and in the simulator."""
    teams = {team: rules.teams[agent_id] for agent_id, team in _agents_teams(rules, named, regroup).items()}
    return teams | {team: team for team in birth_teams(rules)}


def _agents_teams(rules: Rules, named: Collection[str], regroup: Regroup) -> dict[AgentId, str]:
    """An agent that the user has `named` like a team is a team of its own."""
    teams = regrouped(rules.teams, regroup)
    teams |= {own: own for own in teams if isinstance(own, str) and own in named and own not in regroup}
    origins = {(team, rules.teams[agent_id]) for agent_id, team in teams.items()}
    require(
        not isinstance(rules, BatchSimulator) or len(origins) == len(set(teams.values())),
        "a BatchSimulator's teams each have their own states, so regroup can split them but not mix them",
    )
    return teams


def birth_teams(rules: Rules) -> Collection[str]:
    """Teams are declared before the first game. Unless the simulator lists these, a short game shows them."""
    if rules.max_agents is None or type(rules).team_of is Rules.team_of:
        return ()
    if rules.birth_teams is None:
        found: list[Any] = [len(rules.teams)]
        if isinstance(rules, Simulator):
            steps = play_randomly(rules, Game(Phase.LEARN, 0, 0), STEPS_TO_FIND_BIRTHS)
            found = [agent_id for step in steps for agent_id in step.states if agent_id not in rules.teams]
        rules.birth_teams = sorted(set(map(rules.team_of, found)))
        require(
            rules.birth_teams, "no agent was born in a short random game: list their teams in `birth_teams`"
        )
    return rules.birth_teams


class Roster:
    def __init__(self, rules: Rules, named: Collection[str], regroup: Regroup) -> None:
        self._rules = rules
        self.members: dict[AgentId, Member] = {}  # of the declared agents
        self.vacancies: dict[str, list[Member]] = {}  # by team, for the agents that are born
        self.messages: list[StartExperimentMessage] = []
        self._groups: dict[str, dict[object, Group]] = {}  # by team and spaces
        self._sizes: dict[str, int] = {}
        for agent_id, team in _agents_teams(rules, named, regroup).items():
            message, own_team = StartExperimentMessage(agent_id, team), rules.teams[agent_id]
            [self.members[agent_id]] = self._declare(message, own_team, rules.spaces_of(agent_id), [agent_id])
        for team in birth_teams(rules):
            message = StartExperimentMessage(None, team, max_agents=rules.max_agents)
            ids: list[AgentId] = [vacancy_id(team, number) for number in range(rules.max_agents or 0)]
            self.vacancies[team] = self._declare(message, team, rules.spaces_of_newborns(team), ids)

    def _declare(
        self, message: StartExperimentMessage, own_team: str, spaces: Spaces, agent_ids: list[AgentId]
    ) -> list[Member]:
        """What the team's first agent has said is not said again."""
        rules, team = self._rules, message.agent_team
        groups = self._groups.setdefault(team, {})
        group = first = next(iter(groups.values()), None)
        if group is None or spaces.actions is not group.spaces.actions or spaces.state != group.spaces.state:
            written = write_actions(spaces.actions), msgspec.to_builtins(spaces.state)
            group = groups.setdefault(hashable(written), Group(team, spaces, {}))
            if group is not first:
                message.actions = written[0]
                message.state_space = None if first is None and spaces.state == UnknownSpace() else written[1]
        if first is None:
            message.map_width, message.map_height = rules.map_width, rules.map_height
            message.constants, message.allow_illegal = dict(rules.constants), rules.allow_illegal
            if isinstance(rules, BatchSimulator):
                message.state_layout = describe_layout(np.dtype(rules.state_dtype(own_team)))
        message.agent_class = rules.default_agents.get(own_team)
        self.messages.append(message)
        members = range(self._sizes.get(team, 0), self._sizes.get(team, 0) + len(agent_ids))
        self._sizes[team] = members.stop
        group.agent_ids.update(zip(members, agent_ids, strict=True))
        return [(group, member) for member in members]
