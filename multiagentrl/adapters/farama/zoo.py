"""`pettingzoo:MODULE`: a PettingZoo environment, parallel or turn-based."""

import importlib
import importlib.util
import os
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any

import pettingzoo
from pettingzoo.utils import AgentSelector

from multiagentrl.adapters.farama.bridge import (
    AgentSpaces,
    Bridge,
    Maker,
    call,
    function_in,
    reset,
    world_in,
)
from multiagentrl.adapters.farama.spaces import as_constants, plain
from multiagentrl.adapters.roster import STEPS_TO_FIND_BIRTHS
from multiagentrl.common.errors import SimulatorError, UsageError, require, unknown
from multiagentrl.common.loading import import_source
from multiagentrl.common.spaces import Spaces
from multiagentrl.common.terms import AgentId, Outcome
from multiagentrl.messages.spaces import vacancy_id
from multiagentrl.simulators.base import Game, Step

_FAMILIES = ("classic", "butterfly", "sisl", "atari")
_LEAST_ROOM, _ROOM_FACTOR = 32, 4  # for newborns: so many times the most that a random game had at once


def make_simulator(
    name: str, /, turn_based: bool = False, max_newborns: int | None = None, **options: Any
) -> Bridge:
    require(max_newborns is None or max_newborns > 0, "max_newborns must be at least 1")
    prepare_for(name.rpartition(":")[0] or name, options)
    constructor, modules = _constructor(name, turn_based)
    make = Maker(f"pettingzoo:{name}", constructor, options, [*modules, pettingzoo.utils.wrappers])
    env = make()
    return (ZooParallel if isinstance(env, pettingzoo.ParallelEnv) else ZooTurns)(env, make, max_newborns)


def _constructor(name: str, turn_based: bool) -> tuple[Any, list[ModuleType]]:
    """Also the module that it is from, if the name holds one."""
    source, colon, function = name.rpartition(":")
    if colon and function.isidentifier():
        module = _import(source)
        return function_in([module], function, "function"), [module]
    if "/" in name and not name.endswith(".py"):  # a registry's id, perhaps spelt as its module is
        name = re.sub(r"_(v\d+)$", r"-\1", name)
        known = {*pettingzoo.parallel_registry, *pettingzoo.aec_registry}
        require(name in known, unknown("environment", name, known))
    if name in pettingzoo.parallel_registry and not turn_based:
        return partial(pettingzoo.make, "parallel", name), []
    if name in pettingzoo.aec_registry:
        return partial(pettingzoo.make, "aec", name), []
    module = _import(name)
    found = getattr(module, "env" if turn_based else "parallel_env", None) or getattr(module, "env", None)
    require(found is not None, f"{name} has neither `parallel_env` nor `env`: add :FUNCTION to its name")
    return found, [module]


def _import(source: str) -> ModuleType:
    is_short = source.partition(".")[0] in _FAMILIES and not source.endswith(".py")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=DeprecationWarning)
        try:
            return import_source(f"pettingzoo.{source}" if is_short else source)
        except UsageError as error:
            # A package may only offer a module from deeper down, as in `from package import game_v1`.
            package, _, name = source.rpartition(".")
            if isinstance(offered := getattr(sys.modules.get(package), name, None), ModuleType):
                return offered
            raise UsageError(f"{error}. Give a module, such as classic.tictactoe_v3") from None


def default_teams(agent_ids: Sequence[AgentId], module: str) -> dict[AgentId, str]:
    """A name is usually a role and a count. Those of sumo-rl are labels from a map."""
    if len(agent_ids) == 1 or module.partition(".")[0] == "sumo_rl":
        return dict.fromkeys(agent_ids, "agent")
    return {own: _role(own) for own in agent_ids}


def _role(agent_id: AgentId) -> str:
    return re.sub(r"[\W_]*\d+$", "", str(agent_id)) or "agent"


