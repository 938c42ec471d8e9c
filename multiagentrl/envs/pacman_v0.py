"""Pac-Man as a turn-based PettingZoo environment.

The ghosts choose one after another and then move together, as they do in a controller.
"""

from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv
from pettingzoo.utils.wrappers import AssertOutOfBoundsWrapper, OrderEnforcingWrapper

from multiagentrl.common.pictures import as_text
from multiagentrl.simulators.pacman import PacMan

_SLOT = np.zeros(1, np.intp)


def env(**options: Any) -> Any:
    return OrderEnforcingWrapper(AssertOutOfBoundsWrapper(PacManEnv(**options)))


class PacManEnv(AECEnv):  # type: ignore[misc]
    metadata = {"name": "pacman_v0", "render_modes": ["ansi"], "is_parallelizable": False}

    def __init__(self, render_mode: str | None = None, **options: Any) -> None:
        self.simulator, self.render_mode = PacMan(**options), render_mode
        self.simulator.allocate(1)
        self.possible_agents = [f"{team}_{number}" for number, team in self.simulator.teams.items()]
        self._rng = np.random.default_rng()
        self.reset()
        size, action_count = (
            len(self.observe(self.agent_selection)["observation"]),
            len(self.simulator.actions),
        )
        self.action_spaces = {name: spaces.Discrete(action_count) for name in self.possible_agents}
        self.observation_spaces = {
            name: spaces.Dict(
                observation=spaces.Box(-(2.0**31), 2.0**31, (size,), np.float32),
                action_mask=spaces.Box(0, 1, (action_count,), np.int8),
            )
            for name in self.possible_agents
        }

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self.simulator.reset(_SLOT, self._rng.integers(2**31, size=1))
        self.agents = self.possible_agents[:]
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0.0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos: dict[str, Any] = {name: {} for name in self.agents}
        self._start_tick()

    def _start_tick(self) -> None:
        self._actions = np.zeros((1, len(self.possible_agents)), np.intp)
        self._undecided = np.flatnonzero(self.simulator.due(_SLOT)[0]).tolist()
        self.agent_selection = self.possible_agents[self._undecided[0]]

    def observe(self, agent: str) -> dict[str, Any]:
        """The state's fields in a row, with a flag for each cell's food."""
        number = self.possible_agents.index(agent)
        [state], [legal] = self.simulator.observe(self.simulator.teams[number], _SLOT, np.array([number]))
        fields = (
            np.unpackbits(state[n], bitorder="little") if n == "food" else state[n] for n in state.dtype.names
        )
        observation = np.concatenate(list(map(np.ravel, fields))).astype(np.float32)
        return {"observation": observation, "action_mask": legal.astype(np.int8)}

    def step(self, action: int) -> None:
        if self.terminations[self.agent_selection] or self.truncations[self.agent_selection]:
            self._was_dead_step(action)
            return
        self._cumulative_rewards[self.agent_selection] = 0.0
        self._actions[0, self._undecided.pop(0)] = action
        self._clear_rewards()
        if self._undecided:
            self.agent_selection = self.possible_agents[self._undecided[0]]
            return
        step = self.simulator.step(_SLOT, self._actions)
        self.rewards = dict(zip(self.agents, step.rewards[0].tolist(), strict=True))
        self.terminations = dict.fromkeys(self.agents, bool(step.terminated[0]))
        self.truncations = dict.fromkeys(self.agents, bool(step.truncated[0]))
        self._accumulate_rewards()
        self._start_tick()

    def render(self) -> str | None:
        return as_text(self.simulator.picture(0).plain()) if self.render_mode == "ansi" else None

    def close(self) -> None:
        self.simulator.close()
