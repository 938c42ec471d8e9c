"""What `watch SIMULATOR` shows: its panels, checked and trained, and the worlds that they may play."""

import dataclasses
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from multiagentrl.common.options import parse_agent
from multiagentrl.common.settings import Settings
from multiagentrl.controller.plan import AgentChoice
from multiagentrl.controller.registry import Registry
from multiagentrl.launch.experiment_file import expand, with_saved_regrouping
from multiagentrl.launch.policies import team_names
from multiagentrl.launch.simulators import agent_sources, find
from multiagentrl.storage.run_folder import RunFolder, new_folder
from multiagentrl.viewer.option_form import as_field, describe_fields, read_fields, read_seed
from multiagentrl.viewer.panel_planner import Pairs, PanelPlanner
from multiagentrl.viewer.seat_colors import seat_colors
from multiagentrl.viewer.single_game import HUMAN, GameObserver, play

Trainer = Callable[[Settings, Path], object]  # runs the experiment, into that folder


@dataclass(frozen=True)
class Role:
    team: str
    agent: str  # with the options that the user gave
    training: str  # how it came by its policy; "" for one that needs none


@dataclass(frozen=True)
class Panel:
    settings: Settings
    roles: list[Role]


class PanelSet:
    def __init__(
        self, given: Settings, agents: Pairs, policies: Pairs, scratch: Path, train: Trainer
    ) -> None:
        """Everything is checked before anything is trained."""
        self.scratch, self._settings = scratch, with_saved_regrouping(expand(given), policies)
        self._found = find(self._settings)
        with self._found.inspected() as simulator:
            # With a fixed list of worlds, the list decides their size.
            hidden = ("width", "height") if getattr(simulator, "max_test_games", None) else ()
            self._shown = {name: value for name, value in self._found.options.items() if name not in hidden}
            self._fields, self._colors = describe_fields(self._shown, simulator), seat_colors(simulator)
            self._planner = PanelPlanner(self._settings, simulator, Registry(agent_sources(self._settings)))
            trains = bool(given.learn_games or given.learn_steps)
            planned = self._planner.panels(agents, policies, trains)
        logging.getLogger("multiagentrl.controller").setLevel(logging.ERROR)
        self.panels = [self._check(settings) for settings in planned]
        if trains:
            if not any(role.training for panel in self.panels for role in panel.roles):
                logging.getLogger("multiagentrl").warning(
                    "Nobody here learns. Add a learner, such as --agent ppo."
                )
            self.panels = [self._train(panel, train) for panel in self.panels]

    def _check(self, settings: Settings) -> Panel:
        roles = []
        for team, name in play(settings, GameObserver(), self.scratch, games=0).agents.items():
            text = settings.agents.get(team) or settings.agents.get("", "")
            training = "untrained" if self._learns(team, name) else ""
            if team in settings.policies:
                training = f"from {Path(settings.policies[team]).resolve().name}"
            roles.append(Role(team, text if parse_agent(text)[0] == name else name, training))
        return Panel(settings, roles)

    def _learns(self, team: str, name: str) -> bool:
        registry, game = self._planner.registry, self._planner.game
        if name not in registry.choices(game, team):  # a person, or a class that the simulator's loop names
            return False
        return AgentChoice(name, registry.find(game, team, name), {}).shows_learning

    def _train(self, panel: Panel, train: Trainer) -> Panel:
        """While the learners train, a person's seat is played by its team's agent, or the default one."""
        settings = panel.settings
        learners = [role for role in panel.roles if role.training and role.team not in settings.frozen]
        if not learners:
            return panel
        folder = new_folder(self.scratch, "training")
        agents = {team: text for team, text in settings.agents.items() if text != HUMAN}
        train(settings.replace(agents=agents, test_games=0, workers=1), folder)
        saved = [role.team for role in learners if role.team in RunFolder(folder).policy_files()]
        learned = f"learned for {RunFolder(folder).read_summary()['learn']['games']:,} games"
        return Panel(
            settings.replace(policies=settings.policies | dict.fromkeys(saved, str(folder))),
            [dataclasses.replace(r, training=learned) if r.team in saved else r for r in panel.roles],
        )

    def describe(self) -> dict[str, Any]:
        """What the page needs to lay out the panels.

        A panel is named after its first role. That is the team whose agent varies most between panels,
        or else the one that a person plays.
        """
        roles_by_panel = [panel.roles for panel in self.panels]

        def interest(team: str) -> tuple[int, bool]:
            roles = {role for own in roles_by_panel for role in own if role.team == team}
            return len({(role.agent, role.training) for role in roles}), any(r.agent == HUMAN for r in roles)

        main_team = max((role.team for role in roles_by_panel[0]), key=interest)
        return {
            "title": Path(self._found.label).name,
            "seed": str(self._settings.seed or 0),
            "fields": self._fields,
            "colors": self._colors,
            "panels": [
                [vars(role) for role in sorted(own, key=lambda r: r.team != main_team)]
                for own in roles_by_panel
            ],
        }

    def world(self, seed: object, texts: object) -> tuple[list[Settings], dict[str, Any]]:
        """Each panel's settings for the page's form, and the form as it was understood.

        Raises a UsageError if the simulator will not have them.
        """
        changes: dict[str, Any] = {"seed": read_seed(seed)}
        changes["options"] = read_fields(texts, self._shown, self._settings.options)
        found = find(self._settings.replace(**changes))
        with found.inspected() as simulator:
            named = [role.team for role in self.panels[0].roles]
            teams = list(team_names(simulator, named, self._settings.regroup))
        form = {
            "seed": str(changes["seed"]),
            "options": {n: as_field(found.options.get(n)) for n in self._shown},
        }
        return [_restricted_to(panel.settings, teams).replace(**changes) for panel in self.panels], form


def _restricted_to(settings: Settings, teams: list[str]) -> Settings:
    """The settings without the teams that a changed option has taken out of the game."""
    return settings.replace(
        agents={team: text for team, text in settings.agents.items() if team in ("", *teams)},
        policies={team: folder for team, folder in settings.policies.items() if team in teams},
        frozen=[],
    )
