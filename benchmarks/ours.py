"""Times the product through its public API and command, with results recorded."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import multiagentrl

SUBJECTS = Path(__file__).with_name("subjects.py")


def rate(simulator, agents=None, phase="test", **settings):
    """Steps a second in one phase, over TCP unless the settings say otherwise. Start-up is left out."""
    settings.setdefault("in_process", False)
    settings.setdefault("test_games" if phase == "learn" else "learn_games", 0)
    with tempfile.TemporaryDirectory() as folder:
        where = {} if "controller" in settings else {"out": folder, "agents_from": [SUBJECTS]}
        totals = multiagentrl.run(simulator, agents, **where, **settings).summary[phase]
    return totals["steps"] / totals["seconds"]


# A child's peak memory starts from its parent's, so a small process starts the command.
_TIMER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def command(*arguments, cold=False):
    """The command's seconds, and the most memory in MB that one of its processes held."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | ({"XDG_CACHE_HOME": folder} if cold else {})
        timed = [
            sys.executable,
            "-c",
            _TIMER,
            Path(sys.executable).with_name("multiagentrl"),
            *map(str, arguments),
        ]
        return tuple(map(float, subprocess.check_output(timed, cwd=folder, env=environment).split()))
