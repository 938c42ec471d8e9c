"""The fixed agents that others are measured against. Under noise they take readings at face value."""

import numpy as np

from multiagentrl.agents.batch import BatchAgent, Decisions
from multiagentrl.agents.pacman.dots import SearchBuffers, build_search_buffers, toward_dot
from multiagentrl.agents.pacman.game_buffer import GameBuffer
from multiagentrl.agents.pacman.heuristics import DIRECTIONAL_AIM, directional_move, safe_moves
from multiagentrl.common.compiled import kernel
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.games import PACMAN, Games, cell_of
from multiagentrl.simulators.pacman.maze import Maze, pick
from multiagentrl.simulators.pacman.rules import pacman_moves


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
