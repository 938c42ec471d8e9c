"""Writes the Open message from the user's settings and the simulator's suggestions."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from multiagentrl.adapters.loop import sides_of
from multiagentrl.adapters.own_loop import OwnLoop
from multiagentrl.common.errors import require
from multiagentrl.launch.policies import Offer, offers, require_used, teams_named
from multiagentrl.launch.settings import Settings
from multiagentrl.launch.simulators import Found
from multiagentrl.messages.requests import OpenMessage
from multiagentrl.simulators.base import Rules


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
    chosen = {
        name: value
        for name in ("learn_games", "learn_steps", "test_games", "seed", "parallel", "record")
        if (value := getattr(settings, name)) is not None
    }
    offered = policy_offers(settings, simulator)
    for offer in offered:
        # The controller says why a policy that was given to a team by name does not suit it.
        if offer.team in settings.policies or offer.suits(settings.agents.get(offer.team)):
            message.policies[offer.team] = offer.data
            message.policy_folders[offer.team] = str(Path(offer.folder).resolve())
    require_used(offered, (offer.folder for offer in offered if offer.team in message.policies))
    return dataclasses.replace(message, **chosen)


def policy_offers(settings: Settings, simulator: Any, named: Sequence[str] = ()) -> list[Offer]:
    """At most one for each team: from the folder that was given to it, or else from the one for all."""
    asked = settings.policies.items()
    teams = team_names(simulator, [*named, *settings.agents, *settings.frozen, *teams_named(asked)])
    offered = (offer for team, folder in sorted(asked) for offer in offers(team, folder, teams))
    return list({offer.team: offer for offer in offered}.values())


def team_names(simulator: Any, named: list[str]) -> dict[str, str]:
    """Each team's name in the controller, and in the simulator."""
    if isinstance(simulator, OwnLoop):
        return {agent.agent_type: agent.agent_type for agent in simulator.agents}
    return {side.name: side.team for side in sides_of(simulator, named)}


def _check_test_games(settings: Settings, rules: Rules) -> None:
    most, asked = rules.max_test_games, settings.test_games
    require(most is None or asked is None or asked <= most, f"there are only {most} test worlds, not {asked}")
