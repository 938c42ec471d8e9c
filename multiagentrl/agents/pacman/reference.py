"""The fixed agents that others are measured against. Under noise they take readings at face value.

Other agents use the same rules to foresee their opponents.
"""

import numpy as np

from multiagentrl.agents.batch import BatchAgent, Decisions
from multiagentrl.agents.pacman.base import GameBuffer
from multiagentrl.agents.pacman.routes import SearchBuffers, build_search_buffers, toward_dot
from multiagentrl.common.compiled import inlined, kernel
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.games import PACMAN, Games, agent_count, cell_of
from multiagentrl.simulators.pacman.maze import STOP, Maze, holds, pick
from multiagentrl.simulators.pacman.rules import destination, gap_to, ghost_moves, pacman_moves

DIRECTIONAL_AIM = 0.8


class _Fixed(BatchAgent):
    learns = False
    _buffer: GameBuffer

    def check_states(self, states: Array) -> None:
        self._buffer.check(states)


class Eater(_Fixed):
    """Heads for the nearest dot, whatever is in the way."""

    wary = False

    def prepare(self) -> None:
        self._buffer = GameBuffer(self, "pacman")
        self._bfs = build_search_buffers(self._buffer.maze)

    def act(self, decisions: Decisions, explore: bool) -> Array:
        actions = np.empty(len(decisions), np.int64)
        games = self._buffer.load(decisions.states)
        _head_for_dots(self._buffer.maze, self._bfs, games, self.wary, decisions.random(), actions)
        return actions


class Cautious(Eater):
    """Heads for the nearest dot, but keeps off and away from dangerous ghosts while he can."""

    wary = True


class Directional(_Fixed):
    """Four times in five, moves straight at Pac-Man, or away from him when scared."""

    def prepare(self) -> None:
        self._buffer = GameBuffer(self, "ghost")

    def act(self, decisions: Decisions, explore: bool) -> Array:
        actions = np.empty(len(decisions), np.int64)
        games = self._buffer.load(decisions.states)
        _head_for_pacman(
            self._buffer.maze, games, self._buffer.agents(decisions), decisions.random(), actions
        )
        return actions


@kernel
def _head_for_dots(
    maze: Maze, bfs: SearchBuffers, games: Games, wary: bool, uniforms: Array, actions: Array
) -> None:
    for game in range(len(actions)):
        moves = safe_moves(maze, games, game) if wary else pacman_moves(maze, games, game)
        best, _ = toward_dot(maze, bfs, games, game, cell_of(maze, games, game, PACMAN), moves)
        actions[game] = pick(best, uniforms[game])


@kernel
def _head_for_pacman(maze: Maze, games: Games, ghosts: Array, uniforms: Array, actions: Array) -> None:
    for game in range(len(actions)):
        actions[game] = directional_move(maze, games, game, ghosts[game], DIRECTIONAL_AIM, uniforms[game])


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
