"""Loops that run at array speed: compiled by Numba on first use, and cached between runs."""

import contextlib
import functools
import hashlib
import inspect
import logging
import pickle
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba
import numpy as np
import platformdirs
from numba.core import caching, event, serialize
from numba.core.registry import cpu_target
from numba.extending import register_jitable

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Without its runtime Numba counts no references, which cost more than most kernels' own work.
# The price is that compiled code cannot allocate: callers pass every array in.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_CACHE_FORMAT = 2

cpu_target.target_context.refresh()  # a first kernel would do it, while the other process waits


def inlined(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make `function` a part of each kernel that calls it. Called from Python, it stays Python."""
    register_jitable(forceinline=True, **_OPTIONS)(function)
    return function


def kernel(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile `function`, which Python calls, together with the `inlined` functions that it uses.

    Each new dtype, memory layout or read-only flag among its arguments compiles it again.
    """
    if numba.config.DISABLE_JIT:
        return function
    dispatcher = numba.njit(**_OPTIONS)(function)
    started = False

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal started
        if started:
            return dispatcher(*arguments)
        started = True
        _cache_in(platformdirs.user_cache_path("multiagentrl") / _fingerprint(function), dispatcher)
        with event.install_listener("numba:compile", _Announcer()):
            return dispatcher(*arguments)

    vars(call)["dispatcher"] = dispatcher
    return cast("Callable[Arguments, Result]", call)


def _fingerprint(function: Callable[..., Any]) -> str:
    """Changes with all that is compiled into `function`. Numba itself watches only the function's file.

    It reads the code as loaded, since the files may have changed since then.
    """
    parts: list[object] = [_CACHE_FORMAT, _OPTIONS]
    reached = [function]
    for caller in reached:
        code = caller.__code__
        parts += [code.co_code, code.co_consts, code.co_names, caller.__defaults__]
        for value in (*map(caller.__globals__.get, code.co_names), *caller.__annotations__.values()):
            if inspect.isfunction(value) and value not in reached:
                reached.append(value)
            elif isinstance(value, int | float | tuple):
                parts.append(value)
            elif isinstance(value, np.ndarray):
                parts.append(value.tobytes())
            elif isinstance(value, type):
                parts.append(getattr(value, "_fields", None))  # a named tuple's order
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()


def _cache_in(folder: Path, dispatcher: Any) -> None:
    usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        cache = caching.FunctionCache(dispatcher.py_func)
    except RuntimeError:  # no folder at all can be written
        return
    finally:
        numba.config.CACHE_DIR = usual
    if Path(cache.cache_path).is_relative_to(folder):  # Numba's fallbacks miss changes in other files
        cache._cache_file = _CheckedFiles(cache._cache_file)
        dispatcher._cache = cache


class _CheckedFiles:
    """Numba's cache files with a checksum, since it runs whatever they hold. A failure costs a compile."""

    def __init__(self, files: Any) -> None:
        self._files = files

    def load(self, key: object) -> Any:
        try:
            checksum, data = self._files.load(key) or (None, None)
            return pickle.loads(data) if data and zlib.crc32(data) == checksum else None
        except Exception:  # a damaged pickle can raise any kind
            with contextlib.suppress(OSError):
                self._files.flush()  # saving reads the index too
            return None

    def save(self, key: object, compiled: object) -> None:
        data = serialize.dumps(compiled)
        with contextlib.suppress(Exception):
            self._files.save(key, (zlib.crc32(data), data))


class _Announcer(event.Listener):  # type: ignore[misc]
    def on_start(self, _: object) -> None:
        _announce()

    def on_end(self, _: object) -> None:
        pass


@functools.cache  # once in a process is enough
def _announce() -> None:
    logging.getLogger("multiagentrl").info("Compiling for this machine; later runs reuse the result.")
