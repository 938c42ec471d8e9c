import itertools
import re
import sys

import pytest
from torch import nn

from multiagentrl import core
from multiagentrl.agents.deep.ppo import PPO
from tests.agents.deep.games import Aim, cue_game, quick
from tests.support.spies import scripted


@pytest.mark.parametrize(
    ("agent", "words"),
    [
        ("ppo:discount=2", "discount must be 0 to 1, not 2"),
        ("ppo:rate=0", "rate must be above 0"),
        ("ppo:activation=sine", "'tanh' or 'relu'"),
        ("ppo:device=gpu", "device must be cpu, cuda or cuda:NUMBER"),
        ("ppo:device=cuda:63", "there is no device cuda:63"),
        ("ppo:width=16000,depth=9", "weights is over the limit"),
        ("ppo:rollout=1000000000000", "rollout=1000000000000 would take"),
        ("dqn:replay=100000000", "replay=100000000 would take"),
        ("dqn:replay=1", "replay must be at least"),
        ("dqn:history=-1", "history must be 0 to 256"),
        ("sac", "sac needs continuous actions"),
        ("sac:recurrent=true", "sac cannot be recurrent"),
        ("qmix:mixer_width=0", "mixer_width must be 1 to"),
    ],
)
def test_a_bad_option_is_named(run, agent, words):
    with pytest.raises(core.UsageError, match=re.escape(words)):
        run(cue_game(), agent)


def counting(show):
    numbers = itertools.count()
    return cue_game(lambda cue: show(next(numbers)))


@pytest.mark.parametrize(
    ("show", "words"),
    [
        (lambda number: f"word{number}", "more than vocabulary=64 different words"),
        (lambda number: [0] * (number + 2), "states of"),
        (lambda number: {1, 2}, "made of numbers"),
        (lambda number: [], "at least one number"),
        (lambda number: float("nan"), "finite numbers"),
    ],
)
def test_states_that_fit_no_network_are_refused(run, show, words):
    with pytest.raises(core.UsageError, match=words):
        run(counting(show), "ppo")


@pytest.mark.parametrize("name", ["dqn", "qmix"])
def test_action_values_need_discrete_actions(run, name):
    with pytest.raises(core.UsageError, match="need discrete actions; try ppo"):
        run(Aim, name)


def test_sac_needs_bounds(run):
    with pytest.raises(core.UsageError, match="finite bounds; try ppo"):
        run(Aim, "sac")


def test_too_many_undeclared_actions_are_refused(run):
    game = scripted(core.Step({"a": 0}, legal_actions={"a": "xyz"}), agents="a", actions=None)
    with pytest.raises(core.UsageError, match="more than vocabulary=2 different actions"):
        run(game, "dqn:vocabulary=2")


def test_qmix_refuses_a_team_that_is_out_of_step(run):
    game = scripted(core.Step({"a": 0, "b": 0}), core.Step({"a": 1}), core.Step({"a": 2}))
    with pytest.raises(core.UsageError, match="one acted twice while another waited; try mappo"):
        run(game, "qmix")


def paying(*rewards):
    steps = [core.Step(dict.fromkeys("abc", 0), dict(zip("abc", own, strict=True))) for own in rewards]
    start = core.Step(dict.fromkeys("abc", 0))
    return scripted(start, *steps, core.Step({}, terminated=True), agents="abc")


@pytest.mark.parametrize("rewards", [(1, -1, 0), (0.1, 0.2, -0.3)])
def test_qmix_refuses_opponents_as_one_team(run, rewards):
    with pytest.raises(core.UsageError, match=r"always cancelled\. Its agents are opponents: give each side"):
        run(paying(rewards), "qmix", learn_games=30, test_games=0)


def test_qmix_accepts_a_team_whose_rewards_cancel_only_at_times(run):
    result = run(paying((1, -1, 0), (0, 0, 0), (1, 1, 1)), "qmix", learn_games=40, test_games=1)
    assert result.summary["test"]["teams"]["team"]["mean"] == 1


def test_a_module_of_the_wrong_shape_is_refused(run):
    class Wide(PPO):
        def make_network(self, inputs, outputs):
            return nn.Linear(inputs, 9)

    with pytest.raises(core.UsageError, match=re.escape("the shape (2, 3), not (2, 9)")):
        run(cue_game(), Wide)


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_a_learner_that_diverges_says_so(run, name):
    with pytest.raises(core.MultiagentError, match=r"has diverged.*lower `rate`"):
        run(cue_game(), quick(name, rate=1e20, activation="relu"))


def test_without_pytorch_the_error_says_how_to_install_it(run, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("multiagentrl.agents.deep.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(core.UsageError, match=re.escape("[deep]")):
        run(cue_game(), "ppo")
