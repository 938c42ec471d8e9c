"""Hears Ctrl-C and SIGTERM, and ends a process that cannot."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

from multiagentrl.launch.children import Child


@contextlib.contextmanager
def on_stop_signals(handler: Any) -> Iterator[None]:
    """Call `handler(signal number, frame)` on Ctrl-C and SIGTERM. Only the main thread can set this up."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, old_handler in earlier.items():
            signal.signal(number, old_handler)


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
    task = {"signals": signals, "seconds": seconds, "owner": os.getpid()}
    timer = Child(f"{__name__}:_enforce_stop", task, pass_fds=[signals])
    earlier = signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    try:
        yield
    finally:
        signal.set_wakeup_fd(earlier)
        timer.close(grace=0)
        os.close(signals)
        os.close(wakeup)


def _enforce_stop(task: dict[str, Any], stop: threading.Event) -> None:
    for number in iter(lambda: os.read(task["signals"], 1), b""):
        if number[0] in (signal.SIGINT, signal.SIGTERM) and not stop.wait(task["seconds"]):
            print("error: an agent is stuck, so the run is killed. Its last save is kept", file=sys.stderr)
            os.kill(task["owner"], signal.SIGKILL)
            return
