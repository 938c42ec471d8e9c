"""Writes the Open message from the user's settings and the simulator's suggestions."""

import dataclasses
from collections.abc import Collection
from pathlib import Path
from typing import Any

from multiagentrl.adapters.loop import sides_of
from multiagentrl.adapters.own_loop import OwnLoop
from multiagentrl.common.errors import require
from multiagentrl.common.options import parse_agent
from multiagentrl.launch.settings import Settings
from multiagentrl.launch.simulators import Found
from multiagentrl.messages.requests import OpenMessage
from multiagentrl.simulators.base import Rules
from multiagentrl.storage.run_folder import RunFolder, SavedPolicy


def opening(settings: Settings, found: Found, simulator: Any) -> OpenMessage:
    message = OpenMessage(found.label, found.options, settings.agents, settings.frozen, name=settings.name)
    message.share, message.test_games = settings.share, simulator.test_games
    if isinstance(simulator, OwnLoop):
        message.max_parallel = 1
        message.learn_games = None if settings.learn_steps else simulator.learn_games
    else:
        message.game, message.suggested_learn_games = simulator.game, simulator.learn_games
        message.suggested_parallel, message.max_parallel = simulator.parallel, simulator.max_parallel
        _check_test_games(settings, simulator)
    teams = team_names(simulator, [*settings.agents, *settings.policies, *settings.frozen])
    chosen = {
        name: value
        for name in ("learn_games", "learn_steps", "test_games", "seed", "parallel", "record")
        if (value := getattr(settings, name)) is not None
    }
    for team, folder in settings.policies.items():
        for player, data in _policies(Path(folder), team, teams, settings).items():
            if team or player not in settings.policies:
                message.policies[player], message.policy_folders[player] = data, str(Path(folder).resolve())
    return dataclasses.replace(message, **chosen)


def team_names(simulator: Any, named: list[str]) -> dict[str, str]:
    """Each team's name in the controller, and in the simulator."""
    if isinstance(simulator, OwnLoop):
        return {agent.agent_type: agent.agent_type for agent in simulator.agents}
    return {side.name: side.team for side in sides_of(simulator, named)}


def _check_test_games(settings: Settings, rules: Rules) -> None:
    most, asked = rules.max_test_games, settings.test_games
    require(most is None or asked is None or asked <= most, f"there are only {most} test worlds, not {asked}")


def _policies(folder: Path, team: str, teams: dict[str, str], settings: Settings) -> dict[str, bytes]:
    """The files of `folder` that `team` starts from; with no team, each team that has one there."""
    files = RunFolder(folder).policy_files()
    require(files, f"{folder} holds no saved policy: give the folder of a run in which an agent learned")
    held = f"{folder} holds a policy for {', '.join(files)}"
    if team:
        name = _first_of(files, team, teams.get(team), *(files if len(files) == 1 else ()))
        require(name is not None, f"{held}, and none for {team}")
        return {team: _read(files[str(name)])[0]}
    policies = {}
    for player, original in teams.items():
        if (name := _first_of(files, player, original)) is not None:
            data, owner = _read(files[name])
            asked = settings.agents.get(player)
            if asked is None or parse_agent(asked)[0] == owner:
                policies[player] = data
            else:
                held += f"; {owner} learned it, and {asked} was asked to play {player}"
    if not policies and len(files) == len(teams) == 1:  # such as a team that the simulator's own loop names
        return _policies(folder, next(iter(teams)), teams, settings)
    require(policies, f"{held}, which no team here can use")
    return policies


def _first_of(known: Collection[str], *names: str | None) -> str | None:
    return next((name for name in names if name in known), None)


def _read(file: Path) -> tuple[bytes, str]:
    data = file.read_bytes()
    return data, parse_agent(SavedPolicy.read(data, file).agent)[0]
