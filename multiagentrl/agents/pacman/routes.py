"""Ways through the maze: to the nearest dot, between any two cells, and ahead of the ghosts.

Distances are found when first needed, and kept in a table of bounded size.
"""

from typing import NamedTuple

import numpy as np

from multiagentrl.common.compiled import inlined
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.games import (
    PACMAN,
    Games,
    agent_count,
    cell_of,
    has_dot,
    has_food,
    heading_of,
    scared_for,
)
from multiagentrl.simulators.pacman.maze import STOP, WALL, Maze, count, holds, pick
from multiagentrl.simulators.pacman.rules import onward_moves

FAR = 20_000  # further than any path: the distance to what cannot be reached
_HEADINGS = STOP + 1
_MAX_BYTES = 48 * 2**20  # every distance of a maze with up to 2,200 cells
_MAX_POSES_SEARCHED = 2000  # all of a maze with some 700 cells; it bounds the time spent in a larger one
HORIZON = 100  # features take any longer distance, or none at all, as this
MAX_CELLS = 400  # more room than this changes nothing for him, and takes time to count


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
