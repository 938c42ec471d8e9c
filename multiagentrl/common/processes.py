"""The one way to start, watch and end a process. No process outlives its owner by more than a few seconds."""

import contextlib
import json
import math
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from multiagentrl.common import launcher

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_LAUNCHER = [sys.executable, "-P", "-u", "-X", "utf8", launcher.__file__]
# Otherwise glibc returns each batch of pictures to the system, and faulting it back is a third of an update.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**27)}
_FROM_OUTSIDE = {"SIGKILL", "SIGTERM", "SIGHUP", "SIGINT"}


class _Launcher:
    """It lives while this process has children, and is started again if it has been killed."""

    def __init__(self) -> None:
        self._lock, self._users = threading.RLock(), 0
        self._requests: socket.socket | None = None
        self.sockets = weakref.WeakSet[
            socket.socket
        ]()  # whose closing tells someone that this process has gone

    def add_user(self) -> None:
        with self._lock:
            self._users += 1

    def remove_user(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users and self._requests is not None:
                self._requests.close()
                self._requests = None
                self._process.kill()
                self._process.wait()

    def send(self, descriptors: list[int]) -> None:
        with self._lock:
            try:
                socket.send_fds(self._requests or self._start(), [b"."], descriptors)
            except ConnectionError:
                socket.send_fds(self._start(), [b"."], descriptors)

    def _start(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            quiet: dict[str, Any] = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
            variables = _KEEP_FREED_MEMORY | os.environ
            self._process = subprocess.Popen(
                _LAUNCHER, stdin=theirs.fileno(), env=variables, start_new_session=True, **quiet
            )
        self._requests = ours
        self.sockets.add(ours)
        return ours

    def forget(self) -> None:
        """A forked copy of this process, such as a simulator's helper, must not keep its children alive."""
        for own in self.sockets:
            with contextlib.suppress(OSError):
                os.close(own.detach())
        self._lock, self._requests, self._users = threading.RLock(), None, 0


_launcher = _Launcher()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_launcher.forget)


def owned_socket_pair() -> tuple[socket.socket, socket.socket]:
    """The first end stays with this process alone, even if it forks."""
    ours, theirs = socket.socketpair()
    _launcher.sockets.add(ours)
    return ours, theirs


class Process:
    """It leads its own process group, and the whole group ends with it."""

    def __init__(self, request: dict[str, Any], descriptors: Mapping[int, int]) -> None:
        """`descriptors` has ours by the numbers that they get there. A missing standard one leads nowhere."""
        self._lock, self._unread = threading.RLock(), b""
        self._told: list[int | str | None] = []  # its id or why it has none, and then its exit code
        self._is_killed = False
        self._popen: subprocess.Popen[bytes] | None = None
        request = {
            "folder": str(Path.cwd()),
            "variables": dict(os.environ),
            "descriptors": list(descriptors),
        } | request
        if sys.platform == "win32":
            self._start_without_launcher(request, descriptors)
            return
        self._lifeline, theirs = owned_socket_pair()
        _launcher.add_user()
        with theirs:
            _launcher.send([theirs.fileno(), *descriptors.values()])
        with contextlib.suppress(ConnectionError):  # the launcher has died, which `wait` reports
            self._lifeline.sendall(json.dumps(request).encode() + b"\n")

    def _start_without_launcher(self, request: dict[str, Any], descriptors: Mapping[int, int]) -> None:
        command = request.get("command")
        streams = [descriptors.get(number, subprocess.DEVNULL) for number in range(3)]
        stdin = streams[0] if command else subprocess.PIPE
        self._popen = subprocess.Popen(
            command or _LAUNCHER,
            0,
            stdin=stdin,
            stdout=streams[1],
            stderr=streams[2],
            env=request["variables"],
        )
        if self._popen.stdin is not None:
            self._popen.stdin.write(json.dumps(request).encode() + b"\n")
            self._popen.stdin.close()

    @classmethod
    def of_function(
        cls, function: str, arguments: list[Any], descriptors: Mapping[int, int], preload: Sequence[str] = ()
    ) -> "Process":
        """Calls `module:name` with values that JSON can hold. Later children share the `preload` modules."""
        request = {"function": function, "arguments": arguments, "path": sys.path, "preload": list(preload)}
        return cls(request, descriptors)

    @classmethod
    def of_command(
        cls, command: Sequence[str], variables: Mapping[str, str], descriptors: Mapping[int, int]
    ) -> "Process":
        """Raises OSError if it cannot be started."""
        process = cls({"command": list(command), "variables": {**os.environ, **variables}}, descriptors)
        if process._popen is None and type(reason := process._await(1, None)) is not int:
            process.close()
            raise OSError(None, reason or "its launcher has died")
        return process

    def fileno(self) -> int:
        """It is readable when `wait` has news."""
        return self._lifeline.fileno()

    def _await(self, count: int, timeout: float | None) -> int | str | None:
        while len(self._told) < count:
            poller = select.poll()
            poller.register(self._lifeline, select.POLLIN)
            # Another thread may take the id, which wakes nobody here. The exit code is followed by the end.
            if not poller.poll(10 if count == 1 else timeout and 1000 * timeout) and count > 1:
                raise TimeoutError
            with self._lock:  # another thread may be waiting too
                try:
                    data = b"" if len(self._told) > 1 else self._lifeline.recv(4096, socket.MSG_DONTWAIT)
                except BlockingIOError:
                    continue
                except ConnectionError:
                    data = b""
                *lines, self._unread = (self._unread + data).split(b"\n")
                self._told += map(json.loads, lines) if data else [None, None]
        return self._told[count - 1]

    def wait(self, timeout: float | None = None) -> "Ending | None":
        """None if it is still running after `timeout` seconds."""
        try:
            code = self._await(2, timeout) if self._popen is None else self._popen.wait(timeout)
        except (TimeoutError, subprocess.TimeoutExpired):
            return None
        return Ending(code if isinstance(code, int) else None)

    def release(self) -> None:
        """Unless it exits within `GRACE_SECONDS`, it is killed."""
        with contextlib.suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    def kill(self) -> None:
        if self._popen is not None:
            self._popen.kill()
        elif not self._is_killed and (self.wait(0) or Ending(None)).code is None:
            self._is_killed = True
            if type(pid := self._await(1, None)) is int:
                launcher.kill_group(pid)

    def close(self, grace: float = 0.0) -> None:
        """Give it so many seconds to end, and then kill it."""
        try:
            self.wait(grace)
        finally:
            self.kill()
            self.wait()
        if self._popen is None and self._lifeline.fileno() >= 0:
            self._lifeline.close()
            _launcher.remove_user()


@contextlib.contextmanager
def launcher_kept(preload: Sequence[str] = ()) -> Iterator[None]:
    """For many children in a row. It begins to import `preload` now, while this process does other things."""
    if sys.platform == "win32":
        yield
        return
    with contextlib.closing(Process.of_function("builtins:int", [], {}, preload)):
        yield


class Ending(NamedTuple):
    code: int | None  # negative for a signal. None if it never started, or its launcher was killed

    @property
    def was_killed(self) -> bool:
        """From outside, rather than by a fault of its own."""
        return self.code is None or str(self).rpartition(" ")[2] in _FROM_OUTSIDE

    def __str__(self) -> str:
        """Completes "the process ..."."""
        if self.code is None:
            return "was lost, with its launcher or its machine"
        names = {-number.value: number.name for number in signal.Signals}
        signalled = f"was ended by {names.get(self.code, f'signal {-self.code}')}"
        return f"ended with exit code {self.code}" if self.code >= 0 else signalled


def usable_cores() -> int:
    """A container or a batch job may be given fewer than the machine has, or only a share of their time."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *map(math.ceil, _quotas())])


def _quotas() -> Iterator[float]:
    """In cores, of this process's control group and of each above it. Only Linux has them."""
    for line in _OWN_GROUPS.read_text().splitlines() if os.access(_OWN_GROUPS, os.R_OK) else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)  # version 1 or 2
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):  # it is not mounted here, or its quota is "max"
                texts = ((_GROUPS / controllers / group / name).read_text() for name in files)
                quota, period = map(int, " ".join(texts).split())
                if quota > 0:
                    yield quota / period
