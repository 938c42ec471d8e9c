"""Monte Carlo search: each of Pac-Man's moves is tried in many imagined games, played by the real rules."""

from math import sqrt

from multiagentrl.agents.pacman.dots import toward_dot
from multiagentrl.agents.pacman.habits import directional_move
from multiagentrl.agents.pacman.instinct import instinctive_move
from multiagentrl.agents.pacman.routes import HORIZON, Chart, distance
from multiagentrl.common.compiled import inlined, kernel
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.games import PACMAN, Games, agent_count, cell_of, copy_game, scared_for
from multiagentrl.simulators.pacman.maze import STOP, count, holds
from multiagentrl.simulators.pacman.rules import (
    CAUGHT,
    CLEARED,
    DOT_POINTS,
    GHOST_POINTS,
    PLAYING,
    WIN_POINTS,
    move_ghost,
    move_pacman,
    pacman_moves,
)

DEPTH = 20  # rounds in an imagined game
GHOST_AIM = 0.7  # imagined ghosts are directional ones, a little less sure, so that surprises are tried too
DEATH_DREAD = 2000.0  # points, beyond the rules' own cost
DREAD_FADING = 0.9  # for each round: the later a death, the likelier that real search would escape it
MOVES_PER_DOT = 2.5
CAPSULE_YIELD = 0.75  # the share of the ghosts that a capsule is expected to bring
CHASE_YIELD = 0.9  # the same for a scared ghost close at hand


@kernel
def weigh_moves(
    chart: Chart,
    games: Games,
    guesses: int,
    trial: Games,
    nodes: int,
    luck: Array,
    gains: Array,
    squares: Array,
) -> None:
    """Fill in `gains[row, action]`: the points that a move surely wins over his instinctive one.

    Each row has a run of `guesses` in `games`. `gains` and the scratch `squares` start as zeros.
    """
    for row in range(len(luck)):
        bits, uniform = _draw(luck[row])
        moves = pacman_moves(chart.maze, games, row * guesses)
        instinct = instinctive_move(chart, games, row * guesses, uniform)
        tries = nodes // (DEPTH * count(moves))
        for attempt in range(tries):
            # Every move meets the same luck, so that few tries show their differences.
            bits, instinctive_value = _draw(bits)[0] ^ (bits >> 29), 0.0
            for offset in range(STOP + 1):
                action = (instinct + offset) % (STOP + 1)
                if holds(moves, action):
                    copy_game(games, row * guesses + attempt % guesses, trial, 0)
                    value = _play_out(chart, trial, action, bits)
                    instinctive_value = instinctive_value if offset else value
                    gains[row, action] += (value - instinctive_value) / tries
                    squares[row, action] += (value - instinctive_value) ** 2 / tries
        for action in range(STOP + 1):
            if action != instinct:  # less a standard error, and a little more so that instinct wins a tie
                variance = max(0.0, squares[row, action] - gains[row, action] ** 2)
                gains[row, action] -= sqrt(variance / tries) + 1e-6


@inlined
def _play_out(chart: Chart, trial: Games, action: int, bits: int) -> float:
    """The final score to expect from `action`, with instinct after it."""
    maze = chart.maze
    for step in range(DEPTH):
        ending = move_pacman(maze, trial, 0, action)
        for ghost in range(1, agent_count(trial)):
            bits, uniform = _draw(bits)
            if ending == PLAYING:
                reply = directional_move(maze, trial, 0, ghost, GHOST_AIM, uniform)
                ending = move_ghost(maze, trial, 0, ghost, reply)
        if ending == CLEARED:
            return float(trial.score[0])
        if ending == CAUGHT:
            return _prospect(chart, trial) - DEATH_DREAD * DREAD_FADING**step
        bits, uniform = _draw(bits)
        action = instinctive_move(chart, trial, 0, uniform)
    return _prospect(chart, trial)


@inlined
def _prospect(chart: Chart, trial: Games) -> float:
    """The score, and what is still to be had."""
    maze, ghosts = chart.maze, agent_count(trial) - 1
    cell = cell_of(maze, trial, 0, PACMAN)
    _, dot = toward_dot(maze, chart.flood, trial, 0, cell, 1 << STOP)
    value = (DOT_POINTS - MOVES_PER_DOT) * int(trial.dots_left[0])
    value += int(trial.score[0]) + WIN_POINTS - min(dot, HORIZON)
    value += CAPSULE_YIELD * GHOST_POINTS * ghosts * int(trial.capsules_left[0])
    for ghost in range(1, ghosts + 1):
        timer = scared_for(trial, 0, ghost)
        if timer:
            gap = distance(chart, cell, STOP, cell_of(maze, trial, 0, ghost))
            value += CHASE_YIELD * GHOST_POINTS * min(1.0, max(0.0, 1.25 * (1 - gap / timer)))
    return value


@inlined
def _draw(bits: int) -> tuple[int, float]:
    """The next state of Knuth's 64-bit linear congruential generator, and a number in [0, 1)."""
    bits = bits * 6364136223846793005 + 1442695040888963407
    return bits, ((bits >> 32) & 0xFFFFFFFF) * 2.0**-32
