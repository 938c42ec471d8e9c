"""A user's simulator and agents, for the page's tests."""

import os
import threading
import time
from pathlib import Path

import numpy as np

from multiagentrl import core

MARKUP = '<img src="x" onerror="console.error(1)">'


class Toy(core.Simulator):
    teams = {0: MARKUP}
    actions = ("left", "right")

    def __init__(self, look: str = "none", steps: int = 3, loud: bool = False, pause: float = 0.0):
        self.look, self.steps, self.loud, self.pause = look, steps, loud, pause

    def reset(self, game):
        self.place = 0
        return core.Step({0: {"place": 0, "loud": self.loud}})

    def step(self, actions):
        time.sleep(self.pause)
        self.place += 1
        return core.Step({0: {"place": self.place}}, {0: 1}, terminated=self.place == self.steps)

    def picture(self):
        if self.look == "image":
            return np.full((20, 30, 3), (200, self.place, 0), np.uint8)
        if self.look == "grid":
            return core.Grid(1, 1, [core.Layer(MARKUP, [(0, 0)], "glyph", glyph="<")], MARKUP)
        return f"\x1b[41m{MARKUP}\x1b[0m" if self.look == "text" else None


class Talker(core.BaseControllerAgent):
    def act(self, state, legal_actions, explore):
        print("an agent may print")
        return "right"

    def thought(self):
        return MARKUP

    final_report = thought


class Stuck(Talker):
    def act(self, state, legal_actions, explore):
        if state["place"] == 1:
            threading.Event().wait()
        return "right"


class Broken(Talker):
    def act(self, state, legal_actions, explore):
        return 1 / 0


class Tiring(Talker):
    def act(self, state, legal_actions, explore):
        return 1 / 0 if state["place"] == 20 else "right"


class Slow(Talker):
    """Waits at its first move until the file `go`, or the one in TOY_GATE, appears."""

    def act(self, state, legal_actions, explore):
        while not Path(os.environ.get("TOY_GATE", "go")).exists():
            time.sleep(0.01)
        return legal_actions[0]
