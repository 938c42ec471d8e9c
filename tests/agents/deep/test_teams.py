"""What a learner stores about a team is the same in every form of simulator, and stays within one game."""

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv
from torch import nn

from multiagentrl import core
from multiagentrl.agents.base import GroupInfo
from multiagentrl.agents.batch import Decisions, Transitions
from multiagentrl.agents.deep.dqn import DQN
from multiagentrl.agents.deep.mappo import MAPPO
from multiagentrl.agents.deep.ppo import PPO
from multiagentrl.agents.deep.qmix import QMIX
from multiagentrl.agents.deep.replay import n_step
from multiagentrl.common.spaces import UnknownSpace
from tests.agents.deep.games import quick, score

LENGTH = 2  # steps until a time limit


def state(agent, step):
    return np.float32([agent + 1, step + 1])


class Plain(core.Simulator):
    teams = {0: "agent", 1: "agent"}
    actions = (0, 1)

    def reset(self, game):
        self.steps = 0
        return core.Step({agent: state(agent, 0) for agent in self.teams})

    def step(self, actions):
        self.steps += 1
        states = {agent: state(agent, self.steps) for agent in self.teams}
        return core.Step(states, dict.fromkeys(self.teams, 1), truncated=self.steps == LENGTH)


class Arrays(core.BatchSimulator):
    teams, actions = Plain.teams, Plain.actions

    def state_dtype(self, team):
        return np.dtype((np.float32, 2))

    def allocate(self, slots):
        self.steps = np.zeros(slots, int)

    def reset(self, slots, seeds):
        self.steps[slots] = 0

    def observe(self, team, slots, agents):
        return np.ascontiguousarray(state(agents, self.steps[slots]).T), None

    def step(self, slots, actions):
        self.steps[slots] += 1
        is_over = self.steps[slots] == LENGTH
        return core.BatchStep(np.ones(actions.shape), np.zeros_like(is_over), is_over)


class Zoo(ParallelEnv):
    metadata = {"name": "pair"}
    possible_agents = ["agent_0", "agent_1"]

    def observation_space(self, agent):
        return spaces.Box(0, 9, (2,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def states(self):
        return {name: state(agent, self.steps) for agent, name in enumerate(self.possible_agents)}

    def reset(self, seed=None, options=None):
        self.agents, self.steps = self.possible_agents[:], 0
        return self.states(), {name: {} for name in self.agents}

    def step(self, actions):
        self.steps += 1
        self.agents = [] if self.steps == LENGTH else self.agents
        rest = (dict.fromkeys(actions, value) for value in (1, False, not self.agents, {}))
        return self.states(), *rest


def parallel_env():
    return Zoo()


class OwnLoop(core.BaseExperiment):
    agents = [core.BaseAdapterAgent(agent_id=number, actions=[0, 1]) for number in (0, 1)]

    def execute_game(self):
        for agent in self.agents:
            agent.state = state(agent.agent_id, 0)
        for step in range(1, LENGTH + 1):
            for agent in self.agents:
                agent.receive_action()
            for agent in self.agents:
                agent.state, agent.reward, agent.truncated = state(agent.agent_id, step), 1, True
                agent.send_reward()


def allies_seen(run, simulator):
    """For each agent and step, the steps of the ally's states that the critic was given beside its own."""
    seen = {}

    class Spy(nn.Linear):
        def forward(self, rows):
            for _, ally_step, agent, step, *_ in (rows.int() - 1).tolist():
                if agent >= 0:  # not the blank rows that check its shape
                    seen.setdefault((agent, step), set()).add(ally_step)
            return super().forward(rows)

    class Watched(MAPPO):
        def make_critic(self, inputs):
            return Spy(inputs, 1)

    run(simulator, (Watched, {"normalise": False, "rollout": 3, "epochs": 1}), learn_games=8, test_games=0)
    return seen


IN_STEP = {(agent, step): {step} for agent in (0, 1) for step in range(LENGTH + 1)}


@pytest.mark.parametrize("simulator", [Plain, Arrays, f"pettingzoo:{__name__}"])
def test_mappos_critic_sees_an_ally_at_the_same_step(run, simulator):
    assert allies_seen(run, simulator) == IN_STEP


def test_mappos_critic_sees_what_came_before_the_next_action_when_agents_are_asked_one_at_a_time(run):
    seen = allies_seen(run, OwnLoop())
    assert seen.pop((0, 0)) == {-1}  # its ally's first state is sent only after it has acted
    assert seen.pop((0, 1)) == {1}
    assert seen == {key: steps for key, steps in IN_STEP.items() if key not in [(0, 0), (0, 1)]}


def test_mappo_learns_an_action_that_its_allys_next_state_reveals(run):
    class Whisper(core.Simulator):
        teams = {"speaker": "agent", "listener": "agent"}
        actions = (0, 1)

        def reset(self, game):
            self.cue = int(game.rng.integers(2))
            return core.Step({"speaker": [self.cue, 0]})

        def step(self, actions):
            if "speaker" in actions:
                self.paid = float(actions["speaker"] == self.cue)
                return core.Step({"listener": [0, self.paid]})
            return core.Step({}, dict.fromkeys(self.teams, self.paid), terminated=True)

    agent = quick("mappo", deterministic=False, entropy_weight=0, epochs=8)
    assert score(run(Whisper, agent, learn_games=1000)) > 0.95


@pytest.mark.parametrize("learner", [PPO, MAPPO, DQN, QMIX])
def test_nothing_of_a_game_that_was_given_up_reaches_the_next_in_its_slot(learner):
    """The calls are those after a lost adapter: a game simply stops, half way through a step."""
    agent = learner(history=2, normalise=False)
    vars(agent).update(team="agent", agent_ids=(0, 1), slot_count=1, rng=np.random.default_rng(0))
    vars(agent).update(group_info=GroupInfo((0, 1), UnknownSpace(), (0, 1), {}, seed=0), team_agents=[agent])
    agent.prepare()
    zero, no, legal = np.zeros(1, int), np.zeros(1, bool), np.ones((1, 2), bool)

    def play(turns, mark):
        agent.start_games(zero)
        last, perceived = {}, []
        for turn in range(turns):
            step, member = divmod(turn, 2)
            place = zero, zero, zero + member, zero + member
            now = Decisions(*place, zero + step, np.float32([[mark, mark]]), legal, zero)
            now.states = agent.perceive(now)
            if member in last:
                before, action = last[member]
                outcome = np.array([mark], float), now.states, legal, no, no
                agent.learn(Transitions(*place, zero + step - 1, before, legal, action, *outcome))
            last[member] = now.states, agent.act(now, True)
            perceived.append(now.states)
        return np.vstack(perceived)

    play(turns=5, mark=25)
    assert play(turns=6, mark=2).max() == 2
    if isinstance(agent, DQN):
        buffer, indices = agent._buffer, np.arange(len(agent._buffer))
        returns = n_step(buffer.steps, buffer.successors, indices, 9, 1.0)
        ends = buffer.steps.states[indices], buffer.steps.next_states[returns.last]
        marks = [agent._blocks(states)[0][..., 0] for states in ends]
        assert (marks[0] == marks[1]).all()
        assert set(returns.rewards.tolist()) <= {2, 4, 8, 25, 50}
    else:
        rollout = agent._pieces[0].join(agent._pieces)
        values = np.zeros(len(rollout.seats))
        assert set(rollout.advantages(values, values, 1, 1).tolist()) == {2, 4, 25, 50}
