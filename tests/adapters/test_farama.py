import importlib
import itertools
import zlib
from collections import Counter

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from multiagentrl import core
from multiagentrl.adapters.farama.spaces import MaskReader, converter
from multiagentrl.common.seeds import world_seeds
from multiagentrl.simulators.base import Rules
from tests.support.processes import games
from tests.support.spies import batch_spy, ordinary_spy

GAMES = 4
SEEDS = world_seeds(0, core.Phase.TEST, np.arange(GAMES)).tolist()
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def choose(state, step, choices):
    """A choice that depends on the state, so that a wrong state shows in the returns."""
    luck = zlib.crc32(repr((state, step)).encode())
    return (
        choices[0] + (choices[1] - choices[0]) * (luck % 9 / 8)
        if type(choices) is tuple
        else choices[luck % len(choices)]
    )


class Scripted(core.BaseControllerAgent):
    def start_game(self):
        self.step = 0

    def act(self, state, legal, explore):
        self.step += 1
        return choose(state, self.step, (legal.low, legal.high) if isinstance(legal, core.Box) else legal)


def choose_directly(space, state, step, info):
    if isinstance(space, spaces.Box):
        return choose(state, step, (space.low.astype(float), space.high.astype(float))).astype(space.dtype)
    holder = state if isinstance(state, dict) else info
    return choose(state, step, np.flatnonzero(holder.get("action_mask", np.ones(space.n))).tolist())


def returns(result):
    return {(int(row["game"]), row["agent_id"]): float(row["return"]) for row in games(result.folder)}


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "Taxi-v4", "Blackjack-v1"])
def test_gymnasium_returns_equal_those_of_the_environment_run_directly(run, name):
    env, expected = gymnasium.make(name), Counter()
    for game, seed in enumerate(SEEDS):
        (state, info), step, over = env.reset(seed=seed), 0, False
        while not over:
            step += 1
            state, reward, *flags, info = env.step(choose_directly(env.action_space, state, step, info))
            expected[game, "0"], over = expected[game, "0"] + float(reward), any(flags)
    assert returns(run(f"gym:{name}", Scripted, test_games=GAMES)) == expected


@pytest.mark.parametrize(
    ("module", "options"),
    [
        ("pettingzoo.classic.tictactoe_v3", {}),
        ("pettingzoo.classic.connect_four_v3", {}),
        ("pettingzoo.classic.rps_v2", {"num_actions": 5}),
        ("mpe2.simple_spread_v4", {"continuous_actions": True, "max_cycles": 5}),
        ("mpe2.simple_tag_v4", {"max_cycles": 5}),
        ("mpe2.simple_speaker_listener_v4", {"max_cycles": 5}),
    ],
)
@pytest.mark.parametrize("turn_based", [False, True])
def test_pettingzoo_returns_equal_those_of_the_environment_run_directly(run, module, options, turn_based):
    env, expected = importlib.import_module(module).env(**options), Counter()
    for game, seed in enumerate(SEEDS):
        env.reset(seed=seed)
        steps = Counter()
        for agent in env.agent_iter():
            state, reward, *flags, info = env.last()
            expected[game, agent] += float(reward)
            steps[agent] += 1
            env.step(
                None if any(flags) else choose_directly(env.action_space(agent), state, steps[agent], info)
            )
    result = run(
        f"pettingzoo:{module}", Scripted, test_games=GAMES, options=options | {"turn_based": turn_based}
    )
    assert returns(result) == pytest.approx(dict(expected))


def test_an_environment_of_tuples_is_a_team_of_agents(run):
    name = "lbforaging:Foraging-5x5-2p-1f-v3"
    env, expected = gymnasium.make(name, disable_env_checker=True), Counter()
    for game, seed in enumerate(SEEDS):
        (states, _), step, over = env.reset(seed=seed), 0, False
        while not over:
            step += 1
            states, rewards, *flags, _ = env.step([choose(state, step, list(range(6))) for state in states])
            expected.update({(game, str(agent)): reward for agent, reward in enumerate(rewards)})
            over = any(flags)
    assert returns(run(f"gym:{name}", Scripted, test_games=GAMES)) == expected


@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.parametrize(("limit", "ending"), [(500, "terminated"), (3, "truncated")])
def test_the_last_transition_holds_the_true_final_observation(run, vector, limit, ending):
    spy, seen = batch_spy()
    options = {"vector": vector, "max_episode_steps": limit}
    result = run("gym:CartPole-v1", spy, options=options, learn_games=100, test_games=0, parallel=16)
    assert [len(seen[game, 0]) for game in range(100)] == [
        float(row["return"]) for row in games(result.folder)
    ]
    for rows in seen.values():
        assert np.abs(rows[0][0]).max() <= 0.05
        assert all(np.array_equal(one[3], other[0]) for one, other in itertools.pairwise(rows))
        assert rows[-1][5] == ending
        assert abs(rows[-1][3][2]) > 0.209 if ending == "terminated" else rows[-1][3][1] < -0.5


