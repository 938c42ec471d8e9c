"""Ctrl-C and SIGTERM end a run within five seconds, unless it is saving."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

from multiagentrl.adapters.driver import Watcher
from multiagentrl.launch.children import Child, on_stop_signals

_WIND_DOWN_SECONDS = 2.5  # for the block to finish, so that the save is exact
KILL_SECONDS = 4.6  # for a simulator or an agent that lets no signal handler run


class Stopper:
    """For the process in which a simulator plays."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher, self._thread = watcher, threading.get_ident()
        self._timer = threading.Timer(_WIND_DOWN_SECONDS, self._interrupt)
        self._timer.daemon = True
        self._deadline = contextlib.ExitStack()

    @contextlib.contextmanager
    def listening(self, may_kill_process: bool) -> Iterator[None]:
        with on_stop_signals(self._on_signal):
            try:
                if may_kill_process:
                    self._deadline.enter_context(stop_deadline(KILL_SECONDS))
                yield
            finally:
                self.disarm()

    def disarm(self) -> None:
        """Call it when saving begins, which may take long. Only another signal interrupts that."""
        self._timer.cancel()
        self._deadline.close()

    def stop(self) -> None:
        self._watcher.wants_to_stop = True
        self._timer.start()

    def _interrupt(self) -> None:
        getattr(signal, "pthread_kill", lambda _, number: signal.raise_signal(number))(
            self._thread, signal.SIGINT
        )

    def _on_signal(self, *_: object) -> None:
        if self._watcher.wants_to_stop:
            self._timer.cancel()
            raise KeyboardInterrupt
        self.stop()


@contextlib.contextmanager
def stop_deadline(seconds: float) -> Iterator[None]:
    """Kill this process if it is still inside the block `seconds` after Ctrl-C or SIGTERM.

    It is for a command whose agents run in its own process, where one that holds the GIL keeps Python
    from running any handler. Use it in the main thread, within `on_stop_signals`.
    """
    if sys.platform == "win32":
        yield
        return
    signals, wakeup = os.pipe()  # the interpreter writes each signal's number here, with no need of the GIL
    os.set_blocking(wakeup, False)
    task: dict[str, Any] = {"signals": signals, "seconds": seconds, "owner": os.getpid(), "errors": os.dup(2)}
    timer = Child(f"{__name__}:_enforce_stop", task, pass_fds=[signals, task["errors"]])
    earlier = signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    try:
        yield
    finally:
        signal.set_wakeup_fd(earlier)
        timer.close(grace=0)
        for descriptor in (signals, wakeup, task["errors"]):
            os.close(descriptor)


def _enforce_stop(task: dict[str, Any], stop: threading.Event) -> None:
    for number in iter(lambda: os.read(task["signals"], 1), b""):
        if number[0] in (signal.SIGINT, signal.SIGTERM) and not stop.wait(task["seconds"]):
            os.write(
                task["errors"], b"error: an agent is stuck, so the run is killed. Its last save is kept\n"
            )
            os.kill(task["owner"], signal.SIGKILL)
            return
