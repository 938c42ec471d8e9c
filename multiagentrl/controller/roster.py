"""The teams and agents that an adapter has declared."""

import reprlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from multiagentrl.common import limits
from multiagentrl.common.errors import ProtocolError
from multiagentrl.common.hashing import hashable
from multiagentrl.common.terms import AgentId, Box
from multiagentrl.messages.layout import read_layout
from multiagentrl.messages.requests import StartExperimentMessage

_TEAM_FACTS = ("map_width", "map_height", "actions", "constants", "state_layout", "allow_illegal")


@dataclass
class TeamRoster:
    name: str
    classes: dict[AgentId, str | None] = field(default_factory=dict)  # what the adapter suggests
    facts: dict[str, Any] = field(default_factory=dict)

    @property
    def agent_ids(self) -> tuple[AgentId, ...]:
        return tuple(self.classes)

    @property
    def state_dtype(self) -> np.dtype[Any] | None:
        return read_layout(self.facts["state_layout"]) if "state_layout" in self.facts else None

    @property
    def actions(self) -> list[Any] | Box | None:
        actions = self.facts.get("actions")
        if not isinstance(actions, dict):
            return actions
        try:
            return Box(**actions)
        except (TypeError, ValueError, OverflowError) as error:
            raise ProtocolError(
                f"StartExperiment.actions must be a list, or `low` and `high`: {error}"
            ) from None


class Roster:
    def __init__(self) -> None:
        self.teams: dict[str, TeamRoster] = {}
        self.agent_ids: dict[str, AgentId] = {}  # by their text, which is all that games.csv keeps

    def declare(self, message: StartExperimentMessage) -> None:
        agent_id, name = message.agent_id, message.agent_team
        for label, text in (("agent_id", str(agent_id)), ("agent_team", name)):
            if not text.isprintable() or not 0 < len(text.encode()) <= limits.NAME_BYTES:
                raise ProtocolError(
                    f"StartExperiment.{label} must be 1 to {limits.NAME_BYTES} bytes of printable text, "
                    f"not {reprlib.repr(text)}"
                )
        if str(agent_id) in self.agent_ids:
            raise ProtocolError(f"StartExperiment: agent {agent_id!r} is declared twice")
        team = self.teams.setdefault(name, TeamRoster(name))
        if len(self.agent_ids) == limits.AGENTS or len(self.teams) > limits.TEAMS:
            raise ProtocolError(
                f"StartExperiment: the limit is {limits.AGENTS} agents in {limits.TEAMS} teams"
            )
        self.agent_ids[str(agent_id)] = agent_id
        team.classes[agent_id] = None if message.agent_class is None else str(message.agent_class)
        for fact in _TEAM_FACTS:
            if (value := getattr(message, fact)) is not None:
                known = team.facts.setdefault(fact, value)
                if known is not value and hashable(known) != hashable(value):
                    raise ProtocolError(
                        f"StartExperiment.{fact} of agent {agent_id!r} differs from its team's"
                    )

    def enemies_of(self, team: TeamRoster) -> tuple[AgentId, ...]:
        return tuple(agent_id for agent_id in self.agent_ids.values() if agent_id not in team.classes)

    def describe(self) -> dict[str, Any]:
        """What must agree between adapters that share an experiment, or resume one."""
        described: dict[str, Any] = {}
        for name, team in self.teams.items():
            described[f"agent ids of {name}"] = team.agent_ids
            described |= {f"{fact} of {name}": value for fact, value in team.facts.items()}
        return described
