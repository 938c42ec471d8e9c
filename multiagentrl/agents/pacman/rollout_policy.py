"""How Pac-Man moves in the search's rollouts: sensibly, and cheaply enough to do millions of times."""

from multiagentrl.agents.pacman.distances import row_from
from multiagentrl.agents.pacman.dots import FAR, toward_dot
from multiagentrl.agents.pacman.heuristics import safe_moves
from multiagentrl.agents.pacman.routes import MazeGraph, distance, nearest_prey, toward
from multiagentrl.common.compiled import inlined
from multiagentrl.simulators.pacman.games import (
    PACMAN,
    Games,
    agent_count,
    cell_of,
    has_food,
    heading_of,
    scared_for,
)
from multiagentrl.simulators.pacman.maze import STOP, holds, pick
from multiagentrl.simulators.pacman.rules import onward_moves

LOOK_AHEAD = 12  # the most cells of a corridor that he checks
CAPSULE_DETOUR = 3


@inlined
def rollout_move(graph: MazeGraph, games: Games, game: int, uniform: float) -> int:
    """Down a corridor that he can get out of: after prey, to a capsule, or to the nearest dot."""
    maze = graph.maze
    cell = cell_of(maze, games, game, PACMAN)
    moves = maze.exits[cell]
    for ghost in range(1, agent_count(games)):
        moves &= ~_cut_off_moves(graph, games, game, ghost, cell, moves)
    if not moves:
        moves = safe_moves(maze, games, game)

    prey = nearest_prey(graph, games, game)
    if prey != PACMAN:
        return pick(toward(graph, cell, moves, cell_of(maze, games, game, prey), True), uniform)
    capsule, gap = nearest_capsule(graph, games, game, cell)
    if gap <= CAPSULE_DETOUR or (gap < FAR and games.dots_left[game] <= 3):
        return pick(toward(graph, cell, moves, capsule, True), uniform)
    return pick(toward_dot(maze, graph.bfs, games, game, cell, moves)[0], uniform)


@inlined
def nearest_capsule(graph: MazeGraph, games: Games, game: int, cell: int) -> tuple[int, int]:
    """Its cell and its distance, which is FAR if there is none."""
    nearest, least = 0, FAR
    for index in range(len(graph.capsule_cells)):
        capsule = graph.capsule_cells[index]
        if has_food(games, game, capsule):
            gap = distance(graph, capsule, STOP, cell)
            if gap < least:
                nearest, least = capsule, gap
    return nearest, least


@inlined
def _cut_off_moves(graph: MazeGraph, games: Games, game: int, ghost: int, cell: int, moves: int) -> int:
    """Those of `moves` after which the ghost can meet him before he is past a fork or has a capsule."""
    maze, scared = graph.maze, scared_for(games, game, ghost)
    if scared > LOOK_AHEAD:
        return 0
    row = row_from(maze, graph.table, cell_of(maze, games, game, ghost), heading_of(games, game, ghost))
    arrivals, cut_off = graph.table.distances[row], 0
    for action in range(STOP):
        if not holds(moves, action):
            continue
        there, heading = cell, action
        for step in range(1, LOOK_AHEAD):
            there = maze.neighbours[there, heading]
            capsule = maze.capsules[there] == 1 and has_food(games, game, there)
            if max(arrivals[there] + scared // 2, scared) + capsule <= step:
                cut_off |= 1 << action
                break
            if capsule or graph.forks[there]:
                break
            heading = pick(onward_moves(maze, there, heading), 0.0)
    return cut_off
