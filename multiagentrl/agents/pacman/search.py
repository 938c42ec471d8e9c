"""A Pac-Man who plans, and learns nothing."""

from dataclasses import dataclass

import numpy as np

from multiagentrl.agents.batch import Decisions
from multiagentrl.agents.pacman.lookahead import DEPTH, weigh_moves
from multiagentrl.agents.pacman.player import Player
from multiagentrl.common import seeds
from multiagentrl.common.errors import require
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.games import allocate_games
from multiagentrl.simulators.pacman.maze import ACTIONS

MIN_NODES, MAX_NODES = DEPTH * len(ACTIONS), 1_000_000


@dataclass(eq=False)
class Search(Player):
    """Tries each move in many imagined games, played by the simulator's own rules.

    nodes: the most rounds that he imagines for one move.
    filter: under noise, whether to keep a belief through the game or go by the latest reading.
    """

    nodes: int = 3000

    learns = False
    parallel = 64  # each decision is slow enough that larger batches gain nothing
    learn_games = 300
    plays = "pacman"
    guesses = 32

    def __post_init__(self) -> None:
        allowed = MIN_NODES <= self.nodes <= MAX_NODES
        require(allowed, f"nodes must be from {MIN_NODES} to {MAX_NODES:,}, not {self.nodes}")

    def prepare(self) -> None:
        super().prepare()
        _, self._trial = allocate_games(self.sight.board.dtype, 1)
        self._latest_gains = np.zeros(self.seat_count)

    def act(self, decisions: Decisions, explore: bool) -> Array:
        self.sight.look(decisions)
        games = self.sight.guess(decisions, np.arange(len(decisions)))
        luck = seeds.scramble(decisions.keys, decisions.steps << 8).view(np.int64)
        gains, squares = np.zeros((2, *decisions.legal.shape))
        weigh_moves(self.chart, games, self.sight.guesses, self._trial, self.nodes, luck, gains, squares)
        gains[~decisions.legal] = -np.inf
        self._latest_gains[decisions.seats] = gains.max(axis=1)
        return np.asarray(gains.argmax(axis=1))

    def thought(self, seat: int) -> str:
        gain = self._latest_gains[seat]
        return f"{gain:.1f} points better than instinct" if gain else "nothing beats instinct"
