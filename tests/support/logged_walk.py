"""A slow simulator that logs its work, so that a trial can count what was done twice."""

import os
import time
from pathlib import Path

from multiagentrl import core


class LoggedWalk(core.Simulator):
    """Variables set its log and its pace, so that they can change without changing a run's settings."""

    teams = {0: "walker"}
    actions = ("left", "right")
    STEPS = 20

    def reset(self, game):
        self.game, self.steps = game, 0
        return core.Step({0: 0})

    def step(self, actions):
        time.sleep(float(os.environ["WALK_PAUSE"]))
        if self.game.phase == "learn":
            with Path(os.environ["WALK_LOG"]).open("a") as log:
                print(self.game.number, file=log)
        self.steps += 1
        return core.Step({0: self.steps}, {0: actions[0] == "right"}, terminated=self.steps == self.STEPS)
