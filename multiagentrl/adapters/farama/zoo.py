"""`pettingzoo:MODULE`: a PettingZoo environment, parallel or turn-based."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import pettingzoo

from multiagentrl.adapters.farama.bridge import Bridge, construct
from multiagentrl.adapters.farama.spaces import plain
from multiagentrl.common.errors import UsageError, require, unknown
from multiagentrl.common.loading import import_source
from multiagentrl.common.terms import AgentId, Outcome
from multiagentrl.simulators.base import Game, Simulator, Step

_FAMILIES = ("classic", "butterfly", "sisl", "atari")


def make_simulator(name: str, /, turn_based: bool = False, **options: Any) -> Bridge:
    constructor = _constructor(name, turn_based)

    def make(**more: Any) -> Any:
        return construct(f"pettingzoo:{name}", constructor, options | more)

    env = make()
    return ZooParallel(env, make) if isinstance(env, pettingzoo.ParallelEnv) else ZooTurns(env, make)


def _constructor(name: str, turn_based: bool) -> Any:
    if "/" in name and not name.endswith(".py"):  # a registry's id, perhaps spelt as its module is
        name = re.sub(r"_(v\d+)$", r"-\1", name)
        known = {*pettingzoo.parallel_registry, *pettingzoo.aec_registry}
        require(name in known, unknown("environment", name, known))
    if name in pettingzoo.parallel_registry and not turn_based:
        return partial(pettingzoo.make, "parallel", name)
    if name in pettingzoo.aec_registry:
        return partial(pettingzoo.make, "aec", name)
    short = name.partition(".")[0] in _FAMILIES
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=DeprecationWarning)
        try:
            module = import_source(f"pettingzoo.{name}" if short else name)
        except UsageError as error:
            raise UsageError(f"{error}. Give a module, such as classic.tictactoe_v3") from None
    found = getattr(module, "env" if turn_based else "parallel_env", None) or getattr(module, "env", None)
    require(found is not None, f"{name} has neither `parallel_env` nor `env`")
    return found


def _team_of(agent_id: AgentId) -> str:
    return re.sub(r"[\W_]*\d+$", "", str(agent_id)) or "agent"


class _Zoo(Bridge, Simulator):
    def __init__(self, env: Any, remake: Callable[..., Any]) -> None:
        super().__init__(env, remake)
        require(hasattr(env, "possible_agents"), "the environment must list its `possible_agents`")
        names = env.possible_agents
        teams = {name: _team_of(name) if len(names) > 1 else "agent" for name in names}
        self.set_agents(
            {name: (teams[name], env.observation_space(name), env.action_space(name)) for name in names}
        )

    def absent(self) -> list[AgentId]:
        return [agent_id for agent_id in self.teams if agent_id not in self.env.agents]


class ZooParallel(_Zoo):
    def reset(self, game: Game) -> Step:
        observed, infos = self.env.reset(seed=game.seed)
        self._finished: set[AgentId] = set()  # some environments never take these out of `agents`
        states = {name: plain(observed[name]) for name in self.env.agents}
        return Step(states, None, self.legal(states, infos), absent=self.absent())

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
        return Step(states, rewards, self.legal(states, infos), gone - cut if playing else True, cut)


class ZooTurns(_Zoo):
    def reset(self, game: Game) -> Step:
        self.env.reset(seed=game.seed)
        self._returns: Counter[AgentId] = Counter()
        absent = self.absent()
        step = self._next_turn()
        step.absent = absent
        return step

    def step(self, actions: Mapping[AgentId, Any]) -> Step:
        [action] = self.convert(actions).values()
        self.env.step(action)
        return self._next_turn()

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
        step = Step(states, rewards, self.legal(states, infos), ended if env.agents else True, cut)
        if len(ended) == len(self.teams) == 2 and min(self._returns.values()) < 0 < max(
            self._returns.values()
        ):
            step.outcomes = {name: Outcome.WON if self._returns[name] > 0 else Outcome.LOST for name in ended}
        return step
