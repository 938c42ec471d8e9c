"""A small seeded game for two, for tests that run the command."""

import os
import time

from multiagentrl import core


class Corridor(core.Simulator):
    """Two walkers in a slippery corridor; the first to reach its end wins."""

    actions = ("left", "right")

    def __init__(self, length: int = 5, pause: float = 0.0, fail_in_game: int | None = None):
        self.teams = {0: "walker", 1: "walker"}
        self.length, self.fail_in_game = length, fail_in_game
        # The variable slows a run that is to be interrupted, without changing its settings.
        self.pause = pause or float(os.environ.get("CORRIDOR_PAUSE", 0))

    def reset(self, game):
        if game.number == self.fail_in_game:
            raise RuntimeError("the corridor fell in")
        self.rng, self.steps = game.rng, 0
        self.places = {walker: int(self.rng.integers(2)) for walker in self.teams}
        return core.Step(self.places)

    def step(self, actions):
        if self.pause:
            time.sleep(self.pause)
        self.steps += 1
        for walker, action in actions.items():
            forward = (action == "right") == (self.rng.random() < 0.9)
            self.places[walker] = max(0, self.places[walker] + (1 if forward else -1))
        winners = [walker for walker, place in self.places.items() if place == self.length]
        return core.Step(
            self.places,
            {walker: 10.0 if walker in winners else -0.1 for walker in self.teams},
            terminated=bool(winners),
            truncated=self.steps == 20,
            outcomes={walker: "won" if walker in winners else "lost" for walker in self.teams if winners},
        )
