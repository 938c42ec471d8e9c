"""How many processor cores there are to work with."""

import os


def usable_cores() -> int:
    """A container or a batch job may be given fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
