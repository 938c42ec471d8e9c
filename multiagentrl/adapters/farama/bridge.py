"""What the bridges to outside environments have in common."""

import inspect
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium

from multiagentrl.adapters.farama.spaces import actions_in, converter, describe, mask_reader
from multiagentrl.common.errors import UsageError, require
from multiagentrl.common.pictures import Picture
from multiagentrl.common.terms import Actions, AgentId
from multiagentrl.simulators.base import Simulator

Space = gymnasium.Space[Any]


def construct(name: str, make: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    """The environment, or one line that says why there is none."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=DeprecationWarning)
            return make(**options)
    except (gymnasium.error.Error, ImportError, TypeError, ValueError, AssertionError) as error:
        raise UsageError(
            f"cannot make {name}: {inspect.cleandoc(str(error)).partition(chr(10))[0]}"
        ) from error


class Bridge(Simulator):
    learn_games = 2000

    def __init__(self, env: Any, remake: Callable[..., Any]) -> None:
        self.env, self._remake = env, remake

    def set_agents(self, agents: Mapping[AgentId, tuple[str, Space, Space]]) -> None:
        """Takes each agent's team, observation space and action space."""
        self.teams = {agent_id: team for agent_id, (team, _, _) in agents.items()}
        self._convert = {agent_id: converter(space) for agent_id, (_, _, space) in agents.items()}
        self._legal_in = {agent_id: mask_reader(space) for agent_id, (_, _, space) in agents.items()}
        self._team_actions: dict[str, Actions] = {}
        self._narrower: dict[AgentId, Any] = {}  # agents with only some of their team's actions
        for team in dict.fromkeys(self.teams.values()):
            own = {agent_id: agents[agent_id][2] for agent_id in agents if self.teams[agent_id] == team}
            first, *others = own.values()
            self._team_actions[team] = actions_in(first)
            if any(space != first for space in others):
                lists: dict[AgentId, Any] = {agent_id: actions_in(space) for agent_id, space in own.items()}
                is_discrete = all(isinstance(actions, list) for actions in lists.values())
                require(is_discrete, f"the agents of team {team} have different continuous actions")
                self._team_actions[team] = list(dict.fromkeys(a for one in lists.values() for a in one))
                self._narrower |= lists
        has_limit = getattr(getattr(self.env, "spec", None), "max_episode_steps", None)
        self.max_game_steps = math.inf if has_limit else self.max_game_steps * len(agents)
        self.constants = {"state_spaces": {team: describe(space) for team, space, _ in agents.values()}}

    def actions_of(self, team: str) -> Actions:
        return self._team_actions[team]

    def convert(self, actions: Mapping[AgentId, Any]) -> dict[AgentId, Any]:
        return {agent_id: self._convert[agent_id](action) for agent_id, action in actions.items()}

    def legal(self, states: Mapping[Any, Any], infos: Mapping[Any, Any]) -> dict[AgentId, Any]:
        found = dict(self._narrower)
        for agent_id, state in states.items():
            if (actions := self._legal_in[agent_id](state, infos.get(agent_id))) is not None:
                found[agent_id] = actions
        return found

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
