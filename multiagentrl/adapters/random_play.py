"""Plays a `Simulator` at random with no controller, to find out what it is like."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from multiagentrl.common.terms import Box, Parts
from multiagentrl.messages.schema import as_list
from multiagentrl.simulators.base import Game, Simulator, Step


def play_randomly(simulator: Simulator, game: Game, max_steps: int) -> Iterator[Step]:
    """Each step of one game, or of its start. The actions follow from the game's seed."""
    rng, step = np.random.default_rng(game.seed), simulator.reset(game)
    for _ in range(max_steps):
        yield step
        terminated, truncated = step.named("terminated"), step.named("truncated")
        if terminated is None or truncated is None:
            return
        due = [
            agent_id for agent_id in step.states if agent_id not in terminated and agent_id not in truncated
        ]
        if not due and (isinstance(step.terminated, dict) or isinstance(step.truncated, dict)):
            return
        legal = step.legal_actions or {}
        choices = {own: legal[own] if own in legal else _actions_of(simulator, own) for own in due}
        step = simulator.step({own: _any_of(actions, rng) for own, actions in choices.items()})


def _actions_of(simulator: Simulator, agent_id: Any) -> Any:
    if agent_id in simulator.teams:
        return simulator.spaces_of(agent_id).actions
    return simulator.actions_of(simulator.team_of(agent_id))


def _any_of(actions: Any, rng: np.random.Generator) -> Any:
    if isinstance(actions, Parts):
        return [_any_of(part, rng) for part in actions.parts]
    if isinstance(actions, Box):
        return np.clip(rng.uniform(-1, 1, actions.low.shape), actions.low, actions.high)
    listed = as_list(() if actions is None else actions)
    return listed[rng.integers(len(listed))] if listed else None