class Parts(gymnasium.Env):
    observation_space = spaces.Dict(seen=spaces.Tuple((spaces.Discrete(9), spaces.Box(0, 9, (2,)))))
    action_space = spaces.MultiDiscrete([2, 3], start=[1, 4])

    def reset(self, *, seed=None, options=None):
        return {"seen": (0, np.zeros(2, np.float32))}, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return {"seen": (1, action.astype(np.float32))}, 0, True, False, {"is_success": True}


def test_nested_observations_and_actions_with_several_parts(run):
    spy, seen = ordinary_spy()
    result = run("gym:Parts-v0", spy, learn_games=1, test_games=0)
    [(_, action, _, state, legal, _)] = seen[0, 0]
    assert (action, state["seen"][1].tolist(), len(legal)) == ((1, 4), [1, 4], 6)
    assert games(result.folder)[0]["outcome"] == "won"


LEAVING = """
from gymnasium.spaces import Discrete
from pettingzoo import ParallelEnv

class parallel_env(ParallelEnv):
    metadata, possible_agents = {}, ["ant_0", "ant_1", "ant_2"]
    def observation_space(self, agent): return Discrete(9)
    def action_space(self, agent): return Discrete(2 + (agent == "ant_2"))
    def reset(self, seed=None, options=None):
        self.agents, self.time = self.possible_agents[:2], 0
        return dict.fromkeys(self.agents, 0), {}
    def step(self, actions):
        self.time += 1
        seen = [*self.agents, "ant_2"]
        self.agents = [["ant_1", "ant_2"], []][self.time - 1]
        ended = {agent: agent == "ant_0" for agent in seen}
        cut = dict.fromkeys(seen, not self.agents)
        return dict.fromkeys(seen, self.time), dict.fromkeys(actions, 1), ended, cut, {}
"""


def test_pettingzoo_agents_that_join_and_leave_have_clean_trajectories(run, tmp_path):
    (tmp_path / "ants.py").write_text(LEAVING)
    spy, seen = ordinary_spy()
    assert run(f"pettingzoo:{tmp_path / 'ants.py'}", spy, learn_games=1).agents == {"ant": "Spy"}
    assert seen == {
        (0, "ant_0"): [(0, 0, 1, 1, [0, 1], "terminated")],
        (0, "ant_1"): [(0, 0, 1, 1, [0, 1], ""), (1, 0, 1, 2, [0, 1], "truncated")],
        (0, "ant_2"): [(1, 0, 1, 2, [0, 1, 2], "truncated")],
    }


LINGERING = """
from gymnasium.spaces import Discrete
from pettingzoo import ParallelEnv

class parallel_env(ParallelEnv):
    metadata, possible_agents = {}, ["ant_0", "ant_1"]
    def __init__(self, ending): self.ending = ending
    def observation_space(self, agent): return Discrete(9)
    def action_space(self, agent): return Discrete(1)
    def reset(self, seed=None, options=None):
        self.agents, self.time = self.possible_agents, 0
        return dict.fromkeys(self.agents, 0), {}
    def step(self, actions):
        self.time += 1
        over, never = {"ant_0": True, "ant_1": self.time >= 3}, dict.fromkeys(self.agents, False)
        flags = (over, never) if self.ending == "terminated" else (never, over)
        return dict.fromkeys(self.agents, self.time), dict.fromkeys(actions, 1), *flags, {}
"""


@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_an_agent_has_finished_when_its_flag_says_so_though_it_is_still_listed(run, tmp_path, ending):
    (tmp_path / "lingering.py").write_text(LINGERING)
    spy, seen = ordinary_spy()
    settings = {"options": {"ending": ending}, "learn_games": 1, "test_games": 0}
    result = run(f"pettingzoo:{tmp_path / 'lingering.py'}", spy, **settings)
    assert returns(result) == {(0, "ant_0"): 1, (0, "ant_1"): 3}
    assert [[row[-1] for row in rows] for rows in seen.values()] == [[ending], ["", "", ending]]


