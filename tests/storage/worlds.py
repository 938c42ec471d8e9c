"""The simulators and the agent that the stored run folders name. Their behaviour must never change."""

from collections import defaultdict

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import spaces

from multiagentrl import core

SIGNS, ROUNDS = 4, 5


def pay(sign, action):
    """Differs for each action, so that a game's return shows any change of play."""
    return 1 - float(np.sum(np.abs(np.subtract(action, sign % 3)) * [1, 0.25][: np.size(action)]))


class Signs(gymnasium.Env):
    def __init__(self, action_space):
        self.observation_space, self.action_space = spaces.Discrete(SIGNS), action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = int(self.np_random.integers(SIGNS))
        return self.sign, {}

    def step(self, action):
        reward, self.sign = pay(self.sign, action), int(self.np_random.integers(SIGNS))
        return self.sign, reward, False, False, {}


for name, space in {
    "Discrete": spaces.Discrete(3),
    "MultiDiscrete": spaces.MultiDiscrete([3, 2]),
    "Box": spaces.Box(-1, 3, (2,)),
}.items():
    gymnasium.register(f"Stored{name}-v0", Signs, max_episode_steps=ROUNDS, kwargs={"action_space": space})


class Pair(pettingzoo.ParallelEnv):
    metadata = {}
    possible_agents = ["reader_0", "reader_1"]

    def __init__(self, multi_discrete=False, render_mode=None):
        self.space = spaces.MultiDiscrete([3, 2]) if multi_discrete else spaces.Discrete(3)

    def observation_space(self, agent):
        return spaces.Discrete(SIGNS)

    def action_space(self, agent):
        return self.space

    def reset(self, seed=None, options=None):
        self.rng, self.agents, self.rounds = np.random.default_rng(seed), list(self.possible_agents), 0
        return self.show(), {agent: {} for agent in self.agents}

    def step(self, actions):
        rewards = {agent: pay(self.signs[agent] + (agent == "reader_1"), actions[agent]) for agent in actions}
        self.rounds += 1
        if self.rounds == ROUNDS:
            self.agents = []
        ended = dict.fromkeys(actions, not self.agents)
        return self.show(), rewards, ended, dict.fromkeys(actions, False), {agent: {} for agent in actions}

    def show(self):
        self.signs = {agent: int(self.rng.integers(SIGNS)) for agent in self.possible_agents}
        return dict(self.signs)


parallel_env = Pair


class Words(core.Simulator):
    """States hold text, and the actions are not declared, so a policy must keep both vocabularies."""

    def reset(self, game):
        self.rng, self.rounds = game.rng, 0
        return self.show(None)

    def step(self, actions):
        self.rounds += 1
        return self.show({0: pay(self.sign, "abc".index(actions[0]))})

    def show(self, rewards):
        self.sign = int(self.rng.integers(SIGNS))
        state = {"colour": ("red", "green", "blue", "grey")[self.sign], "round": self.rounds / 2}
        return core.Step({0: state}, rewards, {0: ["c", "a", "b"]}, terminated=self.rounds == ROUNDS)


class Records(core.BatchSimulator):
    """With `align`, there are seven bytes of padding between a state's fields."""

    actions = (0, 1, 2)

    def __init__(self, align: bool = False):
        self.dtype = np.dtype([("odd", np.int8), ("high", np.int64)], align=align)

    def state_dtype(self, team):
        return self.dtype

    def allocate(self, slots):
        self.signs = np.zeros(slots, int)

    def reset(self, slots, seeds):
        self.signs[slots] = seeds % SIGNS

    def observe(self, team, slots, agents):
        records = np.zeros(len(slots), self.dtype)
        records["high"], records["odd"] = np.divmod(self.signs[slots], 2)
        return records, None

    def step(self, slots, actions):
        rewards = 1.0 - np.abs(actions[:, 0] - self.signs[slots] % 3)
        return core.BatchStep(rewards, np.ones(len(slots), bool), np.zeros(len(slots), bool))


class Averager(core.BaseControllerAgent):
    def __init__(self, epsilon: float = 0.3):
        self.epsilon, self.values = epsilon, defaultdict(float)

    def act(self, state, legal_actions, explore):
        if explore and self.rng.random() < self.epsilon:
            return legal_actions[self.rng.integers(len(legal_actions))]
        return max(legal_actions, key=lambda action: self.values[state, action])

    def observe(self, transition):
        key = transition.state, transition.action
        self.values[key] += 0.5 * (transition.reward - self.values[key])

    def get_policy(self):
        return self.values

    def set_policy(self, policy):
        self.values.update(policy)
