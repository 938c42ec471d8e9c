"""The rules: one move at a time, and then for many games at once.

The simulator, the search and the belief filter all run on these.
A round is two ticks: Pac-Man's, then the ghosts'.
"""

import numpy as np

from multiagentrl.common.compiled import inlined, kernel
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.games import (
    PACMAN,
    Games,
    agent_count,
    cell_of,
    has_food,
    heading_of,
    place,
    position,
)
from multiagentrl.simulators.pacman.maze import (
    DX,
    DY,
    STOP,
    Maze,
    between_cells,
    cell_at,
    holds,
    pick,
    reverse,
)

MOVE_COST = 1
DOT_POINTS = 10
GHOST_POINTS = 200
WIN_POINTS = 500
DEATH_COST = 500
SCARED_MOVES = 40
TOUCHING = 0.7

PLAYING, CLEARED, CAUGHT = range(3)  # what a move leads to
WAITING = -1  # the tick before a game's first, in which nobody moves


@inlined
def onward_moves(maze: Maze, cell: int, heading: int) -> int:
    """A ghost turns back only in a dead end."""
    exits = maze.exits[cell]
    onward = exits & ~(1 << reverse(heading))
    return int(onward if onward else exits)


@inlined
def pacman_moves(maze: Maze, games: Games, game: int) -> int:
    return int(maze.exits[cell_of(maze, games, game, PACMAN)] | 1 << STOP)


@inlined
def ghost_moves(maze: Maze, games: Games, game: int, ghost: int) -> int:
    x, y = position(games, game, ghost)
    heading = heading_of(games, game, ghost)
    if between_cells(x, y):
        return int(1 << heading)
    return onward_moves(maze, cell_at(maze, x, y), heading)


@inlined
def legal_moves(maze: Maze, games: Games, game: int, agent: int) -> int:
    return pacman_moves(maze, games, game) if agent == PACMAN else ghost_moves(maze, games, game, agent)


@inlined
def destination(games: Games, game: int, agent: int, action: int) -> tuple[float, float]:
    x, y = position(games, game, agent)
    speed = 0.5 if games.scared[game, agent] else 1.0
    return x + speed * DX[action], y + speed * DY[action]


@inlined
def move_pacman(maze: Maze, games: Games, game: int, action: int) -> int:
    if action != STOP:
        x, y = destination(games, game, PACMAN, action)
        place(games, game, PACMAN, x, y, action)
    games.moves[game] += 1
    games.score[game] -= MOVE_COST
    cleared = eat(maze, games, game)
    caught = False
    for ghost in range(1, agent_count(games)):
        if collide(maze, games, game, ghost) and not cleared:
            games.score[game] -= DEATH_COST
            caught = True
    return CLEARED if cleared else CAUGHT if caught else PLAYING


@inlined
def move_ghost(maze: Maze, games: Games, game: int, ghost: int, action: int) -> int:
    x, y = destination(games, game, ghost, action)
    if games.scared[game, ghost]:
        games.scared[game, ghost] -= 1
        if not games.scared[game, ghost]:
            x, y = np.floor(x + 0.5), np.floor(y + 0.5)
    place(games, game, ghost, x, y, action)
    if collide(maze, games, game, ghost):
        games.score[game] -= DEATH_COST
        return CAUGHT
    return PLAYING


@inlined
def eat(maze: Maze, games: Games, game: int) -> bool:
    """Pac-Man takes what lies in his cell. True if that was the last dot."""
    cell = cell_of(maze, games, game, PACMAN)
    if not has_food(games, game, cell):
        return False
    games.food[game, cell >> 3] ^= 1 << (cell & 7)
    if maze.capsules[cell]:
        games.capsules_left[game] -= 1
        for ghost in range(1, agent_count(games)):
            games.scared[game, ghost] = SCARED_MOVES
        return False
    games.dots_left[game] -= 1
    cleared = bool(games.dots_left[game] == 0)
    games.score[game] += DOT_POINTS + WIN_POINTS * cleared
    return cleared


@inlined
def collide(maze: Maze, games: Games, game: int, ghost: int) -> bool:
    """Pac-Man eats the ghost if it touches him and is scared. True if it touches him and is not."""
    x, y = position(games, game, ghost)
    if gap_to(games, game, PACMAN, x, y) > TOUCHING:
        return False
    if not games.scared[game, ghost]:
        return True
    games.score[game] += GHOST_POINTS
    games.scared[game, ghost] = 0
    place(games, game, ghost, maze.starts[ghost, 0], maze.starts[ghost, 1], STOP)
    return False


@inlined
def gap_to(games: Games, game: int, agent: int, x: float, y: float) -> float:
    """The Manhattan distance from an agent to a point."""
    agent_x, agent_y = position(games, game, agent)
    return abs(agent_x - x) + abs(agent_y - y)


@kernel
def list_moves(maze: Maze, games: Games, slots: Array, agents: Array, legal: Array) -> None:
    for row in range(len(slots)):
        moves = legal_moves(maze, games, slots[row], agents[row])
        for action in range(legal.shape[1]):
            legal[row, action] = holds(moves, action)


@kernel
def play_ticks(
    maze: Maze, games: Games, slots: Array, ticks: Array, luck: Array, actions: Array, endings: Array
) -> None:
    """Make the moves that are due. A blocked one is replaced in `actions`, by `luck` for a ghost."""
    for row in range(len(slots)):
        game = slots[row]
        if ticks[game] == WAITING:
            pass
        elif ticks[game] % 2 == 0:
            if not holds(pacman_moves(maze, games, game), actions[row, PACMAN]):
                actions[row, PACMAN] = STOP
            endings[row] = move_pacman(maze, games, game, actions[row, PACMAN])
        else:
            for ghost in range(1, agent_count(games)):
                moves = ghost_moves(maze, games, game, ghost)
                if not holds(moves, actions[row, ghost]):
                    # Twelve is a multiple of any number of moves, so each ghost gets a fair digit.
                    actions[row, ghost] = pick(moves, (luck[row] % 12 + 0.5) / 12)
                    luck[row] //= 12
                if endings[row] == PLAYING:
                    endings[row] = move_ghost(maze, games, game, ghost, actions[row, ghost])
        ticks[game] += 1 if agent_count(games) > 1 else 2
