from torch import nn

import multiagentrl
from multiagentrl.agents.deep.ppo import PPO


class BoardReader(nn.Module):
    """A row is connect four's state in the order of its keys: 7 mask flags, then a 6 x 7 x 2 board."""

    def __init__(self, outputs):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(2, 16, 4), nn.ReLU(), nn.Flatten(), nn.LazyLinear(outputs))

    def forward(self, rows):
        return self.layers(rows[:, 7:91].reshape(-1, 6, 7, 2).permute(0, 3, 1, 2))


class ConvolutionalPPO(PPO):
    def make_network(self, inputs, outputs):
        return BoardReader(outputs)


if __name__ == "__main__":
    players = {"player_0": (ConvolutionalPPO, {"entropy_weight": 0.02}), "player_1": "random"}
    result = multiagentrl.run("pettingzoo:classic.connect_four_v3", players, learn_games=800)
    print(result.summary["test"]["teams"]["player_0"]["win_rate"])
