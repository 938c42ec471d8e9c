"""Times the product through its public API and command, with results recorded."""

import os
import subprocess
import sys
import tempfile
import time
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


def command(*arguments, cold=False):
    """The command's seconds, and the most memory in MB that one of its processes held."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | ({"XDG_CACHE_HOME": folder} if cold else {})
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        program = Path(sys.executable).with_name("multiagentrl")
        started = time.perf_counter()
        process = subprocess.Popen([program, *map(str, arguments)], cwd=folder, env=environment, **quiet)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(f"multiagentrl {arguments} failed")
        return time.perf_counter() - started, usage.ru_maxrss / 1024
