"""Two days of heating a house, with power that is dear in the evening. The reward is minus the bill."""

import numpy as np

from multiagentrl import core


class House(core.Simulator):
    actions = (0, 1, 2)  # the heater's setting

    def reset(self, game):
        self.outside, self.rng = game.rng.uniform(-2, 10), game.rng
        self.inside, self.hour, self.cold_hours = 21.0, 0, 0
        return core.Step(self.states(), world=f"{self.outside:.1f} degrees outside")

    def states(self):
        return {0: np.array([self.inside, self.outside, self.hour % 24, self.hour], np.float32)}

    def step(self, actions):
        price = 0.6 if 16 <= self.hour % 24 < 21 else 0.2
        self.inside += 0.8 * actions[0] - 0.04 * (self.inside - self.outside) + self.rng.normal(0, 0.1)
        self.hour, self.cold_hours = self.hour + 1, self.cold_hours + int(self.inside < 19)
        rewards, figures = {0: -price * actions[0]}, {"cold_hours": self.cold_hours}
        return core.Step(self.states(), rewards, terminated=self.hour == 48, figures=figures)


class Rule(core.BaseControllerAgent):
    """A thermostat."""

    learns = False

    def act(self, state, legal_actions, explore):
        return 2 if state[0] < 19.5 else 1 if state[0] < 20 else 0