class _Zoo(Bridge):
    def __init__(self, env: Any, remake: Callable[..., Any], max_newborns: int | None) -> None:
        declared = list(getattr(env, "possible_agents", ()))  # some environments add to it as they play
        agents = {own: AgentSpaces(env.observation_space(own), env.action_space(own)) for own in declared}
        super().__init__(env, remake, agents)
        self.teams = default_teams(declared, type(env.unwrapped).__module__)
        self._has_state = callable(getattr(env, "state", None))
        self._newborns: dict[str, AgentSpaces] = {}  # by team
        self._is_declared, self._most_newborns = False, 0
        self.look_ahead(STEPS_TO_FIND_BIRTHS)
        if self._newborns or max_newborns:
            self._make_room(max_newborns)
        require(self.teams or self._newborns, "the environment must list its `possible_agents`")
        self._is_declared = True

    def _make_room(self, asked: int | None) -> None:
        """If the user asks for room, any team may have births."""
        self.teams = {own: _role(own) for own in self.teams}
        for agent_id, team in self.teams.items() if asked else ():
            self._newborns.setdefault(team, self.agents[agent_id])
        self.max_agents = len(self.teams) + (asked or max(_LEAST_ROOM, _ROOM_FACTOR * self._most_newborns))
        self.birth_teams = sorted(self._newborns)
        vacancies: dict[AgentId, AgentSpaces] = {
            vacancy_id(team, n): self._newborns[team]
            for team in self.birth_teams
            for n in range(self.max_agents)
        }
        self.constants = as_constants({own: one.acted for own, one in {**self.agents, **vacancies}.items()})

    def team_of(self, agent_id: Any) -> str:
        return self.teams.get(agent_id) or _role(agent_id)

    def spaces_of_newborns(self, team: str) -> Spaces:
        return self._declared(self._newborns[team])

    def agent(self, agent_id: AgentId) -> AgentSpaces:
        return self.agents.get(agent_id) or self._born.get(agent_id) or self._meet(agent_id)

    def _meet(self, agent_id: AgentId) -> AgentSpaces:
        team = _role(agent_id)
        observed, acted = self.env.observation_space(agent_id), self.env.action_space(agent_id)
        if not self._is_declared:
            self._newborns.setdefault(team, AgentSpaces(observed, acted))
            self._most_newborns = max(self._most_newborns, len(set(self.env.agents) - self.teams.keys()))
        if (usual := self._newborns.get(team)) is None:
            raise SimulatorError(
                f"agent {agent_id!r} is not in `possible_agents`, and a random game showed no birth into its "
                "team. If that team has an agent there, make room with --set max_newborns=N"
            )
        if (observed, acted) != (usual.observed, usual.acted):
            raise SimulatorError(
                f"agent {agent_id!r} has other spaces than the newborns of team {team}: "
                "list it in `possible_agents`"
            )
        self._born[agent_id] = usual
        return usual

    def _start_game(self) -> None:
        self._last_infos: dict[AgentId, Any] = {}
        self._born: dict[AgentId, AgentSpaces] = {}

    def last_infos(self) -> Iterable[Any]:
        return self._last_infos.values()

    def complete(self, step: Step, infos: Mapping[Any, Any]) -> Step:
        """Add what the infos and `state()` say."""
        legal: Any = {own: self.agent(own).masks(state, infos.get(own)) for own, state in step.states.items()}
        step.legal_actions = {agent_id: actions for agent_id, actions in legal.items() if actions is not None}
        self._last_infos.update(infos)
        if step.terminated is True:
            step.figures = self.figures()
        # Once the rules have ended a game its state has no value, and some environments have torn it down.
        if self.needs_global_state and self._has_state and (step.truncated or step.terminated is not True):
            try:
                step.global_state = plain(self.env.state())
            except NotImplementedError:
                self._has_state = False
        return step

    def absent(self) -> list[AgentId]:
        return [agent_id for agent_id in self.teams if agent_id not in self.env.agents]


