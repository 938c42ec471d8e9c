"""What the agents that learn or plan share: the maze's graph, and beliefs when there is noise."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from multiagentrl.agents.batch import BatchAgent, Transitions
from multiagentrl.agents.pacman.estimation import build_estimator
from multiagentrl.agents.pacman.routes import build_graph
from multiagentrl.common.pictures import Layer
from multiagentrl.common.terms import Array


@dataclass(eq=False)
class MazeAgent(BatchAgent):
    filter: bool = True

    plays: ClassVar[str]  # the team
    samples: ClassVar[int] = 6  # under noise, how many games it draws from its belief for a decision

    def prepare(self) -> None:
        self.estimator = build_estimator(self, self.plays, self.samples, filtered=self.filter)
        self.graph = build_graph(self.estimator.buffer.maze)

    def start_games(self, slots: Array) -> None:
        super().start_games(slots)
        self.estimator.start_games(slots)

    def check_states(self, states: Array) -> None:
        self.estimator.buffer.check(states)

    def overlay(self, seat: int) -> Sequence[Layer]:
        return self.estimator.overlay(seat)


def with_catch_rewards(transitions: Transitions) -> Transitions:
    """Ghosts learn from the reward that ends a game in their favour, as 1.

    The rest of their reward pays for guarding dots and wasting Pac-Man's time, at the cost of catches.
    """
    caught = transitions.terminated & (transitions.rewards > 0)
    return replace(transitions, rewards=caught.astype(float))


def with_clipped_rewards(transitions: Transitions) -> Transitions:
    """Pac-Man learns from the score, with its large changes clipped.

    By the score itself it pays to gamble for scared ghosts, and at first to put off death rather than eat.
    """
    return replace(transitions, rewards=transitions.rewards.clip(-200, 30))
