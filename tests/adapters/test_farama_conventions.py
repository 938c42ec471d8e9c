"""Environments as people really write them: other libraries' conventions, and older interfaces."""

import os
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

import multiagentrl
from multiagentrl import core
from tests.support.processes import games

ONE, TWO = spaces.Discrete(1), spaces.Discrete(2)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def named(prefix, factory):
    return f"{prefix}:{__name__}:{factory.__name__}"


class Gate(gymnasium.Env):
    """Each of three steps pays for the one value of each part that `action_masks` allows."""

    observation_space = ONE

    def __init__(self, parts):
        self.parts, self.action_space = parts, TWO if parts == 1 else spaces.MultiDiscrete([2] * parts)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.open = self.np_random.integers(2, size=(3, self.parts)).tolist()
        return 0, {}

    def action_masks(self):
        return [value == own for own in self.open[-1] for value in (0, 1)]  # it raises after the end

    def step(self, action):
        return 0, float(np.ravel(action).tolist() == self.open.pop()), not self.open, False, {}


@pytest.mark.parametrize("parallel", [1, 8])
@pytest.mark.parametrize("parts", [1, 2, 3])
def test_an_action_masks_method_is_obeyed_beneath_wrappers(run, caplog, parts, parallel):
    options = {"parts": parts, "max_episode_steps": 9}
    result = run(named("gym", Gate), "q-learning", options=options, learn_games=16, parallel=parallel)
    assert {row["return"] for row in games(result.folder)} == {"3.0"}
    assert caplog.text == ""


class VectorGate(gymnasium.vector.VectorWrapper):
    def action_masks(self):
        return np.tile([False, True], (self.num_envs, 1))

    def step(self, actions):
        states, _, *rest = super().step(actions)
        return states, actions * 1.0, *rest


def test_an_array_version_may_have_masks(run):
    options = {"vector": True, "wrappers": f"{__name__}.VectorGate", "max_episode_steps": 3}
    assert set(run("gym:CartPole-v1", "random", options=options).returns("agent")) == {3}


class District(gymnasium.Env):
    def __init__(self, sizes, rewards):
        self.observation_space = self.action_space = [spaces.Box(0, 1, (size,)) for size in sizes]
        self.rewards = rewards

    def reset(self, *, seed=None, options=None):
        return [[0.5] * space.shape[0] for space in self.observation_space], {}

    def step(self, actions):
        assert type(actions) is list
        assert all(map(spaces.Box.contains, self.action_space, actions))
        return self.reset()[0], self.rewards, True, False, {}


@pytest.mark.parametrize(
    ("sizes", "rewards", "paid"), [([1, 3], [1, 2], [1, 2]), ([2], [4], [4]), ([2, 2], 3, [3, 3])]
)
def test_spaces_in_plain_lists_are_a_teams(run, sizes, rewards, paid):
    result = run(named("gym", District), "random", options={"sizes": sizes, "rewards": rewards}, test_games=1)
    assert [float(row["return"]) for row in games(result.folder)] == paid


def test_a_team_must_be_paid_a_reward_for_each_agent(run):
    with pytest.raises(core.MultiagentError, match="rewards must hold one for each agent"):
        run(named("gym", District), "random", options={"sizes": [1, 1], "rewards": [1]})


def test_a_texts_characters_have_one_order_in_every_process_and_a_saved_one_is_kept():
    code = """
import gymnasium.spaces as given
new = given.Text.__init__
def as_in_version_1_1(self, max_length, *, min_length=1, charset=given.text.alphanumeric):
    new(self, max_length, min_length=min_length, charset="".join(charset))
given.Text.__init__ = as_in_version_1_1
from multiagentrl.adapters.farama.spaces import converter, from_plain, to_plain
saved = to_plain(given.Text(2)) | {"characters": "cab"}
print(converter(given.Text(2))([2, 0, 10]), converter(from_plain(saved))([2, 0, 1]))
"""
    for seed in "12":
        said = subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        assert said.split() == [b"0A", b"ca"]


class Hive(ParallelEnv):
    """The queen lays at each step from `first_egg` on. A bee lives for two steps, and action 2 pays it 1."""

    metadata, render_mode = {}, None

    def __init__(self, lists_queen=True, first_egg=1):
        self.first_egg = first_egg
        if lists_queen:
            self.possible_agents = ["queen"] if first_egg == 1 else ["queen", "bee_0"]

    def observation_space(self, agent):
        return ONE if agent == "queen" else TWO

    def action_space(self, agent):
        return ONE if agent == "queen" else spaces.MultiDiscrete([3])

    def reset(self, seed=None, options=None):
        self.agents, self.time = ["queen"], 0
        return {"queen": 0}, {"queen": {}}

    def step(self, actions):
        self.time += 1
        eggs = self.time - self.first_egg + 1
        seen = [*self.agents, f"bee_{eggs}"] if 0 < eggs < 4 else self.agents
        ended = {name: eggs == 5 or (eggs > 2 and name == f"bee_{eggs - 2}") for name in seen}
        self.agents = [name for name in seen if not ended[name]]
        rewards = {
            name: float(name != "queen" and name in actions and actions[name][0] == 2) for name in seen
        }
        return dict.fromkeys(seen, 0), rewards, ended, dict.fromkeys(seen, False), {name: {} for name in seen}


