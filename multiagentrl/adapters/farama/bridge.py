"""What the bridges to outside environments have in common."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from multiagentrl.adapters.farama.actions import Space, actions_in, converter
from multiagentrl.adapters.farama.masks import MaskReader
from multiagentrl.adapters.farama.observations import FLAT_SPACES, describe
from multiagentrl.adapters.farama.plain_spaces import as_constants
from multiagentrl.adapters.random_play import play_randomly
from multiagentrl.adapters.simulator_games import SimulatorGames
from multiagentrl.adapters.tick import Games, Tick
from multiagentrl.common.errors import UsageError
from multiagentrl.common.pictures import Picture
from multiagentrl.common.spaces import Spaces
from multiagentrl.common.terms import AgentId, Phase
from multiagentrl.simulators.base import Game, Simulator

_TRIAL_STEPS = 2  # and one for each agent, which may take turns


class BridgeGames(SimulatorGames):
    def abandon(self, slots: list[int]) -> Tick:
        """Reading the infos at every step would be slow, so a bridge gives its figures only at an ending."""
        for slot in slots:
            bridge: Any = self._simulators[slot]
            self._games[slot].figures.update(bridge.figures())
        return super().abandon(slots)


class Bridge(Simulator):
    learn_games = 2000
    tick_source: Callable[[Any, int], Games] = BridgeGames

    def __init__(self, env: Any, remake: Callable[..., Any]) -> None:
        self.env, self._remake = env, remake
        self._tied_spaces: list[Space] | None = None

    def set_agents(self, agents: Mapping[AgentId, tuple[str, Space, Space]]) -> None:
        """Takes each agent's team, observation space and action space."""
        self.teams = {agent_id: team for agent_id, (team, _, _) in agents.items()}
        self._spaces = {agent_id: (observed, acted) for agent_id, (_, observed, acted) in agents.items()}
        self.constants = as_constants({agent_id: acted for agent_id, (_, acted) in self._spaces.items()})
        self.converters = {agent_id: converter(acted) for agent_id, (_, acted) in self._spaces.items()}
        self.mask_readers = {agent_id: MaskReader(acted) for agent_id, (_, acted) in self._spaces.items()}
        self.is_nested = not all(isinstance(observed, FLAT_SPACES) for observed, _ in self._spaces.values())
        has_limit = getattr(getattr(self.env, "spec", None), "max_episode_steps", None)
        self.max_game_steps = math.inf if has_limit else self.max_game_steps * len(agents)

    @abstractmethod
    def figures(self) -> dict[str, float]:
        """The plain numbers in this game's last info."""

    def spaces_of(self, agent_id: AgentId) -> Spaces:
        observed, acted = self._spaces[agent_id]
        reader = self.mask_readers[agent_id]
        is_listed = reader.has_combinations and acted in self._masked_by_combination()
        return Spaces(describe(observed), reader.every_action if is_listed else actions_in(acted))

    def _masked_by_combination(self) -> list[Space]:
        """The action spaces whose parts a mask ties together, as the start of a trial game shows."""
        if self._tied_spaces is None:
            self._tied_spaces = []
            for step in play_randomly(self, Game(Phase.LEARN, 0, 0), _TRIAL_STEPS + len(self.teams)):
                for agent_id, legal in (step.legal_actions or {}).items():
                    if type(legal) is list and self._spaces[agent_id][1] not in self._tied_spaces:
                        self._tied_spaces.append(self._spaces[agent_id][1])
        return self._tied_spaces

    def convert(self, actions: Mapping[AgentId, Any]) -> dict[AgentId, Any]:
        return {agent_id: self.converters[agent_id](action) for agent_id, action in actions.items()}

    def legal(self, states: Mapping[Any, Any], infos: Mapping[Any, Any]) -> dict[AgentId, Any]:
        found = {own: self.mask_readers[own](state, infos.get(own)) for own, state in states.items()}
        return {agent_id: actions for agent_id, actions in found.items() if actions is not None}

    def prepare_pictures(self) -> None:
        modes = [mode for mode in ("rgb_array", "ansi") if mode in self.env.metadata.get("render_modes", ())]
        if modes and self._render_mode is None:
            self.env.close()
            try:
                self.env = self._remake(render_mode=modes[0])
            except UsageError:  # a factory function need not take a render mode
                self.env = self._remake()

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
