"""What the bridges to outside environments have in common: making one, and reading its infos."""

import ast
import inspect
import math
import re
import reprlib
import warnings
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from statistics import fmean
from types import ModuleType
from typing import Any, Self

import gymnasium
import numpy as np

from multiagentrl.adapters.farama.spaces import (
    MaskReader,
    Space,
    actions_in,
    as_constants,
    converter,
    describe,
)
from multiagentrl.adapters.loop import Games, Loop, close_all
from multiagentrl.adapters.simulator_games import GameInFlight, SimulatorGames, needed
from multiagentrl.adapters.trial import play_randomly
from multiagentrl.common import limits
from multiagentrl.common.errors import MultiagentError, SimulatorError, UsageError, require, unknown
from multiagentrl.common.loading import import_source
from multiagentrl.common.pictures import Picture
from multiagentrl.common.spaces import Spaces
from multiagentrl.common.terms import AgentId, Outcome, Phase
from multiagentrl.simulators.base import Game, Simulator, Step

_Wrapper = Callable[[Any], Any]
_INFO_DEPTH = 4  # of dicts within an info, which may even hold itself
# What Python says when today's wrappers or base classes meet an environment of the old interface.
_OLD_INTERFACE = re.compile(
    r"\(expected 5, got 4\)|attribute 'terminations'"
    r"|reset\(\) got an unexpected keyword argument '(seed|options)'"
)


class BridgeGames(SimulatorGames):
    def __init__(self, loop: Loop[Any], capacity: int) -> None:
        super().__init__(loop, capacity)
        loop.simulator.figure_names.clear()  # of the random games before the run

    def _read(self, game: GameInFlight, step: Step) -> None:
        if self._loop.needs_figures and not step.figures:
            assert isinstance(game.simulator, Bridge)
            step.figures = needed(mean_figures(game.simulator.last_infos()), self._loop.needs_figures)
        super()._read(game, step)

    def _unreported(self, simulator: Any) -> tuple[dict[AgentId, float], dict[str, float]]:
        """Reading infos is slow, so a bridge gives the figures that nobody needs only at an ending."""
        return simulator.owed_rewards(), simulator.figures()


class AgentSpaces:
    """One agent's spaces in the environment, and how to translate its actions and masks."""

    def __init__(self, observed: Space, acted: Space) -> None:
        self.observed, self.acted = observed, acted
        self.convert, self.masks = converter(acted), MaskReader(acted)


class Bridge(Simulator):
    """Only the first instance studies the environment. The others are copies with an environment each."""

    learn_games = 2000
    copyable = True
    tick_source: Callable[[Any, int], Games] = BridgeGames

    def __init__(self, env: Any, remake: Callable[..., Any], agents: Mapping[AgentId, AgentSpaces]) -> None:
        self._remake, self.agents = remake, agents
        self._use(env)
        self.constants = as_constants({agent_id: own.acted for agent_id, own in agents.items()})
        has_limit = getattr(getattr(env, "spec", None), "max_episode_steps", None)
        self.max_game_steps = math.inf if has_limit else self.max_game_steps * max(1, len(agents))
        self._tied_spaces: list[Space] = []  # whose parts a mask ties together
        self.figure_names: set[str] = set()  # which the copies share

    def _use(self, env: Any) -> None:
        self.env = env

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        other._use(self._remake())
        return other

    def look_ahead(self, max_steps: int) -> None:
        """Plays the start of a random game, for what must be declared and only playing shows."""
        tied = []
        try:
            for step in play_randomly(self, Game(Phase.LEARN, 0, 0), max_steps):
                for agent_id, legal in (step.legal_actions or {}).items():
                    own = self.agent(agent_id)
                    if type(legal) is list and own.masks.has_combinations and own.acted not in tied:
                        tied.append(own.acted)
        except MultiagentError:
            raise
        except Exception:  # the real games will show it, if it is not only random actions that cause it
            pass
        self._tied_spaces = tied

    def figures(self) -> dict[str, float]:
        """The numbers in this game's last info."""
        return self.kept(mean_figures(self.last_infos()))

    def kept(self, figures: dict[str, float]) -> dict[str, float]:
        """Infos may have new names in every game, and a run keeps only so many."""
        known = self.figure_names
        known.update(islice((name for name in figures if name not in known), limits.FIGURES - len(known)))
        return {name: value for name, value in figures.items() if name in known}

    @abstractmethod
    def last_infos(self) -> Iterable[Any]:
        """The last of each agent, or one for all."""

    def owed_rewards(self) -> dict[AgentId, float]:
        """Those that agents have earned, and that no step has reported yet."""
        return {}

    def agent(self, agent_id: AgentId) -> AgentSpaces:
        return self.agents[agent_id]

    def spaces_of(self, agent_id: AgentId) -> Spaces:
        return self._declared(self.agents[agent_id])

    def _declared(self, own: AgentSpaces) -> Spaces:
        actions = own.masks.every_action if own.acted in self._tied_spaces else actions_in(own.acted)
        return Spaces(describe(own.observed), actions)

    def convert(self, actions: Mapping[AgentId, Any]) -> dict[AgentId, Any]:
        return {agent_id: self.agent(agent_id).convert(action) for agent_id, action in actions.items()}

    def prepare_pictures(self) -> None:
        modes = [mode for mode in ("rgb_array", "ansi") if mode in self.env.metadata.get("render_modes", ())]
        if modes and self._render_mode is None:
            close_all([self.env])
            try:
                self._use(self._remake(render_mode=modes[0]))
            except UsageError:  # a factory function need not take a render mode
                self._use(self._remake())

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