class TurnHive(AECEnv):
    """Each move pays 1, and the first three each bring a new bee."""

    metadata, possible_agents = {}, ["bee_0"]

    def observation_space(self, agent):
        return ONE

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.moves = ["bee_0"], "bee_0", 0

    def last(self):
        return 0, float(self.moves == 4), self.moves == 4, False, {}

    def step(self, action):
        self.moves += action is not None
        if action is None:
            self.agents.pop()
        elif self.moves < 4:
            self.agents.append(f"bee_{self.moves}")
        self.agent_selection = self.agents[-1] if self.agents else None


@pytest.mark.parametrize("lists_queen", [True, False])
def test_newborns_that_possible_agents_lacks_learn_and_their_policy_is_loaded(run, caplog, lists_queen):
    result = run(
        named("pettingzoo", Hive), "q-learning", options={"lists_queen": lists_queen}, learn_games=200
    )
    lives = {(row["team"], row["agent_id"], row["return"]) for row in games(result.folder, phase="test")}
    assert lives == {("queen", "queen", "0.0"), *(("bee", f"bee_{n}", "2.0") for n in (1, 2, 3))}
    assert [text for text in caplog.messages if "was paid no reward" not in text] == []  # as the queen is not
    assert list(multiagentrl.load_policy(result.folder, "bee").act(0)) == [2]


def test_agents_are_born_in_a_turn_based_game(run):
    rows = games(run(named("pettingzoo", TurnHive), "random", test_games=1).folder)
    assert sorted((row["team"], row["agent_id"], row["return"]) for row in rows) == [
        ("bee", f"bee_{n}", "1.0") for n in range(4)
    ]


def test_a_birth_that_comes_late_is_never_ignored_and_the_user_can_make_room(run):
    with pytest.raises(core.MultiagentError, match=r"'bee_1' is not in `possible_agents`.*max_newborns"):
        run(named("pettingzoo", Hive), "random", options={"first_egg": 300}, test_games=1)
    result = run(
        named("pettingzoo", Hive), "random", options={"first_egg": 300, "max_newborns": 2}, test_games=1
    )
    assert len(games(result.folder, team="bee")) == 3


class Relay(AECEnv):
    """Every move pays everyone 1, and the game ends after six."""

    metadata, possible_agents = {}, ["runner_0", "runner_1", "runner_2"]

    def __init__(self, accumulates=True):
        self.accumulates = accumulates

    def observation_space(self, agent):
        return ONE

    action_space = observation_space

    def observe(self, agent):
        return 0

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.moves = list(self.possible_agents), "runner_0", 0
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {name: {} for name in self.agents}

    def step(self, action):
        if action is None:
            return self._was_dead_step(action)
        self.moves += 1
        self._cumulative_rewards[self.agent_selection] = 0
        self.rewards = dict.fromkeys(self.agents, 1)
        self.terminations = dict.fromkeys(self.agents, self.moves == 6)
        self.agent_selection = self.agents[self.moves % 3]
        return self._accumulate_rewards() if self.accumulates else None


@pytest.mark.parametrize("parallel", [1, 4])
@pytest.mark.parametrize("moves", [1, 2, 4, 6])
def test_a_turn_based_game_that_is_cut_off_pays_all_that_it_owes(run, moves, parallel):
    result = run(named("pettingzoo", Relay), "random", test_games=4, test_game_steps=moves, parallel=parallel)
    assert [float(row["return"]) for row in games(result.folder)] == [moves] * 12


def test_a_budget_of_steps_also_leaves_nothing_owed(run):
    rows = games(run(named("pettingzoo", Relay), "q-learning", learn_steps=10, test_games=0).folder)
    assert len({(row["game"], row["return"]) for row in rows}) == len(rows) / 3
    assert float(rows[-1]["return"]) < 6


def test_check_names_a_reward_that_is_never_accumulated():
    with pytest.raises(core.MultiagentError, match=r"never accumulated.*_accumulate_rewards"):
        multiagentrl.check(named("pettingzoo", Relay), {"accumulates": False})


class OldGym(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 1, (2,)), TWO

    def __init__(self, start):
        self.start = start

    def reset(self, seed=None, options=None):
        return self.start

    def step(self, action):
        return np.zeros(2), 1, True, {}


class OlderGym(OldGym):
    def reset(self):
        return self.start


class OldParallel(Hive):
    def __init__(self, start):
        super().__init__()
        self.start = start

    def reset(self, seed=None, return_info=False, options=None):
        super().reset()
        return self.start

    def step(self, actions):
        return {}, {}, {"queen": True}, {}


class OldTurns(Relay):
    def reset(self, seed=None, options=None):
        super().reset()
        self.dones = vars(self).pop("terminations")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        (named("gym", OldGym), {"start": np.zeros(2)}),
        (named("gym", OldGym), {"start": (0, 1)}),
        (named("gym", OldGym), {"start": (np.zeros(2), {})}),
        (named("gym", OldGym), {"start": (np.zeros(2), {}), "max_episode_steps": 5}),
        (named("gym", OlderGym), {"start": np.zeros(2)}),
        (named("pettingzoo", OldParallel), {"start": {"queen": 0, "drone": 0}}),
        (named("pettingzoo", OldParallel), {"start": ({"queen": 0}, {})}),
        (named("pettingzoo", OldTurns), {}),
    ],
)
def test_the_old_interfaces_are_named_by_check_and_by_a_run(run, name, options):
    with pytest.raises(core.MultiagentError, match="old interface of Gym or PettingZoo"):
        multiagentrl.check(name, options)
    with pytest.raises(core.MultiagentError, match="old interface of Gym or PettingZoo"):
        run(name, "random", options=options, parallel=1)
