"""What lies beyond a square, judged by exploring imagined caves."""

import numpy as np

from multiagentrl.agents.wumpus.posterior import Posterior
from multiagentrl.common.terms import Array
from multiagentrl.simulators.wumpus.rules import GOLD_REWARD, Square

ACTIONS_PER_SQUARE = 2  # turns and backtracking included
FEWEST_CAVES = 32


class Prospects:
    """Every square is judged on the same caves, so that luck does not decide between two."""

    def __init__(self, posterior: Posterior, effort: int, rng: np.random.Generator) -> None:
        """`effort` is how many squares to imagine in all, so a bigger cave takes no longer."""
        self.notes = posterior.notes
        self.caves = posterior.imagine(max(FEWEST_CAVES, effort // posterior.sizes.size), rng)
        self.unexplored = self.caves.floor & posterior.unvisited[..., None]
        self.gold_places = self.unexplored.sum(axis=(0, 1))
        self.calm = ~_around(self.caves.pits)
        self.freed_by_kill = posterior.lairs & posterior.flags(self.notes.pit_free)

    def beyond(self, square: Square, shoot: bool) -> float:
        """The points expected from entering `square` alive, then exploring all that proves safe."""
        caves = self.caves
        killed = caves.wumpus[square] & shoot
        wumpus = caves.wumpus & self.notes.wumpus_alive & ~killed
        entered = caves.floor[square] & ~caves.pits[square] & ~wumpus[square]
        if not entered.any():
            return 0.0

        can_still_shoot = self.notes.has_arrow and not shoot
        passable = self.unexplored if can_still_shoot else self.unexplored & ~wumpus
        reached = passable & self.freed_by_kill[..., None] & killed
        reached[square] = True
        while (new := _around(reached & self.calm) & passable & ~reached).any():
            reached |= new

        squares = reached.sum(axis=(0, 1))[entered]
        gold_chance = squares / self.gold_places[entered]
        searched = squares * (1 - gold_chance / 2)  # finding the gold ends the search, halfway on average
        return float(np.mean(GOLD_REWARD * gold_chance - ACTIONS_PER_SQUARE * searched))


def _around(flags: Array) -> Array:
    """Flags for the neighbours of flagged squares."""
    around = np.zeros_like(flags)
    around[1:] |= flags[:-1]
    around[:-1] |= flags[1:]
    around[:, 1:] |= flags[:, :-1]
    around[:, :-1] |= flags[:, 1:]
    return around
