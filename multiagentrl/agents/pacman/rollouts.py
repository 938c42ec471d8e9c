"""Monte Carlo search: each of Pac-Man's moves is tried in many rollouts, played by the real rules."""

from math import sqrt

from multiagentrl.agents.pacman.dots import toward_dot
from multiagentrl.agents.pacman.heuristics import directional_move
from multiagentrl.agents.pacman.rollout_policy import rollout_move
from multiagentrl.agents.pacman.routes import HORIZON, MazeGraph, distance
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

DEPTH = 20  # rounds in a rollout
GHOST_AIM = 0.7  # ghosts in a rollout are directional, but more random, so that unlikely moves are tried too
DEATH_PENALTY = 2000.0  # points, beyond the rules' own cost
PENALTY_DECAY = 0.9  # for each round: the later a death, the likelier that real search would escape it
MOVES_PER_DOT = 2.5
CAPSULE_YIELD = 0.75  # the share of the ghosts that a capsule is expected to bring
CHASE_YIELD = 0.9  # the same for a scared ghost close at hand


@kernel
def estimate_advantages(
    graph: MazeGraph,
    games: Games,
    samples: int,
    scratch: Games,
    nodes: int,
    seeds: Array,
    advantages: Array,
    mean_squares: Array,
) -> None:
    """Fill in `advantages[row, action]`: a lower bound on a move's points over the rollout policy's.

    Each row has a run of `samples` in `games`. `advantages` and the scratch `mean_squares` start as zeros.
    """
    for row in range(len(seeds)):
        rng_state, uniform = _draw(seeds[row])
        moves = pacman_moves(graph.maze, games, row * samples)
        default = rollout_move(graph, games, row * samples, uniform)
        rollouts = nodes // (DEPTH * count(moves))
        for rollout in range(rollouts):
            # Common random numbers: every move meets the same draws, so few rollouts show their differences.
            rng_state, baseline = _draw(rng_state)[0] ^ (rng_state >> 29), 0.0
            for offset in range(STOP + 1):
                action = (default + offset) % (STOP + 1)
                if holds(moves, action):
                    copy_game(games, row * samples + rollout % samples, scratch, 0)
                    value = _rollout(graph, scratch, action, rng_state)
                    baseline = baseline if offset else value
                    advantages[row, action] += (value - baseline) / rollouts
                    mean_squares[row, action] += (value - baseline) ** 2 / rollouts
        for action in range(STOP + 1):
            if action != default:  # less a standard error, and a little more so that the default wins a tie
                variance = max(0.0, mean_squares[row, action] - advantages[row, action] ** 2)
                advantages[row, action] -= sqrt(variance / rollouts) + 1e-6


@inlined
def _rollout(graph: MazeGraph, scratch: Games, action: int, rng_state: int) -> float:
    """The final score to expect from `action`, with the rollout policy after it."""
    maze = graph.maze
    for step in range(DEPTH):
        ending = move_pacman(maze, scratch, 0, action)
        for ghost in range(1, agent_count(scratch)):
            rng_state, uniform = _draw(rng_state)
            if ending == PLAYING:
                reply = directional_move(maze, scratch, 0, ghost, GHOST_AIM, uniform)
                ending = move_ghost(maze, scratch, 0, ghost, reply)
        if ending == CLEARED:
            return float(scratch.score[0])
        if ending == CAUGHT:
            return _leaf_value(graph, scratch) - DEATH_PENALTY * PENALTY_DECAY**step
        rng_state, uniform = _draw(rng_state)
        action = rollout_move(graph, scratch, 0, uniform)
    return _leaf_value(graph, scratch)


@inlined
def _leaf_value(graph: MazeGraph, scratch: Games) -> float:
    """The score, and what is still to be had."""
    maze, ghosts = graph.maze, agent_count(scratch) - 1
    cell = cell_of(maze, scratch, 0, PACMAN)
    _, dot = toward_dot(maze, graph.bfs, scratch, 0, cell, 1 << STOP)
    value = (DOT_POINTS - MOVES_PER_DOT) * int(scratch.dots_left[0])
    value += int(scratch.score[0]) + WIN_POINTS - min(dot, HORIZON)
    value += CAPSULE_YIELD * GHOST_POINTS * ghosts * int(scratch.capsules_left[0])
    for ghost in range(1, ghosts + 1):
        timer = scared_for(scratch, 0, ghost)
        if timer:
            gap = distance(graph, cell, STOP, cell_of(maze, scratch, 0, ghost))
            value += CHASE_YIELD * GHOST_POINTS * min(1.0, max(0.0, 1.25 * (1 - gap / timer)))
    return value


@inlined
def _draw(rng_state: int) -> tuple[int, float]:
    """The next state of Knuth's 64-bit linear congruential generator, and a number in [0, 1)."""
    rng_state = rng_state * 6364136223846793005 + 1442695040888963407
    return rng_state, ((rng_state >> 32) & 0xFFFFFFFF) * 2.0**-32
