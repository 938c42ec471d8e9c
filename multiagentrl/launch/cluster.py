"""Runs tasks, each in a child process, on this machine or on the workers of a Dask cluster.

A worker needs no shared disk, and may run another operating system. The user's files travel out with
a task, and what the task writes travels back.
"""

import contextlib
import json
import logging
import pickle
import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any

from multiagentrl import __version__
from multiagentrl.common.errors import LinkError, MultiagentError, StoppedError, UsageError
from multiagentrl.common.loading import load
from multiagentrl.common.processes import usable_cores
from multiagentrl.common.settings import Settings
from multiagentrl.launch.children import Child, answer
from multiagentrl.launch.experiment_file import sendable, with_opponent_moved
from multiagentrl.launch.input_files import InputFiles
from multiagentrl.launch.simulators import with_file_moved
from multiagentrl.messages.codec import decode, encode

_CONNECT_SECONDS, _POLL_SECONDS = 15, 0.2


@dataclass(frozen=True)
class Task:
    """A call of `function(settings, folder, **arguments)`, which may write into the new `folder`."""

    function: str  # as module:name
    settings: Settings  # the function gets them with the worker's paths
    arguments: dict[str, Any] = field(default_factory=dict)
    seconds: float | None = None  # after which its process is taken to hang
    files: dict[str, bytes] = field(default_factory=dict)  # by the user's paths; a cluster fills these in


@dataclass(frozen=True)
class Finished:
    value: Any = None  # what the function returned, with the user's paths in its text
    failure: str | None = None  # how its process ended, if it returned nothing
    files: dict[str, bytes] = field(default_factory=dict)  # that it wrote, by their paths in its folder


# Takes tasks by name, and yields each name with its result as it finishes.
RunAll = Callable[[Mapping[str, Task]], Iterator[tuple[str, Finished]]]


