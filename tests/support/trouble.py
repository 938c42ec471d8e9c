"""An agent that does its worst to the process that it lives in."""

import asyncio
import ctypes
import os
import resource
import subprocess
from pathlib import Path

import numpy as np

from multiagentrl import core

DECISIONS = []


def cancel():
    raise asyncio.CancelledError


def crash():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


class Trouble(core.BaseControllerAgent):
    """Starts a process of its own, writes both ids to `pids`, and then does the `deed`."""

    learns = False

    def __init__(self, deed: str, pids: Path):
        self.deed, self.pids = deed, pids

    def act(self, state, legal_actions, explore):
        self.pids.write_text(f"{os.getpid()} {subprocess.Popen(['sleep', '200']).pid}\n")
        deeds = {"cancel": cancel, "crash": crash, "exit": lambda: os._exit(3)}
        deeds.get(self.deed, lambda: sum(range(10**13)))()  # which holds the GIL


class Witness(core.BaseControllerAgent):
    """Answers with what its process remembers, and with a draw from NumPy's global generator."""

    learns = False

    def act(self, state, legal_actions, explore):
        DECISIONS.append(state)
        return [len(DECISIONS), np.random.random()]
