"""The maze as tables that compiled code can read, and the geometry of moves."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from multiagentrl.common.compiled import inlined
from multiagentrl.common.terms import Array

ACTIONS = ("North", "South", "East", "West", "Stop")
STOP = 4  # as a heading: none
DX = (0, 0, 1, -1, 0)
DY = (1, -1, 0, 0, 0)
WALL = -1


class Maze(NamedTuple):
    """Cells are the squares that are not walls, numbered by x and then y.

    A set of moves is an integer with one bit for each action.
    """

    cells: Array  # [x, y] -> cell, or WALL
    places: Array  # [cell] -> (x, y)
    neighbours: Array  # [cell, action] -> cell, or WALL
    exits: Array  # [cell] -> the set of moves that leave it
    capsules: Array  # [cell] -> whether its food is a capsule
    starts: Array  # [agent] -> (x, y)


def build_maze(constants: Mapping[str, Any]) -> Maze:
    walls = constants["walls"]
    places = np.argwhere(~walls)
    cells = np.full(walls.shape, WALL)
    cells[~walls] = np.arange(len(places))
    fenced = np.pad(cells, 1, constant_values=WALL)
    neighbours = fenced[places[:, :1] + 1 + DX, places[:, 1:] + 1 + DY]
    exits = (neighbours[:, :STOP] != WALL) @ (1 << np.arange(STOP))
    tables = cells, places, neighbours, exits, constants["first_capsules"][~walls], constants["starts"]
    return Maze(*(np.array(table, np.int64, order="C") for table in tables))


@inlined
def cell_at(maze: Maze, x: float, y: float) -> int:
    """Halves round up."""
    return int(maze.cells[int(x + 0.5), int(y + 0.5)])


@inlined
def between_cells(x: float, y: float) -> bool:
    return x != int(x) or y != int(y)


@inlined
def reverse(action: int) -> int:
    """The opposite direction. That of Stop is no action at all."""
    return action ^ 1


@inlined
def holds(moves: int, action: int) -> bool:
    return (moves >> action) & 1 == 1


@inlined
def count(moves: int) -> int:
    return (moves & 1) + (moves >> 1 & 1) + (moves >> 2 & 1) + (moves >> 3 & 1) + (moves >> 4 & 1)


@inlined
def pick(moves: int, uniform: float) -> int:
    """One of `moves`, each as likely, given a number in [0, 1)."""
    to_skip = int(uniform * count(moves))
    for action in range(STOP):
        if holds(moves, action):
            if to_skip == 0:
                return action
            to_skip -= 1
    return STOP
