"""A simulator whose process dies. It logs each step as: process, phase, game."""

import os
import signal
import time
from pathlib import Path

from multiagentrl import core

steps_in_process = 0


class Frail(core.Simulator):
    """Action 1 pays 1. `fatal` names a game that kills it, as in "learn 7", for as long as `curse` exists."""

    actions, probed = (0, 1), False

    def __init__(
        self,
        log: str = "steps.log",
        length: int = 2,
        pause: float = 0.0,
        lifetime: int = 0,
        fatal: str = "",
        curse: str = ".",
        dies_in_reset: bool = False,
    ):
        vars(self).update(locals())

    def die_if(self, condition):
        if condition:
            print("the pressure is too high")
            os.kill(os.getpid(), signal.SIGSEGV)

    def reset(self, game):
        self.name, self.steps = f"{game.phase} {game.number}", 0
        self.is_fatal = self.name == self.fatal and Path(self.curse).exists()
        self.die_if(self.is_fatal and self.dies_in_reset)
        return core.Step({0: 0})

    def step(self, actions):
        global steps_in_process
        steps_in_process, self.steps = steps_in_process + 1, self.steps + 1
        self.die_if(self.is_fatal or steps_in_process == self.lifetime)
        time.sleep(self.pause)
        with Path(self.log).open("a") as log:
            print(os.getpid(), self.name, file=log)
        return core.Step({0: 0}, actions, terminated=self.steps == self.length)


def logged_steps(folder):
    file = Path(folder, "steps.log")
    return [line.split() for line in file.read_text().split("\n")[:-1]] if file.exists() else []