@contextlib.contextmanager
def local_processes(count: int | None) -> Iterator[RunAll]:
    """Leaving the block ends the tasks that are running."""
    cancelled = threading.Event()
    pool = ThreadPoolExecutor(count or usable_cores())  # each thread waits on a process

    def run_all(tasks: Mapping[str, Task]) -> Iterator[tuple[str, Finished]]:
        names = {pool.submit(run_task, task, cancelled.is_set): name for name, task in tasks.items()}
        for future in as_completed(names):
            yield names.pop(future), future.result()

    try:
        yield run_all
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def dask_cluster(address: str) -> Iterator[RunAll]:
    """Dask runs a lost worker's task again. Leaving the block, or dying, ends the tasks that are running."""
    connect, inputs = load("distributed:Client"), InputFiles()
    # Dask logs tracebacks for the failures that the errors below explain.
    for logger in ("distributed", "distributed.client"):
        logging.getLogger(logger).setLevel(logging.CRITICAL)
    try:
        client = connect(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise LinkError(f"cannot reach a Dask scheduler at {address}: {error}") from None

    # Dask sends a nested function's code, and the task travels as bytes. So the scheduler needs
    # nothing of this package, and a worker that lacks it can say so.
    def on_worker(pickled_task: bytes, version: str) -> bytes | str:
        try:
            import multiagentrl

            if multiagentrl.__version__ != version:
                return f"has multiagentrl {multiagentrl.__version__}"
            from multiagentrl.launch import cluster
        except (ImportError, AttributeError) as error:
            return f"cannot import multiagentrl ({error})"
        return pickle.dumps(cluster.run_on_dask_worker(pickle.loads(pickled_task)))

    def run_all(tasks: Mapping[str, Task]) -> Iterator[tuple[str, Finished]]:
        try:
            executor, names = client.get_executor(pure=False), {}
            for name, task in tasks.items():
                packed = pickle.dumps(replace(task, files=inputs.of_settings(task.settings)))
                names[executor.submit(on_worker, packed, __version__)] = name
            for future in as_completed(names):
                if isinstance(reply := future.result(), str):
                    advice = f"install multiagentrl {__version__} on every worker"
                    raise UsageError(f"a Dask worker {reply}: {advice}")
                yield names.pop(future), pickle.loads(reply)
        except MultiagentError:
            raise
        except Exception as error:  # Dask has many kinds, and they differ between its versions
            is_connected = client.status == "running"
            problem = f"failed with {error!r:.300}" if is_connected else "has lost its scheduler"
            raise LinkError(f"the Dask cluster at {address} {problem}") from None

    with client:
        if not client.nthreads():
            logging.getLogger("multiagentrl").warning("Waiting for a worker to join the Dask cluster.")
        yield run_all


def run_on_dask_worker(task: Task) -> Finished:
    """Dask cannot interrupt a task. When no client wants it any more, it only marks it as cancelled."""
    worker = load("distributed:get_worker")()
    own = worker.state.tasks[worker.get_current_task()]
    return run_task(task, lambda: own.state == "cancelled")


def run_task(task: Task, is_cancelled: Callable[[], bool] = lambda: False) -> Finished:
    with tempfile.TemporaryDirectory(prefix="multiagentrl-") as scratch:
        staged = StagedFiles(task.files, Path(scratch, "files").resolve())
        (folder := Path(scratch, "results").resolve()).mkdir()
        call = {"function": task.function, "arguments": task.arguments, "folder": str(folder)}
        call["settings"] = sendable(staged.local_settings(task.settings))
        child = Child(f"{__name__}:_call", call, quiet=True)
        try:
            finished = _wait(child, task.seconds, is_cancelled)
        finally:
            child.close(grace=0)
        files = {}
        for path in filter(Path.is_file, () if finished.failure else folder.rglob("*")):
            data = path.read_bytes()
            files[path.relative_to(folder).as_posix()] = (
                staged.toml_with_user_paths(data) if path.suffix == ".toml" else data
            )
    return Finished(staged.with_user_paths(finished.value), staged.with_user_paths(finished.failure), files)


def _wait(child: Child, seconds: float | None, is_cancelled: Callable[[], bool]) -> Finished:
    started = time.monotonic()
    while not is_cancelled():
        try:
            return Finished(decode(bytes.fromhex(child.next_answer(_POLL_SECONDS))))
        except TimeoutError:
            if seconds is not None and time.monotonic() - started > seconds:
                return Finished(failure=f"it had not finished after {seconds:g} s")
        except (MultiagentError, ValueError, TypeError) as error:
            return Finished(failure=str(error))
    raise StoppedError("the task was cancelled")


def _call(call: dict[str, Any], stop: threading.Event) -> None:
    value = load(call["function"])(Settings(**call["settings"]), Path(call["folder"]), **call["arguments"])
    answer(encode(value).hex())


class StagedFiles:
    """Puts the user's files on a worker, and translates their paths."""

    def __init__(self, files: dict[str, bytes], root: Path) -> None:
        """`files` is by the user's paths. Unless this machine has them all, they go under `root`."""
        self._root = root
        self._user_paths: dict[str, str] = {}  # by the local paths that were handed out
        self._staged: set[PurePath] = set()  # the files, and the folders above them
        if all(_is_here(Path(name), data) for name, data in files.items()):
            return
        for name, data in files.items():
            path = _parse(name)
            self._staged.update((path, *path.parents[:-1]))
            copy = self._under_root(path)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(data)
            copy.chmod(0o700)  # it may be the program of an exec: command

    def _under_root(self, path: PurePath) -> Path:
        drive = re.sub(r"\W", "_", path.drive.lower())
        return self._root.joinpath(drive, *("_up" if part == ".." else part for part in path.parts[1:]))

    def local_path(self, value: Any) -> Any:
        """Where a staged file or folder is on this machine. Any other value is returned as it is."""
        if not (isinstance(value, str) and _parse(value) in self._staged):
            return value
        local = str(self._under_root(_parse(value)))
        self._user_paths[local] = value
        return local

    def local_settings(self, settings: Settings) -> Settings:
        sources = (source.partition("::") for source in settings.agents_from)
        return settings.replace(
            simulator=with_file_moved(self.local_path(settings.simulator), self.local_path),
            agents_from=[self.local_path(file) + separator + name for file, separator, name in sources],
            options={name: self.local_path(value) for name, value in settings.options.items()},
            policies={team: self.local_path(folder) for team, folder in settings.policies.items()},
            opponents=[with_opponent_moved(text, self.local_path) for text in settings.opponents],
        )

    def with_user_paths(self, value: Any, escape: Callable[[str], str] = str) -> Any:
        """Text, or a dict or list that holds some, with the user's paths in place of this machine's."""
        if isinstance(value, dict):
            return {name: self.with_user_paths(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(self.with_user_paths, value))
        for local in sorted(self._user_paths, key=len, reverse=True) if isinstance(value, str) else ():
            value = value.replace(escape(local), escape(self._user_paths[local]))
        return value

    def toml_with_user_paths(self, toml: bytes) -> bytes:
        # TOML escapes a string as JSON does.
        text = self.with_user_paths(toml.decode(), lambda path: json.dumps(path, ensure_ascii=False)[1:-1])
        return str(text).encode()


def _parse(text: str) -> PurePath:
    """A path by the rules of the system that wrote it."""
    is_windows = not text.startswith("/") and PureWindowsPath(text).is_absolute()
    return PureWindowsPath(text) if is_windows else PurePosixPath(text)


def _is_here(path: Path, data: bytes) -> bool:
    try:
        return path.is_absolute() and path.is_file() and path.read_bytes() == data
    except OSError:
        return False
