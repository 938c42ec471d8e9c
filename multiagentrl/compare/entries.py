"""Expands a comparison into experiments: one for each agent, set of conditions and seed."""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from multiagentrl.common.errors import UsageError, require, unknown
from multiagentrl.common.options import check_options, parse_agent
from multiagentrl.common.settings import Settings
from multiagentrl.common.team_names import split_again
from multiagentrl.controller.registry import Registry, unknown_agent
from multiagentrl.launch.experiment_file import expand, with_opponent_moved
from multiagentrl.launch.policies import policy_offers, possible_team_names, require_used, team_names
from multiagentrl.launch.simulators import agent_sources, find

MAX_EXPERIMENTS = 100_000


@dataclass(frozen=True)
class Comparison:
    settings: Settings  # what all experiments share
    agents: Sequence[tuple[str, str]] = ()  # a team or "", and NAME[:options]
    options: Sequence[tuple[str, Any]] = ()  # an option that comes more than once is tried with each value
    seeds: Sequence[int] = ()
    team: str | None = None  # the one that is ranked
    is_cross_play: bool = False
    policies: Sequence[tuple[str, str]] = ()  # players in cross-play: a team or "", and a run folder

    def distinct_seeds(self, shared: Settings) -> list[int]:
        return list(dict.fromkeys(self.seeds)) or [shared.seed or 0]


@dataclass(frozen=True)
class Entry:
    """One line of one ranking."""

    label: str
    conditions: dict[str, str]  # the options and opponents that differ between rankings
    experiments: list[Settings] = field(repr=False)  # one for each seed
    file: str | None = None  # in a tournament, the file whose agent plays
    is_built_in: bool = False
    rival: tuple[str, str] | None = None  # in cross-play, the other team and the file whose agent plays it


def shared_settings(comparison: Comparison) -> tuple[Settings, list[Path], Registry]:
    """What all experiments share, the files of a tournament's entries, and the other agents."""
    shared = expand(comparison.settings, keeps_agents=False)
    folders = [Path(source) for source in shared.agents_from if Path(source).is_dir()]
    files = [file for folder in folders for file in _entry_files(folder.resolve())]
    shared = shared.replace(agents_from=[s for s in shared.agents_from if not Path(s).is_dir()])
    registry = Registry(agent_sources(shared))
    policies = {team: str(Path(folder).resolve()) for team, folder in shared.policies.items()}
    opponents = [with_opponent_moved(text, _resolved_run) for text in shared.opponents]
    shared = shared.replace(agents_from=registry.sources, policies=policies, opponents=opponents)
    return shared, files, registry


def _resolved_run(name: str) -> str:
    return str(Path(name).resolve()) if Path(name, "policies").is_dir() else name


def list_entries(comparison: Comparison) -> tuple[str, list[Entry]]:
    """The ranked team, and the entries. Every name and option is checked, except in a tournament's files."""
    shared, files, registry = shared_settings(comparison)
    option_values = _grouped(comparison.options)
    variants = []
    for options in _combinations(option_values):
        variant = shared.replace(options=shared.options | options)
        found = find(variant)
        with found.inspected() as simulator:
            asked = split_again(comparison.agents, possible_team_names(simulator, shared.regroup))
            named = [team for team, _ in asked] + [*shared.agents, comparison.team or ""]
            game, offered = getattr(simulator, "game", ""), policy_offers(shared, simulator, named)
            teams = list(team_names(simulator, named + [offer.team for offer in offered], shared.regroup))
        variants.append((options, found.pinned(variant)))

    team = comparison.team or _ranked_team(asked, teams, registry, game)
    agents = _grouped([(own_team or team, text) for own_team, text in asked])
    for name in (team, *agents):
        require(name in teams, unknown("team", name, teams))
    for name, text in ((name, text) for name, texts in agents.items() for text in texts):
        agent, options = parse_agent(text)
        check_options(f"agent {agent}", registry.find(game, name, agent), options)
    contestants = agents.pop(team, []) or ([] if files else _default_entries(registry, game, team))
    players: list[tuple[str, str | None, str | None]] = [(text, text, None) for text in contestants]
    players += [(printable(file.name), None, os.path.realpath(file)) for file in files]
    require(players, "name the agents to compare with --agent, or a folder of them with --agents-from")
    classes = {text: registry.find(game, team, parse_agent(text)[0]) for text in contestants}
    built_in = {text for text, cls in classes.items() if cls.__module__.startswith("multiagentrl.")}
    seeds = comparison.distinct_seeds(shared)

    entries = []
    for (options, variant), opponents in itertools.product(variants, _combinations(agents)):
        conditions = {name: str(value) for name, value in options.items() if len(option_values[name]) > 1}
        conditions |= {name: text for name, text in opponents.items() if len(agents[name]) > 1}
        for label, text, file in players:
            chosen = shared.agents | opponents | ({} if text is None else {team: text})
            usable = (offer for offer in offered if offer.team != team or text is not None)
            policies = {offer.team: offer.folder for offer in usable if offer.suits(chosen.get(offer.team))}
            own = variant.replace(agents=chosen, policies=policies)
            experiments = [own.replace(seed=seed) for seed in seeds]
            entries.append(Entry(label, conditions, experiments, file, text in built_in))
            require(
                len(entries) * len(seeds) <= MAX_EXPERIMENTS, f"the limit is {MAX_EXPERIMENTS:,} experiments"
            )
    require_used(offered, (folder for one in entries for folder in one.experiments[0].policies.values()))
    return team, entries


def _entry_files(folder: Path) -> list[Path]:
    """Files that start with `_` are for the entries to import."""
    files = sorted(
        file for file in folder.iterdir() if file.suffix.lower() == ".py" and file.name[0] not in "_."
    )
    require(files, f"{folder} has no .py file")
    return files


def printable(file_name: str) -> str:
    return os.fsencode(file_name).decode(errors="backslashreplace")


def _grouped(pairs: Sequence[tuple[str, Any]]) -> dict[str, list[Any]]:
    groups: dict[str, list[Any]] = {}
    for name, value in pairs:
        if value not in groups.setdefault(name, []):
            groups[name].append(value)
    return groups


def _combinations(values: dict[str, list[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*values.values()))


def _ranked_team(agents: Sequence[tuple[str, str]], teams: list[str], registry: Registry, game: str) -> str:
    """The first team that suits all the agents that were given without a team.

    If there are no such agents, it is the first team that was given several.
    """
    by_team = _grouped(agents)
    names = [parse_agent(text)[0] for text in by_team.get("", [])]
    open_teams = [team for team in teams if team not in by_team] or teams
    if not names:
        return next((team for team, texts in by_team.items() if len(texts) > 1), open_teams[0])
    for team in open_teams:
        if registry.choices(game, team).keys() >= set(names):
            return team
    known = {name for team in teams for name in registry.choices(game, team)}
    for name in names:
        require(name in known, unknown_agent(name, known))
    raise UsageError(f"no one team can be played by all of {', '.join(names)}: write each as TEAM=NAME")


def _default_entries(registry: Registry, game: str, team: str) -> list[str]:
    """The game's own agents and the user's, and `random` as the baseline."""
    own = registry.own_choices(game, team)
    return list(dict.fromkeys([*own, "random"])) if own else []
