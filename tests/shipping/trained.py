"""A small run for each kind of agent that can be saved. Each is trained once, when a test first needs it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

import multiagentrl
from multiagentrl import core
from tests.shipping.worlds import SPACED, TEST_GAMES, board, cell, games_in, picture, spaced, words, world
from tests.support.processes import AGENTS

SEED = 5
PAIR = {"a": "agent", "b": "agent"}
BOX = core.Box([10, -np.inf], [20, 0.01])
_PPO, _DQN = "width=16,rollout=128,rate=0.01", "width=16,warm_up=64,update_every=50,rate=0.01"

PLAIN = {
    "q-learning": ("q-learning", {"show": cell}),
    "sarsa for each agent": ("sarsa:shared=false", {"show": cell, "teams": PAIR}),
    "undeclared actions": ("q-learning", {"show": cell, "is_declared": False}),
    "linear-q": ("linear-q", {}),
    "policy-gradient": ("policy-gradient:batch=2", {}),
    "own class": ("Bandit", {"show": cell, "teams": PAIR}),
}
NEURAL = {
    "ppo": (f"ppo:{_PPO}", {}),
    "continuous ppo": (f"ppo:{_PPO}", {"actions": BOX}),
    "ppo with history": (f"ppo:{_PPO},history=2", {"teams": PAIR}),
    "ppo on words": (f"ppo:{_PPO}", {"show": words, "is_declared": False}),
    "recurrent ppo": (f"ppo:{_PPO},recurrent=true,epochs=1", {"show": spaced, "state_space": SPACED}),
    "ppo with parts": (f"ppo:{_PPO},history=1", {"actions": core.Parts("ab", BOX, [1, 2, 3], "yz")}),
    "ppo on pictures": (f"ppo:{_PPO},history=1,epochs=1,deterministic=true", {"show": picture}),
    "ppo on boards": (f"ppo:{_PPO},filters=4,kl_weight=0.1", {"show": board}),
    "sac": (f"sac:{_DQN},batch=16,history=1", {"actions": core.Box([-1, 0], [0.3, 5])}),
    "dqn": (f"dqn:{_DQN}", {"show": lambda rng, is_far: int(rng.integers(999 if is_far else 9))}),
    "mappo for each agent": (f"mappo:{_PPO},shared=false", {"teams": PAIR}),
    "qmix": (f"qmix:{_DQN},activation=relu", {"teams": PAIR}),
}
KINDS = PLAIN | NEURAL


class Trained(NamedTuple):
    folder: Path
    simulator: type
    games: list  # each test game's decisions


def train(kind, folder):
    agent, shape = KINDS[kind]
    simulator = world(**shape)
    settings = {"learn_games": 24, "test_games": TEST_GAMES, "seed": SEED, "record": 0}
    multiagentrl.run(simulator, agent, out=folder, agents_from=AGENTS, **settings)
    return Trained(folder, simulator, games_in(simulator.log))


class Counting(core.BaseControllerAgent):
    """Its action is the number of states that it has seen in this game, plus what it has learned."""

    def start_game(self):
        self.seen = 0

    def act(self, state, legal_actions, explore):
        self.seen += 1
        return (self.seen + getattr(self, "learned", 0)) % 100

    def get_policy(self):
        return 10

    def set_policy(self, policy):
        self.learned = policy


def counting_run(run, **attributes):
    simulator = world(cell, list(range(100)), allow_illegal=True, **attributes)
    return run(simulator, Counting, learn_games=1, test_games=0).folder
