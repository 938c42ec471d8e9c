from multiagentrl import core


class Climber(core.BaseControllerAgent):
    """Keeps the mean reward of each action, and takes the best."""

    def __init__(self):
        self.means = {}

    def act(self, state, legal_actions, explore):
        if explore and self.rng.random() < 0.2:
            return legal_actions[self.rng.integers(len(legal_actions))]
        return max(legal_actions, key=lambda action: self.means.get(action, 0))

    def learn(self, state, action, reward):
        self.means[action] = 0.9 * self.means.get(action, 0) + 0.1 * reward

    def get_policy(self):
        return self.means

    def set_policy(self, policy):
        self.means = policy


class Hill(core.BaseExperiment):
    """Ten steps on a slope. Each step north earns 1, and each step south costs 1."""

    def __init__(self):
        super().__init__(learn_games=20, test_games=5)
        self.agents = [core.BaseAdapterAgent(agent_class=Climber, actions=["South", "North"])]

    def execute_game(self):
        [climber] = self.agents
        climber.state = 0
        for _ in range(10):
            climber.reward = 1 if climber.receive_action() == "North" else -1
            climber.state += climber.reward
            climber.send_reward()


if __name__ == "__main__":
    print(Hill().run().summary["test"]["teams"]["agent"]["mean"])  # 10.0
