"""What the bridges to outside environments have in common."""

import inspect
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
from gymnasium.spaces import Dict, Tuple

from multiagentrl.adapters.farama.spaces import actions_in, converter, describe, mask_reader
from multiagentrl.common.errors import UsageError
from multiagentrl.common.pictures import Picture
from multiagentrl.common.spaces import Spaces
from multiagentrl.common.terms import AgentId
from multiagentrl.simulators.base import Rules

Space = gymnasium.Space[Any]


def construct(name: str, make: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    """The environment, or one line that says why there is none."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=DeprecationWarning)
            return make(**options)
    except (gymnasium.error.Error, ImportError, TypeError, ValueError, AssertionError) as error:
        reason = inspect.cleandoc(str(error)).partition("\n")[0] or type(error).__name__
        raise UsageError(f"cannot make {name}: {reason}") from error


class Bridge(Rules):
    learn_games = 2000

    def __init__(self, env: Any, remake: Callable[..., Any]) -> None:
        self.env, self._remake = env, remake

    def set_agents(self, agents: Mapping[AgentId, tuple[str, Space, Space]]) -> None:
        """Takes each agent's team, observation space and action space."""
        self.teams = {agent_id: team for agent_id, (team, _, _) in agents.items()}
        self._spaces = {agent_id: (observed, acted) for agent_id, (_, observed, acted) in agents.items()}
        self.converters = {agent_id: converter(acted) for agent_id, (_, acted) in self._spaces.items()}
        self.mask_readers = {agent_id: mask_reader(acted) for agent_id, (_, acted) in self._spaces.items()}
        self.is_nested = any(isinstance(observed, Dict | Tuple) for observed, _ in self._spaces.values())
        has_limit = getattr(getattr(self.env, "spec", None), "max_episode_steps", None)
        self.max_game_steps = math.inf if has_limit else self.max_game_steps * len(agents)

    def spaces_of(self, agent_id: AgentId) -> Spaces:
        observed, acted = self._spaces[agent_id]
        return Spaces(describe(observed), actions_in(acted))

    def convert(self, actions: Mapping[AgentId, Any]) -> dict[AgentId, Any]:
        return {agent_id: self.converters[agent_id](action) for agent_id, action in actions.items()}

    def legal(self, states: Mapping[Any, Any], infos: Mapping[Any, Any]) -> dict[AgentId, Any]:
        found = {own: self.mask_readers[own](state, infos.get(own)) for own, state in states.items()}
        return {agent_id: actions for agent_id, actions in found.items() if actions is not None}

    def prepare_pictures(self) -> None:
        modes = [mode for mode in ("rgb_array", "ansi") if mode in self.env.metadata.get("render_modes", ())]
        if modes and self._render_mode is None:
            self.env.close()
            self.env = self._remake(render_mode=modes[0])

    def picture(self) -> Picture | None:
        try:
            return self.env.render() if self._render_mode in ("rgb_array", "ansi") else None
        except NotImplementedError:  # it lists a mode that it cannot draw
            return None

    @property
    def _render_mode(self) -> str | None:
        return getattr(self.env.unwrapped, "render_mode", None)

    def close(self) -> None:
        self.env.close()
