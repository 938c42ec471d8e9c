"""What the bridges to outside environments have in common: making one, and reading its infos."""

import ast
import inspect
import math
import warnings
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from statistics import fmean
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np

from multiagentrl.adapters.farama.spaces import (
    FLAT_SPACES,
    MaskReader,
    Space,
    actions_in,
    as_constants,
    converter,
    describe,
)
from multiagentrl.adapters.loop import Games, Tick
from multiagentrl.adapters.simulator_games import SimulatorGames
from multiagentrl.adapters.trial import play_randomly
from multiagentrl.common import limits
from multiagentrl.common.errors import UsageError, require, unknown
from multiagentrl.common.loading import import_source
from multiagentrl.common.pictures import Picture
from multiagentrl.common.spaces import Spaces
from multiagentrl.common.terms import AgentId, Outcome, Phase
from multiagentrl.simulators.base import Game, Simulator

_TRIAL_STEPS = 2  # and one for each agent, which may take turns
_Wrapper = Callable[[Any], Any]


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


def construct(name: str, make: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    """The environment, or one line that says why there is none."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=DeprecationWarning)
            return make(**options)
    except (gymnasium.error.Error, ImportError, TypeError, ValueError, AssertionError) as error:
        reason = inspect.cleandoc(str(error)).partition("\n")[0] or type(error).__name__
        raise UsageError(f"cannot make {name}: {reason}") from error


def function_in(modules: Sequence[ModuleType], name: str, kind: str) -> Callable[..., Any]:
    for module in modules:
        if callable(found := getattr(module, name, None)):
            return found  # type: ignore[no-any-return]
    known = {own for module in modules for own, value in vars(module).items() if callable(value)}
    raise UsageError(unknown(kind, name, sorted(own for own in known if not own.startswith("_"))))


class Maker:
    """Makes one environment at each call."""

    def __init__(
        self, name: str, make: Callable[..., Any], options: Mapping[str, Any], modules: Sequence[ModuleType]
    ) -> None:
        """The option `wrappers` is ours. A wrapper with no module in its name is looked up in `modules`."""
        self._name, self._make, self._options = name, make, dict(options)
        listed = self._options.pop("wrappers", None) or []
        texts = listed if isinstance(listed, list | tuple) else [listed]
        self._wrappers = [wrapper for text in texts for wrapper in _wrappers_in(text, modules)]

    def __call__(self, **more: Any) -> Any:
        return construct(self._name, self._wrapped, self._options | more)

    def _wrapped(self, /, **options: Any) -> Any:
        env = self._make(**options)
        for wrap in self._wrappers:
            env = wrap(env)
        return env


def _wrappers_in(text: Any, modules: Sequence[ModuleType]) -> list[_Wrapper]:
    """From text such as `ClipAction, my_module.Noisy(0.1, seed=3)`. A script may give a function."""
    if callable(text):
        return [text]
    try:
        tree = ast.parse(text.strip(), mode="eval").body
        return [_wrapper(node, modules) for node in getattr(tree, "elts", [tree])]
    except UsageError:
        raise
    except (AttributeError, SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise UsageError(
            f"wrappers are written `NAME, MODULE.NAME(value, key=value)` with plain values, not {text!r:.200}"
        ) from None


def _wrapper(node: ast.expr, modules: Sequence[ModuleType]) -> _Wrapper:
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    arguments = list(map(ast.literal_eval, call.args))
    options = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    path = ast.unparse(call.func)
    require(all(map(str.isidentifier, path.split("."))), f"{path!r:.100} is not the name of a wrapper")
    source, _, name = path.rpartition(".")
    wrap = function_in([import_source(source)] if source else modules, name, "wrapper")
    return lambda env: wrap(env, *arguments, **options)


def outcome_in(info: Mapping[str, Any] | None) -> Outcome:
    return Outcome.WON if info and info.get("is_success") else Outcome.ENDED


def is_figure_name(name: Any) -> bool:
    return isinstance(name, str) and name.isprintable() and 0 < len(name.encode()) <= limits.NAME_BYTES


def figures_in(info: Any) -> dict[str, float]:
    """Its plain numbers. An info may hold anything, so what cannot be a figure is left out."""
    if not info or not isinstance(info, Mapping):
        return {}
    found = (
        (name, float(value)) for name, value in info.items() if _is_number(value) and is_figure_name(name)
    )
    return dict(islice(found, limits.FIGURES))


def mean_figures(infos: Iterable[Any]) -> dict[str, float]:
    """From an info for each agent: each figure's mean over the agents that report it."""
    values = defaultdict(list)
    for info in infos:
        for name, value in figures_in(info).items():
            values[name].append(value)
    return {
        name: own[0] if len(set(own)) == 1 else fmean(own) if np.isfinite(own).all() else np.nan
        for name, own in islice(values.items(), limits.FIGURES)
    }


def _is_number(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.ndim == 0 and value.dtype.kind in "iuf"
    return isinstance(value, float) or (type(value) is int and value.bit_length() < 1000)
