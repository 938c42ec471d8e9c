import numpy as np
import pytest

from multiagentrl import core
from multiagentrl.agents.batch import Transitions
from multiagentrl.agents.linear import LinearQ, NaturalGradient, RecursiveLeastSquares
from multiagentrl.agents.policy_gradient import PolicyGradient
from multiagentrl.agents.tabular import Sarsa
from multiagentrl.core import Step
from multiagentrl.storage.run_folder import read_policy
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
    return read_policy(path).groups[0].policy["weights"]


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
            return {0: {"goal": (1, 2), "place": (3, 4)}}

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

    run(simulator, (Spied, {"discount": 0.5, "batch": 4}), learn_games=400, test_games=0, parallel=4)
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

    result = run(Delayed, "policy-gradient:trace=0,deterministic=true", learn_games=100, parallel=4)
    assert result.returns("agent").min() == 1


def test_the_vanishing_gradient_of_a_sure_policy_is_not_divergence():
    assert np.abs(step(NaturalGradient.of(np.zeros((1, 1))), [[1]], [1e-200])).max() < 1


def step(optimiser, features, gradient):
    """How one batch changes the weights."""
    before = optimiser.weights.copy()
    optimiser.add_samples(np.array(features, float))
    optimiser.gradient[:, 0] += gradient
    optimiser.step(0.3, normalise=True) if isinstance(optimiser, NaturalGradient) else optimiser.step()
    return (optimiser.weights - before)[:, 0]


def test_a_gradient_that_has_died_down_is_not_stretched_to_a_full_step():
    actor = NaturalGradient.of(np.zeros((1, 1)))
    steps = [step(actor, [[1]], [gradient])[0] for gradient in (*[1] * 200, 0.01, 50)]
    assert steps[-3:] == pytest.approx([0.3, 0.003, 0.3], abs=0.001)


def test_the_long_gradients_of_an_untrained_critic_do_not_shorten_the_next_steps():
    actor = NaturalGradient.of(np.zeros((1, 1)))
    steps = [step(actor, [[1]], [gradient])[0] for gradient in (100, 40, 10, 5, 5)]
    assert steps == pytest.approx([0.3] * 5, abs=0.001)


@pytest.mark.parametrize("kind", [NaturalGradient, RecursiveLeastSquares])
def test_late_credit_for_a_feature_that_has_become_rare_takes_no_huge_step(kind):
    optimiser, common = kind.of(np.zeros((2, 1))), [[1, 0]] * 100
    step(optimiser, [[1, 1]] * 50 + common[:50], [1, 0])
    for _ in range(300):
        step(optimiser, common, [1, 0])
    assert abs(step(optimiser, common, [0, 1])[1]) < 15


def test_the_critic_counts_each_sample_alike_whatever_the_size_of_its_batch():
    critic = RecursiveLeastSquares.of(np.zeros((1, 1)))
    for size, target in [(99, 0), (1, 100)] * 50:
        step(critic, [[1]] * size, [size * (target - critic.weights[0, 0])])
    assert critic.weights[0, 0] == pytest.approx(1, abs=0.2)


class Pennies(core.Simulator):
    """The second guess pays only if it differs from the first, which the state does not show."""

    actions = ("heads", "tails")

    def reset(self, game):
        self.guesses = []
        return Step({0: 0})

    def step(self, actions):
        self.guesses.append(actions[0])
        return Step({0: 0}, {0: len(set(self.guesses)) - 1}, None, len(self.guesses) == 2)


def test_a_mixed_policy_stays_mixed_in_tests_and_when_frozen_unless_it_is_deterministic(run):
    learned = run(Pennies, "policy-gradient", learn_games=400, test_games=200)
    again = {"policies": learned.folder, "test_games": 200}
    frozen = run(Pennies, frozen=["agent"], learn_games=200, **again)
    assert learned.returns("agent").mean() == pytest.approx(0.5, abs=0.12)
    assert frozen.returns("agent", "learn").mean() == pytest.approx(0.5, abs=0.12)
    assert list(frozen.returns("agent")) == list(learned.returns("agent"))
    assert (
        not run(Pennies, "policy-gradient:deterministic=true", learn_games=0, **again).returns("agent").any()
    )


def test_a_deterministic_policy_still_samples_while_it_learns(run):
    result = run(Pennies, "policy-gradient:deterministic=true", learn_games=400, test_games=0)
    assert result.returns("agent", "learn")[200:].mean() > 0.35


@pytest.mark.parametrize("make", [lambda: LinearQ(trace=1), PolicyGradient, Sarsa])
def test_a_game_that_was_abandoned_gets_no_credit_for_the_next_in_its_slot(make):
    """A lost adapter's games never end: their slots are simply started again."""
    agent, one, legal = make(), np.zeros(1, int), np.ones((1, 2), bool)
    agent.slot_count, agent.agent_ids, agent.actions, agent.progress = 1, [0], "xy", 0.0
    agent.prepare()
    if is_table := isinstance(agent, Sarsa):
        agent.set_policy({"states": ["old", "new"], "values": np.array([[0.0, 0.0], [1.0, 1.0]])})

    for number, ends in enumerate([False, True]):
        state = one + 1 + number if is_table else np.eye(2)[[number]]
        agent.start_games(one)
        reward, ending = np.array([5.0 * ends]), np.array([ends])
        rows = (one + number, one, one, one, one)
        agent.learn(Transitions(*rows, state, legal, one, reward, state, legal, ending, np.array([False])))

    learned = agent.get_checkpoint()
    old, new = learned["values"] if is_table else learned["fit"]["gradient"]
    assert new.any()
    assert not old.any()


def test_divergence_is_an_error_that_says_so(run):
    # Each update raises the value of the next state more than that of the state itself.
    simulator = scripted(Step({"a": 1}), Step({"a": 20}, {"a": 1}, truncated=True), actions="x")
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
