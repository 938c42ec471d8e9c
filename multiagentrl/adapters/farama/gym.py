"""`gym:ID`: a Gymnasium environment for one agent or for a team, or its own array version."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from itertools import compress, count
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode

from multiagentrl.adapters.farama.bridge import Bridge, Maker, figures_in, is_figure_name, outcome_in
from multiagentrl.adapters.farama.spaces import actions_in, as_constants, converter, plain
from multiagentrl.adapters.loop import Games, Loop, Tick
from multiagentrl.adapters.simulator_games import rewards_message, states_message
from multiagentrl.common.errors import SimulatorError, require
from multiagentrl.common.loading import import_source
from multiagentrl.common.pictures import Picture
from multiagentrl.common.terms import AgentId, Array
from multiagentrl.messages.requests import InfosMessage
from multiagentrl.messages.spaces import write_actions
from multiagentrl.simulators.base import Game, Rules, Step
from multiagentrl.simulators.batch import BatchSimulator, BatchStep

TEAM = "agent"


def five_values(result: Any) -> Any:
    if len(result) != 5:
        raise SimulatorError(
            f"the environment's step returned {len(result)} values, and Gymnasium's interface has five: the "
            "observation, reward, terminated, truncated and info. Shimmy wraps environments of the old Gym"
        )
    return result


class GymGames(Games):
    """Its columns have a row for each game in flight, oldest first."""

    def __init__(self, loop: Loop[Bridge], capacity: int) -> None:
        self._loop, self._group, rules = loop, loop.roster.places[0][0], loop.simulator
        self._convert, self._legal_in = rules.converters[0], rules.mask_readers[0]
        self._is_nested = rules.is_nested
        self._bridges: dict[int, Bridge] = {}  # by slot
        self._columns: list[list[Any]] = [[] for _ in range(6)]
        self._slots, self._games, self._envs, self._states, self._rewards, self._infos = self._columns

    def reset(self, slots: list[int], games: list[int], seeds: list[int]) -> Tick:
        for slot, game, seed in zip(slots, games, seeds, strict=True):
            bridge = self._bridges[slot] = self._bridges.get(slot) or self._loop.new_simulator()
            try:
                state, info = bridge.env.reset(seed=seed)
            except Exception as error:
                error.add_note(f"in reset of {self._loop.phase} game {game}")
                raise
            for column, value in zip(self._columns, (slot, game, bridge.env, state, 0.0, info), strict=True):
                column.append(value)
        return Tick(games)

    def observe(self) -> list[Any]:
        return [self._states_message(True, self._games, self._states, self._infos, self._rewards)]

    def step(self, actions: list[Any]) -> Tick | None:
        results = []
        try:
            for env, action in zip(self._envs, map(self._convert, actions[0]), strict=True):
                results.append(env.step(action))
        except Exception as error:
            if "(expected 5, got 4)" in str(error):  # one of Gymnasium's wrappers has met it first
                five_values(range(4))
            row = len(results)
            error.add_note(
                f"in {self._loop.phase} game {self._games[row]}, executing {actions[0][row]!r:.200}"
            )
            raise
        self._states[:], self._rewards[:], terminated, truncated, self._infos[:] = five_values(
            list(zip(*results, strict=True))
        )
        if not (any(terminated) or any(truncated)):
            return None
        rows = list(compress(count(), map(any, zip(terminated, truncated, strict=True))))
        slots, games, _, states, rewards, infos = self._take(rows)
        return Tick(
            infos=_figures_messages(games, infos),
            rewards=[rewards_message(self._group, games, [0] * len(rows), rewards)],
            final_states=[self._states_message(False, games, states, infos, None)],
            ended=slots,
            truncated=[not terminated[row] for row in rows],
            outcomes=[outcome_in(info).code for info in infos],
        )

    def _take(self, rows: list[int]) -> list[list[Any]]:
        """Take these rows out of every column."""
        return [[column.pop(row) for row in reversed(rows)][::-1] for column in self._columns]

    def _states_message(
        self, is_due: bool, games: list[int], states: list[Any], infos: list[Any], rewards: Any
    ) -> Any:
        states = list(map(plain, states)) if self._is_nested else states
        may_have_masks = self._is_nested or any(infos)
        legal = list(map(write_actions, map(self._legal_in, states, infos))) if may_have_masks else None
        return states_message(self._group, is_due, games, [0] * len(games), states, legal, rewards)

    def abandon(self, slots: list[int]) -> Tick:
        _, games, _, _, rewards, infos = self._take(sorted(map(self._slots.index, slots)))
        paid = rewards_message(self._group, games, [0] * len(games), rewards)
        return Tick(infos=_figures_messages(games, infos), rewards=[paid])

    def picture(self, slot: int) -> Picture | None:
        return self._bridges[slot].picture()


def _figures_messages(games: list[int], infos: list[Any]) -> list[InfosMessage]:
    rows = list(map(figures_in, infos)) if any(infos) else []
    names = dict.fromkeys(name for row in rows for name in row)
    figures = {name: [row.get(name, math.nan) for row in rows] for name in names}  # NaN is not kept
    return [InfosMessage(games, figures=figures)] if figures else []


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
