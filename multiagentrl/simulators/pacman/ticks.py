"""The rules applied to many games at once. A round is two ticks: Pac-Man's, then the ghosts'."""

from multiagentrl.common.compiled import kernel
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.games import PACMAN, Games, agent_count
from multiagentrl.simulators.pacman.maze import STOP, Maze, holds, pick
from multiagentrl.simulators.pacman.rules import (
    PLAYING,
    ghost_moves,
    legal_moves,
    move_ghost,
    move_pacman,
    pacman_moves,
)

WAITING = -1  # the tick before a game's first, in which nobody moves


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
