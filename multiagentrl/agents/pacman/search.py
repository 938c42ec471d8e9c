"""A Pac-Man who plans, and learns nothing."""

from dataclasses import dataclass

import numpy as np

from multiagentrl.agents.batch import Decisions
from multiagentrl.agents.pacman.base import MazeAgent
from multiagentrl.agents.pacman.rollouts import DEPTH, estimate_advantages
from multiagentrl.common import seeds
from multiagentrl.common.errors import require
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.games import allocate_games
from multiagentrl.simulators.pacman.maze import ACTIONS

MIN_NODES, MAX_NODES = DEPTH * len(ACTIONS), 1_000_000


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
