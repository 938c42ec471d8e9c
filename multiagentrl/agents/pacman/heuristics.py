"""How the reference agents choose. Other agents use the same rules to foresee their opponents."""

import numpy as np

from multiagentrl.common.compiled import inlined
from multiagentrl.simulators.pacman.games import PACMAN, Games, agent_count
from multiagentrl.simulators.pacman.maze import STOP, Maze, holds, pick
from multiagentrl.simulators.pacman.rules import destination, gap_to, ghost_moves, pacman_moves

DIRECTIONAL_AIM = 0.8


@inlined
def safe_moves(maze: Maze, games: Games, game: int) -> int:
    """Pac-Man's moves that end neither on nor next to a dangerous ghost; all, if there are none."""
    moves = safe = pacman_moves(maze, games, game)
    for action in range(STOP + 1):
        x, y = destination(games, game, PACMAN, action)
        for ghost in range(1, agent_count(games)):
            if not games.scared[game, ghost] and gap_to(games, game, ghost, x, y) <= 1:
                safe &= ~(1 << action)
    return safe if safe else moves


@inlined
def aimed_moves(games: Games, game: int, ghost: int, moves: int) -> int:
    """Those of `moves` that end nearest to Pac-Man by Manhattan distance; farthest, when scared."""
    best, least = 0, np.inf
    for action in range(STOP):
        if holds(moves, action):
            x, y = destination(games, game, ghost, action)
            gap = gap_to(games, game, PACMAN, x, y) * (-1 if games.scared[game, ghost] else 1)
            if gap < least:
                best, least = 0, gap
            if gap == least:
                best |= 1 << action
    return best


@inlined
def directional_move(maze: Maze, games: Games, game: int, ghost: int, aim: float, uniform: float) -> int:
    """An aimed move with the probability `aim`, and otherwise any legal one."""
    moves = ghost_moves(maze, games, game, ghost)
    if uniform < aim:
        return pick(aimed_moves(games, game, ghost, moves), uniform / aim)
    return pick(moves, (uniform - aim) / (1 - aim))
