"""What lies beyond a square, judged by exploring sampled caves."""

import numpy as np

from multiagentrl.agents.wumpus.posterior import Posterior
from multiagentrl.common.terms import Array
from multiagentrl.simulators.wumpus.rules import GOLD_REWARD, Square

ACTIONS_PER_SQUARE = 2  # turns and backtracking included
FEWEST_CAVES = 32


class ExplorationValue:
    """Every square is judged on the same caves, so that luck does not decide between two."""

    def __init__(self, posterior: Posterior, budget: int, rng: np.random.Generator) -> None:
        """`budget` is how many squares to sample in all, so a bigger cave takes no longer."""
        self.facts = posterior.facts
        self.caves = posterior.sample(max(FEWEST_CAVES, budget // posterior.sizes.size), rng)
        self.unexplored = self.caves.floor & posterior.unvisited[..., None]
        self.gold_places = self.unexplored.sum(axis=(0, 1))
        self.calm = ~_around(self.caves.pits)
        self.freed_by_kill = posterior.wumpus_squares & posterior.flags(self.facts.pit_free)

    def beyond(self, square: Square, shoot: bool) -> float:
        """The points expected from entering `square` alive, then exploring all that proves safe."""
        caves = self.caves
        killed = caves.wumpus[square] & shoot
        wumpus = caves.wumpus & self.facts.wumpus_alive & ~killed
        entered = caves.floor[square] & ~caves.pits[square] & ~wumpus[square]
        if not entered.any():
            return 0.0

        can_still_shoot = self.facts.has_arrow and not shoot
        passable = self.unexplored if can_still_shoot else self.unexplored & ~wumpus
        reached = passable & self.freed_by_kill[..., None] & killed
        reached[square] = True
        while (new := _around(reached & self.calm) & passable & ~reached).any():
            reached |= new

        squares = reached.sum(axis=(0, 1))[entered]
        gold_probability = squares / self.gold_places[entered]
        searched = squares * (1 - gold_probability / 2)  # the gold is found halfway, on average
        return float(np.mean(GOLD_REWARD * gold_probability - ACTIONS_PER_SQUARE * searched))


def _around(flags: Array) -> Array:
    """Flags for the neighbours of flagged squares."""
    around = np.zeros_like(flags)
    around[1:] |= flags[:-1]
    around[:-1] |= flags[1:]
    around[:, 1:] |= flags[:, :-1]
    around[:, :-1] |= flags[:, 1:]
    return around
