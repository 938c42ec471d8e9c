"""What every form of simulator can tell: its worlds' names, and its figures while a game goes on."""

import csv
from collections import defaultdict

import gymnasium
import numpy as np
import pytest
from pettingzoo.utils import parallel_to_aec

from multiagentrl import core
from multiagentrl.adapters.client import Client
from multiagentrl.common.errors import SimulatorError
from multiagentrl.common.seeds import world_seeds
from multiagentrl.messages.requests import InfosMessage
from tests.adapters.test_exec import source
from tests.adapters.test_farama_infos import Counting, CountingPair


class Plain(core.Simulator):
    actions = (0, 1)

    def reset(self, game):
        self.moves = 0
        return core.Step({0: 0}, world=f"storm {game.seed}")

    def step(self, actions):
        self.moves += 1
        figures = {"moves": self.moves, "half": self.moves / 2}
        return core.Step({0: 0}, {0: 1}, terminated=self.moves == 4, figures=figures)


class Arrays(core.BatchSimulator):
    actions = (0, 1)

    def state_dtype(self, team):
        return np.dtype((np.float32, 1))

    def allocate(self, slots):
        self.seeds, self.moves = np.zeros((2, slots), int)

    def reset(self, slots, seeds):
        self.seeds[slots], self.moves[slots] = seeds, 0

    def world_names(self, slots):
        return np.char.add("storm ", self.seeds[slots].astype(str))

    def observe(self, team, slots, agents):
        return np.zeros((len(slots), 1), np.float32), None

    def step(self, slots, actions):
        self.moves[slots] += 1
        moves = self.moves[slots]
        return core.BatchStep(np.ones(len(slots)), moves == 4, moves < 0, figures={"moves": moves})


class Owner(core.BaseExperiment):
    agents = (core.BaseAdapterAgent(actions=[0, 1], state=0),)

    def execute_game(self):
        self.send_info(world=f"storm {self.game.seed}")
        self.agents[0].receive_action()


class NamedGym(Counting):
    def reset(self, *, seed=None, options=None):
        return super().reset()[0], {"world": f"storm {seed}"}


class NamedPair(CountingPair):
    def reset(self, seed=None, options=None):
        return super().reset()[0], self.each({"world": f"storm {seed}"})


def named_turns():
    return parallel_to_aec(NamedPair())


PROGRAM = """
say(**FIRST)
for request in map(json.loads, sys.stdin):
    if "reset" in request:
        moves = 0
        say(states={"a": 0}, world=f"storm {request['reset']['seed']}")
    else:
        moves += 1
        say(states={"a": 0}, rewards={"a": 1}, terminated=moves == 4, figures={"moves": moves})
"""
gymnasium.register("Named-v0", NamedGym)
gymnasium.register("NamedTeam-v0", NamedGym, kwargs={"is_team": True})
STEPPED = {
    "Simulator": Plain,
    "BatchSimulator": Arrays,
    "exec": source(PROGRAM),
    "gym": "gym:Named-v0",
    "gym team": "gym:NamedTeam-v0",
    "parallel": f"pettingzoo:{__name__}:NamedPair",
    "turns": f"pettingzoo:{__name__}:named_turns",
}


@pytest.mark.parametrize("form", [*STEPPED, "own loop"])
def test_each_game_has_the_name_that_its_world_was_given(run, form):
    folder = run(STEPPED.get(form) or Owner(), "random", test_games=5).folder
    with (folder / "worlds.csv").open() as file:
        found = {int(row["game"]): row["world"] for row in csv.DictReader(file)}
    seeds = world_seeds(0, core.Phase.TEST, np.arange(5))
    assert found == {game: f"storm {seed}" for game, seed in enumerate(seeds)}


def test_a_worlds_name_that_is_no_text_is_refused_unless_it_comes_from_an_info(run, monkeypatch):
    monkeypatch.setattr(Plain, "reset", lambda self, game: core.Step({0: 0}, world=object()))
    with pytest.raises(SimulatorError, match="a world's name must be text"):
        run(Plain, "random", test_games=1)
    monkeypatch.setattr(NamedGym, "reset", lambda self, **_: (Counting.reset(self)[0], {"world": object()}))
    assert run("gym:Named-v0", "random", test_games=1, in_process=True).summary["test"]["games"] == 1


@pytest.mark.parametrize("form", STEPPED)
def test_a_required_figure_is_told_at_every_step_of_learning(run, monkeypatch, form):
    told, queue = defaultdict(set), Client.queue

    def listen(client, message):
        if type(message) is InfosMessage and "moves" in (message.figures or {}):
            for game, moves in zip(message.games, message.figures["moves"], strict=True):
                told[int(game)].add(moves)
        queue(client, message)

    monkeypatch.setattr(Client, "queue", listen)
    settings = {"learn_games": 4, "test_games": 0, "parallel": 4, "record": 0, "in_process": True}
    run(STEPPED[form], "ppo:width=4", require=["moves<=9"], **settings)
    assert told == {game: {1, 2, 3, 4} for game in range(4)}
