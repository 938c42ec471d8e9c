"""Outliers, and what a learner says about a run that went badly."""

import numpy as np
import pytest

from multiagentrl import core
from tests.agents.deep.games import QUICK_SAC, quick, score

LEARNERS = {
    "q-learning": "q-learning:discount=0.5",
    "sarsa": "sarsa:discount=0.5",
    "linear-q": "linear-q:discount=0.5",
    "policy-gradient": "policy-gradient:deterministic=true",
    "sac": (QUICK_SAC[0], QUICK_SAC[1] | {"discount": 0.5, "updates": 2}),
    **{name: quick(name, discount=0.5) for name in ("ppo", "mappo", "dqn", "qmix")},
}


def gauge(name, fault=None, wild=0.0, when=0, pay=lambda is_right: float(is_right)):
    class Gauge(core.Simulator):
        """Four times, each of two agents is paid for saying whether a reading is above 50."""

        teams = {"a": "agent", "b": "agent"}
        actions = core.Box([-1], [1]) if name == "sac" else (-1, 1)

        def reset(self, game):
            self.rng, self.name, self.steps = game.rng, (game.phase, game.number), 0
            return core.Step(self.read())

        def is_faulty(self, kind):
            return (fault, *self.name, self.steps) == (kind, "learn", when, 1)

        def read(self):
            self.side = int(self.rng.choice([-1, 1]))
            reading = wild if self.is_faulty("state") else 50.0 + self.side * 10
            return dict.fromkeys(self.teams, (7.0, reading))

        def step(self, actions):
            paid = {agent: pay(np.all(action * self.side > 0)) for agent, action in actions.items()}
            paid = dict.fromkeys(paid, wild) if self.is_faulty("reward") else paid
            self.steps += 1
            return core.Step(self.read(), paid, terminated=self.steps == 4)

    return Gauge


@pytest.mark.parametrize(
    ("fault", "wild", "when"), [("state", 1e9, 0), ("reward", 1e9, 30), ("reward", -1e12, 0)]
)
@pytest.mark.parametrize("name", LEARNERS)
def test_one_wild_value_does_not_ruin_a_learner_and_its_place_is_named(run, caplog, name, fault, wild, when):
    result = run(gauge(name, fault, wild, when), LEARNERS[name], learn_games=240, test_games=8, parallel=4)
    assert score(result) == 4
    if fault == "reward" or name not in ("q-learning", "sarsa"):  # to a table it is just another state
        what = f"a reward of {wild:.4g}" if fault == "reward" else "1e+09 as number 1 of a state"
        assert f"met {what}, for agent 'a' in learn game {when} at step 1." in caplog.text


def test_a_rare_large_reward_that_keeps_coming_is_learned_whole_and_is_no_outlier(run, caplog):
    class Lottery(core.Simulator):
        actions = ("wage", "ticket")

        def reset(self, game):
            self.prize = 5000 * (game.number % 200 == 199)
            return core.Step({0: [1]})

        def step(self, actions):
            return core.Step({}, {0: 1 if actions[0] == "wage" else self.prize}, terminated=True)

    agent = "q-learning:rate=0.002,final_rate=0.002,final_epsilon=1"
    result = run(Lottery, agent, learn_games=8000, test_games=200)
    assert score(result) == 25
    assert "clipped" not in caplog.text


@pytest.mark.parametrize("name", ["q-learning", "linear-q", "ppo", "dqn"])
@pytest.mark.parametrize(
    ("pay", "finding"),
    [
        (lambda _: 0, "was paid no reward in 1,600 steps"),
        (lambda _: 1, "did not do clearly better than at the start"),
        (float, ""),
    ],
)
def test_a_run_says_when_it_has_not_learned(run, caplog, name, pay, finding):
    run(gauge(name, pay=pay), LEARNERS[name], learn_games=200, test_games=0)
    assert finding in caplog.text if finding else not caplog.text


def test_a_run_names_an_action_that_is_stuck_at_a_bound(run, caplog):
    class Greedy(core.Simulator):
        actions = core.Box([0, 0], [1, 1])

        def reset(self, game):
            return core.Step({0: [0, 1]})

        def step(self, actions):
            return core.Step({}, {0: actions[0][1] - abs(actions[0][0] - 0.5)}, terminated=True)

    run(Greedy, quick("ppo", entropy_weight=0), learn_games=1500)
    assert "number 1 of its action stuck at the high bound" in caplog.text
