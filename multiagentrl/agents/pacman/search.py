"""A Pac-Man who plans, and learns nothing. He tries each move in many rollouts, played by the real rules."""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from multiagentrl.agents.batch import Decisions
from multiagentrl.agents.pacman.base import MazeAgent
from multiagentrl.agents.pacman.reference import directional_move, safe_moves
from multiagentrl.agents.pacman.routes import (
    FAR,
    HORIZON,
    MazeGraph,
    distance,
    nearest_prey,
    row_from,
    toward,
    toward_dot,
)
from multiagentrl.common import seeds
from multiagentrl.common.compiled import inlined, kernel
from multiagentrl.common.errors import require
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.games import (
    PACMAN,
    Games,
    agent_count,
    allocate_games,
    cell_of,
    copy_game,
    has_food,
    heading_of,
    scared_for,
)
from multiagentrl.simulators.pacman.maze import ACTIONS, STOP, count, holds, pick
from multiagentrl.simulators.pacman.rules import (
    CAUGHT,
    CLEARED,
    DOT_POINTS,
    GHOST_POINTS,
    PLAYING,
    WIN_POINTS,
    move_ghost,
    move_pacman,
    onward_moves,
    pacman_moves,
)

DEPTH = 20  # rounds in a rollout
MIN_NODES, MAX_NODES = DEPTH * len(ACTIONS), 1_000_000
GHOST_AIM = 0.7  # ghosts in a rollout are directional, but more random, so that unlikely moves are tried too
DEATH_PENALTY = 2000.0  # points, beyond the rules' own cost
PENALTY_DECAY = 0.9  # for each round: the later a death, the likelier that real search would escape it
MOVES_PER_DOT = 2.5
CAPSULE_YIELD = 0.75  # the share of the ghosts that a capsule is expected to bring
CHASE_YIELD = 0.9  # the same for a scared ghost close at hand
LOOK_AHEAD = 12  # the most cells of a corridor that he checks
CAPSULE_DETOUR = 3


@dataclass(eq=False)
class Search(MazeAgent):
    """Tries each move in many imagined games, played by the simulator's own rules.

    nodes: the most rounds that he imagines for one move.
    filter: under noise, whether to keep a belief through the game or go by the latest reading.
    """

    nodes: int = 3000

    learns = False
    parallel = 64  # each decision is slow enough that larger batches gain nothing
    learn_games = 300
    plays = "pacman"
    samples = 32

    def __post_init__(self) -> None:
        allowed = MIN_NODES <= self.nodes <= MAX_NODES
        require(allowed, f"nodes must be from {MIN_NODES} to {MAX_NODES:,}, not {self.nodes}")

    def prepare(self) -> None:
        super().prepare()
        _, self._scratch = allocate_games(self.estimator.buffer.dtype, 1)
        self._latest_advantages = np.zeros(self.seat_count)

    def act(self, decisions: Decisions, explore: bool) -> Array:
        self.estimator.update(decisions)
        games = self.estimator.sample(decisions, np.arange(len(decisions)))
        rollout_seeds = seeds.scramble(decisions.keys, decisions.steps << 8).view(np.int64)
        advantages, mean_squares = np.zeros((2, *decisions.legal.shape))
        estimate_advantages(
            self.graph,
            games,
            self.estimator.samples,
            self._scratch,
            self.nodes,
            rollout_seeds,
            advantages,
            mean_squares,
        )
        advantages[~decisions.legal] = -np.inf
        self._latest_advantages[decisions.seats] = advantages.max(axis=1)
        return np.asarray(advantages.argmax(axis=1))

    def thought(self, seat: int) -> str:
        advantage = self._latest_advantages[seat]
        return (
            f"{advantage:.1f} points better than my rollout policy"
            if advantage
            else "no move beats my rollout policy"
        )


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
