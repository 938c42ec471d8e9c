"""Decides who plays in each panel."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from multiagentrl import catalog
from multiagentrl.adapters.own_loop import OwnLoop
from multiagentrl.common.errors import require, unknown
from multiagentrl.common.options import parse_agent
from multiagentrl.common.settings import Settings
from multiagentrl.common.team_names import split_again
from multiagentrl.controller.registry import Registry
from multiagentrl.launch.policies import (
    Offer,
    offers,
    possible_team_names,
    require_used,
    team_names,
    teams_named,
)
from multiagentrl.viewer.single_game import HUMAN

MAX_PANELS = 12
Pairs = Sequence[tuple[str, str]]  # a team, or "" where none was named, and an agent or a run folder


@dataclass(frozen=True)
class PanelPlanner:
    settings: Settings  # what all panels share
    simulator: Any
    registry: Registry

    @property
    def game(self) -> str:
        return getattr(self.simulator, "game", "")

    def panels(self, agents: Pairs, policies: Pairs, trains: bool) -> list[Settings]:
        """A team that is named once plays in every panel; each further agent or policy adds a panel."""
        policies = policies or list(self.settings.policies.items())
        agents = split_again(agents, possible_team_names(self.simulator, self.settings.regroup))
        agents = self._seat_human(agents)
        named = [*self.settings.agents, *(team for team, _ in agents), *teams_named(policies)]
        originals = team_names(self.simulator, named, self.settings.regroup)
        teams = list(originals)
        if not isinstance(self.simulator, OwnLoop):
            seats = [seat for seat in self.simulator.teams if isinstance(seat, str)]
            known = {*teams, *originals.values(), *seats}
            for team, _ in agents:
                require(team in ("", *teams), unknown("team or seat", team, known))
        by_team = self._alternatives(agents, teams)
        if not (by_team or policies or self.settings.agents) and len(teams) == 1:
            by_team = self._own_agents(teams[0])
        count = max(map(len, by_team.values()), default=1)
        for team, own in by_team.items():
            require(len(own) in (1, count), f"{team} needs one agent, or one for each of the {count} panels")
        shared = {} if "" in by_team else self.settings.agents
        assignments = [
            shared | {team: own[at % len(own)] for team, own in by_team.items()} for at in range(count)
        ]
        if trains and not policies:
            assignments = [self._with_learners(own, teams) for own in assignments]
        offered = [offer for team, folder in policies for offer in offers(team, folder, originals)]
        panels = [
            self.settings.replace(agents=assignment, policies=chosen)
            for assignment in assignments
            for chosen in self._policy_choices(assignment, offered)
        ]
        require_used(offered, (folder for panel in panels for folder in panel.policies.values()))
        require(len(panels) <= MAX_PANELS, f"{len(panels)} panels are over the limit of {MAX_PANELS}")
        return panels

    def _seat_human(self, agents: Pairs) -> Pairs:
        """Where one team holds every seat, a person takes the first seat that is free."""
        if isinstance(self.simulator, OwnLoop) or [text for team, text in agents if not team] != [HUMAN]:
            return agents
        seats, taken = self.simulator.teams, {team for team, _ in agents}
        free = [seat for seat in seats if isinstance(seat, str) and seat not in taken]
        if len(seats) < 2 or len(set(seats.values())) > 1 or not free:
            return agents
        return [(team or free[0], text) for team, text in agents]

    def _with_learners(self, assignment: dict[str, str], teams: list[str]) -> dict[str, str]:
        """A person who asks for training wants an opponent that learns, where it would be `random`."""
        has_default = getattr(self.simulator, "default_agents", None) or self.registry.fallback != "random"
        if HUMAN not in assignment.values() or "" in assignment or has_default:
            return assignment
        return dict.fromkeys(teams, "ppo" if find_spec("torch") else "q-learning") | assignment

    def _can_play(self, text: str, team: str) -> bool:
        return parse_agent(text)[0] in {HUMAN, *self.registry.choices(self.game, team)}

    def _alternatives(self, agents: Pairs, teams: list[str]) -> dict[str, list[str]]:
        """The agents asked for, by team.

        When a person or several agents come with no team, they go to the free team that most can play.
        """
        by_team: dict[str, list[str]] = {}
        for team, text in agents:
            by_team.setdefault(team, []).append(text.strip())
        teamless = by_team.get("", [])
        if len(teamless) > 1 or HUMAN in teamless:
            free = [team for team in teams if team not in by_team]
            require(free, f"every team has its agent, so none is left for {teamless[0]}")
            team = max(free, key=lambda team: sum(self._can_play(text, team) for text in teamless))
            by_team = {team: by_team.pop(""), **by_team}
        return by_team

    def _own_agents(self, team: str) -> dict[str, list[str]]:
        if self.game not in catalog.GAMES:
            return {}
        general, own = Registry().choices("", ""), self.registry.own_choices(self.game, team)
        usual = self.simulator.default_agents.get(team)
        return {team: sorted(own, key=lambda name: (name != usual, name in general))} if own else {}

    def _policy_choices(self, assignment: dict[str, str], offered: list[Offer]) -> list[dict[str, str]]:
        fitting: dict[str, list[str]] = {}
        for offer in offered:
            for_all = assignment.get("", "")
            asked = assignment.get(
                offer.team, for_all if self._can_play(for_all, offer.team) else offer.agent
            )
            if offer.suits(asked):
                fitting.setdefault(offer.team, []).append(offer.folder)
        return [dict(zip(fitting, folders, strict=True)) for folders in itertools.product(*fitting.values())]
