"""What the agents that learn or plan share: a chart of the maze, and beliefs when there is noise."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from multiagentrl.agents.batch import BatchAgent, Transitions
from multiagentrl.agents.pacman.routes import build_chart
from multiagentrl.agents.pacman.sight import build_sight
from multiagentrl.common.pictures import Layer
from multiagentrl.common.terms import Array


@dataclass(eq=False)
class Player(BatchAgent):
    filter: bool = True

    plays: ClassVar[str]  # the team
    guesses: ClassVar[int] = 6  # under noise, how many possible games it weighs for a decision

    def prepare(self) -> None:
        self.sight = build_sight(self, self.plays, self.guesses, remember=self.filter)
        self.chart = build_chart(self.sight.board.maze)

    def start_games(self, slots: Array) -> None:
        self.sight.start_games(slots)

    def overlay(self, seat: int) -> Sequence[Layer]:
        return self.sight.overlay(seat)


def for_the_catch(transitions: Transitions) -> Transitions:
    """Ghosts learn from the reward that ends a game in their favour, as 1.

    The rest of their reward pays for guarding dots and wasting Pac-Man's time, at the cost of catches.
    """
    caught = transitions.terminated & (transitions.rewards > 0)
    return replace(transitions, rewards=caught.astype(float))


def for_the_win(transitions: Transitions) -> Transitions:
    """Pac-Man learns from the score, with its large changes clipped.

    By the score itself it pays to gamble for scared ghosts, and at first to put off death rather than eat.
    """
    return replace(transitions, rewards=transitions.rewards.clip(-200, 30))
