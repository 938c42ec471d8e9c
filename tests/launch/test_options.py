"""An option means the same however it travels."""

import math
import random

import numpy as np
import pytest

import multiagentrl
from multiagentrl import core
from tests.support.corridor import Corridor
from tests.support.processes import CORRIDOR, ROOT, cli
from tests.support.trials import rankings

EXACT = """
from multiagentrl import core

class Exact(core.Simulator):
    actions = (0,)

    def __init__(self, goal=(1, 1), costs: dict | None = None):
        self.is_right = (goal, costs) == ((1, 1), {3: (None,)})

    def reset(self, game):
        return core.Step({}, {0: self.is_right}, terminated=True)

    def step(self, actions): ...
"""


def test_tuples_and_keys_survive_the_toml_workers_and_compare(run, tmp_path):
    (file := tmp_path / "exact.py").write_text(EXACT)
    first = run(file, options={"costs": {3: (None,)}, "goal": [1, 1]})
    again = run(first.folder / "experiment.toml", workers=2, test_games=3000, record=0)
    assert first.returns("agent").min() == again.returns("agent").min() == 1
    cli("compare", file, "--agent", "random", "--set", "costs={3: (None,)}", "--out", tmp_path / "out")
    assert rankings(tmp_path / "out")[0]["entries"][0]["mean"] == 1


class Everyday(core.BaseControllerAgent):
    def __init__(self, gamma: float = 1, log: str = None, clip=math.inf, rate=0.5, hook=print):  # noqa: RUF013
        assert (gamma, log, clip, rate, hook) == (1, None, math.inf, 0.25, print)
        self.rng = random.Random(1)

    def act(self, state, legal_actions, explore):
        return legal_actions[self.rng.randint(0, 1)]

    def get_policy(self):
        return 0

    def set_policy(self, policy):
        pass


class StopAtOnce(core.Watcher):
    wants_to_stop = True


def test_everyday_defaults_numpy_values_and_an_own_generator_can_be_resumed_and_reloaded(run, tmp_path):
    with pytest.raises(core.MultiagentError, match="stopped"):
        run(
            Corridor,
            (Everyday, {"rate": np.float32(0.25)}),
            learn_games=20,
            out=tmp_path,
            watcher=StopAtOnce(),
        )
    multiagentrl.resume(tmp_path, Corridor, [Everyday])
    assert run(Corridor, Everyday, policies=tmp_path, learn_games=0).summary["test"]["games"] == 100


def test_an_option_that_text_cannot_hold_is_refused_rather_than_garbled(run):
    with pytest.raises(core.UsageError, match="the option hook must be a number, text"):
        run(Corridor, (Everyday, {"hook": len}))
    result = run(
        "gym:FrozenLake-v1", options={"desc": np.array([list("SG")]), "is_slippery": "no"}, test_games=1
    )
    assert "is_slippery = false" in (result.folder / "experiment.toml").read_text()
    with pytest.raises(core.UsageError, match="desc was an object from a script"):
        run(result.folder / "experiment.toml")


def test_an_agent_without_a_team_replaces_only_those_of_the_file_that_it_can(run):
    result = run(ROOT / "examples/small_maze.toml", "directional", learn_games=0, test_games=1)
    assert result.agents == {"pacman": "eater", "ghost": "directional"}


def test_each_folder_gets_its_own_helper_module(run, tmp_path):
    steps = []
    for length in (1, 30):
        (folder := tmp_path / str(length)).mkdir()
        (folder / "helper.py").write_text(f"LENGTH = {length}")
        source = (
            CORRIDOR.read_text().replace("import os", "import os, helper").replace("= 5", "= helper.LENGTH")
        )
        (folder / "adapter.py").write_text(source)
        steps.append(run(folder, test_games=5).summary["test"]["steps"])
    assert steps[0] < steps[1] == 200


@pytest.mark.parametrize("agent", ["q-learning:rate=0.1, rate =0.9", ("q-learning:rate=0.1", {"rate": 0.9})])
def test_an_agents_option_that_is_given_twice_is_refused(run, agent):
    with pytest.raises(core.UsageError, match="option rate is given twice"):
        run("vacuum", agent)
