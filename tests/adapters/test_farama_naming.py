"""Factory functions, wrappers and default teams."""

import pytest

from multiagentrl import core
from multiagentrl.adapters.farama.zoo import default_teams

FACTORIES = """
import gymnasium
from pettingzoo.classic import rps_v2
from pettingzoo.utils import BaseParallelWrapper, agent_selector

def pole(limit=4):
    return gymnasium.make("CartPole-v1", max_episode_steps=limit)

def hands(rounds=3):
    assert agent_selector(["a"]).reset() == "a"  # as environments for older PettingZoos do
    return rps_v2.parallel_env(max_cycles=rounds)

def scaled(env, by):
    return gymnasium.wrappers.TransformReward(env, lambda reward: reward * by)

def normalised(learns=True):
    env = gymnasium.wrappers.NormalizeObservation(pole())
    env.update_running_mean = learns
    return gymnasium.wrappers.ClipReward(env, 0, 1)

class Paid(BaseParallelWrapper):
    def step(self, actions):
        states, rewards, *rest = super().step(actions)
        return states, dict.fromkeys(rewards, 1), *rest
"""
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def _factories(tmp_path, monkeypatch):
    (tmp_path / "factories.py").write_text(FACTORIES)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "options", "worth"),
    [
        ("gym:factories.py:pole", {"limit": 5}, 5),
        ("gym:factories.py:normalised", {"learns": False}, 4),
        ("gym:factories.py:pole", {"max_episode_steps": 2}, 2),
        ("gym:factories.py:pole", {"wrappers": "scaled(by=3), ClipReward(0, 2), TimeLimit(3)"}, 6),
        ("gym:CartPole-v1", {"wrappers": ["gymnasium.wrappers.TimeLimit(2)", "FlattenObservation"]}, 2),
        ("gym:CartPole-v1", {"vector": True, "wrappers": "ClipReward(0, 0.5)", "max_episode_steps": 4}, 2),
        ("pettingzoo:factories.py:hands", {"rounds": 7, "wrappers": "Paid"}, 7),
    ],
)
def test_a_factory_and_wrappers_are_used_by_name(run, name, options, worth):
    result = run(name, "random", options=options, test_games=3)
    assert set(result.returns(*result.agents)) == {worth}


@pytest.mark.parametrize(
    ("name", "wrappers", "said"),
    [
        ("pettingzoo:factories.py:hand", None, "Did you mean 'hands'"),
        ("gym:factories.py:poles", None, "cannot make gym:poles"),
        ("gym:CartPole-v1", "TimeLimits(3)", "Did you mean 'TimeLimit'"),
        ("gym:CartPole-v1", "TimeLimit", "max_episode_steps"),
        ("gym:CartPole-v1", "TimeLimit(len('abc'))", "plain values"),
        ("gym:CartPole-v1", "TimeLimit(", "wrappers are written"),
        ("gym:CartPole-v1", 3, "wrappers are written"),
        ("gym:CartPole-v1", "nowhere.Wrapper", "cannot import nowhere"),
    ],
)
def test_a_wrong_factory_or_wrapper_is_named(run, name, wrappers, said):
    with pytest.raises(core.UsageError, match=said):
        run(name, options={"wrappers": wrappers})


@pytest.mark.parametrize(
    ("agent_ids", "teams"),
    [
        (["red_0", "red_9999", "blue_0"], ["red", "red", "blue"]),
        (["host", "guest", 3], ["host", "guest", "agent"]),
        (["car_1234567", "car_7654321"], ["car", "car"]),
        (
            ["360082", "GS_cluster_2415878664_254486231", "gneJ143"],
            ["agent", "GS_cluster_2415878664", "gneJ"],
        ),
    ],
)
def test_default_teams_follow_roles_and_not_a_maps_labels(agent_ids, teams):
    assert list(default_teams(agent_ids, "mpe2").values()) == teams
    assert set(default_teams(agent_ids, "sumo_rl.environment.env").values()) == {"agent"}


def test_a_module_is_found_under_the_name_that_its_package_offers(run, tmp_path, monkeypatch):
    (tmp_path / "arcade").mkdir()
    (tmp_path / "arcade/__init__.py").write_text("from pettingzoo.classic import rps_v2 as hands_v1")
    monkeypatch.syspath_prepend(tmp_path)
    assert run("pettingzoo:arcade.hands_v1", test_games=1).agents == {"player": "random"}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gym:CartPole-v1", {"wrappers": "NormalizeObservation"}),
        ("gym:CartPole-v1", {"wrappers": "NormalizeReward, ClipReward(0, 1)"}),
        ("gym:CartPole-v1", {"wrappers": "NormalizeReward", "vector": True}),
        ("gym:factories.py:normalised", {}),
    ],
)
def test_a_wrapper_that_keeps_running_statistics_is_refused_wherever_it_is(run, name, options):
    with pytest.raises(
        core.UsageError, match=r"Normalize\w+ keeps running statistics.*scale .* by themselves"
    ):
        run(name, options=options)
