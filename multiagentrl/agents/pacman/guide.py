"""For agents written in plain Python: distances and food, from a state."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from multiagentrl.agents.pacman.routes import FAR, DistanceTable, build_distance_table, row_from
from multiagentrl.common.compiled import kernel
from multiagentrl.simulators.pacman.games import food_places
from multiagentrl.simulators.pacman.maze import ACTIONS, DX, DY, STOP, WALL, Maze, build_maze, cell_at

State = Mapping[str, Any]


def after(position: Sequence[float], action: str) -> tuple[float, float]:
    """One cell further in that direction."""
    index = ACTIONS.index(action)
    return float(position[0] + DX[index]), float(position[1] + DY[index])


def maze_distance(state: State, start: Sequence[float], end: Sequence[float]) -> float:
    """The moves between two positions, or infinity if there is no way.

    A position between cells, in a wall or off the board, as under noise, counts as the nearest open cell.
    """
    walls = state["walls"]
    maze, table = _maze_and_table(walls.shape, walls.tobytes())
    moves = _distance(maze, table, _nearest_cell(maze, *start), _nearest_cell(maze, *end))
    return moves if moves < FAR else float("inf")


def dots(state: State) -> list[tuple[int, int]]:
    """Where the dots that are left lie."""
    return [(x, y) for x, y in food_places(state, state["food"])[0].tolist()]


def capsules(state: State) -> list[tuple[int, int]]:
    return [(x, y) for x, y in food_places(state, state["food"])[1].tolist()]


@functools.lru_cache(maxsize=2)  # an agent that does not learn has an instance for each game in flight
def _maze_and_table(shape: tuple[int, int], wall_flags: bytes) -> tuple[Maze, DistanceTable]:
    walls = np.frombuffer(wall_flags, bool).reshape(shape)
    maze = build_maze({"walls": walls, "first_capsules": np.zeros_like(walls), "starts": np.zeros((0, 2))})
    return maze, build_distance_table(maze, exact=True)


def _nearest_cell(maze: Maze, x: float, y: float) -> int:
    width, height = maze.cells.shape
    if 0 <= x <= width - 1 and 0 <= y <= height - 1 and (cell := cell_at(maze, x, y)) != WALL:
        return cell
    return int(np.abs(maze.places - (x, y)).sum(axis=1).argmin())


@kernel
def _distance(maze: Maze, table: DistanceTable, start: int, end: int) -> int:
    return int(table.distances[row_from(maze, table, start, STOP), end])
