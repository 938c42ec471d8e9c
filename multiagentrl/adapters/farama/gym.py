"""`gym:ID`: a Gymnasium environment for one agent or for a team, or its own array version."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import compress, count
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode

from multiagentrl.adapters.farama.bridge import (
    AgentSpaces,
    Bridge,
    Maker,
    call,
    entries,
    figures_in,
    layers,
    name_old_interface,
    old_interface,
    outcome_in,
    reset,
    world_in,
)
from multiagentrl.adapters.farama.spaces import FLAT_SPACES, actions_in, as_constants, converter, plain
from multiagentrl.adapters.loop import Games, Loop, Tick, close_all
from multiagentrl.adapters.simulator_games import figures_messages, needed, rewards_message, states_message
from multiagentrl.common.errors import SimulatorError, require
from multiagentrl.common.loading import import_source
from multiagentrl.common.pictures import Picture
from multiagentrl.common.terms import AgentId, Array
from multiagentrl.messages.requests import InfosMessage
from multiagentrl.messages.spaces import write_actions
from multiagentrl.simulators.base import Game, Rules, Step
from multiagentrl.simulators.batch import BatchSimulator, BatchStep

TEAM = "agent"
_STEPS_TO_FIND_MASKS = 4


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
    """Whether observations, actions and rewards have an item for each agent."""
    observed, acted = env.observation_space, env.action_space
    if isinstance(observed, list | tuple) or isinstance(acted, list | tuple):
        require(
            isinstance(observed, Sequence) and isinstance(acted, Sequence) and len(observed) == len(acted),
            "where spaces are in lists, each agent needs both an observation space and an action space",
        )
        return True
    if not (
        isinstance(observed, spaces.Tuple) and isinstance(acted, spaces.Tuple) and len(observed) == len(acted)
    ):
        return False
    reset(env, 0)
    acted.seed(0)
    return bool(np.shape(call(env.step, 5, acted.sample())[1]) == (len(acted),))  # only the reward tells


def _mask_method(env: Any) -> Callable[[], Any] | None:
    """`action_masks()`, as Stable-Baselines3 has it."""
    return next(filter(callable, (getattr(layer, "action_masks", None) for layer in layers(env))), None)


class _Gym(Bridge):
    allow_illegal = True  # an environment has its own rule for a masked or out-of-bounds action

    def __init__(self, env: Any, remake: Callable[..., Any], agents: list[AgentSpaces]) -> None:
        super().__init__(env, remake, dict(enumerate(agents)))
        self.teams = dict.fromkeys(self.agents, TEAM)
        if any(own.masks.has_combinations for own in agents):
            self.look_ahead(_STEPS_TO_FIND_MASKS)

    def _use(self, env: Any) -> None:
        self.env, self.action_masks = env, _mask_method(env)

    def reset(self, game: Game) -> Step:
        observed, self._info = reset(self.env, game.seed)
        step = self._observe(observed, is_terminated=False)
        step.world = world_in(self.last_infos())
        return step

    def step(self, actions: Mapping[AgentId, Any]) -> Step:
        observed, rewards, *flags, self._info = call(self.env.step, 5, self._join(self.convert(actions)))
        terminated, truncated = (flag if type(flag) is bool else bool(np.all(flag)) for flag in flags)
        step = self._observe(observed, terminated)
        step.rewards, step.terminated, step.truncated = self._split("rewards", rewards), terminated, truncated
        if terminated or truncated:
            step.outcomes, step.figures = dict.fromkeys(self.teams, outcome_in(self._info)), self.figures()
        return step

    def last_infos(self) -> Iterable[Any]:
        return self._info if isinstance(self._info, list | tuple) else [self._info]

    def _observe(self, observed: Any, is_terminated: bool) -> Step:
        states = {agent_id: plain(own) for agent_id, own in self._split("observations", observed).items()}
        in_info = self._masks(self._info.get("action_mask") if type(self._info) is dict else None)
        legal: dict[AgentId, Any] = {
            own: self.agents[own].masks(state, {"action_mask": in_info.get(own)})
            for own, state in states.items()
        }
        if self.action_masks and not is_terminated and all(own is None for own in legal.values()):
            masks = self._masks(self.action_masks()).items()
            legal = {own: self.agents[own].masks.read(mask, is_by_part=True) for own, mask in masks}
        return Step(states, None, {own: actions for own, actions in legal.items() if actions is not None})

    def _masks(self, masks: Any) -> dict[AgentId, Any]:
        return {0: masks}

    def _split(self, name: str, values: Any) -> dict[AgentId, Any]:
        return {0: values}

    def _join(self, actions: Mapping[AgentId, Any]) -> Any:
        return actions[0]


class GymTeam(_Gym):
    def __init__(self, env: Any, remake: Callable[..., Any]) -> None:
        self._sequence = list if isinstance(env.action_space, list) else tuple
        super().__init__(env, remake, list(map(AgentSpaces, env.observation_space, env.action_space)))

    def _masks(self, masks: Any) -> dict[AgentId, Any]:
        if masks is not None and (len(masks) != len(self.teams) or np.isscalar(masks[0])):
            raise SimulatorError(f"a team's action_mask must hold one for each agent, not {masks!r:.100}")
        return {} if masks is None else dict(enumerate(masks))

    def _split(self, name: str, values: Any) -> dict[AgentId, Any]:
        if name == "rewards" and np.isscalar(values):
            return dict.fromkeys(self.teams, values)
        if len(values) != len(self.teams):
            raise SimulatorError(f"a team's {name} must hold one for each agent, not {values!r:.100}")
        return dict(enumerate(values))

    def _join(self, actions: Mapping[AgentId, Any]) -> Any:
        return self._sequence(map(actions.get, self.teams))


class GymGames(Games):
    """Ticks from environments for one agent. A `Step` for each game would add a third to a cheap one's cost.

    Its columns have a row for each game in flight, oldest first.
    """

    def __init__(self, loop: Loop[_Gym], capacity: int) -> None:
        self._loop, self._group, agent = loop, loop.roster.members[0][0], loop.simulator.agents[0]
        self._convert, self._masks = agent.convert, agent.masks
        self._is_nested = not isinstance(agent.observed, FLAT_SPACES)
        self._has_mask_method = loop.simulator.action_masks is not None
        loop.simulator.figure_names.clear()  # of the random games before the run
        self._bridges: dict[int, _Gym] = {}  # by slot
        self._columns: list[list[Any]] = [[] for _ in range(6)]
        self._slots, self._games, self._envs, self._states, self._rewards, self._infos = self._columns

    def reset(self, slots: list[int], games: list[int], seeds: list[int]) -> Tick:
        tick = Tick(games)
        for slot, game, seed in zip(slots, games, seeds, strict=True):
            bridge = self._bridges[slot] = self._bridges.get(slot) or self._loop.new_simulator()
            try:
                state, info = reset(bridge.env, seed)
            except Exception as error:
                error.add_note(f"in reset of {self._loop.phase} game {game}")
                raise
            for column, value in zip(self._columns, (slot, game, bridge.env, state, 0.0, info), strict=True):
                column.append(value)
            if world := info and world_in([info]):
                tick.infos.append(InfosMessage([game], worlds=[world]))
        return tick

    def observe(self) -> list[Any]:
        return [
            self._states_message(True, self._slots, self._games, self._states, self._infos, self._rewards)
        ]

    def step(self, actions: list[Any]) -> Tick | None:
        results = []
        try:
            for env, action in zip(self._envs, map(self._convert, actions[0]), strict=True):
                results.append(env.step(action))
        except Exception as error:
            name_old_interface(error)
            row = len(results)
            error.add_note(
                f"in {self._loop.phase} game {self._games[row]}, executing {actions[0][row]!r:.200}"
            )
            raise
        if len(results[0]) != 5:
            raise old_interface(f"its step returned {len(results[0])} values")
        self._states[:], self._rewards[:], terminated, truncated, self._infos[:] = zip(*results, strict=True)
        told = []
        if names := self._loop.needs_figures:
            told = figures_messages(self._games[:], [needed(figures_in(info), names) for info in self._infos])
        if not (any(terminated) or any(truncated)):
            return Tick(infos=told) if told else None
        rows = list(compress(count(), map(any, zip(terminated, truncated, strict=True))))
        slots, games, _, states, rewards, infos = self._take(rows)
        cut = [None if terminated[row] else slot for row, slot in zip(rows, slots, strict=True)]
        return Tick(
            infos=told + self._figures_messages(games, infos),
            rewards=[rewards_message(self._group, games, [0] * len(rows), rewards)],
            final_states=[self._states_message(False, cut, games, states, infos, None)],
            ended=slots,
            truncated=[slot is not None for slot in cut],
            outcomes=[outcome_in(info).code for info in infos],
        )

    def _take(self, rows: list[int]) -> list[list[Any]]:
        """Take these rows out of every column."""
        return [[column.pop(row) for row in reversed(rows)][::-1] for column in self._columns]

    def _states_message(
        self,
        is_due: bool,
        slots: list[Any],
        games: list[int],
        states: list[Any],
        infos: list[Any],
        rewards: Any,
    ) -> Any:
        """A slot of None stands for a terminated game, which is not asked for its mask."""
        states, legal = list(map(plain, states)) if self._is_nested else states, None
        if self._is_nested or self._has_mask_method or any(infos):
            legal = list(map(self._legal_actions, slots, states, infos))
        return states_message(self._group, is_due, games, [0] * len(games), states, legal, rewards)

    def _legal_actions(self, slot: int | None, state: Any, info: Any) -> Any:
        legal = self._masks(state, info)
        if legal is None and slot is not None and (action_masks := self._bridges[slot].action_masks):
            legal = self._masks.read(action_masks(), is_by_part=True)
        return write_actions(legal)

    def abandon(self, slots: list[int]) -> Tick:
        _, games, _, _, rewards, infos = self._take(sorted(map(self._slots.index, slots)))
        paid = rewards_message(self._group, games, [0] * len(games), rewards)
        return Tick(infos=self._figures_messages(games, infos), rewards=[paid])

    def picture(self, slot: int) -> Picture | None:
        return self._bridges[slot].picture()

    def _figures_messages(self, games: list[int], infos: list[Any]) -> list[InfosMessage]:
        rows = [self._loop.simulator.kept(figures_in(info)) for info in infos] if any(infos) else []
        return figures_messages(games, rows)


class GymAgent(_Gym):
    tick_source = GymGames  # so only random play before the run goes through `reset` and `step`

    def __init__(self, env: Any, remake: Callable[..., Any]) -> None:
        super().__init__(env, remake, [AgentSpaces(env.observation_space, env.action_space)])


class GymVector(BatchSimulator):
    """The environment resets a finished slot in its next step, so a new game waits out that step."""

    allow_illegal = True
    learn_games = 2000
    parallel = 8192
    _has_abandoned = _draws = False
    start_as: tuple[int, int, int] | None = None  # to replay a game: its slot, the slots, and their seed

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
        close_all([self._env])
        # A vector renders all its slots, so only one game alone is drawn.
        self._draws &= slots == 1 and "rgb_array" in self._env.metadata.get("render_modes", ())
        self._env = self._make(num_envs=slots, **({"render_mode": "rgb_array"} if self._draws else {}))
        self._action_masks = _mask_method(self._env)
        self._actions = np.zeros((slots, *self._acted.shape), self._acted.dtype)
        self._is_in_game = np.zeros(slots, bool)

    def reset(self, slots: Array, seeds: Array) -> None:
        if not self._is_in_game.any():  # one generator serves all slots, so they are seeded together
            self._states, self._info = self._env.reset(seed=int(seeds[0]))
            self._is_waiting = np.zeros_like(self._is_in_game)
            if self.start_as is not None:
                self._copy_start(*self.start_as)
        else:
            require(
                not self._has_abandoned,
                "vector=true cannot restart one game: --set max_episode_steps=N instead",
            )
        self._is_in_game[slots], self._has_abandoned = True, False

    def _copy_start(self, slot: int, slots: int, seed: int) -> None:
        """The slots' axis of an array is the one that is longer in the whole vector."""
        whole, own = self._make(num_envs=slots), vars(self._env.unwrapped)
        self._states = whole.reset(seed=seed)[0][slot, None]
        for name, value in vars(whole.unwrapped).items():
            if isinstance(value, np.ndarray) and np.ndim(own.get(name)) == value.ndim:
                axes = np.flatnonzero(np.array(value.shape) != np.shape(own[name]))
                own[name] = value.take([slot], axes[0]) if len(axes) else value
        close_all([whole])

    def prepare_pictures(self) -> None:
        self._draws = True

    def picture(self, slot: int) -> Picture | None:
        return self._env.render()[0] if self._draws else None

    def due(self, slots: Array) -> Array:
        return ~self._is_waiting[slots, None]

    def observe(self, team: str, slots: Array, agents: Array) -> tuple[Array, Array | None]:
        masks, legal = self._action_masks() if self._action_masks else self._info.get("action_mask"), None
        if masks is not None and isinstance(self._acted, spaces.Discrete):
            legal = np.asarray(masks, bool)[slots]
            legal[:, 0] |= ~legal.any(axis=1)
        return np.asarray(self._states, self._dtype.base).take(slots, axis=0), legal

    def step(self, slots: Array, actions: Array) -> BatchStep:
        chosen: Any = slice(None) if len(slots) == len(self._actions) else slots
        self._actions[chosen] = self._convert(actions[:, 0])
        start = getattr(self._acted, "start", False)
        self._states, rewards, terminated, truncated, self._info = self._env.step(self._actions + start)
        self._is_waiting = terminated | truncated
        self._is_in_game &= ~self._is_waiting
        figures = {
            name: np.where(is_given, values, np.nan)[chosen]
            for name, values, is_given in entries(self._info)
            if _is_number_column(values)
        }
        return BatchStep(rewards[chosen], terminated[chosen], truncated[chosen], figures=figures or None)

    def abandon(self, slots: Array) -> None:
        self._is_in_game[slots] = False
        self._has_abandoned = True

    def close(self) -> None:
        self._env.close()


def _is_number_column(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "iuf"
