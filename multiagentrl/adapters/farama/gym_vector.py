"""`gym:ID --set vector=true`: an environment's own array version."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from multiagentrl.adapters.farama.actions import actions_in, converter
from multiagentrl.adapters.farama.infos import is_figure_name
from multiagentrl.adapters.farama.making import Maker
from multiagentrl.adapters.farama.plain_spaces import as_constants
from multiagentrl.common.errors import require
from multiagentrl.common.terms import Array
from multiagentrl.simulators.batch import BatchSimulator, BatchStep


class GymVector(BatchSimulator):
    """The environment resets a finished slot in its next step, so a new game waits out that step."""

    allow_illegal = True
    learn_games = 2000
    parallel = 8192
    _has_abandoned = False

    def __init__(self, env_id: str, options: Mapping[str, Any]) -> None:
        make = partial(gymnasium.make_vec, env_id, vectorization_mode="vector_entry_point")
        self._make = Maker(f"gym:{env_id} as a vector", make, options, [gymnasium.wrappers.vector])
        self._env = env = self._make(num_envs=1)
        observed, self._acted = env.single_observation_space, env.single_action_space
        require(
            isinstance(observed, spaces.Box)
            and isinstance(self._acted, spaces.Box | spaces.Discrete)
            and env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP) is AutoresetMode.NEXT_STEP,
            "vector=true needs Box observations, Box or Discrete actions, and resets on the next step",
        )
        self.actions, self.constants = actions_in(self._acted), as_constants({0: self._acted})
        self._convert = converter(self._acted) if isinstance(self._acted, spaces.Box) else np.asarray
        self._dtype = np.dtype((observed.dtype, observed.shape))

    def state_dtype(self, team: str) -> np.dtype[Any]:
        return self._dtype

    def allocate(self, slots: int) -> None:
        self._env.close()
        self._env = self._make(num_envs=slots)
        self._actions = np.zeros((slots, *self._acted.shape), self._acted.dtype)
        self._is_in_game = np.zeros(slots, bool)

    def reset(self, slots: Array, seeds: Array) -> None:
        if not self._is_in_game.any():  # one generator serves all slots, so they are seeded together
            self._states, _ = self._env.reset(seed=int(seeds[0]))
            self._is_waiting = np.zeros_like(self._is_in_game)
        else:
            require(
                not self._has_abandoned,
                "vector=true cannot restart one game: --set max_episode_steps=N instead",
            )
        self._is_in_game[slots], self._has_abandoned = True, False

    def due(self, slots: Array) -> Array:
        return ~self._is_waiting[slots, None]

    def observe(self, team: str, slots: Array, agents: Array) -> tuple[Array, None]:
        return np.asarray(self._states, self._dtype.base).take(slots, axis=0), None

    def step(self, slots: Array, actions: Array) -> BatchStep:
        chosen: Any = slice(None) if len(slots) == len(self._actions) else slots
        self._actions[chosen] = self._convert(actions[:, 0])
        start = getattr(self._acted, "start", False)
        self._states, rewards, terminated, truncated, info = self._env.step(self._actions + start)
        self._is_waiting = terminated | truncated
        self._is_in_game &= ~self._is_waiting
        figures = {
            name: np.where(info.get(f"_{name}", True), values, np.nan)[chosen]  # `_name` says who has one
            for name, values in info.items()
            if is_figure_name(name) and _is_number_column(values)
        }
        return BatchStep(rewards[chosen], terminated[chosen], truncated[chosen], figures=figures or None)

    def abandon(self, slots: Array) -> None:
        self._is_in_game[slots] = False
        self._has_abandoned = True

    def close(self) -> None:
        self._env.close()


def _is_number_column(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "iuf"
