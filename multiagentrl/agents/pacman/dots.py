"""The way to the nearest dot, by a search that ends as soon as it finds one."""

from typing import NamedTuple

import numpy as np

from multiagentrl.common.compiled import inlined
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.games import Games, has_dot
from multiagentrl.simulators.pacman.maze import STOP, WALL, Maze, holds

FAR = 20_000  # further than any path: the distance to what cannot be reached


class SearchBuffers(NamedTuple):
    """Room for the search. `first_moves` is all zeros between searches."""

    queue: Array
    depths: Array  # [cell] -> its distance
    first_moves: Array  # [cell] -> the set of first moves that reach it in that distance


def build_search_buffers(maze: Maze) -> SearchBuffers:
    return SearchBuffers(*np.zeros((3, len(maze.places)), np.int64))


@inlined
def toward_dot(
    maze: Maze, bfs: SearchBuffers, games: Games, game: int, cell: int, moves: int
) -> tuple[int, int]:
    """Those of `moves` from `cell` that end nearest to a dot, and how far it then is."""
    queue, depths, first_moves = bfs
    size = 0
    for action in range(STOP + 1):
        if holds(moves, action):
            first = maze.neighbours[cell, action]
            queue[size], depths[first], first_moves[first] = first, 0, 1 << action
            size += 1
    best, nearest, head = 0, FAR, 0
    while head < size and depths[queue[head]] <= nearest:
        here = queue[head]
        head += 1
        if has_dot(maze, games, game, here):
            best, nearest = best | first_moves[here], depths[here]
        elif not best:
            for action in range(STOP):
                there = maze.neighbours[here, action]
                if there == WALL:
                    continue
                if not first_moves[there]:
                    queue[size], depths[there] = there, depths[here] + 1
                    size += 1
                if depths[there] > depths[here]:
                    first_moves[there] |= first_moves[here]
    for index in range(size):
        first_moves[queue[index]] = 0
    return best if best else moves, nearest
