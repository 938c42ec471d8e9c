"""Two Pac-Men who are hard to catch, for testing ghosts. No ghost may learn against them."""

import numpy as np

from multiagentrl.agents.pacman.base import MazeAgent
from multiagentrl.agents.pacman.routes import FAR, distance, map_threats, territory, toward_dot
from multiagentrl.common.compiled import inlined, kernel
from multiagentrl.simulators.pacman.games import (
    PACMAN,
    agent_count,
    allocate_games,
    cell_of,
    copy_game,
    heading_of,
)
from multiagentrl.simulators.pacman.maze import STOP, holds, pick
from multiagentrl.simulators.pacman.rules import (
    CAUGHT,
    PLAYING,
    ghost_moves,
    move_ghost,
    move_pacman,
    onward_moves,
    pacman_moves,
)

ENOUGH_FORKS = 4
ROUNDS = 14  # of the minimax search
TABLE_SIZE = 2**16  # of its transposition table


class Evader(MazeAgent):
    """Takes one of the safest moves, and among those heads for a dot."""

    learns = False
    plays = "pacman"

    def act(self, decisions, explore):
        games = self.estimator.buffer.load(decisions.states)
        values = np.zeros(decisions.legal.shape)
        self.judge_moves(games, values)
        ties = np.column_stack([decisions.random(action) for action in range(STOP + 1)])
        return np.where(decisions.legal, values + ties, -np.inf).argmax(axis=1)


class Territorial(Evader):
    """Keeps to the cells that he reaches before any ghost, and wants forks or a capsule among them."""

    def judge_moves(self, games, values):
        judge_by_territory(self.graph, games, values)


class Minimax(Evader):
    """Searches by the real rules for moves that survive whatever the ghosts do together."""

    def prepare(self):
        super().prepare()
        self.table = np.zeros(TABLE_SIZE, np.int64)  # a position's key, and in its last bit the result

    def judge_moves(self, games, values):
        plies = ROUNDS * agent_count(games)
        _, stack = allocate_games(self.estimator.buffer.dtype, plies + 1)
        judge_by_search(self.graph, games, stack, np.zeros(plies, np.int64), self.table, values)


@kernel
def judge_by_territory(graph, games, values):
    maze, threats = graph.maze, graph.threats[0]
    for game in range(len(values)):
        cell = cell_of(maze, games, game, PACMAN)
        map_threats(graph, games, game, threats)
        for action in range(STOP + 1):
            if holds(pacman_moves(maze, games, game), action):
                own = territory(graph, games, game, maze.neighbours[cell, action], 1, threats)
                _, dot = toward_dot(maze, graph.bfs, games, game, cell, 1 << action)
                if own.forks >= ENOUGH_FORKS:
                    values[game, action] = 3 * FAR - min(own.dot, dot + 100)
                elif own.capsule < FAR:
                    values[game, action] = 2 * FAR - min(own.dot, own.capsule + 100)
                else:
                    values[game, action] = 100 * own.forks + own.cells


@kernel
def judge_by_search(graph, games, stack, untried, table, values):
    maze = graph.maze
    for game in range(len(values)):
        cell = cell_of(maze, games, game, PACMAN)
        for action in range(STOP + 1):
            if holds(pacman_moves(maze, games, game), action):
                copy_game(games, game, stack, 0)
                ending = move_pacman(maze, stack, 0, action)
                rounds = 0 if ending == CAUGHT else ROUNDS
                while ending == PLAYING and rounds and not survives(graph, stack, untried, table, rounds):
                    rounds -= 1
                _, dot = toward_dot(maze, graph.bfs, games, game, cell, 1 << action)
                values[game, action] = FAR * rounds - dot


@inlined
def survives(graph, stack, untried, table, rounds):
    """A depth-first search from row 0 of `stack`, in which he has just moved. Each ply has a row."""
    agents, ply = agent_count(stack), 0
    untried[0] = moves_to_try(graph, stack, 0, 1, rounds)
    while True:
        mover, action = (ply + 1) % agents, pick(untried[ply], 0.0)
        untried[ply] &= ~(1 << action)
        copy_game(stack, ply, stack, ply + 1)
        if mover == PACMAN:
            ending = move_pacman(graph.maze, stack, ply + 1, action)
        else:
            ending = move_ghost(graph.maze, stack, ply + 1, mover, action)
        is_alive = ending != CAUGHT
        if ending == PLAYING and ply + 2 < rounds * agents:
            key = key_of(stack, ply + 1, rounds * agents - ply - 1)
            if table[key % TABLE_SIZE] >> 1 != key:
                ply += 1
                left = rounds - (ply + 1) // agents
                untried[ply] = moves_to_try(graph, stack, ply, (ply + 1) % agents, left)
                continue
            is_alive = table[key % TABLE_SIZE] & 1 == 1
        while not untried[ply] or is_alive == ((ply + 1) % agents == PACMAN):
            key = key_of(stack, ply, rounds * agents - ply)
            table[key % TABLE_SIZE] = key << 1 | is_alive
            ply -= 1
            if ply < 0:
                return is_alive


@inlined
def key_of(stack, row, plies_left):
    """A hash of 62 bits."""
    key = plies_left
    for word in range(stack.words.shape[1]):
        key = (key ^ key >> 32 ^ np.int64(stack.words[row, word])) * 6364136223846793005
    return key >> 2 & 0x3FFFFFFFFFFFFFFF


@inlined
def moves_to_try(graph, stack, row, mover, rounds):
    """He does not turn back within the search, and a ghost too far off to matter has one move."""
    cell = cell_of(graph.maze, stack, row, PACMAN)
    if mover == PACMAN:
        return onward_moves(graph.maze, cell, heading_of(stack, row, PACMAN))
    moves = ghost_moves(graph.maze, stack, row, mover)
    is_near = distance(graph, cell, STOP, cell_of(graph.maze, stack, row, mover)) <= 2 * rounds
    return moves if is_near else 1 << pick(moves, 0.0)