class ZooParallel(_Zoo):
    def reset(self, game: Game) -> Step:
        observed, infos = reset(self.env, game.seed)
        self._start_game()
        self._finished: set[AgentId] = set()  # some environments never take these out of `agents`
        states = {name: plain(observed[name]) for name in self.env.agents}
        return self.complete(
            Step(states, absent=self.absent(), world=world_in([infos, *infos.values()])), infos
        )

    def step(self, actions: Mapping[AgentId, Any]) -> Step:
        observed, rewards, terminations, truncations, infos = call(self.env.step, 5, self.convert(actions))
        listed, earlier = set(self.env.agents), self._finished
        names = [*self.teams, *(name for name in {**observed, **actions} if name not in self.teams)]
        flagged = {name for name in names if terminations.get(name) or truncations.get(name)}
        self._finished = flagged | (earlier - observed.keys())
        playing = listed - self._finished
        gone = (actions.keys() - playing) | (flagged - earlier)
        states = {
            name: plain(observed[name])
            for name in names
            if (name in playing or name in gone) and name in observed
        }
        cut = {name for name in gone if truncations.get(name) and not terminations.get(name)}
        return self.complete(Step(states, rewards, None, gone - cut if playing else True, cut), infos)


class ZooTurns(_Zoo):
    _has_earned = _has_paid = False  # whether `rewards`, and `last()`, have ever held a reward

    def reset(self, game: Game) -> Step:
        call(self.env.reset, None, seed=game.seed)
        self._start_game()
        self._returns: Counter[AgentId] = Counter()
        absent, world = self.absent(), world_in(getattr(self.env, "infos", {}).values())
        step = self._next_turn()
        step.absent, step.world = absent, world
        return step

    def step(self, actions: Mapping[AgentId, Any]) -> Step:
        [action] = self.convert(actions).values()
        self.env.step(action)
        if not (self._has_paid or self._has_earned):
            self._has_earned = any(getattr(self.env, "rewards", {}).values())
        return self._next_turn()

    def last_infos(self) -> Iterable[Any]:
        self._last_infos.update(getattr(self.env, "infos", {}))  # newer than their agents' last turns
        return super().last_infos()

    def owed_rewards(self) -> dict[AgentId, float]:
        """An agent learns of a reward only at its next turn."""
        owed = getattr(self.env, "_cumulative_rewards", {})
        return {
            name: owed[name]
            for name in self.env.agents
            if name != self.env.agent_selection and owed.get(name)
        }

    def _next_turn(self) -> Step:
        """Take the last turns of agents that have finished, up to one that must act."""
        env = self.env
        states, rewards, infos, ended, cut = {}, {}, {}, set[AgentId](), set[AgentId]()
        while env.agents:
            name = env.agent_selection
            observed, rewards[name], terminated, truncated, infos[name] = call(env.last, 5)
            states[name] = plain(observed)
            if not (terminated or truncated):
                break
            (ended if terminated else cut).add(name)
            env.step(None)
        self._returns.update(rewards)
        self._has_paid = self._has_paid or any(rewards.values())
        if self._has_earned and not (self._has_paid or env.agents):
            raise SimulatorError(
                "the environment sets `rewards`, but they are never accumulated, so `last()` pays nothing. "
                "Call `self._accumulate_rewards()` at the end of its `step`"
            )
        step = self.complete(Step(states, rewards, None, ended if env.agents else True, cut), infos)
        if len(ended) == len(self.teams) == 2 and min(self._returns.values()) < 0 < max(
            self._returns.values()
        ):
            step.outcomes = {name: Outcome.WON if self._returns[name] > 0 else Outcome.LOST for name in ended}
        return step


class _SelectorModule(ModuleType):
    def __call__(self, agents: list[Any]) -> Any:
        return AgentSelector(agents)


def prepare_for(source: str, options: Mapping[str, Any]) -> None:
    """Call it before `source` is imported."""
    # `pettingzoo.utils.agent_selector` was a class and is now a module. Older environments still call it.
    importlib.import_module("pettingzoo.utils.agent_selector").__class__ = _SelectorModule
    if source.partition(".")[0] == "sumo_rl":
        if "SUMO_HOME" not in os.environ and importlib.util.find_spec("sumo"):
            importlib.import_module("sumo")  # PyPI's eclipse-sumo sets the variable
        # Otherwise each game starts a program, and each value is read through a socket. libsumo cannot draw.
        if importlib.util.find_spec("libsumo") and not (options.get("use_gui") or options.get("render_mode")):
            os.environ.setdefault("LIBSUMO_AS_TRACI", "quiet")
