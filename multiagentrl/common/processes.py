"""Ends a process with all that it started, and says how one ended."""

import contextlib
import os
import signal
import sys


def kill_group(leader: int) -> None:
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError, PermissionError):  # it has ended already
            os.killpg(leader, signal.SIGKILL)


def describe_exit(code: int) -> str:
    """Completes "the process ...". A negative code is a signal's number."""
    if code >= 0:
        return f"ended with exit code {code}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was ended by {names.get(-code, f'signal {-code}')}"
