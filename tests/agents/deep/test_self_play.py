"""What `--league` turns on: filters over boards, a penalty towards a slow copy, and a cooldown."""

import numpy as np
import pytest
import torch
from torch import nn

import multiagentrl
from multiagentrl import core
from multiagentrl.agents.deep.networks import Convolution, find_boards
from multiagentrl.agents.deep.optimiser import Optimiser
from multiagentrl.agents.deep.ppo import PPO
from multiagentrl.agents.deep.states import Part
from tests.agents.deep.games import cue_game, quick, score


@pytest.mark.parametrize(
    ("shape", "planes"),
    [
        ((6, 7, 2), (2, 6, 7)),
        ((2, 6, 7), (2, 6, 7)),
        ((8, 8, 111), (111, 8, 8)),
        ((17, 9, 9), (17, 9, 9)),
        ((4, 19), (1, 4, 19)),
        ((3, 3, 2), None),
        ((5, 20), None),
        ((64,), None),
    ],
)
def test_a_board_is_found_among_the_other_parts_with_its_channels_first(shape, planes):
    parts = [Part("a", "numbers", (7,)), Part("b", "list", (5,)), Part("c", "numbers", shape)]
    found = [(board.shape, board.min(), board.max()) for board in find_boards(parts, 100)]
    assert found == ([(planes, 107, 106 + np.prod(shape))] if planes else [])


def test_the_filters_are_a_convolution():
    [board] = find_boards([Part("state", "numbers", (5, 6, 2))], 3)
    module, rows = Convolution(board, filters=4, outputs=2), torch.randn(9, 70)
    nn.init.normal_(module.head.weight)
    planes = rows[:, 3:63].reshape(9, 5, 6, 2).movedim(3, 1)
    maps = torch.conv2d(planes, module.filters.weight.view(4, 2, 4, 4)).relu()
    torch.testing.assert_close(module(rows), module.head(maps.movedim(1, 3).flatten(1)))


def crossed(cue):
    """No weighted sum of the cells tells the middle cue from the others."""
    board = np.zeros((4, 5), np.int8)
    board[1, 2] = cue - 1
    return {"board": board, "clock": [7.0]}


@pytest.mark.parametrize(("name", "options"), [("ppo", {}), ("mappo", {"recurrent": True}), ("dqn", {})])
def test_it_learns_through_the_filters_alone(run, name, options):
    class Odd(cue_game(crossed)):
        def step(self, actions):
            return core.Step({}, {0: float(actions[0] == self.cue % 2)}, terminated=True)

    agent = quick(name, depth=0, filters=16, rate=0.03, **options)
    assert score(run(Odd, agent, learn_games=1000, test_games=12)) == 1


def test_the_penalty_holds_the_policy_near_its_anchor(run):
    def likeliest(**options):
        agent = quick("ppo", entropy_weight=0, deterministic=False, rollout=32, rate=0.004, **options)
        folder = run(cue_game(), agent, learn_games=1500, test_games=0).folder
        return multiagentrl.load_policy(folder).act_with_probabilities(1)[1][1]

    assert 0.4 < likeliest(kl_weight=60) < 0.8 < 0.9 < likeliest()


def test_a_cooldown_takes_away_the_entropy_bonus_and_then_the_rate(run, monkeypatch):
    rates, weights = [], []
    monkeypatch.setattr(Optimiser, "step", lambda self, rate, *_: rates.append(rate))

    class Logged(PPO):
        def loss(self, batch):
            weights.append((self.progress, self._entropy_weight))
            return super().loss(batch)

    options = {"rate": 1.0, "entropy_weight": 1.0, "cooldown": 0.4, "rollout": 16, "epochs": 1}
    run(cue_game(), (Logged, options), learn_games=320, test_games=0, parallel=4)
    progress, entropy_weights = zip(*weights, strict=True)
    assert rates == pytest.approx(np.interp(progress, [0.6, 1], [1, 0]))
    assert entropy_weights == pytest.approx(np.interp(progress, [0.6, 0.8], [1, 0]))
