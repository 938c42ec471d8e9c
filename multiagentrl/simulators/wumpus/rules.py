"""What everyone knows before a game: the actions, the prices, and how caves are made."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

Square: TypeAlias = tuple[int, int]  # column and row, from the bottom left
Heading: TypeAlias = tuple[int, int]  # one step forward

ACTIONS = ("Forward", "TurnLeft", "TurnRight", "Grab", "Shoot", "Climb")
START: Square = (0, 0)
EAST: Heading = (1, 0)

ACTION_COST = 1
ARROW_COST = 10
DEATH_COST = 1000
GOLD_REWARD = 1000
LOWEST_SCORE = -1000  # below this the game is over

PIT_CHANCE = 0.2
MAX_SIDE = 100
# Equally likely, so a quarter of all caves are 4x4.
TOURNAMENT_SIZES = ((4, 4),) * 4 + tuple((width, height) for width in range(4, 8) for height in range(4, 8))


@dataclass(frozen=True, slots=True)
class World:
    """A cave as it is when a game begins."""

    width: int
    height: int
    wumpus: Square
    gold: Square
    pits: frozenset[Square]

    def holds(self, square: Square) -> bool:
        return 0 <= square[0] < self.width and 0 <= square[1] < self.height


def generate(rng: np.random.Generator, width: int | None = None, height: int | None = None) -> World:
    """Draw a cave. A side that is not given comes from the tournament's mix."""
    usual_width, usual_height = TOURNAMENT_SIZES[rng.integers(len(TOURNAMENT_SIZES))]
    width, height = width or usual_width, height or usual_height
    squares = [(x, y) for x in range(width) for y in range(height) if (x, y) != START]
    wumpus, gold = (squares[rng.integers(len(squares))] for _ in range(2))
    draws = zip(squares, rng.random(len(squares)).tolist(), strict=True)
    return World(
        width, height, wumpus, gold, frozenset(square for square, draw in draws if draw < PIT_CHANCE)
    )


def ahead(square: Square, heading: Heading) -> Square:
    return square[0] + heading[0], square[1] + heading[1]


def left_of(heading: Heading) -> Heading:
    return -heading[1], heading[0]


def right_of(heading: Heading) -> Heading:
    return heading[1], -heading[0]


def neighbours(square: Square) -> tuple[Square, ...]:
    """The four squares around this one, whether or not the cave has them."""
    x, y = square
    return (x + 1, y), (x, y + 1), (x - 1, y), (x, y - 1)


def line_of_fire(square: Square, heading: Heading) -> set[Square]:
    """The squares that an arrow flies through, in a cave of any size."""
    return {(square[0] + reach * heading[0], square[1] + reach * heading[1]) for reach in range(MAX_SIDE)}
