"""What a subclass may add, using only the names in docs/extending.md."""

from dataclasses import dataclass, field

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import multiagentrl
from multiagentrl import core
from multiagentrl.agents.deep.dqn import DQN
from multiagentrl.agents.deep.ppo import PPO
from multiagentrl.agents.deep.qmix import QMIX
from multiagentrl.agents.deep.sac import SAC
from tests.agents.deep.games import QUICK_SAC, Reach, cue_game, quick, score

HOLDERS = {
    "a module": (lambda: nn.Linear(1, 1), lambda held: held.bias),
    "a parameter": (lambda: nn.Parameter(torch.randn(1)), lambda held: held),
    "a list": (lambda: [nn.Linear(1, 1)], lambda held: held[0].bias),
    "a dict": (lambda: {"only": nn.Linear(1, 1)}, lambda held: held["only"].bias),
}


def options_for(learner):
    return QUICK_SAC[1] if learner is SAC else quick(learner.__name__.lower())[1]


def own_weights(result):
    weights = load_file(result.folder / "policies/agent.safetensors")
    return {name: tensor.tolist() for name, tensor in weights.items() if "extra" in name}


@pytest.mark.parametrize(("learner", "holder"), list(zip([PPO, DQN, SAC, QMIX], HOLDERS, strict=True)))
@pytest.mark.parametrize("is_late", [False, True])
def test_whatever_a_subclass_holds_is_trained_saved_and_loaded(run, learner, holder, is_late):
    (make, number), seen = HOLDERS[holder], []

    class Holding(learner):
        def prepare(self):
            super().prepare()
            self.extra = None if is_late else make()

        def loss(self, batch):
            self.extra = make() if self.extra is None else self.extra
            seen.append(number(self.extra).item())
            return super().loss(batch) + (number(self.extra) - 5 + torch.rand(1)).square().sum()

    def learn(**settings):
        game, agent = Reach if learner is SAC else cue_game(), (Holding, options_for(learner))
        return run(game, agent, **{"learn_games": 400, "test_games": 1} | settings)

    first = learn()
    start, end = seen[0], seen[-1]
    assert end > start + 0.01
    torch.rand(1)
    assert (
        own_weights(first)
        == own_weights(learn())
        == own_weights(learn(policies=first.folder, learn_games=0))
        != {}
    )
    learn(policies=first.folder)
    assert seen[-1] > end + 0.005


@pytest.mark.parametrize("layer", [nn.Linear, lambda *sizes: nn.Sequential(nn.Linear(*sizes, bias=False))])
def test_a_layer_that_is_replaced_in_the_built_in_network_learns(run, layer):
    class Replacing(DQN):
        def make_network(self, inputs, outputs):
            network = super().make_network(inputs, outputs)
            network.layers[0] = layer(inputs, outputs)
            return network

    agent = Replacing, options_for(DQN) | {"depth": 0, "rate": 0.03, "final_epsilon": 1}
    game = cue_game(lambda cue: [cue == own for own in range(3)])
    assert score(run(game, agent, learn_games=1000, test_games=12)) == 1


def test_an_annotated_attribute_is_an_option_with_or_without_dataclass(run):
    class Plain(PPO):
        weight: float = 0.5
        helper: nn.Module
        rate = 0.25

    @dataclass
    class Decorated(Plain):
        sizes: list = field(default_factory=list)

    assert (Plain().weight, Plain().rate, Decorated(weight=2, sizes=[1]).weight) == (0.5, 0.25, 2)
    folder = run(cue_game(), (Plain, {"weight": 3}), learn_games=1, test_games=0).folder
    assert ",weight=3.0" in (folder / "experiment.toml").read_text()


@pytest.mark.parametrize("learner", [PPO, DQN])
def test_an_intrinsic_reward_is_learned_from_and_not_reported(run, learner):
    class Idle(core.Simulator):
        actions = (0, 1, 2)

        def reset(self, game):
            return core.Step({0: [0, 1]})

        def step(self, actions):
            return core.Step({0: [actions[0] == 2, 1]}, truncated=True)

    class Paid(learner):
        def intrinsic_reward(self, states, actions, next_states):
            return (actions == 1).float()

        def loss(self, batch):
            assert torch.equal(batch.next_states[:, 0] == 1, batch.actions == 2)
            return super().loss(batch)

    result = run(Idle, (Paid, options_for(learner) | {"discount": 0.5}), learn_games=600, test_games=1)
    assert (multiagentrl.load_policy(result.folder, agents=Paid).act([0, 1]), score(result)) == (1, 0)
