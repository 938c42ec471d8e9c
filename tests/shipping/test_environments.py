"""A policy from Gymnasium, PettingZoo or Pac-Man takes and gives that simulator's own values."""

import runpy
from collections import OrderedDict

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import multiagentrl
from multiagentrl import load_policy
from multiagentrl.adapters.farama.spaces import from_plain, to_plain
from multiagentrl.common.errors import UsageError
from multiagentrl.simulators.pacman import PacMan
from tests.support.processes import ROOT
from tests.support.wire import Wire, message

SIGHT = spaces.Box(0, 3, (2,), np.int8)
ACTION_SPACES = {
    "Box": spaces.Box(-1, 2, (2, 2)),
    "WholeBox": spaces.Box(0, 9, (2,), np.int32),
    "Discrete": spaces.Discrete(3, start=4),
    "MultiDiscrete": spaces.MultiDiscrete([[2, 3]], start=[[1, 1]]),
    "MultiBinary": spaces.MultiBinary(3),
    "Text": spaces.Text(2, charset="ba"),
    "Dict": spaces.Dict([("z", spaces.Discrete(2)), ("a", spaces.Tuple([spaces.MultiBinary(2)]))]),
    "OneOf": spaces.OneOf([spaces.Discrete(2), spaces.Discrete(3)]),
}


class Recording(gymnasium.Env):
    log = []

    def __init__(self, acted, masked=False):
        self.action_space, self.masked = ACTION_SPACES[acted], masked
        mask = spaces.Dict(sight=SIGHT, action_mask=spaces.MultiBinary(3))
        self.observation_space = mask if masked else SIGHT

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = sight = self.np_random.integers(3, size=2, dtype=np.int8)
        if self.masked:
            self.seen = OrderedDict(sight=sight, action_mask=(np.arange(3) != sight[0]).astype(np.int8))
        return self.seen, {}

    def step(self, action):
        self.log.append((self.seen, action))
        return (
            self.seen,
            float(len(repr(self.seen) + repr(action)) % 2 + self.np_random.random()),
            True,
            False,
            {},
        )


gymnasium.register("Recording-v0", Recording)


def last_games(run, agent, **options):
    """A run, and the observations and actions of its test games."""
    settings = {"learn_games": 100, "test_games": 30, "parallel": 1, "record": 0}
    return run("gym:Recording-v0", agent, options=options, **settings).folder, Recording.log[-30:]


@pytest.mark.parametrize("acted", ACTION_SPACES)
def test_a_loaded_policy_gives_the_very_actions_that_the_environment_got(run, acted):
    assert from_plain(to_plain(ACTION_SPACES[acted])) == ACTION_SPACES[acted]
    folder, log = last_games(run, "ppo:width=8" if "Box" in acted else "q-learning", acted=acted)
    policy = load_policy(folder)
    for observation, action in log:
        policy.reset()
        assert repr(policy.act(observation)) == repr(action)


def test_a_mask_counts_in_the_observation_and_as_legal_actions(run):
    folder, log = last_games(run, "q-learning", acted="Discrete", masked=True)
    policy = load_policy(folder)
    for observation, action in log:
        policy.reset()
        assert policy.act(observation) == action
    assert policy.act(observation, np.array([0, 0, 1], np.int8)) == 6


def test_a_served_table_knows_an_array_that_comes_as_a_list_and_answers_in_plain_values(run, serve):
    folder, log = last_games(run, "q-learning", acted="Dict")
    with Wire(serve(folder)) as wire:
        for game, (observation, action) in enumerate(log):
            [reply] = wire.ask(message("State", state=observation.tolist(), game=game))
            assert reply["action"] == {"z": action["z"], "a": [action["a"][0].tolist()]}


@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [
        ("positions", 1e6, "cells of the maze"),
        ("positions", np.nan, "cells of the maze"),
        ("positions", 0, "in a wall"),
        ("positions", [1.5, 1], "between cells"),
        ("headings", -100, "headings must be"),
        ("scared", 99, "scared must be"),
    ],
)
def test_a_state_that_would_crash_pac_mans_compiled_code_is_refused(pacman, field, value, reason):
    policy, state, legal = pacman
    fields = {name: state[name].copy() for name in state.dtype.names}
    with pytest.raises(UsageError, match=reason):
        policy.act(fields | {field: np.broadcast_to(value, fields[field].shape)}, legal, agent_id=1)
    with pytest.raises(UsageError, match="a state must fit"):
        policy.act({field: fields[field]}, legal, agent_id=1)
    assert legal[PacMan.actions.index(policy.act(fields, legal, agent_id=1))]


@pytest.fixture(scope="module")
def pacman(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pacman") / "run"
    multiagentrl.run("pacman", options={"layout": "small"}, learn_games=2, test_games=0, out=folder)
    maze, slots = PacMan("small"), np.array([0])
    maze.allocate(1)
    maze.reset(slots, slots)
    [state], [legal] = maze.observe("ghost", slots, np.array([1]))
    return load_policy(folder), state, legal


def test_the_manuals_example_balances_the_pole(run, monkeypatch, capsys):
    folder = run("gym:CartPole-v1", "policy-gradient", learn_games=600, test_games=0).folder
    monkeypatch.setattr("sys.argv", ["play.py", folder])
    runpy.run_path(ROOT / "examples/play.py")
    assert min(map(int, capsys.readouterr().out.split())) > 100
