"""Pac-Man's territory: the cells that he can reach before any ghost can hurt him there."""

from typing import NamedTuple

import numpy as np

from multiagentrl.agents.pacman.distances import row_from
from multiagentrl.agents.pacman.dots import FAR
from multiagentrl.agents.pacman.routes import MazeGraph
from multiagentrl.common.compiled import inlined
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.games import Games, agent_count, cell_of, has_food, heading_of, scared_for
from multiagentrl.simulators.pacman.maze import STOP, WALL

MAX_CELLS = 400  # more room than this changes nothing for him, and takes time to count


class Territory(NamedTuple):
    cells: int
    forks: int
    depth: int  # the distance to its farthest cell
    dot: int  # the distance to its nearest dot, or FAR
    capsule: int


@inlined
def clear_threats(threats: Array) -> None:
    for cell in range(len(threats)):
        threats[cell] = FAR


@inlined
def add_threat(
    graph: MazeGraph, cell: int, heading: int, scared: int, lead: int, known: Array, threats: Array
) -> None:
    """`threats` becomes `known` with one more ghost, `lead` moves on its way from `cell`.

    A scared ghost loses half a cell a move, and is harmless until its time is up.
    """
    distances = graph.table.distances[row_from(graph.maze, graph.table, cell, heading)]
    # Sixteen-bit sums let the processor take many cells at a time.
    delay, earliest = np.int16(scared // 2 - lead), np.int16(scared - lead)
    for target in range(len(threats)):
        threats[target] = min(known[target], max(np.int16(distances[target] + delay), earliest))


@inlined
def map_threats(graph: MazeGraph, games: Games, game: int, threats: Array) -> None:
    """How soon any ghost can be dangerous in each cell."""
    clear_threats(threats)
    for ghost in range(1, agent_count(games)):
        cell, heading = cell_of(graph.maze, games, game, ghost), heading_of(games, game, ghost)
        add_threat(graph, cell, heading, scared_for(games, game, ghost), 0, threats, threats)


@inlined
def territory(graph: MazeGraph, games: Games, game: int, start: int, delay: int, threats: Array) -> Territory:
    """For a Pac-Man who is in `start` after `delay` moves."""
    maze = graph.maze
    queue, depths, reached = graph.bfs
    queue[0], depths[start], reached[start] = start, 0, 1
    head, size = 0, 1
    cells, forks, depth, dot, capsule = 0, 0, 0, FAR, FAR
    while head < size and cells < MAX_CELLS:
        cell = queue[head]
        head += 1
        lead = threats[cell] - depths[cell] - delay
        if lead >= 0 and has_food(games, game, cell):  # he moves first, and eating comes before collision
            if maze.capsules[cell]:
                capsule = min(capsule, depths[cell])
            elif lead > 0:
                dot = min(dot, depths[cell])
        if lead <= 0:
            continue
        cells, forks, depth = cells + 1, forks + graph.forks[cell], depths[cell]
        for action in range(STOP):
            there = maze.neighbours[cell, action]
            if there != WALL and not reached[there]:
                queue[size], depths[there], reached[there] = there, depth + 1, 1
                size += 1
    for index in range(size):
        reached[queue[index]] = 0
    return Territory(cells, forks, depth, dot, capsule)
