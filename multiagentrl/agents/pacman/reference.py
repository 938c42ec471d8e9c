"""The fixed agents that others are measured against. Under noise they take readings at face value."""

import numpy as np

from multiagentrl.agents.batch import BatchAgent, Decisions
from multiagentrl.agents.pacman.board import Board
from multiagentrl.agents.pacman.dots import Flood, build_flood, toward_dot
from multiagentrl.agents.pacman.habits import DIRECTIONAL_AIM, directional_move, safe_moves
from multiagentrl.common.compiled import kernel
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.games import PACMAN, Games, cell_of
from multiagentrl.simulators.pacman.maze import Maze, pick
from multiagentrl.simulators.pacman.rules import pacman_moves


class Eater(BatchAgent):
    """Heads for the nearest dot, whatever is in the way."""

    learns = False
    wary = False

    def prepare(self) -> None:
        self._board = Board(self, "pacman")
        self._flood = build_flood(self._board.maze)

    def act(self, decisions: Decisions, explore: bool) -> Array:
        actions = np.empty(len(decisions), np.int64)
        games = self._board.load(decisions.states)
        _head_for_dots(self._board.maze, self._flood, games, self.wary, decisions.random(), actions)
        return actions


class Cautious(Eater):
    """Heads for the nearest dot, but keeps off and away from dangerous ghosts while he can."""

    wary = True


class Directional(BatchAgent):
    """Four times in five, moves straight at Pac-Man, or away from him when scared."""

    learns = False

    def prepare(self) -> None:
        self._board = Board(self, "ghost")

    def act(self, decisions: Decisions, explore: bool) -> Array:
        actions = np.empty(len(decisions), np.int64)
        games = self._board.load(decisions.states)
        _head_for_pacman(self._board.maze, games, self._board.agents(decisions), decisions.random(), actions)
        return actions


@kernel
def _head_for_dots(maze: Maze, flood: Flood, games: Games, wary: bool, luck: Array, actions: Array) -> None:
    for game in range(len(actions)):
        moves = safe_moves(maze, games, game) if wary else pacman_moves(maze, games, game)
        best, _ = toward_dot(maze, flood, games, game, cell_of(maze, games, game, PACMAN), moves)
        actions[game] = pick(best, luck[game])


@kernel
def _head_for_pacman(maze: Maze, games: Games, ghosts: Array, luck: Array, actions: Array) -> None:
    for game in range(len(actions)):
        actions[game] = directional_move(maze, games, game, ghosts[game], DIRECTIONAL_AIM, luck[game])
