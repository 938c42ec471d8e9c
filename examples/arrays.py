import numpy as np

from multiagentrl import core


class Doors(core.BatchSimulator):
    """One of four doors hides a prize, and a sign points at it."""

    actions = ("a", "b", "c", "d")
    default_agents = {"agent": "Reader"}

    def state_dtype(self, team):
        return np.dtype([("sign", np.int8)])

    def allocate(self, slots):
        self.games = np.zeros(slots, self.state_dtype("agent"))

    def reset(self, slots, seeds):
        self.games["sign"][slots] = seeds % 4

    def observe(self, team, slots, agents):
        return self.games[slots], None  # None: every action is legal

    def step(self, slots, actions):
        found = actions[:, 0] == self.games["sign"][slots]
        return core.BatchStep(found * 1.0, terminated=np.ones_like(found), truncated=np.zeros_like(found))


class Reader(core.BatchAgent):
    learns = False

    def act(self, decisions, explore):
        return decisions.states["sign"]
