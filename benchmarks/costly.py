"""Pendulum, with each step as costly as a real simulator's."""

import time

import gymnasium

STEP_SECONDS = 0.003  # of processor time


class Costly(gymnasium.Wrapper):
    def step(self, action):
        done_at = time.thread_time() + STEP_SECONDS
        while time.thread_time() < done_at:
            pass
        return self.env.step(action)


def pendulum():
    return Costly(gymnasium.make("Pendulum-v1"))
