"""Runs tasks, each in a child process, on this machine or on the workers of a Dask cluster.

A worker needs no shared disk, and may run another operating system. The user's files travel out with
a task, and what the task writes travels back.
"""

import contextlib
import importlib
import json
import logging
import pickle
import re
import secrets
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any

from multiagentrl.common.errors import LinkError, MultiagentError, StoppedError, UsageError, error_of
from multiagentrl.common.launcher import GRACE_SECONDS
from multiagentrl.common.loading import load
from multiagentrl.common.processes import Ending, launcher_kept, usable_cores
from multiagentrl.common.settings import Settings
from multiagentrl.launch.children import Child, EndedError, answer
from multiagentrl.launch.experiment_file import sendable, with_stand_ins_moved
from multiagentrl.launch.input_files import InputFiles
from multiagentrl.launch.simulators import with_file_moved
from multiagentrl.messages.codec import decode, encode
from multiagentrl.version import __version__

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

    with launcher_kept([__name__]):
        try:
            yield run_all
        finally:
            cancelled.set()
            pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def _dask_client(address: str) -> Iterator[Any]:
    connect = load("distributed:Client")
    # Dask logs tracebacks for the failures that our errors explain.
    for logger in ("distributed", "distributed.client"):
        logging.getLogger(logger).setLevel(logging.CRITICAL)
    try:
        client = connect(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise LinkError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        if not client.nthreads():
            logging.getLogger("multiagentrl").warning("Waiting for a worker to join the Dask cluster.")
        yield client


def _submit(submit: Callable[..., Any], function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function of this module on a Dask worker. `_result_of` reads the future."""

    # Dask sends a nested function's code, and the call travels as bytes. So the scheduler needs
    # nothing of this package, and a worker that lacks it can say so.
    def on_worker(call: bytes, version: str) -> bytes | str:
        try:
            if (installed := importlib.import_module("multiagentrl").__version__) != version:
                return f"has multiagentrl {installed}"
            function, *arguments = pickle.loads(call)
        except (ImportError, AttributeError) as error:
            return f"cannot import multiagentrl ({error})"
        return pickle.dumps(function(*arguments))

    return submit(on_worker, pickle.dumps((function, *arguments)), __version__)


def _result_of(future: Any) -> Any:
    if isinstance(reply := future.result(), str):
        raise UsageError(f"a Dask worker {reply}: install multiagentrl {__version__} on every worker")
    return pickle.loads(reply)


@contextlib.contextmanager
def _naming_failures(client: Any) -> Iterator[None]:
    try:
        yield
    except (MultiagentError, TimeoutError):
        raise
    except Exception as error:  # Dask has many kinds, and they differ between its versions
        problem = f"failed with {error!r:.300}" if client.status == "running" else "has lost its scheduler"
        raise LinkError(f"the Dask cluster {problem}") from None


def _cancellation() -> Callable[[], bool]:
    """Dask cannot interrupt a task. When no client wants it any more, it only marks it as cancelled."""
    worker = load("distributed:get_worker")()
    own = worker.state.tasks[worker.get_current_task()]
    return lambda: own.state == "cancelled"


@contextlib.contextmanager
def dask_cluster(address: str) -> Iterator[RunAll]:
    """Dask runs a lost worker's task again. Leaving the block, or dying, ends the tasks that are running."""
    inputs = InputFiles()

    def run_all(tasks: Mapping[str, Task]) -> Iterator[tuple[str, Finished]]:
        with _naming_failures(client):
            submit, names = client.get_executor(pure=False).submit, {}
            for name, task in tasks.items():
                names[
                    _submit(submit, _run_on_dask, replace(task, files=inputs.of_settings(task.settings)))
                ] = name
            for future in as_completed(names):
                yield names.pop(future), _result_of(future)

    with _dask_client(address) as client:
        yield run_all


def _run_on_dask(task: Task) -> Finished:
    return run_task(task, _cancellation())


@contextlib.contextmanager
def dask_workers(
    address: str, function: str, settings: Settings
) -> Iterator[tuple[str, Callable[[dict[str, Any]], "RemoteChild"]]]:
    """Gives this machine's address as the cluster sees it, and a function that starts a child there."""
    files = InputFiles().of_settings(settings.replace(agents_from=[]))
    with _dask_client(address) as client:
        scheduler = load("distributed.comm:get_address_host")(client.scheduler.address)
        host = load("distributed.utils:get_ip")(scheduler)
        yield host, lambda task: RemoteChild(client, function, task, files)


class RemoteChild:
    """As a `Child`, but on a Dask worker. What passes between the two goes through the scheduler."""

    def __init__(self, client: Any, function: str, task: dict[str, Any], files: dict[str, bytes]) -> None:
        self._client, self._name, self._is_closed = client, f"multiagentrl-{secrets.token_hex(8)}", False
        with _naming_failures(client):
            self._inbox, self._outbox = (
                load("distributed:Queue")(f"{self._name}-{end}", client) for end in "io"
            )
            self._future = _submit(
                partial(client.submit, pure=False), _relay, self._name, function, task, files
            )

    def send(self, value: Any) -> None:
        with contextlib.suppress(Exception):  # `next_answer` reports a lost scheduler
            self._inbox.put(encode(value).hex())

    def ask_to_stop(self) -> None:
        self.send(None)

    def next_answer(self, timeout: float | None = None) -> Any:
        while not self._is_closed:
            with _naming_failures(self._client):
                is_done = self._future.done()
                try:
                    kind, *content = decode(bytes.fromhex(self._outbox.get(timeout=_POLL_SECONDS)))
                except TimeoutError:
                    if is_done and self._future.status == "finished":
                        _result_of(self._future)
                    if is_done:
                        break
                    continue
            if kind == "value":
                return content[0]
            if kind == "log":
                logging.getLogger("multiagentrl").log(content[0], "%s", content[1])
            elif kind == "error":
                raise error_of(*content)
            else:
                raise EndedError(Ending(content[0]), content[1])
        raise EndedError(Ending(None))

    def close(self, grace: float = GRACE_SECONDS) -> None:
        if not self._is_closed:
            self.ask_to_stop()
            with contextlib.suppress(Exception):
                self._future.result(timeout=grace or 0.01)
            self._is_closed = True
            with contextlib.suppress(Exception):
                self._future.cancel()
                self._inbox.close()
                self._outbox.close()


def _relay(name: str, function: str, task: dict[str, Any], files: dict[str, bytes]) -> None:
    """On a Dask worker: runs the child of a `RemoteChild`."""
    is_cancelled, client = _cancellation(), load("distributed:get_client")()
    inbox, outbox, starts = (load("distributed:Queue")(f"{name}-{end}", client) for end in "ios")

    def tell(*record: Any) -> None:
        outbox.put(encode(record).hex())

    def pass_input() -> None:
        with contextlib.suppress(Exception):  # the scheduler has gone
            while not is_over.is_set():
                with contextlib.suppress(TimeoutError):
                    value = decode(bytes.fromhex(inbox.get(timeout=_POLL_SECONDS)))
                    child.ask_to_stop() if value is None else child.send(value)

    starts.put(0)
    if starts.qsize() > 1:  # Dask runs a lost worker's task again, but it is for the owner to replace it
        return
    with tempfile.TemporaryDirectory(prefix="multiagentrl-") as scratch:
        staged, is_over = StagedFiles(files, Path(scratch).resolve()), threading.Event()
        settings = sendable(staged.local_settings(Settings(**task["settings"])))
        own = task | {"settings": settings, "user_paths": staged.user_paths}
        child = Child(function, own, quiet=True, on_log=partial(tell, "log"))
        threading.Thread(target=pass_input, daemon=True).start()
        try:
            while not is_cancelled():
                with contextlib.suppress(TimeoutError):
                    tell("value", child.next_answer(_POLL_SECONDS))
        except EndedError as error:
            tell("ended", error.ending.code, error.last_output)
        except MultiagentError as error:
            tell("error", error.code, with_user_paths(str(error), staged.user_paths))
        finally:
            is_over.set()
            child.close(grace=0)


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
    value, failure = with_user_paths([finished.value, finished.failure], staged.user_paths)
    return Finished(value, failure, files)


def _wait(child: Child, seconds: float | None, is_cancelled: Callable[[], bool]) -> Finished:
    started = time.monotonic()
    while not is_cancelled():
        try:
            return Finished(child.next_answer(_POLL_SECONDS))
        except TimeoutError:
            if seconds is not None and time.monotonic() - started > seconds:
                return Finished(failure=f"it had not finished after {seconds:g} s")
        except MultiagentError as error:
            return Finished(failure=str(error))
    raise StoppedError("the task was cancelled")


def _call(call: dict[str, Any], stop: threading.Event) -> None:
    value = load(call["function"])(Settings(**call["settings"]), Path(call["folder"]), **call["arguments"])
    answer(value)


class StagedFiles:
    """Puts the user's files on a worker, and translates their paths."""

    def __init__(self, files: dict[str, bytes], root: Path) -> None:
        """`files` is by the user's paths. Unless this machine has them all, they go under `root`."""
        self._root = root
        self.user_paths: dict[str, str] = {}  # by the local paths that were handed out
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
        self.user_paths[local] = value
        return local

    def local_settings(self, settings: Settings) -> Settings:
        sources = (source.partition("::") for source in settings.agents_from)
        return with_stand_ins_moved(settings, self.local_path).replace(
            simulator=with_file_moved(self.local_path(settings.simulator), self.local_path),
            agents_from=[self.local_path(file) + separator + name for file, separator, name in sources],
            options={name: self.local_path(value) for name, value in settings.options.items()},
            policies={team: self.local_path(folder) for team, folder in settings.policies.items()},
        )

    def toml_with_user_paths(self, toml: bytes) -> bytes:
        # TOML escapes a string as JSON does.
        escaped = {_escaped(local): _escaped(own) for local, own in self.user_paths.items()}
        return str(with_user_paths(toml.decode(), escaped)).encode()


def _escaped(path: str) -> str:
    return json.dumps(path, ensure_ascii=False)[1:-1]


def with_user_paths(value: Any, user_paths: Mapping[str, str]) -> Any:
    """Text, or a dict or list that holds some, with the user's paths in place of this machine's."""
    if isinstance(value, dict):
        return {name: with_user_paths(item, user_paths) for name, item in value.items()}
    if isinstance(value, list):
        return [with_user_paths(item, user_paths) for item in value]
    for local in sorted(user_paths, key=len, reverse=True) if isinstance(value, str) else ():
        value = value.replace(local, user_paths[local])
    return value


def _parse(text: str) -> PurePath:
    """A path by the rules of the system that wrote it."""
    is_windows = not text.startswith("/") and PureWindowsPath(text).is_absolute()
    return PureWindowsPath(text) if is_windows else PurePosixPath(text)


def _is_here(path: Path, data: bytes) -> bool:
    try:
        return path.is_absolute() and path.is_file() and path.read_bytes() == data
    except OSError:
        return False
