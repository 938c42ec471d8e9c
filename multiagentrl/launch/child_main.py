"""The program that a `Child` runs: it starts a watchdog, then calls the function that it was given."""

import json
import logging
import os
import select
import signal
import sys
import threading
import time
from typing import IO

GRACE_SECONDS = 3.0  # for a child to save and exit, once it has been asked to stop


def _start_watchdog() -> None:
    """Fork a process that kills this group when the child has ended, or has outstayed its lifeline.

    A thread could not do this, since an agent inside a long C call holds the GIL.
    """
    child = os.getpid()
    if os.fork():
        return
    try:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        os.closerange(1, 1024)  # the parent waits for the other ends of these to close
        lifeline = select.poll()
        lifeline.register(0, select.POLLHUP)
        while os.getppid() == child and not lifeline.poll(250):
            pass
        deadline = time.monotonic() + GRACE_SECONDS
        while os.getppid() == child and time.monotonic() < deadline:
            time.sleep(0.02)
    finally:
        os.killpg(child, signal.SIGKILL)


def _run(function: str, lifeline: IO[str]) -> None:
    # Imported only now, so that the watchdog stays small.
    from multiagentrl.common.errors import MultiagentError, UsageError
    from multiagentrl.common.loading import load
    from multiagentrl.launch.children import parent
    from multiagentrl.launch.signals import on_stop_signals

    stop = threading.Event()

    def read_input() -> None:
        parent().read_input(lifeline, stop)
        if sys.platform == "win32":  # which has no watchdog
            time.sleep(GRACE_SECONDS)
            os._exit(1)

    log = logging.getLogger("multiagentrl")
    log.addHandler(parent())
    log.setLevel(logging.INFO)
    log.propagate = False
    threading.Thread(target=read_input, daemon=True).start()
    try:
        with on_stop_signals(lambda *_: stop.set()):
            if (task := parent().inbox.get()) is not None:
                load(function)(task, stop)
    except MultiagentError as error:
        parent().write(error=str(error)[:50_000], usage=isinstance(error, UsageError))


def main() -> None:
    if sys.platform != "win32":
        _start_watchdog()
    lifeline = os.fdopen(os.dup(0), encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # an agent that calls input() must fail, not hang
    sys.path[:] = json.loads(lifeline.readline() or sys.exit())
    _run(sys.argv[1], lifeline)


if __name__ == "__main__":
    main()
