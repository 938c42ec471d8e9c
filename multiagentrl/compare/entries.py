"""Expands what the user asked for into entries: one for each agent, policy or file, in each ranking."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from multiagentrl.adapters.own_loop import OwnLoop
from multiagentrl.common.errors import UsageError, require, unknown
from multiagentrl.common.options import check_options, parse_agent
from multiagentrl.common.settings import Settings
from multiagentrl.common.team_names import split_again
from multiagentrl.compare.agent_process import hang_seconds
from multiagentrl.compare.tournament import DEFAULT_TIME_LIMIT, Submission, read_submissions
from multiagentrl.controller.registry import Registry, unknown_agent
from multiagentrl.launch.cluster import RunAll, Task
from multiagentrl.launch.experiment_file import expand, with_runs_resolved, with_saved_regrouping
from multiagentrl.launch.policies import (
    Offer,
    offers,
    policy_labels,
    policy_offers,
    possible_team_names,
    require_used,
    team_names,
    teams_named,
)
from multiagentrl.launch.simulators import agent_sources, find, with_verdict

MAX_EXPERIMENTS = 100_000


@dataclass(frozen=True)
class Comparison:
    settings: Settings  # what all experiments share
    agents: Sequence[tuple[str, str]] = ()  # a team or "", and NAME[:options]
    options: Sequence[tuple[str, Any]] = ()  # an option that comes more than once is tried with each value
    seeds: Sequence[int] = ()
    team: str | None = None  # the one that is ranked
    is_cross_play: bool = False
    policies: Sequence[tuple[str, str]] = ()  # a team or "", and a run folder
    time_limit: float | None = None


@dataclass(frozen=True)
class Fault:
    team: str | None  # whose agent failed. None if it was the simulator, or the failure does not tell
    reason: str


@dataclass(eq=False)
class Entry:
    """One line of a ranking, or one pairing of cross-play. It is played once with each seed."""

    label: str
    settings: Settings
    is_built_in: bool = False
    is_saved: bool = False
    submissions: dict[str, Submission] = field(default_factory=dict)  # by the team that each plays
    runs: dict[int, str] = field(default_factory=dict)  # the finished run folders, by seed
    faults: dict[int | None, Fault] = field(default_factory=dict)  # by seed, or None for one before any game

    def add_submission(self, team: str, submission: Submission) -> None:
        name = "rival" if self.submissions else "entry"  # the files' own names for their classes may clash
        self.submissions[team] = submission
        self.settings = self.settings.replace(
            agents=self.settings.agents | {team: name},
            agents_from=[*self.settings.agents_from, f"{submission.path}::{name}"],
        )
        if submission.forfeit is not None:
            self.faults.setdefault(None, Fault(team, submission.forfeit))

    def failures(self) -> list[tuple[int | None, Fault]]:
        return sorted(self.faults.items(), key=lambda failure: failure[0] or 0)

    def run_folders(self) -> list[str]:
        return [run for _, run in sorted(self.runs.items())]

    def add_policy(self, team: str, folder: str) -> None:
        """It plays as it was saved."""
        frozen = sorted({*self.settings.frozen, team})
        self.settings = self.settings.replace(policies=self.settings.policies | {team: folder}, frozen=frozen)


@dataclass(frozen=True)
class Ranking:
    """Entries that face the same simulator and the same opponents."""

    conditions: dict[str, str]  # the options and opponents that differ between rankings
    settings: Settings  # with the simulator's options
    entries: list[Entry]


class Setup:
    """A comparison with its files read, and its simulator asked about its teams."""

    def __init__(self, asked: Comparison, run_all: RunAll) -> None:
        self.asked = asked
        shared = with_saved_regrouping(expand(asked.settings, keeps_agents=False), asked.policies)
        folders = [source for source in shared.agents_from if Path(source).is_dir()]
        shared = shared.replace(
            agents_from=[source for source in shared.agents_from if source not in folders]
        )
        self.registry = Registry(agent_sources(shared))
        self.shared = shared = with_runs_resolved(shared).replace(agents_from=self.registry.sources)
        self.seeds = sorted(set(asked.seeds)) or [shared.seed or 0]
        self.policies = list(dict.fromkeys((team, str(Path(run).resolve())) for team, run in asked.policies))
        self.policy_labels = policy_labels([folder for _, folder in self.policies])

        self.variants: list[tuple[dict[str, str], Settings]] = []  # the options that vary, and the settings
        values = _grouped(asked.options)
        for options in _combinations(values):
            variant = shared.replace(options=shared.options | options)
            found = find(variant)
            with found.inspected() as simulator:
                self._inspect(simulator)
            varied = {name: str(value) for name, value in options.items() if len(values[name]) > 1}
            self.variants.append((varied, found.pinned(variant)))

        limit = asked.time_limit or DEFAULT_TIME_LIMIT
        self.submissions = [
            own for folder in folders for own in read_submissions(Path(folder).resolve(), run_all, limit)
        ]

        if not (self.game or shared.instances):
            self._hold_trials(run_all, asked.time_limit or (limit if folders else None))

    def _hold_trials(self, run_all: RunAll, time_limit: float | None) -> None:
        """One for all experiments with the same options. A simulator that fails here fails in them too."""
        seconds, tasks = hang_seconds(time_limit, 1), {}
        for place, (_, settings) in enumerate(self.variants):
            tasks[str(place)] = Task(
                f"{__name__}:_verdict", settings.replace(agents_from=[]), seconds=seconds
            )
        for name, finished in run_all(tasks):
            varied, settings = self.variants[int(name)]
            self.variants[int(name)] = varied, settings.replace(instances=finished.value)

    def _inspect(self, simulator: Any) -> None:
        asked, regroup = self.asked, self.shared.regroup
        self.game: str = getattr(simulator, "game", "")
        self.agents = split_again(asked.agents, possible_team_names(simulator, regroup))
        named = [team for team, _ in self.agents] + [*self.shared.agents, asked.team or ""]
        named += teams_named(self.policies)
        self.starting_policies = policy_offers(self.shared, simulator, named)  # from an experiment's file
        # Each of these two maps a name in the controller to the team in the simulator.
        self.teams = team_names(simulator, named + [offer.team for offer in self.starting_policies], regroup)
        self.sides = team_names(simulator, (), regroup)
        if len(self.sides) == 1 and not isinstance(simulator, OwnLoop) and len(simulator.teams) == 2:
            self.sides = team_names(simulator, list(map(str, simulator.teams)), regroup)

    @property
    def has_rival_policies(self) -> bool:
        """Whether several policies want the same place in a game of two sides."""
        return len(dict(self.policies)) < len(self.policies) and len(self.sides) == 2 and not self.asked.team

    def require_few(self, entries: int) -> None:
        require(entries * len(self.seeds) <= MAX_EXPERIMENTS, f"the limit is {MAX_EXPERIMENTS:,} experiments")


def _verdict(settings: Settings, folder: Path) -> str | None:
    return with_verdict(settings).instances


def list_rankings(setup: Setup) -> tuple[str, list[Ranking]]:
    """The ranked team, and its rankings. Every name and option is checked."""
    for name in filter(None, (setup.asked.team, *(team for team, _ in (*setup.agents, *setup.policies)))):
        require(name in setup.teams, unknown("team", name, setup.teams))
    saved = [(name, offers(name, folder, setup.teams)) for name, folder in setup.policies]
    team = setup.asked.team or _ranked_team(setup, saved)
    agents = _grouped([(own_team or team, text) for own_team, text in setup.agents])
    for name, text in ((name, text) for name, texts in agents.items() for text in texts):
        agent, options = parse_agent(text)
        check_options(f"agent {agent}", setup.registry.find(setup.game, name, agent), options)

    own_policies = list(dict.fromkeys(offer for _, found in saved for offer in found if offer.team == team))
    contestants = agents.pop(team, [])
    if not (contestants or setup.submissions or len(own_policies) > 1):
        contestants = _default_agents(setup, team)
    require(
        contestants or own_policies or setup.submissions,
        "name what to compare with --agent or --policy, or a folder of agents with --agents-from",
    )
    # By the team that they were given for, the folders that hold opponents.
    for_others = (
        (name, [offer for offer in found if offer.team != team])
        for name, found in sorted(saved, key=lambda own: own[0])
    )
    saved_opponents = _grouped([(name, found) for name, found in for_others if found])

    rankings: list[Ranking] = []
    choices = itertools.product(setup.variants, _combinations(agents), _combinations(saved_opponents))
    for (varied, variant), opponents, chosen in choices:
        conditions = varied | {name: text for name, text in opponents.items() if len(agents[name]) > 1}
        settings = variant.replace(agents=variant.agents | opponents, policies={})
        entries = _entries(setup, settings, team, contestants, own_policies)
        for name, found in chosen.items():
            if len(saved_opponents[name]) > 1:
                conditions[name or "opponents"] = setup.policy_labels[found[0].folder]
            for entry, offer in itertools.product(entries, found):
                if offer.suits(settings.agents.get(offer.team)):
                    entry.add_policy(offer.team, offer.folder)
        rankings.append(Ranking(conditions, variant, entries))
        setup.require_few(len(rankings) * len(entries))
    used = (
        folder for own in rankings for entry in own.entries for folder in entry.settings.policies.values()
    )
    require_used([*setup.starting_policies, *(offer for _, found in saved for offer in found)], used)
    return team, rankings


def _entries(
    setup: Setup, settings: Settings, team: str, agents: list[str], saved: list[Offer]
) -> list[Entry]:
    entries = []
    for offer in saved:
        label = setup.policy_labels[offer.folder]
        label += " (saved)" * (label in agents)
        others = {name: text for name, text in settings.agents.items() if name != team}
        entries.append(Entry(label, settings.replace(agents=others), is_saved=True))
        entries[-1].add_policy(team, offer.folder)
    for text in agents:
        module = setup.registry.find(setup.game, team, parse_agent(text)[0]).__module__
        own = settings.replace(agents=settings.agents | {team: text})
        entries.append(Entry(text, own, is_built_in=module.startswith("multiagentrl.")))
        # With no learn phase, a learner has nothing else to play.
        learned = [offer for offer in saved if offer.suits(text) and settings.learn_games == 0]
        require(len(learned) < 2, f"{text} learned several of these policies, which need no --agent")
        for offer in learned:
            entries[-1].add_policy(team, offer.folder)
    for submission in setup.submissions:
        entries.append(Entry(submission.label, settings))
        entries[-1].add_submission(team, submission)
    for entry, offer in itertools.product(entries, setup.starting_policies):
        if offer.suits(entry.settings.agents.get(offer.team)):
            entry.settings = entry.settings.replace(
                policies={offer.team: offer.folder} | entry.settings.policies
            )
    return entries


def _grouped(pairs: Sequence[tuple[str, Any]]) -> dict[str, list[Any]]:
    groups: dict[str, list[Any]] = {}
    for name, value in pairs:
        if value not in groups.setdefault(name, []):
            groups[name].append(value)
    return groups


def _combinations(values: dict[str, list[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*values.values()))


def _ranked_team(setup: Setup, saved: list[tuple[str, list[Offer]]]) -> str:
    """The first team that suits all the agents and policies that were given without a team.

    If there are none, it is the first team that was given several.
    """
    by_team = _grouped([*setup.agents, *((name, folder) for name, folder in setup.policies if name)])
    names = [parse_agent(text)[0] for text in by_team.get("", [])]
    open_teams = [team for team in setup.teams if team not in by_team] or list(setup.teams)
    held = [{offer.team for offer in found} for name, found in saved if not name]
    if not names:
        open_teams.sort(key=lambda team: -sum(team in teams for teams in held))
        return next((team for team, texts in by_team.items() if len(texts) > 1), open_teams[0])
    choices = {team: setup.registry.choices(setup.game, team) for team in setup.teams}
    for team in open_teams:
        if choices[team].keys() >= set(names):
            return team
    known = {name for own in choices.values() for name in own}
    for name in names:
        require(name in known, unknown_agent(name, known))
    raise UsageError(f"no one team can be played by all of {', '.join(names)}: write each as TEAM=NAME")


def _default_agents(setup: Setup, team: str) -> list[str]:
    """The game's own agents and the user's, and `random` as the baseline."""
    own = setup.registry.own_choices(setup.game, team)
    return list(dict.fromkeys([*own, "random"])) if own else []
