"""Makes an environment from the function that a user has named, inside the wrappers that they list."""

import ast
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import gymnasium

from multiagentrl.common.errors import UsageError, require, unknown
from multiagentrl.common.loading import import_source

_Wrapper = Callable[[Any], Any]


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
