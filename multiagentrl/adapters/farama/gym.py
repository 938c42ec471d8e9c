"""`gym:ID`: a Gymnasium environment, for one agent or for a tuple of them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from multiagentrl.adapters.farama.bridge import Bridge, construct
from multiagentrl.adapters.farama.gym_games import GymGames, five_values
from multiagentrl.adapters.farama.gym_vector import GymVector
from multiagentrl.adapters.farama.spaces import outcome_in, plain
from multiagentrl.common.errors import SimulatorError
from multiagentrl.common.loading import import_source
from multiagentrl.common.terms import AgentId
from multiagentrl.simulators.base import Game, Rules, Simulator, Step

TEAM = "agent"


def make_simulator(name: str, /, vector: bool = False, **options: Any) -> Rules:
    source, _, env_id = name.rpartition(":")
    if source:
        import_source(source)  # it registers the environment
    if vector:
        return GymVector(env_id, options)

    def make(**more: Any) -> Any:
        # Gymnasium's checker takes a tuple of rewards for a mistake.
        settings = {"disable_env_checker": True} | options | more
        return construct(f"gym:{env_id}", partial(gymnasium.make, env_id), settings)

    env = make()
    return GymTeam(env, make) if _is_for_many(env) else GymAgent(env, make)


def _is_for_many(env: Any) -> bool:
    """Whether observations, actions and rewards are tuples with an item for each agent."""
    observed, acted = env.observation_space, env.action_space
    if not (
        isinstance(observed, spaces.Tuple) and isinstance(acted, spaces.Tuple) and len(observed) == len(acted)
    ):
        return False
    env.reset(seed=0)
    acted.seed(0)
    return bool(np.shape(five_values(env.step(acted.sample()))[1]) == (len(acted),))  # only the reward tells


class GymAgent(Bridge):
    allow_illegal = True  # an environment has its own rule for a masked or out-of-bounds action
    tick_source = GymGames

    def __init__(self, env: Any, remake: Callable[..., Any]) -> None:
        super().__init__(env, remake)
        self.set_agents({0: (TEAM, env.observation_space, env.action_space)})


class GymTeam(Bridge, Simulator):
    allow_illegal = True

    def __init__(self, env: Any, remake: Callable[..., Any]) -> None:
        super().__init__(env, remake)
        pairs = enumerate(zip(env.observation_space, env.action_space, strict=True))
        self.set_agents({number: (TEAM, observed, acted) for number, (observed, acted) in pairs})

    def reset(self, game: Game) -> Step:
        observed, info = self.env.reset(seed=game.seed)
        states = dict(enumerate(map(plain, observed)))
        return Step(states, None, self.legal(states, self._each_info(info)))

    def step(self, actions: Mapping[AgentId, Any]) -> Step:
        converted = self.convert(actions)
        observed, rewards, terminated, truncated, info = five_values(
            self.env.step(tuple(map(converted.get, self.teams)))
        )
        states = dict(enumerate(map(plain, observed)))
        ended, cut = (flag if type(flag) is bool else bool(np.all(flag)) for flag in (terminated, truncated))
        legal = self.legal(states, self._each_info(info))
        outcomes = dict.fromkeys(states, outcome_in(info)) if type(info) is dict else None
        return Step(states, dict(enumerate(rewards)), legal, ended, cut, outcomes)

    def _each_info(self, info: Any) -> dict[int, Any]:
        masks = info.get("action_mask") if type(info) is dict else None
        if masks is None:
            return {}
        if len(masks) != len(self.teams) or np.isscalar(masks[0]):
            raise SimulatorError(f"a team's action_mask must hold one for each agent, not {masks!r:.100}")
        return {number: {"action_mask": mask} for number, mask in enumerate(masks)}