def call(method: Callable[..., Any], values: int | None, *arguments: Any, **keywords: Any) -> Any:
    """Calls a method of an environment, which should return this many values."""
    try:
        result = method(*arguments, **keywords)
    except (AttributeError, TypeError, ValueError) as error:
        name_old_interface(error)
        raise
    if values is not None and not (isinstance(result, tuple | list) and len(result) == values):
        raise old_interface(f"it returned {reprlib.repr(result)} where {values} values are due")
    return result


def reset(env: Any, seed: int) -> Any:
    """The observation and the info."""
    result = call(env.reset, 2, seed=seed)
    if not isinstance(result[1], Mapping | list | tuple | None):  # it is the second half of an observation
        raise old_interface("its reset returned no info")
    return result


def name_old_interface(error: Exception) -> None:
    if _OLD_INTERFACE.search(str(error)):
        raise old_interface(str(error)) from None


def old_interface(symptom: str) -> SimulatorError:
    return SimulatorError(
        f"the environment has the old interface of Gym or PettingZoo: {symptom:.300}. Today "
        "reset(seed, options) returns the observation and an info, and step has terminated and truncated "
        "in place of done. Shimmy wraps environments of the old Gym"
    )


def layers(env: Any) -> Iterator[Any]:
    """Each wrapper, outermost first, and then the environment itself."""
    while env is not None:
        yield env
        env = getattr(env, "__dict__", {}).get("env")


def _refuse_running_statistics(env: Any) -> None:
    """Each game in flight would have its own, and a saved policy would lack them."""
    for layer in layers(env):
        has_statistics = any(
            type(value).__name__ == "RunningMeanStd" for value in getattr(layer, "__dict__", {}).values()
        )
        if has_statistics and getattr(layer, "update_running_mean", True):
            close_all([env])
            raise UsageError(
                f"{type(layer).__name__} keeps running statistics, which would falsify the returns or be "
                "missing from a saved policy. Leave it out: the neural learners scale states and rewards "
                "by themselves"
            )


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
        env = construct(self._name, self._wrapped, self._options | more)
        _refuse_running_statistics(env)
        return env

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


def outcome_in(info: Any) -> Outcome:
    return Outcome.WON if isinstance(info, Mapping) and info.get("is_success") else Outcome.ENDED


def world_in(infos: Iterable[Any]) -> str | None:
    """From the infos of a reset. What cannot be a name is left out."""
    given = (info.get("world") for info in infos if isinstance(info, Mapping))
    return next((str(own) for own in given if isinstance(own, str) and _is_name(own)), None)


def _is_name(text: str) -> bool:
    return text.isprintable() and 0 < len(text.encode()) <= limits.NAME_BYTES


def figures_in(info: Any) -> dict[str, float]:
    """Its numbers. An info may hold anything, so what cannot be a figure is left out."""
    if not isinstance(info, Mapping):
        return {}
    found = ((name, float(value)) for name, value, _ in entries(info) if _is_number(value))
    return dict(islice(found, limits.FIGURES))


def entries(info: Mapping[Any, Any], prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any, Any]]:
    """Each value with its name as a figure, such as `costs.fuel`, and a vector's flags for who has it."""
    for key, value in info.items():
        if not (isinstance(key, str) or (type(key) is int and (depth or isinstance(value, Mapping)))):
            continue
        if isinstance(value, Mapping):
            yield from entries(value, f"{prefix}{key}.", depth + 1) if depth < _INFO_DEPTH else ()
        elif _is_name(name := f"{prefix}{key}"):
            yield name, value, info.get(f"_{key}", True)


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
