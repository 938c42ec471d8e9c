"""How much is learned, and what the user is told when it is too little."""

import pytest

from multiagentrl import core


class Late(core.Simulator):
    """Only the last of a hundred actions is paid."""

    actions = (0, 1)

    def reset(self, game):
        self.steps = 0
        return core.Step({0: False})

    def step(self, actions):
        self.steps += 1
        is_over = self.steps == 100
        return core.Step({0: self.steps == 99}, {0: is_over * actions[0]}, terminated=is_over)


def test_a_small_budget_of_steps_is_not_spent_on_openings_alone(run, caplog):
    assert run(Late, "q-learning", learn_steps=6000, test_games=20).returns("agent").min() == 1
    assert not caplog.text
    run(Late, "q-learning", learn_steps=6000, test_games=1, parallel=64)
    assert "before any game ended" in caplog.text


@pytest.mark.parametrize(("agent", "option"), [("ppo", "rollout=1024"), ("dqn", "warm_up=1000")])
def test_a_neural_learner_that_never_updated_says_so(run, caplog, agent, option):
    run(Late, f"{agent}:{option}", learn_games=11, test_games=0)
    assert not caplog.text
    run(Late, f"{agent}:{option}", learn_games=9, test_games=0)
    assert f"{agent} learned nothing, since it took fewer steps than {option}" in caplog.text


def test_a_new_budget_or_agent_replaces_what_a_run_recorded(run):
    class Ordinary(core.BaseControllerAgent):
        def act(self, state, legal_actions, explore):
            return 0

    file = run("gym:FrozenLake-v1", "q-learning", learn_games=200).folder / "experiment.toml"
    assert run(file, learn_steps=5000).summary["learn"]["steps"] >= 5000
    assert run(file, Ordinary).summary["learn"]["games"] == 200
