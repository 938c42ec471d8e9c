"""The policies in a run folder, and the agents that play them."""

import contextlib
import io
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from multiagentrl import catalog
from multiagentrl.agents.base import Agent
from multiagentrl.agents.batch import BatchAgent
from multiagentrl.common.errors import MultiagentError, UsageError, require, unknown
from multiagentrl.common.options import defaults, format_agent, parse_agent
from multiagentrl.common.settings import Settings
from multiagentrl.common.terms import AgentId
from multiagentrl.controller.declarations import Declarations
from multiagentrl.controller.plan import Plan
from multiagentrl.controller.registry import Registry
from multiagentrl.launch.experiment_file import read_settings
from multiagentrl.launch.simulators import agent_sources
from multiagentrl.messages.requests import OpenMessage
from multiagentrl.shipping import declaring
from multiagentrl.shipping.own_code import defined_class, defines_agent
from multiagentrl.shipping.players import TeamPlayers
from multiagentrl.storage.policies import SavedPolicy
from multiagentrl.storage.run_folder import RunFolder


class UndeclaredError(UsageError):
    """A policy that did not save its spaces cannot act until someone declares them."""


@dataclass(frozen=True)
class SavedTeam:
    file: Path
    data: bytes  # the file's
    policy: SavedPolicy
    agent: str  # NAME[:options], which are laid over the policy's own
    is_ordinary: bool
    is_neural: bool


class SavedRun:
    """Once it is made, it needs the folder no more."""

    def __init__(
        self,
        folder: Path,
        given: Settings,
        teams: Collection[str] = (),
        classes: Mapping[str, type[Agent]] | None = None,
        own_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Reads these `teams`, or all.

        `given` may have `seed`, `agents`, `agents_from`, and `simulator`.
        `own_options` replace the saved ones of the neural agents, where `given` does not.
        """
        require(folder.is_dir(), f"there is no folder {folder}")
        files = RunFolder(folder).required_policy_files()
        for team in (*teams, *given.agents.keys() - {""}):
            require(team in files, f"{folder} holds no such policy: {unknown('team', team, files)}")
        given.check_bounds()
        self.folder, self._given, self.seed = folder, given, given.seed or 0
        self.game = ""  # the built-in one, once an agent turns out to be its own
        self._root = RunFolder(folder).run.path
        file = RunFolder(self._root).settings
        self.recorded = read_settings(file, as_written=True) if file.is_file() else Settings()
        self._classes = dict(classes or {})
        self.registry = Registry(agent_sources(given.replace(simulator=None)), self._classes)
        options = {"device": "cpu", **(own_options or {})}
        self.teams = {team: self._read(team, files[team], options) for team in teams or files}
        if for_all := parse_agent(given.agents.get("", ""))[0]:
            names = sorted({parse_agent(team.agent)[0] for team in self.teams.values()})
            require(for_all in names, f"{folder} was learned by {', '.join(names)}, and not by {for_all}")

    def _read(self, team: str, file: Path, own_options: Mapping[str, Any]) -> SavedTeam:
        data = file.read_bytes()
        policy = SavedPolicy.read(io.BytesIO(data), file)
        name = parse_agent(policy.agent)[0]
        require("+" not in name, f"team {team} mixes the agents {name}: give each class a team of its own")
        agent_class, options = self.find_agent(team, name), {}
        is_neural = any(base.__name__ == "NeuralAgent" for base in agent_class.__mro__)  # imports no PyTorch
        if is_neural:
            options = {key: value for key, value in own_options.items() if key in defaults(agent_class)}
        for key in ("", team):
            asked, more = parse_agent(self._given.agents.get(key, ""))
            if asked == name:
                options |= more
            require(asked in ("", name) or not key, f"team {team} was learned by {name}, and not by {asked}")
        is_ordinary = not issubclass(agent_class, BatchAgent)
        return SavedTeam(file, data, policy, format_agent(name, options), is_ordinary, is_neural)

    def find_agent(self, team: str, name: str) -> type[Agent]:
        """From now on the registry has it too."""
        if name not in self.registry.choices(self.game, team):
            games = (game for game in catalog.GAMES if name in self.registry.choices(game, team))
            if game := next(games, None):
                self.game = game
            else:
                self._classes[name] = self._own_class(team, name)
        return self.registry.find(self.game, team, name)

    def _own_class(self, team: str, name: str) -> type[Agent]:
        for source in self.recorded.agents_from:
            if defines_agent(source, name, self._root):
                return Registry([source]).find("", team, name)
        found: type[Agent] | None = defined_class(Agent, name)
        if found is None:
            origins = ", ".join(self.recorded.agents_from) or "a script"
            raise UsageError(
                f"team {team} is played by the class {name}, which came from {origins:.500}. Give its file "
                "as --agents-from, or in Python as agents_from. Code inside a run folder is never imported "
                "unasked"
            )
        return found

    def unsaved_agents(self) -> dict[str, str]:
        """Who played the teams that have no policy, if this process can have the class."""
        found = {}
        for team in self.recorded.agents.keys() - self.teams.keys():
            with contextlib.suppress(UsageError):
                self.find_agent(team, parse_agent(self.recorded.agents[team])[0])
                found[team] = self.recorded.agents[team]
        return found

    def players(self, team: str) -> TeamPlayers:
        """A team's agents, declared as they were in training."""
        saved = self.teams[team]
        if saved.policy.groups[0].agent_ids:
            return self._players(team, declaring.from_policy(team, saved.policy), saved.policy.enemy_ids)
        simulator = self._given.simulator or declaring.recorded_simulator(self.recorded, self._root)
        settings = self.recorded.replace(simulator=simulator)
        everyone = declaring.from_simulator(settings, list(self.recorded.agents)) if simulator else []
        if own := [message for message in everyone if message.agent_team == team]:
            enemies = [message.agent_id for message in everyone if message.agent_team != team]
            return self._players(team, own, [enemy for enemy in enemies if enemy is not None])
        for guess in declaring.guesses(team, saved.policy, saved.is_ordinary):
            with contextlib.suppress(MultiagentError):
                return self._players(team, guess, [])
        raise UndeclaredError(
            f"the policy for {team} did not save its spaces, and its simulator "
            f"{self.recorded.simulator!s:.200} is not at hand. Give it to load_policy as `simulator`, or "
            f"save the policy anew with `multiagentrl run SIMULATOR --policy {self.folder} --learn-games 0`"
        )

    def _players(self, team: str, messages: declaring.Declared, enemies: Sequence[AgentId]) -> TeamPlayers:
        saved = self.teams[team]
        declared = Declarations(OpenMessage(agents={team: saved.agent}, learn_games=0, game=self.game))
        declared.policy_files[team] = io.BytesIO(saved.data)
        for message in messages:
            declared.add_agent(message)
        return TeamPlayers(Plan(declared, self.registry).teams[team], declared.groups, enemies, self.seed)
