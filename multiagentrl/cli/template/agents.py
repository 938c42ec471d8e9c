"""The agents. They run in the controller, and see nothing but their states."""

from multiagentrl import core


class Seeker(core.BaseControllerAgent):
    """Q-learning in its plainest form. Only `act` is required."""

    def __init__(self, rate: float = 0.3, epsilon: float = 0.2):  # as in --agent Seeker:rate=0.1
        self.rate, self.epsilon = rate, epsilon
        self.values = {}

    def value(self, state, action):
        return self.values.get((state, action), 0.0)

    def act(self, state, legal_actions, explore):
        if explore and self.rng.random() < self.epsilon:
            return legal_actions[self.rng.integers(len(legal_actions))]
        return max(legal_actions, key=lambda action: self.value(state, action))

    def observe(self, transition):
        target = transition.reward
        if not transition.terminated:
            target += 0.9 * max(self.value(transition.next_state, a) for a in transition.next_legal_actions)
        old = self.value(transition.state, transition.action)
        self.values[transition.state, transition.action] = old + self.rate * (target - old)

    def get_policy(self):
        return self.values

    def set_policy(self, policy):
        self.values = policy
