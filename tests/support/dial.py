"""A plant in which the best action wears it most, and a rule for it."""

from multiagentrl import core


class Dial(core.Simulator):
    """A step pays the action, and a world's luck. It also wears the dial by the action's square."""

    actions = (0, 1, 2)

    def __init__(self, bonus: float = 0.0, tells_at_end: bool = False):
        self.bonus, self.tells_at_end = bonus, tells_at_end

    def reset(self, game):
        self.luck, self.steps, self.wear = game.rng.normal(0, 3), 0, 0
        return core.Step({0: 0}, world=f"=luck {self.luck:.3f}")

    def step(self, actions):
        self.steps, self.wear = self.steps + 1, self.wear + actions[0] ** 2
        reward = self.luck + self.bonus + actions[0] * (1 if self.luck > -4 else -1)
        figures = {"wear": self.wear} if self.steps == 4 or not self.tells_at_end else {}
        return core.Step({0: self.steps}, {0: reward}, terminated=self.steps == 4, figures=figures)


class Fixed(core.BaseControllerAgent):
    learns = False

    def __init__(self, action: int = 1):
        self.action = action

    def act(self, state, legal_actions, explore):
        return self.action
