"""`gym:ID`: a Gymnasium environment, for one agent or for a tuple of them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from multiagentrl.adapters.farama.bridge import Bridge
from multiagentrl.adapters.farama.gym_games import GymGames, five_values
from multiagentrl.adapters.farama.gym_vector import GymVector
from multiagentrl.adapters.farama.infos import figures_in, outcome_in
from multiagentrl.adapters.farama.making import Maker
from multiagentrl.adapters.farama.observations import plain
from multiagentrl.common.errors import SimulatorError
from multiagentrl.common.loading import import_source
from multiagentrl.common.terms import AgentId
from multiagentrl.simulators.base import Game, Rules, Step

TEAM = "agent"


def make_simulator(name: str, /, vector: bool = False, **options: Any) -> Rules:
    source, _, env_id = name.rpartition(":")
    modules = [import_source(source)] if source else []  # it may register the environment
    if vector:
        return GymVector(env_id, options)
    factory = getattr(modules[0], env_id, None) if modules else None
    is_registered = any(spec.name == env_id for spec in gymnasium.registry.values())
    spec = EnvSpec(env_id, factory) if callable(factory) and not is_registered else env_id
    # Gymnasium's checker takes a tuple of rewards for a mistake.
    options = {"disable_env_checker": True} | options
    make = Maker(f"gym:{env_id}", partial(gymnasium.make, spec), options, [*modules, gymnasium.wrappers])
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


class _Gym(Bridge):
    allow_illegal = True  # an environment has its own rule for a masked or out-of-bounds action

    def reset(self, game: Game) -> Step:
        observed, self._info = self.env.reset(seed=game.seed)
        return self._observe(observed)

    def step(self, actions: Mapping[AgentId, Any]) -> Step:
        observed, rewards, *flags, self._info = five_values(self.env.step(self._join(self.convert(actions))))
        step = self._observe(observed)
        step.rewards = self._split(rewards)
        step.terminated, step.truncated = (
            flag if type(flag) is bool else bool(np.all(flag)) for flag in flags
        )
        if (step.terminated or step.truncated) and isinstance(self._info, dict):
            step.outcomes, step.figures = dict.fromkeys(self.teams, outcome_in(self._info)), self.figures()
        return step

    def figures(self) -> dict[str, float]:
        return figures_in(self._info)

    def _observe(self, observed: Any) -> Step:
        states = {agent_id: plain(own) for agent_id, own in self._split(observed).items()}
        return Step(states, None, self.legal(states, self._each_info()))

    def _split(self, values: Any) -> dict[int, Any]:
        return {0: values}

    def _join(self, actions: Mapping[AgentId, Any]) -> Any:
        return actions[0]

    def _each_info(self) -> dict[int, Any]:
        return {0: self._info}


class GymAgent(_Gym):
    tick_source = GymGames  # so only trial games go through `reset` and `step`

    def __init__(self, env: Any, remake: Callable[..., Any]) -> None:
        super().__init__(env, remake)
        self.set_agents({0: (TEAM, env.observation_space, env.action_space)})


class GymTeam(_Gym):
    def __init__(self, env: Any, remake: Callable[..., Any]) -> None:
        super().__init__(env, remake)
        pairs = enumerate(zip(env.observation_space, env.action_space, strict=True))
        self.set_agents({number: (TEAM, observed, acted) for number, (observed, acted) in pairs})

    def _split(self, values: Any) -> dict[int, Any]:
        return dict(enumerate(values))

    def _join(self, actions: Mapping[AgentId, Any]) -> Any:
        return tuple(map(actions.get, self.teams))

    def _each_info(self) -> dict[int, Any]:
        masks = self._info.get("action_mask") if type(self._info) is dict else None
        if masks is None:
            return {}
        if len(masks) != len(self.teams) or np.isscalar(masks[0]):
            raise SimulatorError(f"a team's action_mask must hold one for each agent, not {masks!r:.100}")
        return {number: {"action_mask": mask} for number, mask in enumerate(masks)}
