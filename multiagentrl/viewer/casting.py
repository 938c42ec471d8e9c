"""Decides who plays in each panel."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from multiagentrl import catalog
from multiagentrl.adapters.loop import sides_of
from multiagentrl.adapters.own_loop import OwnLoop
from multiagentrl.common.errors import require
from multiagentrl.common.options import parse_agent
from multiagentrl.controller.registry import Registry
from multiagentrl.launch.settings import Settings
from multiagentrl.storage.run_folder import RunFolder, SavedPolicy
from multiagentrl.viewer.game import HUMAN

MOST_PANELS = 12
Pairs = Sequence[tuple[str, str]]  # a team, or "" where none was named, and an agent or a run folder


@dataclass(frozen=True)
class Casting:
    settings: Settings  # what all panels share
    simulator: Any
    registry: Registry

    @property
    def game(self) -> str:
        return getattr(self.simulator, "game", "")

    def teams(self, named: Sequence[str]) -> list[str]:
        if isinstance(self.simulator, OwnLoop):
            return list(dict.fromkeys(agent.agent_type for agent in self.simulator.agents))
        return [side.name for side in sides_of(self.simulator, named)]

    def panels(self, agents: Pairs, policies: Pairs) -> list[Settings]:
        """A team that is named once plays in every panel; each further agent or policy adds a panel."""
        policies = policies or list(self.settings.policies.items())
        teams = self.teams([*self.settings.agents, *(team for team, _ in (*agents, *policies))])
        by_team = self._alternatives(agents, teams)
        if not (by_team or policies or self.settings.agents) and len(teams) == 1:
            by_team = self._own_agents(teams[0])
        count = max(map(len, by_team.values()), default=1)
        for team, own in by_team.items():
            require(len(own) in (1, count), f"{team} needs one agent, or one for each of the {count} panels")
        shared = {} if "" in by_team else self.settings.agents
        casts = [shared | {team: own[at % len(own)] for team, own in by_team.items()} for at in range(count)]
        offers = [offer for team, folder in policies for offer in _offers(team, folder, teams)]
        panels = [
            dataclasses.replace(self.settings, agents=cast, policies=chosen)
            for cast in casts
            for chosen in self._policy_choices(cast, offers)
        ]
        for _, folder in policies:
            held = ", ".join(f"{offer.agent} as {offer.team}" for offer in offers if offer.folder == folder)
            is_used = any(folder in panel.policies.values() for panel in panels)
            require(is_used, f"no agent here can use {folder}, which was learned by {held or 'other teams'}")
        require(len(panels) <= MOST_PANELS, f"{len(panels)} panels are over the limit of {MOST_PANELS}")
        return panels

    def _can_play(self, text: str, team: str) -> bool:
        return parse_agent(text)[0] in {HUMAN, *self.registry.choices(self.game, team)}

    def _alternatives(self, agents: Pairs, teams: list[str]) -> dict[str, list[str]]:
        """A person, or several agents, with no team named take the first free team that all can play."""
        by_team: dict[str, list[str]] = {}
        for team, text in agents:
            by_team.setdefault(team, []).append(text.strip())
        loose = by_team.get("", [])
        if len(loose) > 1 or HUMAN in loose:
            free = [team for team in teams if team not in by_team]
            require(free, f"every team has its agent, so none is left for {loose[0]}")
            team = max(free, key=lambda team: sum(self._can_play(text, team) for text in loose))
            by_team = {team: by_team.pop(""), **by_team}
        return by_team

    def _own_agents(self, team: str) -> dict[str, list[str]]:
        if self.game not in catalog.GAMES:
            return {}
        general, choices = Registry().choices("", ""), self.registry.choices(self.game, team)
        own = [name for name in choices if general.get(name) != choices[name]]
        usual = self.simulator.default_agents.get(team)
        return {team: sorted(own, key=lambda name: (name != usual, name in general))} if own else {}

    def _policy_choices(self, cast: dict[str, str], offers: list["_Offer"]) -> list[dict[str, str]]:
        fitting: dict[str, list[str]] = {}
        for offer in offers:
            for_all = cast.get("", "")
            asked = cast.get(offer.team, for_all if self._can_play(for_all, offer.team) else offer.agent)
            if parse_agent(asked)[0] == offer.agent:
                fitting.setdefault(offer.team, []).append(offer.folder)
        return [dict(zip(fitting, folders, strict=True)) for folders in itertools.product(*fitting.values())]


@dataclass(frozen=True)
class _Offer:
    """A saved policy that a team could start from."""

    team: str
    agent: str
    folder: str


def _offers(team: str, folder: str, teams: list[str]) -> list[_Offer]:
    files = RunFolder(Path(folder)).policy_files()
    require(files, f"{folder} holds no saved policy: give the folder of a run in which an agent learned")
    takers = [team] if team else teams
    if len(files) == len(takers) == 1:
        files = dict(zip(takers, files.values(), strict=True))
    return [
        _Offer(name, parse_agent(SavedPolicy.read(file.read_bytes(), file).agent)[0], folder)
        for name, file in files.items()
        if name in takers
    ]
