"""A policy plays what was learned, and needs nothing of its learner to do so."""

import numpy as np
import pytest
from safetensors.torch import load_file

from multiagentrl import core
from multiagentrl.agents.deep.dqn import DQN
from multiagentrl.agents.deep.mappo import MAPPO
from multiagentrl.agents.deep.ppo import PPO
from multiagentrl.agents.deep.qmix import QMIX
from tests.agents.deep.games import Aim, Recall, cue_game, quick, score
from tests.support.processes import games


class Coin(core.Simulator):
    """The return is the action, so an untrained policy's returns show what it plays."""

    teams = {0: "agent", 1: "agent"}
    actions = (0, 1)

    def reset(self, game):
        return core.Step(dict.fromkeys(self.teams, (1, 0)))

    def step(self, actions):
        return core.Step({}, actions, terminated=True)


def returns(result, phase="test"):
    return [float(row["return"]) for row in games(result.folder, phase=phase) if row["agent_id"] == "0"]


def kept(learner):
    """A subclass, and the list that its instances join."""
    agents = []

    class Kept(learner):
        def prepare(self):
            super().prepare()
            agents.append(self)

    return Kept, agents


@pytest.mark.parametrize("name", ["ppo", "mappo"])
def test_a_discrete_policy_is_sampled_in_tests_and_when_frozen_whatever_runs_beside_it(run, name):
    policies = run(Coin, name, learn_games=1, test_games=0).folder
    settings = {"policies": policies, "frozen": ["agent"], "learn_games": 60, "test_games": 60}
    alone, together = (run(Coin, parallel=parallel, **settings) for parallel in (1, 7))
    for phase in ("learn", "test"):
        assert returns(alone, phase) == returns(together, phase)
        assert 0.3 < np.mean(returns(alone, phase)) < 0.7


@pytest.mark.parametrize("agent", ["ppo:deterministic=true", "mappo:deterministic=true", "dqn", "qmix"])
def test_a_deterministic_policy_or_a_q_learner_explores_only_while_learning(run, agent):
    result = run(Coin, agent, learn_games=30, test_games=30)
    assert (len(set(returns(result, "learn"))), len(set(returns(result)))) == (2, 1)


def test_a_continuous_policy_plays_its_mean(run):
    class Fixed(Aim):
        def reset(self, game):
            self.mark = 12
            return core.Step({0: np.array([self.mark, 0.0])})

    assert len(set(np.round(returns(run(Fixed, "ppo", learn_games=1, test_games=9)), 4))) == 1


@pytest.mark.parametrize("learner", [PPO, MAPPO, DQN, QMIX])
def test_an_agent_that_only_plays_builds_nothing_for_learning_and_loses_nothing(run, learner):
    agent_class, agents = kept(learner)
    agent = agent_class, quick(learner.__name__.lower())[1]
    learned = run(Recall, agent, learn_games=40, test_games=0).folder
    frozen = run(Recall, agent, policies=learned, frozen=["agent"], learn_games=5, test_games=5).folder
    parts = {"_optimiser", "_buffer", "critic", "target"}
    assert parts & set(vars(agents[0]))
    assert not parts & set(vars(agents[-1]))
    before, after = (load_file(folder / "policies/agent.safetensors") for folder in (learned, frozen))
    assert before.keys() == after.keys()
    assert all(before[name].equal(after[name]) for name in before)


def test_a_frozen_policy_takes_no_new_word(run):
    policies = run(cue_game(lambda cue: "old"), "ppo:vocabulary=1", learn_games=2, test_games=0).folder
    result = run(cue_game(lambda cue: "new"), policies=policies, frozen=["agent"], learn_games=9)
    assert 0.1 < score(result) < 0.6


@pytest.mark.parametrize("learner", [MAPPO, QMIX])
def test_a_snapshot_plays_alone_and_later_learning_does_not_reach_it(run, learner):
    agent_class, agents = kept(learner)
    options = quick(learner.__name__.lower(), history=1, vocabulary=3)[1]
    run(Recall, (agent_class, options), learn_games=500, test_games=0)
    [agent] = agents
    policy = agent.policy.snapshot(seat_count=2)
    for tensor in (*agent.policy.network.parameters(), agent.policy.normaliser.scale):
        tensor.data.zero_()

    seats = members = np.arange(2)
    inputs = policy.observe(np.array(["blue", "red"], object), seats, members)
    assert policy.act(inputs, seats, np.array([[True, False]] * 2), None).tolist() == [0, 0]
    inputs, legal = policy.observe(np.array(["dark", "dark"], object), seats, members), np.ones((2, 2), bool)
    assert policy.probabilities(inputs, legal).tolist() == [[0, 1], [1, 0]]
    assert policy.act(inputs, seats, legal, None).tolist() == [1, 0]
