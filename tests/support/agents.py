"""Agents that controller processes load with --agents-from."""

import sys
import time
from collections import defaultdict
from pathlib import Path

from multiagentrl import core


class First(core.BaseControllerAgent):
    learns = False

    def act(self, state, legal_actions, explore):
        return legal_actions[0]


class Echo(core.BaseControllerAgent):
    """Answers with its state, which shows a client what arrived."""

    learns = False

    def act(self, state, legal_actions, explore):
        return state


class Bandit(core.BaseControllerAgent):
    """An ordinary learner that can be saved."""

    def __init__(self):
        self.totals = defaultdict(float)

    def act(self, state, legal_actions, explore):
        if explore and self.rng.random() < 0.3:
            return legal_actions[self.rng.integers(len(legal_actions))]
        return max(legal_actions, key=lambda action: self.totals[state, action])

    def observe(self, transition):
        self.totals[transition.state, transition.action] += transition.reward

    def get_policy(self):
        return self.totals

    def set_policy(self, policy):
        self.totals.update(policy)


class Forgetful(core.BaseControllerAgent):
    def act(self, state, legal_actions, explore):
        return legal_actions[-1]

    def learn(self, state, action, reward):
        self.last_reward = reward


class Faulty(core.BaseControllerAgent):
    learns = False

    def __init__(self, fault: str = "raise"):
        self.fault = fault

    def start_game(self):
        self.steps = 0

    def act(self, state, legal_actions, explore):
        self.steps += 1
        if (self.game_number, self.agent_id, self.steps) == (2, 1, 3):
            if self.fault == "exit":
                sys.exit(3)
            return "sideways" if self.fault == "illegal" else 1 / 0
        return legal_actions[0]


class Slow(core.BaseControllerAgent):
    """Its first decision takes a long time, and touches `flag` as it begins."""

    learns = False

    def __init__(self, seconds: float, flag: Path | None = None):
        self.seconds, self.flag = seconds, flag

    def act(self, state, legal_actions, explore):
        if self.game_number == self.agent_id == 0:
            if self.flag:
                self.flag.touch()
            time.sleep(self.seconds)
            self.seconds = 0
        return legal_actions[-1]
