"""The panels of `watch SIMULATOR`: who plays in each, checked and trained, and in which worlds."""

import inspect
import itertools
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from multiagentrl import catalog
from multiagentrl.adapters.own_loop import OwnLoop
from multiagentrl.common.errors import require, unknown
from multiagentrl.common.options import parse_agent, parse_value
from multiagentrl.common.settings import Settings
from multiagentrl.common.team_names import split_again
from multiagentrl.controller.plan import AgentChoice
from multiagentrl.controller.registry import Registry
from multiagentrl.launch.experiment_file import expand, with_saved_regrouping
from multiagentrl.launch.policies import (
    Offer,
    offers,
    policy_labels,
    possible_team_names,
    require_used,
    team_names,
    teams_named,
)
from multiagentrl.launch.simulators import agent_sources, find
from multiagentrl.storage.run_folder import RunFolder, new_folder, read_policy
from multiagentrl.viewer.single_game import HUMAN, GameObserver, play

MAX_PANELS = 12
Pairs = Sequence[tuple[str, str]]  # a team, or "" where none was named, and an agent or a run folder
Trainer = Callable[[Settings, Path], object]  # runs the experiment, into that folder
_COLORS = {"connect_four": ("red", "black"), "tictactoe": ("X", "O"), "chess": ("white", "black")}
_LIBRARIES_OWN = re.compile(
    r"gym:[\w/-]+|pettingzoo:(pettingzoo\.)?(classic|butterfly|sisl|atari|mpe2?)[./](?!py$)[\w-]+"
)
# A path or an import name could make a simulator read a file or load code.
_PLAIN_WORDS = re.compile(r"[\w +-]*")
_THOUSANDS = re.compile(r"\s*-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?\s*")
_VALUE_LENGTH = 1000


@dataclass(frozen=True)
class PanelPlanner:
    """Decides who plays in each panel."""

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
        learned = _learned_by(policies)
        agents = self._seat_human(agents, learned)
        named = [*self.settings.agents, *(team for team, _ in agents), *teams_named(policies)]
        originals = team_names(self.simulator, named, self.settings.regroup)
        teams = list(originals)
        if not isinstance(self.simulator, OwnLoop):
            seats = [seat for seat in self.simulator.teams if isinstance(seat, str)]
            known = {*teams, *originals.values(), *seats}
            for team, _ in agents:
                require(team in ("", *teams), unknown("team or seat", team, known))
        by_team = self._alternatives(agents, teams, learned)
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
        used = {folder for panel in panels for folder in panel.policies.values()}
        for offer in offered:
            require(
                offer.folder in used or by_team.get(offer.team) != [HUMAN] or len(originals) == 1,
                f"{offer.folder} learned to play {offer.team}, which you have taken. "
                "With no team named, --agent human gives you a free seat",
            )
        require_used(offered, used)
        require(len(panels) <= MAX_PANELS, f"{len(panels)} panels are over the limit of {MAX_PANELS}")
        return panels

    def _seat_human(self, agents: Pairs, learned: set[object]) -> Pairs:
        """Where one team holds every seat, a person takes a free one, and if possible one with no policy."""
        if isinstance(self.simulator, OwnLoop) or [text for team, text in agents if not team] != [HUMAN]:
            return agents
        seats, taken = self.simulator.teams, {team for team, _ in agents}
        free = [seat for seat in seats if isinstance(seat, str) and seat not in taken]
        if len(seats) < 2 or len(set(seats.values())) > 1 or not free:
            return agents
        return [(team or min(free, key=learned.__contains__), text) for team, text in agents]

    def _with_learners(self, assignment: dict[str, str], teams: list[str]) -> dict[str, str]:
        """A person who asks for training wants an opponent that learns, where it would be `random`."""
        has_default = getattr(self.simulator, "default_agents", None) or self.registry.fallback != "random"
        if HUMAN not in assignment.values() or "" in assignment or has_default:
            return assignment
        return dict.fromkeys(teams, "ppo" if find_spec("torch") else "q-learning") | assignment

    def _can_play(self, text: str, team: str) -> bool:
        return parse_agent(text)[0] in {HUMAN, *self.registry.choices(self.game, team)}

    def _alternatives(self, agents: Pairs, teams: list[str], learned: set[object]) -> dict[str, list[str]]:
        """The agents asked for, by team.

        When a person or several agents come with no team, they go to the free team that most can play.
        A person alone leaves the teams that have policies to those.
        """
        by_team: dict[str, list[str]] = {}
        for team, text in agents:
            by_team.setdefault(team, []).append(text.strip())
        teamless = by_team.get("", [])
        if len(teamless) > 1 or HUMAN in teamless:
            free = [team for team in teams if team not in by_team]
            require(free, f"every team has its agent, so none is left for {teamless[0]}")
            free.sort(key=lambda team: teamless == [HUMAN] and team in learned)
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
            self._fields, self._colors = _describe_fields(self._shown, simulator), _seat_colors(simulator)
            self._planner = PanelPlanner(self._settings, simulator, Registry(agent_sources(self._settings)))
            trains = bool(given.learn_games or given.learn_steps)
            planned = self._planner.panels(agents, policies, trains)
        self._labels = policy_labels(
            {str(Path(run).resolve()) for own in planned for run in own.policies.values()}
        )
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
                training = f"from {self._labels[str(Path(settings.policies[team]).resolve())]}"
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
            [replace(r, training=learned) if r.team in saved else r for r in panel.roles],
        )

    @property
    def modules(self) -> list[str]:
        """Our own, which every game imports."""
        names = (parse_agent(role.agent)[0] for panel in self.panels for role in panel.roles)
        return [
            own for name in (self._found.label.partition(":")[0], *names) for own in catalog.modules_of(name)
        ]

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
            "has_own_code": bool(self._settings.agents_from or not runs_only_libraries(self._settings)),
            "panels": [
                [vars(role) for role in sorted(own, key=lambda r: r.team != main_team)]
                for own in roles_by_panel
            ],
        }

    def world(self, seed: object, texts: object) -> list[Settings]:
        """Each panel's settings, for what has been typed in the page's form. A blank asks for the default."""
        number = _ungrouped(seed).strip() or "0" if isinstance(seed, str) else ""
        require(re.fullmatch(r"-?\d{1,19}", number), f"seed must be a whole number, not {seed!r:.40}")
        Settings(seed=int(number)).check_bounds()
        require(
            isinstance(texts, dict) and texts.keys() <= self._shown.keys(), "the form has unknown options"
        )
        assert isinstance(texts, dict)
        options = dict(self._settings.options)
        for name, text in texts.items():
            require(isinstance(text, str), f"{name} must be sent as text")
            require(len(text) <= _VALUE_LENGTH, f"{name} is longer than {_VALUE_LENGTH:,} characters")
            if not text.strip():
                options.pop(name, None)
            elif text != as_field(options.get(name)):
                is_list = isinstance(self._shown[name], list | tuple)
                options[name] = parse_value(text if is_list else _ungrouped(text))
                hint = "give anything else with --set"
                require(_is_plain(options[name]), f"{name} takes numbers and words here; {hint}")
        return [panel.settings.replace(seed=int(number), options=options) for panel in self.panels]


