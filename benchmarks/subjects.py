"""Simulators and agents that cost next to nothing, so that what is timed is the product."""

import numpy as np

from multiagentrl import core

LENGTH = 50  # steps in a game


class Count(core.Simulator):
    actions = (0, 1)

    def __init__(self, agents: int = 1, state_bytes: int = 0):
        self.teams = dict.fromkeys(range(agents), "agent")
        self.rewards = dict.fromkeys(self.teams, 1.0)
        self.image = np.zeros(state_bytes, np.uint8) if state_bytes else None

    def reset(self, game):
        self.steps = -1
        return self.step({})

    def step(self, actions):
        self.steps += 1
        state = (self.steps, 0) if self.image is None else self.image
        return core.Step(dict.fromkeys(self.teams, state), self.rewards, None, self.steps == LENGTH)


class Unlike(Count):
    """Each teammate has a state of another size, and so a group of its own."""

    def spaces_of(self, agent_id):
        return core.Spaces(core.ArraySpace((2 + agent_id,)), self.actions)

    def step(self, actions):
        self.steps += 1
        states = {own: np.full(2 + own, self.steps / LENGTH) for own in self.teams}
        return core.Step(states, self.rewards, None, self.steps == LENGTH)


class Births(core.Simulator):
    """In each step one agent is born, and the oldest leaves."""

    teams, actions = {}, (0, 1)

    def __init__(self, agents: int = 10):
        self.max_agents = agents

    def team_of(self, agent_id):
        return "agent"

    def reset(self, game):
        self.steps = 0
        return core.Step(dict.fromkeys(range(self.max_agents), (0, 0)))

    def step(self, actions):
        self.steps += 1
        states = dict.fromkeys(range(self.steps, self.steps + self.max_agents), (self.steps, 0))
        return core.Step(states, dict.fromkeys(actions, 1.0), None, self.steps == LENGTH or [self.steps - 1])


class Instant(core.BatchSimulator):
    """Each game has one step."""

    actions = (0, 1)

    def state_dtype(self, team):
        return np.dtype(np.int8)

    def allocate(self, slots): ...

    def reset(self, slots, seeds): ...

    def observe(self, team, slots, agents):
        return np.zeros(len(slots), np.int8), None

    def step(self, slots, actions):
        return core.BatchStep(actions[:, 0] * 1.0, np.ones(len(slots), bool), np.zeros(len(slots), bool))


class Tally(core.BaseControllerAgent):
    total = 0.0

    def act(self, state, legal_actions, explore):
        return legal_actions[0]

    def learn(self, state, action, reward):
        self.total += reward

    def get_policy(self):
        return self.total


class OwnLoop(core.BaseExperiment):
    """An own loop: two States and a Reward for each step."""

    def __init__(self):
        super().__init__()
        self.agents = [core.BaseAdapterAgent(actions=["North", "South"], reward=1.0)]

    def execute_game(self):
        self.agents[0].state = (0, 0)
        [agent.send_state() for agent in self.agents]
        for step in range(LENGTH):
            [agent.receive_action() for agent in self.agents]
            self.agents[0].state = (0, step)
            [agent.send_state() for agent in self.agents]
            [agent.send_reward() for agent in self.agents]
