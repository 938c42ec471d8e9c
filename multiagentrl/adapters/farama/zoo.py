"""`pettingzoo:MODULE`: a PettingZoo environment, parallel or turn-based."""

import importlib
import importlib.util
import os
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any

import pettingzoo
from pettingzoo.utils import AgentSelector

from multiagentrl.adapters.farama.bridge import Bridge, Maker, function_in, mean_figures
from multiagentrl.adapters.farama.spaces import plain
from multiagentrl.common.errors import UsageError, require, unknown
from multiagentrl.common.loading import import_source
from multiagentrl.common.terms import AgentId, Outcome
from multiagentrl.simulators.base import Game, Step

_FAMILIES = ("classic", "butterfly", "sisl", "atari")


def make_simulator(name: str, /, turn_based: bool = False, **options: Any) -> Bridge:
    prepare_for(name.rpartition(":")[0] or name, options)
    constructor, modules = _constructor(name, turn_based)
    make = Maker(f"pettingzoo:{name}", constructor, options, [*modules, pettingzoo.utils.wrappers])
    env = make()
    return ZooParallel(env, make) if isinstance(env, pettingzoo.ParallelEnv) else ZooTurns(env, make)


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
    return {own: re.sub(r"[\W_]*\d+$", "", str(own)) or "agent" for own in agent_ids}


class _Zoo(Bridge):
    def __init__(self, env: Any, remake: Callable[..., Any]) -> None:
        super().__init__(env, remake)
        require(hasattr(env, "possible_agents"), "the environment must list its `possible_agents`")
        teams = default_teams(env.possible_agents, type(env.unwrapped).__module__).items()
        self.set_agents(
            {own: (team, env.observation_space(own), env.action_space(own)) for own, team in teams}
        )
        self._has_state = callable(getattr(env, "state", None))
        self._last_infos: dict[AgentId, Any] = {}

    def figures(self) -> dict[str, float]:
        return mean_figures(self._last_infos.values())

    def complete(self, step: Step, infos: Mapping[Any, Any]) -> Step:
        """Add what the infos and `state()` say."""
        step.legal_actions = self.legal(step.states, infos)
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
        observed, infos = self.env.reset(seed=game.seed)
        self._last_infos.clear()
        self._finished: set[AgentId] = set()  # some environments never take these out of `agents`
        states = {name: plain(observed[name]) for name in self.env.agents}
        return self.complete(Step(states, absent=self.absent()), infos)

    def step(self, actions: Mapping[AgentId, Any]) -> Step:
        observed, rewards, terminations, truncations, infos = self.env.step(self.convert(actions))
        flagged = {name for name in self.teams if terminations.get(name) or truncations.get(name)}
        listed, earlier = set(self.env.agents), self._finished
        self._finished = flagged | (earlier - observed.keys())
        playing = listed - self._finished
        gone = (actions.keys() - playing) | (flagged - earlier)
        states = {
            name: plain(observed[name])
            for name in self.teams
            if (name in playing or name in gone) and name in observed
        }
        cut = {name for name in gone if truncations.get(name) and not terminations.get(name)}
        return self.complete(Step(states, rewards, None, gone - cut if playing else True, cut), infos)


class ZooTurns(_Zoo):
    def reset(self, game: Game) -> Step:
        self.env.reset(seed=game.seed)
        self._last_infos.clear()
        self._returns: Counter[AgentId] = Counter()
        absent = self.absent()
        step = self._next_turn()
        step.absent = absent
        return step

    def step(self, actions: Mapping[AgentId, Any]) -> Step:
        [action] = self.convert(actions).values()
        self.env.step(action)
        return self._next_turn()

    def figures(self) -> dict[str, float]:
        self._last_infos.update(getattr(self.env, "infos", {}))  # newer than their agents' last turns
        return super().figures()

    def _next_turn(self) -> Step:
        """Take the last turns of agents that have finished, up to one that must act."""
        env = self.env
        states, rewards, infos, ended, cut = {}, {}, {}, set[AgentId](), set[AgentId]()
        while env.agents:
            name = env.agent_selection
            observed, rewards[name], terminated, truncated, infos[name] = env.last()
            states[name] = plain(observed)
            if not (terminated or truncated):
                break
            (ended if terminated else cut).add(name)
            env.step(None)
        self._returns.update(rewards)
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
