"""The messages that declare a saved team's agents, as its simulator sent them in training."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from multiagentrl import catalog
from multiagentrl.adapters.roster import Roster
from multiagentrl.common.options import parse_agent
from multiagentrl.common.settings import Settings
from multiagentrl.common.terms import AgentId
from multiagentrl.launch.simulators import find, own_source
from multiagentrl.messages.requests import StartExperimentMessage
from multiagentrl.messages.spaces import vacancy_id
from multiagentrl.shipping.own_code import defined_class, outside_file
from multiagentrl.simulators.base import Rules
from multiagentrl.storage.policies import SavedPolicy

Declared = list[StartExperimentMessage]


def from_policy(team: str, saved: SavedPolicy) -> Declared:
    facts = {agent_id: group.declaration for group in saved.groups for agent_id in group.agent_ids}
    vacancies = {vacancy_id(team, number) for number in range(len(facts))} & facts.keys()
    messages = []
    for agent_id in saved.team_ids or facts:
        if agent_id not in vacancies:
            messages.append(StartExperimentMessage(agent_id, team, **facts[agent_id]))
        elif agent_id == vacancy_id(team, 0):
            messages.append(StartExperimentMessage(None, team, max_agents=len(vacancies), **facts[agent_id]))
    return messages


def recorded_simulator(settings: Settings, folder: Path) -> Any:
    """The run's simulator, if it can be made again without running code that came with `folder`."""
    name = settings.simulator
    if name in catalog.GAMES:
        return name
    if source := own_source(name):
        # Only the plain forms, since the others can call any function that is installed.
        is_plain = name == f"pettingzoo:{source}" or re.fullmatch(r"gym:.*-v\d+", name)
        is_at_hand = name == f"gym:{source}" or outside_file(source, folder)
        return name if is_plain and is_at_hand and "wrappers" not in settings.options else None
    if Path(name).is_absolute():
        return name if outside_file(name if name.endswith(".py") else f"{name}/adapter.py", folder) else None
    return defined_class(Rules, name)


def from_simulator(settings: Settings, teams: list[str]) -> Declared:
    """Of all teams. For a policy that has no declarations, its simulator is made and asked."""
    with find(settings).inspected() as simulator:
        if not isinstance(simulator, Rules):  # it owns its loop, and declares nothing but ids and actions
            return []
        roster = Roster(simulator, teams, settings.regroup)
        return [replace(message, agent_class=None) for message in roster.messages]


def guesses(team: str, saved: SavedPolicy, is_ordinary: bool) -> Iterator[Declared]:
    """What a policy without declarations shows by itself. Its actions may have been declared or not."""
    [group] = saved.groups
    agent_ids = _ids_in(group.policy, is_ordinary, parse_agent(saved.agent)[1].get("shared", True))
    for actions in (group.actions or None, None):
        yield [StartExperimentMessage(agent_id, team, actions=actions) for agent_id in agent_ids]


def _ids_in(policy: Any, is_ordinary: bool, is_shared: bool) -> list[AgentId]:
    if is_ordinary:
        return list(policy)
    if isinstance(policy, Mapping) and "agent_ids" in policy:  # a network's
        return list(policy["agent_ids"])
    if isinstance(policy, Mapping) and "states" in policy and not is_shared:  # a table's
        return list(dict.fromkeys(agent_id for agent_id, _ in policy["states"]))
    return [0]
