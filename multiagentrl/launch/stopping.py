"""Ctrl-C and SIGTERM end a run within five seconds, unless it is saving."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from multiagentrl.adapters.driver import Watcher
from multiagentrl.launch.children import Child
from multiagentrl.launch.signals import on_stop_signals, stop_deadline

_WIND_DOWN_SECONDS = 2.5  # for the block to finish, so that the save is exact
_KILL_SECONDS = 4.6  # for an agent in this process that lets no signal handler run


class Stopper:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self.workers: list[Child] = []
        interrupt = getattr(signal, "pthread_kill", lambda _, number: signal.raise_signal(number))
        self._timer = threading.Timer(_WIND_DOWN_SECONDS, interrupt, (threading.get_ident(), signal.SIGINT))
        self._deadline = contextlib.ExitStack()

    @contextlib.contextmanager
    def listening(self, may_kill_process: bool) -> Iterator[None]:
        with on_stop_signals(self._on_signal):
            try:
                if may_kill_process:
                    self._deadline.enter_context(stop_deadline(_KILL_SECONDS))
                yield
            finally:
                self.disarm()

    def disarm(self) -> None:
        """Call it when saving begins, which may take long. Only another signal interrupts that."""
        self._timer.cancel()
        self._deadline.close()

    def _on_signal(self, *_: object) -> None:
        if self._watcher.wants_to_stop:
            self._timer.cancel()
            raise KeyboardInterrupt
        self._watcher.wants_to_stop = True
        self._timer.start()
        for worker in self.workers:
            worker.ask_to_stop()
