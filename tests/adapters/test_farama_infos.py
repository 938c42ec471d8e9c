"""Figures and global states."""

import csv

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils import parallel_to_aec

from multiagentrl import core

TWO = spaces.Discrete(2)


def info_at(moves):
    junk = {
        "text": "a",
        "row": np.ones(2),
        "flag": True,
        7: 1,
        "": 1,
        "nested": {"x": 1, 3: {"y": 2}},
        "none": None,
    }
    return junk | {"moves": moves, "half": np.float32(moves / 2), "unknown": np.nan}


class Counting(gymnasium.Env):
    def __init__(self, is_team=False):
        self.is_team = is_team
        self.observation_space = self.action_space = spaces.Tuple([TWO, TWO]) if is_team else TWO

    def reset(self, *, seed=None, options=None):
        self.moves = 0
        return (0, 0) if self.is_team else 0, {"early": 1}

    def step(self, action):
        self.moves += 1
        return action, [1, 1] if self.is_team else 1, self.moves == 4, False, info_at(self.moves)


class CountingPair(ParallelEnv):
    metadata, possible_agents, render_mode = {}, ["ant_0", "ant_1"], None

    def __init__(self, state=None):
        if state is not None:
            self.state = lambda: state(self.moves)

    def observation_space(self, agent):
        return TWO

    action_space = observation_space

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)

    def reset(self, seed=None, options=None):
        self.agents, self.moves = list(self.possible_agents), 0
        return self.each(0), self.each({"early": 1})

    def step(self, actions):
        self.moves += 1
        self.agents = self.agents if self.moves < 4 else []
        infos = {
            "ant_0": info_at(self.moves) | {"half": 0},
            "ant_1": info_at(self.moves) | {"half": self.moves},
        }
        return self.each(0), self.each(1), self.each(False), self.each(self.moves == 4), infos


def counting_turns(state=None):
    return parallel_to_aec(CountingPair(state))


gymnasium.register("Counting-v0", Counting)
PAIR, TURNS = f"pettingzoo:{__name__}:CountingPair", f"pettingzoo:{__name__}:counting_turns"


@pytest.mark.parametrize("parallel", [1, 8])
@pytest.mark.parametrize("moves", [2, 4], ids=["cut off", "whole"])
@pytest.mark.parametrize(
    ("name", "options", "steps_a_move"),
    [("gym:Counting-v0", {}, 1), ("gym:Counting-v0", {"is_team": True}, 1), (PAIR, {}, 1), (TURNS, {}, 2)],
)
def test_the_plain_numbers_of_the_last_info_are_a_games_figures(
    run, name, options, steps_a_move, moves, parallel
):
    limit = moves * steps_a_move if moves < 4 else None
    result = run(name, "random", options=options, test_games=8, parallel=parallel, test_game_steps=limit)
    with (result.folder / "figures.csv").open() as file:
        found = {(int(row["game"]), row["figure"], float(row["value"])) for row in csv.DictReader(file)}
    each = {"moves": moves, "half": moves / 2, "nested.x": 1, "nested.3.y": 2}
    assert found == {(game, *own) for game in range(8) for own in each.items()}


class Renaming(Counting):
    def step(self, action):
        info = {"cars": {f"{self.seed}-{number}": 1 for number in range(300)}}
        info["itself"] = info
        return 0, 1, True, False, info

    def reset(self, *, seed=None, options=None):
        self.seed = seed
        return 0, {}


def test_infos_with_ever_new_names_do_not_end_a_run(run):
    result = run(f"gym:{__name__}:Renaming", "random", test_games=6)
    with (result.folder / "figures.csv").open() as file:
        assert len({row["figure"] for row in csv.DictReader(file)}) == 1000


def test_a_vectors_nested_infos_are_figures(run):
    options = {"vector": True, "wrappers": "RecordEpisodeStatistics", "max_episode_steps": 3}
    with (
        run("gym:CartPole-v1", "random", options=options, test_games=4).folder / "figures.csv"
    ).open() as file:
        assert [float(row["value"]) for row in csv.DictReader(file) if row["figure"] == "episode.l"] == [
            3
        ] * 4


def critic_spy(seen):
    class Critic(core.BatchAgent):
        uses_global_state = True

        def act(self, decisions, explore):
            known = decisions.global_states
            if explore:
                seen.update([None] if known is None else zip(decisions.steps.tolist(), known, strict=True))
            return np.zeros(len(decisions), int)

        def learn(self, transitions):
            pass

    return Critic


@pytest.mark.parametrize("name", [PAIR, TURNS])
def test_state_is_the_global_state_from_the_reset_on(run, name):
    seen = set()
    run(name, critic_spy(seen), options={"state": lambda moves: 10 * moves}, learn_games=8, parallel=4)
    assert seen == {(0, 0), (1, 10), (2, 20), (3, 30)}


@pytest.mark.parametrize("name", [PAIR, TURNS])
def test_an_environment_need_not_have_a_state(run, name):
    seen = set()
    run(name, critic_spy(seen), learn_games=2, test_games=1)
    assert seen == {None}


def test_state_is_not_computed_unless_a_learner_uses_it(run):
    asked = []
    run(PAIR, "q-learning", options={"state": asked.append}, learn_games=2, test_games=2)
    run(PAIR, critic_spy(set()), options={"state": asked.append}, learn_games=0, test_games=2)
    assert asked == []
