"""Maze distances, found when first needed and kept in a table of bounded size."""

from typing import NamedTuple

import numpy as np

from multiagentrl.agents.pacman.dots import FAR
from multiagentrl.common.compiled import inlined
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.maze import STOP, Maze, holds
from multiagentrl.simulators.pacman.rules import onward_moves

_HEADINGS = STOP + 1
_MAX_BYTES = 48 * 2**20  # every distance of a maze with up to 2,200 cells
_MAX_POSES_SEARCHED = 2000  # all of a maze with some 700 cells; it bounds the time spent in a larger one


class DistanceTable(NamedTuple):
    """A pose is a cell and a heading, as one number. Poses share rows when there are too few."""

    distances: Array  # [row, cell]
    poses: Array  # [row] -> the pose that its distances are from
    queue: Array
    depths: Array  # [pose] during a search, and -1 between searches


def build_distance_table(maze: Maze, exact: bool = False) -> DistanceTable:
    cells = len(maze.places)
    poses = cells * _HEADINGS
    rows = min(poses, _MAX_BYTES // (2 * cells))
    queue = np.zeros(poses if exact else min(poses, _MAX_POSES_SEARCHED), np.int32)
    return DistanceTable(
        np.zeros((rows, cells), np.int16), np.full(rows, -1), queue, np.full(poses, -1, np.int32)
    )


@inlined
def row_from(maze: Maze, table: DistanceTable, cell: int, heading: int) -> int:
    """The row of `distances` for one who turns back only in dead ends. The next call may overwrite it.

    With the heading Stop, these are plain maze distances.
    """
    pose = cell * _HEADINGS + heading
    row = pose if pose < len(table.poses) else pose % len(table.poses)
    if table.poses[row] != pose:
        _search_from(maze, table, pose, row)
    return row


@inlined
def _search_from(maze: Maze, table: DistanceTable, start: int, row: int) -> None:
    distances, poses, queue, depths = table
    poses[row] = start
    for cell in range(distances.shape[1]):
        distances[row, cell] = FAR
    queue[0], depths[start] = start, 0
    head, size = 0, 1
    while head < size:
        pose = queue[head]
        head += 1
        cell = pose // _HEADINGS
        distances[row, cell] = min(distances[row, cell], depths[pose])
        moves = onward_moves(maze, cell, pose % _HEADINGS)
        for action in range(STOP):
            following = maze.neighbours[cell, action] * _HEADINGS + action
            if holds(moves, action) and depths[following] < 0 and size < len(queue):
                queue[size], depths[following] = following, depths[pose] + 1
                size += 1
    if size == len(queue) < len(depths):  # cut short: what lies beyond is judged as the crow flies
        places, origin, beyond = maze.places, start // _HEADINGS, depths[queue[size - 1]]
        for cell in range(distances.shape[1]):
            gap = abs(places[cell, 0] - places[origin, 0]) + abs(places[cell, 1] - places[origin, 1])
            distances[row, cell] = min(distances[row, cell], max(gap, beyond))
    for index in range(size):
        depths[queue[index]] = -1
