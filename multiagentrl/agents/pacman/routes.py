"""Finding the way to a cell, and foreseeing where someone is going."""

from typing import NamedTuple

import numpy as np

from multiagentrl.agents.pacman.distances import DistanceTable, build_distance_table, row_from
from multiagentrl.agents.pacman.dots import FAR, SearchBuffers, build_search_buffers, toward_dot
from multiagentrl.common.compiled import inlined
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.games import PACMAN, Games, agent_count, cell_of, heading_of, scared_for
from multiagentrl.simulators.pacman.maze import STOP, WALL, Maze, count, holds, pick
from multiagentrl.simulators.pacman.rules import onward_moves

HORIZON = 100  # features take any longer distance, or none at all, as this


class MazeGraph(NamedTuple):
    """A maze with all that it takes to reason about it."""

    maze: Maze
    table: DistanceTable
    bfs: SearchBuffers
    forks: Array  # [cell] -> its exits beyond the two of a corridor
    capsule_cells: Array
    threats: Array  # room for two maps of how soon a ghost can be dangerous in each cell


def build_graph(maze: Maze) -> MazeGraph:
    forks = np.maximum((maze.neighbours[:, :STOP] != WALL).sum(axis=1) - 2, 0)
    threats = np.zeros((2, len(forks)), np.int16)
    return MazeGraph(
        maze,
        build_distance_table(maze),
        build_search_buffers(maze),
        forks,
        np.flatnonzero(maze.capsules),
        threats,
    )


@inlined
def distance(graph: MazeGraph, cell: int, heading: int, target: int) -> int:
    """For one who turns back only in dead ends. With the heading Stop, the maze distance."""
    return int(np.int64(graph.table.distances[row_from(graph.maze, graph.table, cell, heading), target]))


@inlined
def toward(graph: MazeGraph, cell: int, moves: int, target: int, can_turn_back: bool) -> int:
    """Those of `moves` that reach `target` soonest."""
    best, least = 0, FAR
    for action in range(STOP):
        if holds(moves, action):
            steps = distance(
                graph, graph.maze.neighbours[cell, action], STOP if can_turn_back else action, target
            )
            if steps < least:
                best, least = 0, steps
            if steps == least:
                best |= 1 << action
    return best if best else moves


@inlined
def foresee_pacman(graph: MazeGraph, games: Games, game: int, steps: int) -> int:
    """His cell after `steps` moves, if he sets off for the nearest dot and turns toward one at each fork."""
    maze = graph.maze
    cell, heading = cell_of(maze, games, game, PACMAN), heading_of(games, game, PACMAN)
    for step in range(steps):
        moves = onward_moves(maze, cell, heading) if step else maze.exits[cell]
        if count(moves) > 1:
            moves, _ = toward_dot(maze, graph.bfs, games, game, cell, moves)
        if not holds(moves, heading):
            heading = pick(moves, 0.0)
        cell = maze.neighbours[cell, heading]
    return cell


@inlined
def nearest_prey(graph: MazeGraph, games: Games, game: int) -> int:
    """The nearest ghost that stays scared long enough to be reached, or PACMAN if there is none."""
    cell, prey, least = cell_of(graph.maze, games, game, PACMAN), PACMAN, FAR
    for ghost in range(1, agent_count(games)):
        if games.scared[game, ghost]:
            gap = distance(graph, cell, STOP, cell_of(graph.maze, games, game, ghost))
            if gap < least and gap + 2 < scared_for(games, game, ghost):
                prey, least = ghost, gap
    return prey
