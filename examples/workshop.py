"""A SimPy workshop, where decisions come at irregular times. It needs `pip install simpy`.

    multiagentrl run examples/workshop.py --agent q-learning

A large job pays more than a small one, but less for each hour. With `time`, learners see that.
"""

import simpy

from multiagentrl import core

JOBS = {"small": (1, 1.0), "large": (10, 2.0)}  # mean hours, and pay


class Workshop(core.Simulator):
    teams = {"machine": "machine"}
    actions = tuple(JOBS)
    learn_games = 300

    def __init__(self, hours: float = 100):
        self.hours = hours

    def reset(self, game):
        self.env, self.rng, self.jobs_done = simpy.Environment(), game.rng, 0
        return core.Step({"machine": "idle"}, time=self.env.now)

    def work(self, hours, pay):
        yield self.env.timeout(self.rng.uniform(0.5, 1.5) * hours)
        self.jobs_done += 1
        return pay

    def step(self, actions):
        pay = self.env.run(until=self.env.process(self.work(*JOBS[actions["machine"]])))
        return core.Step(
            {"machine": "idle"},
            {"machine": pay},
            truncated=self.env.now >= self.hours,
            time=self.env.now,
            figures={"jobs": self.jobs_done},
        )
