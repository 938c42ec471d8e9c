import numpy as np
import pytest

from multiagentrl import core
from multiagentrl.agents.features import Fit
from multiagentrl.agents.linear import LinearQ
from multiagentrl.agents.policy_gradient import PolicyGradient
from multiagentrl.core import Step
from multiagentrl.storage.run_folder import SavedPolicy
from tests.support.spies import scripted

LEARNERS = ["linear-q", "policy-gradient"]


class Errand(core.Simulator):
    """Walk to a goal on a line, which pays only on arrival. States may be in any unit."""

    actions = ("left", "right")

    def __init__(self, unit: float = 1.0):
        self.unit = unit

    def look(self):
        return {0: {"place": self.unit * self.place, "goal": self.unit * self.goal}}

    def reset(self, game):
        self.place, self.goal, self.steps = 0, int(game.rng.choice([-4, -3, 3, 4])), 0
        return Step(self.look())

    def step(self, actions):
        self.place += 1 if actions[0] == "right" else -1
        self.steps += 1
        arrived = self.place == self.goal
        return Step(self.look(), {0: arrived * self.unit}, None, arrived, self.steps == 8)


def weights(result):
    (path,) = (result.folder / "policies").iterdir()
    return SavedPolicy.read(path.read_bytes(), "").policy["weights"]


@pytest.mark.parametrize("agent", LEARNERS)
@pytest.mark.parametrize(("unit", "parallel"), [(1.0, 1), (1e-4, 8), (1e4, None)])
def test_they_learn_at_any_scale_and_with_any_number_of_games_in_flight(run, agent, unit, parallel):
    result = run(Errand, agent, options={"unit": unit}, learn_games=300, test_games=40, parallel=parallel)
    assert result.returns("agent").mean() == pytest.approx(unit)


@pytest.mark.parametrize("agent", LEARNERS)
def test_a_loaded_policy_acts_the_same_and_one_for_other_states_is_refused(run, agent):
    learned = run(Errand, agent, learn_games=200, test_games=20)
    loaded = run(Errand, agent, learn_games=0, test_games=20, policies=learned.folder)
    assert list(loaded.returns("agent")) == list(learned.returns("agent"))
    assert (weights(loaded) == weights(learned)).all()

    class Wider(Errand):
        def look(self):
            return {0: (1, 2, 3, 4)}

    with pytest.raises(core.MultiagentError, match=r"shape \(3, 2\), but .* need \(5, 2\)"):
        run(Wider, agent, learn_games=0, policies=learned.folder)


@pytest.mark.parametrize(("ending", "value"), [("terminated", 1), ("truncated", 2)])
def test_truncation_bootstraps_and_termination_does_not(run, ending, value):
    simulator = scripted(Step({"a": 0}), Step({"a": 0}, {"a": 1}, **{ending: True}), actions="xy")
    result = run(simulator, "linear-q:discount=0.5,rate=1,batch=4", learn_games=400, test_games=0, parallel=4)
    assert weights(result)[-1] == pytest.approx([value, value], abs=0.02)

    critics = []

    class Spied(PolicyGradient):
        def get_policy(self):
            critics.append(self.get_checkpoint()["critic"]["weights"][-1, 0])
            return super().get_policy()

    run(simulator, (Spied, {"discount": 0.5}), learn_games=400, test_games=0, parallel=4)
    assert critics[-1] == pytest.approx(value, abs=0.02)


@pytest.mark.parametrize("trace", [0, 0.9])
def test_legal_actions_bound_the_choice_the_exploration_and_the_target(run, trace):
    steps = (
        Step({"a": 0}, None, {"a": "x"}),
        Step({"a": 1}, None, {"a": "y"}),
        Step({"a": 2}, {"a": -4}, None, True),
    )
    agent = f"linear-q:discount=0.5,rate=1,batch=2,trace={trace}"
    slope, constant = weights(run(scripted(*steps, actions="xy"), agent, learn_games=300, parallel=1))
    assert (constant[0], slope[1] + constant[1]) == pytest.approx((-2, -4), abs=0.3)


def test_a_policy_gradient_credits_a_choice_with_what_forced_moves_then_earn(run):
    class Delayed(core.Simulator):
        actions = ("good", "bad", "wait")

        def reset(self, game):
            self.chosen = []
            return Step({0: 0}, None, {0: ["good", "bad"]})

        def step(self, actions):
            self.chosen.append(actions[0])
            over = len(self.chosen) == 4
            return Step({0: 0}, {0: over and self.chosen[0] == "good"}, {0: ["wait"]}, over)

    assert run(Delayed, "policy-gradient:trace=0", learn_games=100, parallel=4).returns("agent").min() == 1


def test_the_vanishing_gradient_of_a_sure_policy_is_not_divergence():
    fit = Fit.of(np.zeros((1, 2)))
    fit.meet(np.ones((1, 1)))
    fit.gradient += [1e-200, -1e-200]
    fit.step(0.3, fixed_length=True)
    assert np.abs(fit.weights).max() < 1


def test_divergence_is_an_error_that_says_so(run):
    # Each update raises the value of the next state more than that of the state itself.
    simulator = scripted(Step({"a": 1}), Step({"a": 100}, {"a": 1}, truncated=True), actions="x")
    with pytest.raises(core.MultiagentError, match="diverged"):
        run(simulator, "linear-q:batch=1", learn_games=200, parallel=1)


@pytest.mark.parametrize("agent", LEARNERS)
@pytest.mark.parametrize(
    ("actions", "cause"), [(core.Box(0, 1), "continuous"), (None, "lists its `actions`")]
)
def test_actions_that_they_cannot_choose_are_refused(run, agent, actions, cause):
    with pytest.raises(core.UsageError, match=cause):
        run(type("Other", (Errand,), {"actions": actions}), agent)


@pytest.mark.parametrize("learner", [LinearQ, PolicyGradient])
@pytest.mark.parametrize("option", [{"rate": 0}, {"discount": 1.5}, {"trace": np.nan}, {"batch": 0}])
def test_a_bad_option_is_refused(learner, option):
    with pytest.raises(core.UsageError, match=next(iter(option))):
        learner(**option)


@pytest.mark.parametrize(
    "policy", [None, {"values": 1}, {"features": [], "weights": np.full((2, 2), np.nan)}]
)
def test_what_is_not_a_linear_policy_is_refused(policy):
    with pytest.raises(core.UsageError, match="policy"):
        LinearQ().set_policy(policy)
