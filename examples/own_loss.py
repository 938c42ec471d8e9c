from torch.nn.functional import smooth_l1_loss

import multiagentrl
from multiagentrl.agents.deep.ppo import PPO


class PenaltyPPO(PPO):
    """A KL penalty in place of clipping, and a Huber loss for the critic."""

    def loss(self, batch):
        distribution = self.policy.distribution(batch.states, batch.mask)
        log_ratio = distribution.log_prob(batch.actions) - batch.old_log_prob
        ratio = log_ratio.exp()
        approx_kl = (ratio - 1 - log_ratio).mean()
        value_loss = smooth_l1_loss(self.critic(batch.critic_states).squeeze(1), batch.returns)
        self.log_figures(approx_kl=approx_kl, value_loss=value_loss)
        return -(ratio * batch.advantages).mean() + 0.5 * approx_kl + self.value_weight * value_loss


if __name__ == "__main__":
    result = multiagentrl.run("gym:CartPole-v1", PenaltyPPO, learn_steps=10_000, test_games=20)
    print(result.summary["test"]["teams"]["agent"]["mean"])
