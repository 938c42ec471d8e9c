"""The process that starts and ends all others for its owner. `processes.py` is the owner's side.

It forks, so a child starts in milliseconds and shares the libraries that were preloaded. It has no thread
and no ZeroMQ context, and never imports a user's code, so each child starts clean. Being a process of its
own, it can end a child whose owner has been killed, or that sits in a C call and lets no thread run.
"""

import contextlib
import gc
import importlib
import json
import math
import os
import select
import signal
import socket
import sys
import time
from typing import Any

GRACE_SECONDS = 3.0  # for a child to save and exit, once its owner has let go
MOST_DESCRIPTORS = 16  # that one child is given


class _Launcher:
    """An owner holds a lifeline for each child. On it go the request, and back the child's id and ending."""

    def __init__(self, requests: socket.socket) -> None:
        self._requests: socket.socket | None = requests
        self._lifelines: dict[int, socket.socket] = {}  # by process id, like the next
        self._deadlines: dict[int, float] = {}
        self._signals, self._wakeup = socket.socketpair()
        self._wakeup.setblocking(False)
        signal.set_wakeup_fd(self._wakeup.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def run(self) -> dict[str, Any] | None:
        """Returns in each forked child, with its request, and at last in the launcher."""
        while self._requests or self._lifelines:
            held = {line.fileno(): pid for pid, line in self._lifelines.items() if pid not in self._deadlines}
            poller = select.poll()
            for descriptor in (*held, *(own.fileno() for own in (self._signals, self._requests) if own)):
                poller.register(descriptor, select.POLLIN)
            wait = min(self._deadlines.values(), default=math.inf) - time.monotonic()
            for descriptor, _ in poller.poll(None if wait == math.inf else max(0, 1000 * wait)):
                if descriptor in held:  # the owner has let go, or died
                    self._deadlines[held[descriptor]] = time.monotonic() + GRACE_SECONDS
                elif descriptor == self._signals.fileno():
                    self._signals.recv(4096)
                elif request := self._take_request():
                    return request
            self._tidy()
        return None

    def _take_request(self) -> dict[str, Any] | None:
        assert self._requests is not None
        sign, received, *_ = socket.recv_fds(self._requests, 1, 1 + MOST_DESCRIPTORS)
        if not sign:
            self._requests = None
            return None
        for descriptor in received:
            os.set_inheritable(descriptor, False)
        lifeline = socket.socket(fileno=received.pop(0))
        try:
            with lifeline.makefile("rb") as lines:
                request: dict[str, Any] = json.loads(lines.readline())
            descriptors = dict(zip(request["descriptors"], received, strict=True))
            if not (pid := self._start(request, descriptors)):
                for own in (self._requests, self._signals, self._wakeup, lifeline, *self._lifelines.values()):
                    own.close()
                _place(descriptors)
                return request
            self._lifelines[pid] = lifeline
            _tell(lifeline, pid)
        except (OSError, ValueError) as error:
            with lifeline:
                _tell(lifeline, str(getattr(error, "strerror", error)))
        for descriptor in received:
            os.close(descriptor)
        return None

    def _start(self, request: dict[str, Any], descriptors: dict[int, int]) -> int:
        """Each child leads a process group, so Ctrl-C does not reach it and what it starts ends with it."""
        os.chdir(request["folder"])
        os.environ.clear()
        os.environ.update(request["variables"])
        if command := request.get("command"):
            copies = [(os.POSIX_SPAWN_DUP2, given, wanted) for wanted, given in descriptors.items()]
            usual = signal.SIGPIPE, signal.SIGXFSZ  # which Python ignores
            return os.posix_spawnp(
                command[0], command, os.environ, file_actions=copies, setpgroup=0, setsigdef=usual
            )
        sys.path[:] = request["path"]
        for module in request["preload"]:
            with contextlib.suppress(Exception):  # the child will meet the same error, and report it
                importlib.import_module(module)
        gc.freeze()  # a collection in a child would otherwise copy every page that it shares
        if pid := os.fork():
            with contextlib.suppress(OSError):  # both do it, so that the group is there for whoever is first
                os.setpgid(pid, pid)
        else:
            os.setpgid(0, 0)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        return pid

    def _tidy(self) -> None:
        for pid, deadline in self._deadlines.items():
            if time.monotonic() >= deadline:
                self._deadlines[pid] = math.inf
                kill_group(pid)
        while self._lifelines and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            kill_group(pid := ended[0])
            self._deadlines.pop(pid, None)
            with self._lifelines.pop(pid) as lifeline:
                _tell(lifeline, os.waitstatus_to_exitcode(ended[1]))


def _tell(lifeline: socket.socket, value: int | str) -> None:
    with contextlib.suppress(OSError):  # the owner has died
        lifeline.sendall(json.dumps(value).encode() + b"\n")


def _place(descriptors: dict[int, int]) -> None:
    """Give each descriptor the number that is its key."""
    import fcntl

    above = max([*descriptors, *descriptors.values()]) + 1
    moved = {wanted: fcntl.fcntl(given, fcntl.F_DUPFD, above) for wanted, given in descriptors.items()}
    for given in descriptors.values():
        os.close(given)
    for wanted, given in moved.items():
        os.dup2(given, wanted, inheritable=wanted < 3)
        os.close(given)


def kill_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):  # it has ended already
        os.killpg(leader, signal.SIGKILL)


def _call(request: dict[str, Any]) -> None:
    sys.path[:] = request["path"]
    importlib.invalidate_caches()
    gc.enable()
    # As in a new interpreter. The module `random` does this by itself.
    for name in ("numpy.random", "torch"):
        if library := sys.modules.get(name):
            library.seed()
    module, _, name = request["function"].partition(":")
    getattr(importlib.import_module(module), name)(*request["arguments"])


if __name__ == "__main__":
    if sys.platform == "win32":  # it cannot fork, so this process is the child
        _call(json.loads(sys.stdin.readline()))
    else:
        gc.disable()  # imports make only objects that stay, and searching them is a third of a short run
        requests = socket.socket(fileno=os.dup(0))
        os.dup2(1, 0)
        if forked := _Launcher(requests).run():
            _call(forked)
        else:
            os._exit(0)
