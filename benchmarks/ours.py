"""Times the product through its public API and command, with results recorded."""

import contextlib
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import multiagentrl
from multiagentrl import core

SUBJECTS = Path(__file__).with_name("subjects.py")


def rate(simulator, agents=None, phase="test", **settings):
    """Steps a second in one phase, over TCP unless the settings say otherwise. Start-up is left out."""
    settings.setdefault("in_process", False)
    settings.setdefault("test_games" if phase == "learn" else "learn_games", 0)
    with tempfile.TemporaryDirectory() as folder:
        where = {} if "controller" in settings else {"out": folder, "agents_from": [SUBJECTS]}
        totals = multiagentrl.run(simulator, agents, **where, **settings).summary[phase]
    return totals["steps"] / totals["seconds"]


def seconds_to_evaluate_at(simulator, agent, score, **settings):
    """Until an evaluation first reaches the score. Infinite if none does."""
    times = []

    class Stopper(core.Watcher):
        def on_evaluation(self, evaluation):
            if evaluation["teams"]["agent"]["mean"] >= score:
                times.append(evaluation["seconds"])
                self.wants_to_stop = True

    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(core.StoppedError):
        settings |= {"test_games": 0, "out": folder, "in_process": False, "watcher": Stopper()}
        multiagentrl.run(simulator, agent, **settings)
    return min(times, default=math.inf)


def seconds_to_learn(simulator, agent, score, **settings):
    """Until the last 100 learn games first have that mean. Infinite if they never do."""
    with tempfile.TemporaryDirectory() as folder:
        result = multiagentrl.run(simulator, agent, test_games=0, out=folder, in_process=False, **settings)
        means = np.convolve(result.returns("agent", "learn"), np.ones(100) / 100, "valid")
        games, seconds = np.loadtxt(
            result.folder / "progress.csv", delimiter=",", skiprows=1, usecols=(1, 3)
        ).T
    return np.interp(100 + np.argmax(means >= score), games, seconds) if means.max() >= score else math.inf


# A child's peak memory starts from its parent's, so a small process starts the command.
_TIMER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def timed(words, **settings):
    """A command's seconds, and the most memory in MB that one of its processes held."""
    return tuple(
        map(
            float,
            subprocess.check_output([sys.executable, "-c", _TIMER, *map(str, words)], **settings).split(),
        )
    )


def command(*arguments, cold=False):
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | ({"XDG_CACHE_HOME": folder} if cold else {})
        return timed(
            [Path(sys.executable).with_name("multiagentrl"), *arguments], cwd=folder, env=environment
        )
