"""Wumpus World and Vacuum World as Gymnasium environments. An action is a place in the game's list."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from multiagentrl.common.pictures import as_text
from multiagentrl.common.terms import Outcome, Phase
from multiagentrl.simulators.base import Game, Step
from multiagentrl.simulators.vacuum import VacuumWorld
from multiagentrl.simulators.wumpus import WumpusWorld

Observation = dict[str, Any]


class _SoloEnv(gymnasium.Env[Observation, Any]):
    metadata = {"render_modes": ["ansi"], "render_fps": 8}

    def __init__(self, simulator: WumpusWorld | VacuumWorld, render_mode: str | None) -> None:
        self.simulator, self.render_mode = simulator, render_mode
        self.action_space = spaces.Discrete(len(simulator.actions))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        # With a file of worlds, each game draws one of them.
        number = int(self.np_random.integers(self.simulator.max_test_games or 1))
        game = Game(Phase.TEST, number, int(self.np_random.integers(2**31)))
        return self._observe(self.simulator.reset(game)), {}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise ValueError(f"{action!r} is not a place in {self.simulator.actions}")
        step = self.simulator.step({0: self.simulator.actions[action]})
        info = {"is_success": step.outcomes[0] is Outcome.WON} if step.outcomes else {}
        reward = float(step.rewards[0]) if step.rewards else 0.0
        return self._observe(step), reward, bool(step.terminated), bool(step.truncated), info

    def _observe(self, step: Step) -> Observation:
        return {name: _as_numbers(value) for name, value in step.states[0].items()}

    def render(self) -> Any:
        return as_text(self.simulator.picture().plain()) if self.render_mode == "ansi" else None


def _as_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return np.array(list(value.values()), np.int8)
    return np.array(value) if isinstance(value, tuple) else int(value)


class WumpusEnv(_SoloEnv):
    def __init__(self, render_mode: str | None = None, **options: Any) -> None:
        super().__init__(WumpusWorld(**options), render_mode)
        percepts = ("stench", "breeze", "glitter", "bump", "scream")
        self.observation_space = spaces.Dict({name: spaces.Discrete(2) for name in percepts})


class VacuumEnv(_SoloEnv):
    def __init__(self, render_mode: str | None = None, **options: Any) -> None:
        super().__init__(world := VacuumWorld(**options), render_mode)
        self.observation_space = spaces.Dict(
            position=spaces.MultiDiscrete([world.width, world.height]),
            dirty=spaces.Discrete(2),
            walls=spaces.MultiBinary(4),
            bumped=spaces.Discrete(2),
        )
