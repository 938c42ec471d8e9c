"""Chooses the saved policy that each team starts from."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from multiagentrl.adapters.own_loop import OwnLoop, declared_teams
from multiagentrl.adapters.roster import teams_of
from multiagentrl.common.errors import UsageError, require
from multiagentrl.common.options import parse_agent
from multiagentrl.common.settings import Settings, is_log
from multiagentrl.common.team_names import Regroup, regrouped, split_team
from multiagentrl.launch.experiment_file import is_saved, read_settings
from multiagentrl.storage.run_folder import RunFolder, read_policy

Asked = Iterable[tuple[str, str]]  # a team, or "" for all, and a run folder


@dataclass(frozen=True)
class Offer:
    """A saved policy that a team could start from."""

    team: str
    agent: str  # that learned it
    folder: str
    file: Path

    def suits(self, agent: str | None) -> bool:
        """With no agent named, the policy brings its own."""
        return agent is None or parse_agent(agent)[0] == self.agent


def choose_policies(settings: Settings, simulator: Any) -> list[Offer]:
    """A team gets a policy that names it even if that does not suit, so that the controller says why."""
    offered = policy_offers(settings, simulator)
    chosen = [
        own for own in offered if own.team in settings.policies or own.suits(settings.agents.get(own.team))
    ]
    require_used(offered, (offer.folder for offer in chosen))
    return chosen


def choose_stand_ins(texts: list[str], settings: Settings, simulator: Any) -> dict[str, Path | str | None]:
    """Each one's text for the controller. A saved one has its file, or if it learned nothing its agent."""
    teams = _teams_in(settings, simulator) if texts else {}
    chosen: dict[str, Path | str | None] = {}
    for text in texts:
        team, name = split_team(text, teams)
        if not (is_saved(name) or (":" not in name and Path(name).name != name)):
            chosen[text] = None
            continue
        run = RunFolder(path := Path(name).resolve())
        if is_log(name):
            require(path.is_file(), f"there is no log {name}")
            chosen[f"{team}={path}".removeprefix("=")] = path
        elif run.settings.is_file() and not run.policy_files():
            agents = {own: agent for own, agent in read_settings(run.settings).agents.items() if own in teams}
            require(team in agents if team else agents, f"{name} has no agent for {team or ', '.join(teams)}")
            chosen |= {f"{own}={path}": agent for own, agent in agents.items() if team in ("", own)}
        else:
            chosen |= {f"{offer.team}={offer.folder}": offer.file for offer in offers(team, str(path), teams)}
    return chosen


def policy_offers(settings: Settings, simulator: Any, named: Sequence[str] = ()) -> list[Offer]:
    """At most one for each team: from the folder that was given to it, or else from the one for all."""
    teams, asked = _teams_in(settings, simulator, named), settings.policies.items()
    offered = (offer for team, folder in sorted(asked) for offer in offers(team, folder, teams))
    return list({offer.team: offer for offer in offered}.values())


def _teams_in(settings: Settings, simulator: Any, named: Sequence[str] = ()) -> dict[str, str]:
    named = [*named, *settings.agents, *settings.frozen, *teams_named(settings.policies.items())]
    return team_names(simulator, named, settings.regroup)


def team_names(simulator: Any, named: Sequence[str], regroup: Regroup) -> dict[str, str]:
    """Each team's name in the controller, and in the simulator."""
    if isinstance(simulator, OwnLoop):
        own = declared_teams(simulator)
        born = {agent.agent_type: agent.agent_type for agent in simulator.agents if agent.max_agents}
        return {team: own[agent_id] for agent_id, team in regrouped(own, regroup).items()} | born
    return teams_of(simulator, set(named), regroup)


def possible_team_names(simulator: Any, regroup: Regroup) -> set[str]:
    """Those of its teams, and of the agents that could play apart."""
    agent_ids = () if isinstance(simulator, OwnLoop) else simulator.teams
    return {*team_names(simulator, (), regroup), *(own for own in agent_ids if isinstance(own, str))}


def teams_named(asked: Asked) -> list[str]:
    """A whole folder names its own teams, so that an agent that learned apart plays apart again."""
    return [name for team, folder in asked for name in ([team] if team else _files(folder))]


def offers(team: str, folder: str, teams: Mapping[str, str]) -> list[Offer]:
    """`teams` has each team's name in the controller, and in the simulator."""
    files, found = _files(folder), []
    takers = [team] if team else list(teams)
    # A lone policy goes to a lone team of any name, such as one that the simulator's own loop names.
    lone = list(files) if len(files) == len(takers) == 1 else []
    for taker in takers:
        if name := next((name for name in (taker, teams.get(taker), *lone) if name in files), None):
            found.append(Offer(taker, parse_agent(read_policy(files[name]).agent)[0], folder, files[name]))
    require(found, f"{folder} holds a policy for {', '.join(files)}, and none for {', '.join(takers)}")
    return found


def require_used(offered: list[Offer], used: Iterable[str]) -> None:
    """`used` are the folders that someone starts from."""
    if unused := {offer.folder for offer in offered} - set(used):
        folder = min(unused)
        held = ", ".join(f"{offer.agent} as {offer.team}" for offer in offered if offer.folder == folder)
        raise UsageError(
            f"no agent here can use {folder}, which was learned by {held}: name that agent with --agent too"
        )


def policy_labels(folders: Collection[str]) -> dict[str, str]:
    """Each folder's name, with as many of the folders above it as tell it from the others."""
    lengths = {folder: 1 + (Path(folder).name == "best") for folder in folders}
    while True:
        labels = {
            folder: Path(*Path(folder).parts[-length:]).as_posix() for folder, length in lengths.items()
        }
        counts = Counter(labels.values())
        if len(counts) == len(labels):
            return labels
        lengths = {folder: length + (counts[labels[folder]] > 1) for folder, length in lengths.items()}


def _files(folder: str) -> dict[str, Path]:
    return RunFolder(Path(folder)).required_policy_files()
