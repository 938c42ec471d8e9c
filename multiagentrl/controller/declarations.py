"""What an adapter says before the first game: its settings, policies and agents."""

import contextlib
import reprlib
import tempfile
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Any

import msgspec
import numpy as np

from multiagentrl.common import limits
from multiagentrl.common.errors import ProtocolError, require
from multiagentrl.common.hashing import hashable
from multiagentrl.common.settings import DEFAULTS, EVAL_GAMES
from multiagentrl.common.spaces import StateSpace, UnknownSpace
from multiagentrl.common.terms import Actions, AgentId
from multiagentrl.messages.requests import OpenMessage, StartExperimentMessage
from multiagentrl.messages.spaces import read_actions, read_layout, vacancy_id

_TEAM_FACTS = ("map_width", "map_height", "constants", "state_layout", "allow_illegal")
_OWN_FACTS = ("actions", "state_space")  # teammates may differ in these


@dataclass
class Group:
    """The agents of one team that have the same spaces."""

    team: str
    facts: dict[str, Any]  # the fields of StartExperiment
    agent_ids: list[AgentId] = field(default_factory=list)
    vacancies: list[int] = field(default_factory=list)  # the places in `agent_ids` for agents that are born

    @property
    def replies_in_lists(self) -> bool:
        """A client that declared its bounds as lists may not read arrays."""
        parts = self.facts["actions"].get("parts", [self.facts["actions"]])
        return not any(type(part) is dict and type(part["low"]) is np.ndarray for part in parts)

    @cached_property
    def state_dtype(self) -> np.dtype[Any] | None:
        return read_layout(self.facts["state_layout"]) if "state_layout" in self.facts else None

    @cached_property
    def state_space(self) -> StateSpace:
        if "state_space" not in self.facts:  # a client of protocol 1 may have it among the constants
            with contextlib.suppress(LookupError, TypeError, msgspec.ValidationError):
                return msgspec.convert(self.facts["constants"]["state_spaces"][self.team], StateSpace)  # type: ignore[no-any-return]
        try:
            given = self.facts.get("state_space", UnknownSpace())
            return msgspec.convert(given, StateSpace, strict=False)  # type: ignore[no-any-return]
        except (msgspec.ValidationError, RecursionError) as error:
            raise ProtocolError(f"StartExperiment.state_space is not valid: {error}") from None

    @cached_property
    def actions(self) -> Actions | None:
        actions = self.facts.get("actions")
        if actions is None and self.state_dtype is not None:
            raise ProtocolError(f"team {self.team} has a state_layout, so it must declare its actions")
        try:
            return read_actions(actions)
        except (TypeError, ValueError, OverflowError) as error:
            raise ProtocolError(
                f"StartExperiment.actions must be a list, or have `low` and `high`, or `parts`: {error}"
            ) from None


class Declarations:
    def __init__(self, settings: OpenMessage) -> None:
        settings.check_bounds()
        require(not settings.agents_from, "a controller imports only the code that its owner gives it")
        unset = {name: value for name, value in DEFAULTS.items() if getattr(settings, name) is None}
        if settings.eval_every:
            unset["eval_games"] = settings.eval_games or EVAL_GAMES
        self.settings = settings.replace(policy_files={}, **unset)
        self.teams: dict[str, dict[AgentId, StartExperimentMessage]] = {}
        self.agent_ids: dict[str, AgentId] = {}  # by their text, which is all that games.csv keeps
        self.policy_files: dict[str, IO[bytes]] = {}
        self.policy_checksums: dict[str, int] = {}
        self._facts: dict[str, dict[str, Any]] = {}  # as each team first gave them
        self._policy_bytes = 0
        for team, data in settings.policy_files.items():
            self.add_policy_piece(team, data)

    def add_policy_piece(self, team: str, data: bytes) -> None:
        self._policy_bytes += len(data)
        require(
            self._policy_bytes <= limits.POLICY_BYTES and len(self.policy_files) <= limits.TEAMS,
            f"the policies are over the limit of {limits.POLICY_BYTES:,} bytes in {limits.TEAMS:,} files",
        )
        if team not in self.policy_files:
            self.policy_files[team] = tempfile.SpooledTemporaryFile(2**24)  # noqa: SIM115
        self.policy_files[team].write(data)
        self.policy_checksums[team] = zlib.crc32(data, self.policy_checksums.get(team, 0))

    def add_agent(self, message: StartExperimentMessage) -> None:
        if (message.agent_id is None) == (message.max_agents is None):
            raise ProtocolError("StartExperiment needs agent_id, or max_agents for agents that will be born")
        if message.agent_id is not None:
            self._add(message.agent_id, message)
        elif not 0 < (count := message.max_agents or 0) <= limits.AGENTS:
            raise ProtocolError(f"StartExperiment.max_agents must be 1 to {limits.AGENTS:,}, not {count}")
        for number in range(message.max_agents or 0):
            self._add(vacancy_id(message.agent_team, number), message)

    def _add(self, agent_id: AgentId, message: StartExperimentMessage) -> None:
        team = message.agent_team
        check_name("StartExperiment.agent_id", str(agent_id))
        check_name("StartExperiment.agent_team", team)
        if str(agent_id) in self.agent_ids:
            raise ProtocolError(f"StartExperiment: agent {agent_id!r} is declared twice")
        self.agent_ids[str(agent_id)] = agent_id
        self.teams.setdefault(team, {})[agent_id] = message
        if len(self.agent_ids) > limits.AGENTS or len(self.teams) > limits.TEAMS:
            raise ProtocolError(
                f"StartExperiment: the limit is {limits.AGENTS} agents in {limits.TEAMS} teams"
            )
        for fact, value in _given(message, _TEAM_FACTS + _OWN_FACTS).items():
            known = self._facts.setdefault(team, {}).setdefault(fact, value)
            if fact in _TEAM_FACTS and known is not value and hashable(known) != hashable(value):
                raise ProtocolError(f"StartExperiment.{fact} of agent {agent_id!r} differs from its team's")

    @cached_property
    def groups(self) -> list[Group]:
        """Ask for them once every agent is declared."""
        groups: dict[object, Group] = {}
        numbers: dict[object, int] = {}  # for each distinct space, since a long list is slow to hash
        for team, messages in self.teams.items():
            usual = self._facts.get(team, {})
            usual_keys = {
                fact: numbers.setdefault(hashable(usual.get(fact)), len(numbers)) for fact in _OWN_FACTS
            }
            for agent_id, message in messages.items():
                own = _given(message, _OWN_FACTS)
                keys = usual_keys | {
                    fact: numbers.setdefault(hashable(value), len(numbers)) for fact, value in own.items()
                }
                group = groups.setdefault((team, *keys.values()), Group(team, usual | own))
                if message.max_agents:
                    group.vacancies.append(len(group.agent_ids))
                group.agent_ids.append(agent_id)
        return list(groups.values())


def _given(message: StartExperimentMessage, facts: tuple[str, ...]) -> dict[str, Any]:
    return {fact: value for fact in facts if (value := getattr(message, fact)) is not None}


def check_name(label: str, text: str) -> None:
    if not text.isprintable() or not 0 < len(text.encode()) <= limits.NAME_BYTES:
        raise ProtocolError(
            f"{label} must be 1 to {limits.NAME_BYTES:,} bytes of printable text, not {reprlib.repr(text)}"
        )
