from torch import nn

import multiagentrl
from multiagentrl.agents.deep.ppo import PPO


class BoardEncoder(nn.Module):
    def __init__(self, planes):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(planes, 16, 4), nn.ReLU(), nn.Flatten())

    def forward(self, parts):
        return self.layers(parts["observation"].movedim(-1, 1))


class BoardPPO(PPO):
    def make_encoder(self, shapes):  # {"action_mask": (7,), "observation": (6, 7, 2)}
        return BoardEncoder(planes=shapes["observation"][-1])


if __name__ == "__main__":
    players = {"player_0": (BoardPPO, {"entropy_weight": 0.02}), "player_1": "random"}
    result = multiagentrl.run("pettingzoo:classic.connect_four_v3", players, learn_games=800)
    print(result.summary["test"]["teams"]["player_0"]["win_rate"])
