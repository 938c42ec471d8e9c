"""How many cores there are for processes, how to end one with all that it started, and how one ended."""

import contextlib
import math
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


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