VISITING = """
from gymnasium.spaces import Discrete
from pettingzoo import AECEnv

class env(AECEnv):
    metadata, possible_agents = {}, ["host", "guest"]
    def __init__(self, moves): self.moves = moves
    def observation_space(self, agent): return Discrete(1)
    def action_space(self, agent): return Discrete(1)
    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.time = ["host"], "host", 0
    def last(self):
        is_guest = self.agent_selection == "guest"
        return 0, 5 if is_guest else min(self.time, 1), is_guest or self.time == self.moves, False, {}
    def step(self, action):
        self.time += action is not None
        if action is None:
            self.agents.pop()
        elif self.time == 1:
            self.agents.append("guest")
        self.agent_selection = self.agents[-1] if self.agents else None
"""


@pytest.mark.parametrize("parallel", [1, 16])
@pytest.mark.parametrize("moves", [1, 3])
def test_an_agent_that_joins_and_leaves_before_its_first_turn_keeps_its_reward(
    run, tmp_path, moves, parallel
):
    (tmp_path / "visiting.py").write_text(VISITING)
    settings = {"options": {"moves": moves}, "learn_games": 16, "test_games": 16, "parallel": parallel}
    result = run(f"pettingzoo:{tmp_path / 'visiting.py'}", "q-learning", **settings)
    assert (set(result.returns("host")), set(result.returns("guest"))) == ({moves}, {5})


def test_a_registrys_id_may_be_spelt_as_its_module_is(run):
    assert run("pettingzoo:classic/tictactoe_v3", "random", test_games=1).agents == {"player": "random"}
    with pytest.raises(core.UsageError, match="Did you mean 'classic/tictactoe-v3'"):
        run("pettingzoo:classic/tictactoe_v9")


def test_q_learning_solves_taxi_with_default_settings(run):
    assert run("gym:Taxi-v4", "q-learning", test_games=300).returns("agent").mean() > 7


def test_one_seat_can_be_given_to_another_agent_and_a_teams_policy_follows(run):
    game = "pettingzoo:classic/tictactoe-v3"
    learned = run(game, "q-learning", learn_games=20, test_games=0)
    result = run(game, {"player_2": "random"}, policies=learned.folder, learn_games=0, test_games=20)
    assert result.agents == {"player": "q-learning", "player_2": "random"}
    assert {(row["return"], row["outcome"]) for row in games(result.folder)} <= {
        ("1.0", "won"),
        ("-1.0", "lost"),
        ("0.0", "ended"),
    }


@pytest.mark.parametrize(
    "name", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "Taxi-v4", "Blackjack-v1", "Parts-v0"]
)
def test_many_games_at_once_give_the_transitions_and_results_of_one_at_a_time(run, name):
    def play(parallel):
        spy, seen = batch_spy()
        settings = {"options": {"max_episode_steps": 9}, "learn_games": 40, "test_games": 20}
        folder = run(f"gym:{name}", spy, **settings, parallel=parallel).folder
        replays = {file.name: file.read_bytes() for file in (folder / "replays").iterdir()}
        return repr(sorted(seen.items())), games(folder), replays

    assert play(16) == play(1)


class Faulty(gymnasium.Env):
    observation_space = action_space = spaces.Discrete(2)

    def __init__(self, fault):
        self.fault = fault

    def reset(self, *, seed=None, options=None):
        self.is_faulty = seed == SEEDS[3]
        if self.is_faulty and self.fault == "reset":
            raise KeyError("no such world")
        return 0, {}

    def step(self, action):
        if self.is_faulty and self.fault == "step":
            raise KeyError("no such move")
        reward = "much" if self.is_faulty and self.fault == "reward" else 1
        return 0, reward, not self.is_faulty, False, {}


@pytest.mark.parametrize("parallel", [1, 16])
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("reset", "in reset of test game 3"),
        ("step", "in test game 3, executing"),
        ("reward", "must be a number, not 'much'"),
        ("endless", "game 3 has not ended after 50 steps"),
    ],
)
def test_an_environments_fault_is_named(run, monkeypatch, parallel, fault, said):
    monkeypatch.setattr(Rules, "max_game_steps", 50)
    with pytest.raises(Exception, match=said):
        run("gym:Faulty-v0", "random", options={"fault": fault}, test_games=16, parallel=parallel)


gymnasium.register("Parts-v0", Parts)
gymnasium.register("Faulty-v0", Faulty)


class Masked(gymnasium.Env):
    """One step, which pays for the only action that the mask allows."""

    observation_space = spaces.Discrete(1)

    def __init__(self, space, mask, allowed, ending=True):
        self.action_space, self.info, self.allowed, self.ending = (
            space,
            {"action_mask": mask},
            allowed,
            ending,
        )
        self.is_team = type(allowed) is list
        if self.is_team:
            self.observation_space = spaces.Tuple([spaces.Discrete(1)] * 2)

    def reset(self, *, seed=None, options=None):
        return (0, 0) if self.is_team else 0, self.info

    def step(self, action):
        assert self.action_space.contains(action)
        paid = float(np.array_equal(action, self.allowed))
        return self.reset()[0], [paid] * 2 if self.is_team else paid, self.ending, 0, {}


