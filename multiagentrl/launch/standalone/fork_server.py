"""Starts workers cheaply, by forking a process that has imported the package already.

The server has no ZeroMQ context and never imports a user's code, so each worker starts clean. Between
the server and each worker stands a supervisor, which does for it what `Child` and its watchdog do.
"""

import contextlib
import gc
import importlib
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np

from multiagentrl import catalog
from multiagentrl.common.errors import require
from multiagentrl.common.loading import load, plugins
from multiagentrl.common.processes import describe_exit, kill_group
from multiagentrl.launch.child_main import GRACE_SECONDS
from multiagentrl.launch.children import Child, answer
from multiagentrl.launch.hosting import controller_config, log_to_stderr
from multiagentrl.launch.standalone.worker import work

_REQUEST_BYTES = 256  # names of built-in games and agents, padded with spaces
_BUILT_IN = catalog.GENERAL_AGENTS | {name: game.agents for name, game in catalog.GAMES.items()}


class ForkServer:
    def __init__(self, config: dict[str, Any]) -> None:
        """`config` has the arguments of `controller_config`. Raises if its agents cannot be imported."""
        self._config = config
        self._start(check_agents=True)
        try:
            code = self._child.next_answer()
            require(code == 0, f"the process that imported --agents-from {describe_exit(code)}")
        except BaseException:
            self.close()
            raise

    def _start(self, check_agents: bool) -> None:
        self._socket, far_end = socket.socketpair()
        self._socket.setblocking(False)
        with far_end, os.fdopen(os.dup(1), "wb") as output:
            descriptors = {"socket": far_end.fileno(), "output": output.fileno()}
            task = {"config": self._config, "check_agents": check_agents, **descriptors}
            self._child = Child(f"{__name__}:_serve", task, pass_fds=list(descriptors.values()))

    def fork(self, channel: socket.socket, lifeline: socket.socket, names: Iterable[str]) -> None:
        """Have a worker started on `channel`, without waiting. Raises BlockingIOError if too many are queued.

        The worker's exit code comes back on `lifeline`. Shutting that down has the worker killed, after
        `GRACE_SECONDS`. The server first imports those of `names` that are built-in games or agents, so
        that workers share the time and memory of numba and PyTorch.
        """
        request = " ".join(_BUILT_IN.keys() & names).encode().ljust(_REQUEST_BYTES)[:_REQUEST_BYTES]
        descriptors = [channel.fileno(), lifeline.fileno()]
        try:
            socket.send_fds(self._socket, [request], descriptors)
        except ConnectionError:  # the server has been killed
            self.close()
            self._start(check_agents=False)
            socket.send_fds(self._socket, [request], descriptors)

    def close(self) -> None:
        self._socket.close()
        self._child.close(grace=0)


def _serve(task: dict[str, Any], stop: threading.Event) -> None:
    """Each forked process returns from here too, so that it exits as a Python program does."""
    os.dup2(task["output"], 1)  # what agents print and log does not pass through the router
    os.close(task["output"])
    logging.getLogger("multiagentrl").handlers.clear()
    log_to_stderr()
    _preload()
    if task["check_agents"]:
        if not (checker := os.fork()):
            controller_config(**task["config"])
            return
        answer(os.waitstatus_to_exitcode(os.waitpid(checker, 0)[1]))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # supervisors that have ended are reaped by the system
    with socket.socket(fileno=task["socket"]) as requests:
        while True:
            request, descriptors, *_ = socket.recv_fds(requests, _REQUEST_BYTES, 2)
            if not request:
                return
            for name in request.decode().split():
                with contextlib.suppress(Exception):  # the worker will meet the same error, and report it
                    load(_BUILT_IN[name])
            gc.freeze()  # a collection in a worker would otherwise copy every page that it shares
            with contextlib.suppress(OSError):  # the router sees the lifeline close
                if not os.fork():
                    break
            for descriptor in descriptors:
                os.close(descriptor)
    channel, lifeline = (socket.socket(fileno=descriptor) for descriptor in descriptors)
    _start_worker(channel, lifeline, task["config"])


def _preload() -> None:
    """What nearly every worker would otherwise import or look up for itself."""
    for module in ("multiagentrl.core", "multiagentrl.report", "filelock", "numpy.ma"):
        importlib.import_module(module)
    plugins("agents")


def _start_worker(channel: socket.socket, lifeline: socket.socket, config: dict[str, Any]) -> None:
    os.setsid()  # the server's end is not this experiment's
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if worker := os.fork():
        channel.close()
        _supervise(worker, lifeline)
    os.setpgid(0, 0)
    lifeline.close()
    np.random.seed()  # as in a new interpreter; `random` does this by itself
    if torch := sys.modules.get("torch"):
        torch.seed()
    with channel:
        channel.set_inheritable(False)
        work(channel, config)


def _supervise(worker: int, lifeline: socket.socket) -> NoReturn:
    def kill_when_released() -> None:
        with contextlib.suppress(OSError):
            lifeline.recv(1)  # returns when the router shuts its end down, or dies
        time.sleep(GRACE_SECONDS)
        kill_group(worker)

    try:
        threading.Thread(target=kill_when_released, daemon=True).start()
        code = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
        kill_group(worker)  # whatever its agents have started
        lifeline.sendall(b"%d" % code)
    finally:
        os._exit(0)