def runs_only_libraries(settings: Settings) -> bool:
    """Whether the simulator and its options can name none of the user's code."""
    is_known = settings.simulator in catalog.GAMES or _LIBRARIES_OWN.fullmatch(str(settings.simulator))
    return bool(is_known) and _is_plain(list(settings.options.values()))


def _learned_by(policies: Pairs) -> set[object]:
    """The teams and the agents that these policies are for."""
    files = (RunFolder(Path(folder)).required_policy_files() for team, folder in policies if not team)
    agent_ids = (read_policy(file).team_ids for own in files for file in own.values())
    return {*teams_named(policies), *itertools.chain(*agent_ids)}


def _seat_colors(simulator: object) -> dict[str, str]:
    """By agent id: what its pieces look like in PettingZoo's board games."""
    env = getattr(simulator, "env", None)
    game = str(getattr(env, "metadata", {}).get("name", "")).rpartition("_v")[0]
    return dict(zip(getattr(env, "possible_agents", ()), _COLORS.get(game, ()), strict=False))


def _describe_fields(options: Mapping[str, Any], simulator: object) -> list[dict[str, Any]]:
    """A line `name: words` in the simulator's docstring explains that option."""
    hints = dict(re.findall(r"^\s*(\w+): (.+)$", inspect.getdoc(simulator) or "", re.MULTILINE))
    return [
        {"name": name, "value": as_field(value), "is_flag": type(value) is bool, "hint": hints.get(name, "")}
        for name, value in options.items()
    ]


def as_field(value: Any) -> str:
    return "" if value is None else str(value)


def _ungrouped(text: str) -> str:
    """Python would read 1,000 as a pair."""
    return text.replace(",", "") if _THOUSANDS.fullmatch(text) else text


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    if isinstance(value, str):
        return _PLAIN_WORDS.fullmatch(value) is not None
    return value is None or isinstance(value, int | float)