gymnasium.register("Masked-v0", Masked)
TWO = spaces.Discrete(2)


@pytest.mark.parametrize("parallel", [1, 16])
@pytest.mark.parametrize(
    "case",
    [
        (spaces.Discrete(3, start=5), [0, 1, 0], 6, np.array([True])),
        (spaces.MultiDiscrete([2, 3]), (np.int8([0, 1]), np.int8([1, 0, 0])), (1, 0)),
        (spaces.MultiDiscrete([2, 2]), np.int8([0, 0, 1, 0]), (1, 0)),
        (spaces.MultiDiscrete([2, 3]), np.int8([0, 1, 1, 0, 0]), (1, 0)),
        (spaces.MultiBinary(2), np.int8([1, 0]), (1, 0)),
        (spaces.MultiDiscrete([2, 3]), np.int8([0, 0, 0, 1, 0, 0]), (1, 0)),
        (spaces.Dict(a=TWO, b=TWO), {"b": [1, 0], "a": [0, 1]}, {"a": 1, "b": 0}),
        (spaces.Tuple([TWO, TWO]), np.array([[0, 1], [1, 0]]), [1, 0]),
        (spaces.Discrete(3, start=5), np.int8([0, 0, 0]), 5),
        (spaces.MultiDiscrete([2, 3]), np.zeros(6, np.int8), (0, 0)),
        (spaces.Text(3, charset="cab"), (2, np.int8([0, 0, 1])), "bb"),
        (spaces.Text(3, min_length=0, charset="cab"), (None, np.int8([0, 0, 0])), ""),
    ],
)
def test_each_usual_form_of_mask_is_obeyed(run, case, parallel):
    options = dict(zip(("space", "mask", "allowed", "ending"), case, strict=False))
    result = run("gym:Masked-v0", "random", options=options, test_games=32, parallel=parallel)
    assert result.returns("agent").min() == 1


@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (spaces.MultiBinary(3), np.int8([0, 2, 1])),
        (spaces.MultiBinary([2, 2]), np.int8([[2, 0], [1, 2]])),
        (spaces.MultiDiscrete([2, 2]), (np.int8([1, 1]), np.int8([0, 1]))),
        (spaces.MultiDiscrete([2, 3], start=[1, 4]), (np.int8([1, 1]), np.int8([0, 0, 0]))),
        (spaces.MultiDiscrete([[2], [3]]), ((np.int8([0, 1]),), (np.int8([1, 0, 1]),))),
        (spaces.Tuple([TWO, spaces.Discrete(3)]), (None, np.int8([0, 1, 1]))),
        (spaces.Dict(a=TWO, b=TWO), {"a": np.int8([0, 1]), "b": None}),
        (
            spaces.Dict(a=spaces.Tuple([TWO, spaces.MultiBinary(2)]), b=spaces.MultiDiscrete([2])),
            {"a": (None, np.int8([2, 1])), "b": (np.int8([0, 1]),)},
        ),
    ],
)
def test_a_mask_allows_exactly_what_the_space_samples_under_it(space, mask):
    def flat(action):
        assert space.contains(action)
        return tuple(spaces.flatten(space, action))

    space.seed(0)
    legal = itertools.product(*MaskReader(space)(0, {"action_mask": mask}).parts)
    assert sorted(map(flat, map(converter(space), legal))) == sorted(
        {flat(space.sample(mask)) for _ in range(99)}
    )


@pytest.mark.parametrize("parallel", [1, 16])
def test_random_takes_both_values_of_a_boolean_box(run, parallel):
    options = {"space": spaces.Box(0, 1, (1,), bool), "mask": None, "allowed": (True,)}
    result = run("gym:Masked-v0", "random", options=options, test_games=200, parallel=parallel)
    assert 0.4 < result.returns("agent").mean() < 0.6


@pytest.mark.parametrize(
    ("space", "allowed"),
    [(TWO, 0), (spaces.MultiDiscrete([2, 3]), (0, 0)), (spaces.Tuple([TWO, TWO]), [0, 0])],
)
def test_a_mask_that_does_not_fit_is_refused(run, space, allowed):
    with pytest.raises(core.MultiagentError, match="action_mask"):
        run("gym:Masked-v0", "random", options={"space": space, "mask": [1, 0, 1], "allowed": allowed})
