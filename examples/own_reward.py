import torch
from torch import nn

import multiagentrl
from multiagentrl.agents.deep.ppo import PPO


class DistillingPPO(PPO):
    """Random network distillation: a state is worth a visit while a random network's output surprises it."""

    bonus: float = 0.1

    def prepare(self):
        super().prepare()
        self.fixed = nn.Sequential(nn.Linear(4, 32), nn.Tanh()).requires_grad_(False)
        self.predictor = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 32))

    def surprise(self, states):
        return torch.square(self.predictor(states) - self.fixed(states)).mean(1)

    def intrinsic_reward(self, states, actions, next_states):
        return self.bonus * self.surprise(next_states)

    def loss(self, batch):
        return super().loss(batch) + self.surprise(batch.next_states).mean()


if __name__ == "__main__":
    result = multiagentrl.run(
        "gym:CartPole-v1", (DistillingPPO, {"bonus": 0.5}), learn_steps=5000, test_games=20
    )
    print(result.summary["test"]["teams"]["agent"]["mean"])
