"""Exact reasoning about pits. Each breeze is a clue: one of these squares, at least, is a pit."""

import math
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from multiagentrl.common.terms import Array
from multiagentrl.simulators.wumpus.rules import PIT_CHANCE, Square

Clue: TypeAlias = frozenset[Square]
Clues: TypeAlias = frozenset[Clue]


class PitSolver:
    """Sums over every arrangement of pits, by cases, and remembers the cases that it has solved.

    Clues that share no square are solved apart, which keeps the work small in a cave of any size.
    """

    def __init__(self) -> None:
        self._solved: dict[Clues, float] = {frozenset(): 1.0}

    def likelihood(self, clues: Clues) -> float:
        """The chance that freshly drawn pits satisfy every clue."""
        if frozenset() in clues:
            return 0.0
        if clues not in self._solved:
            self._solved[clues] = math.prod(map(self._by_cases, _independent_groups(clues)))
        return self._solved[clues]

    def _by_cases(self, group: Clues) -> float:
        square = _middle_square(group)
        with_pit, without = self.likelihood(_if_pit(group, square)), self.likelihood(_if_clear(group, square))
        return PIT_CHANCE * with_pit + (1 - PIT_CHANCE) * without

    def chance(self, square: Square, clues: Clues) -> float:
        """The chance of a pit on a square about which nothing is known but the clues."""
        return PIT_CHANCE * self.likelihood(_if_pit(clues, square)) / self.likelihood(clues)

    def impose(self, clues: Clues, pits: Array, caves: Array, rng: np.random.Generator) -> None:
        """Redraw freshly drawn `pits[x, y, caves]`, so that they are fair draws given the clues."""
        if len(caves) == 0:
            return
        for group in _independent_groups(clues):
            square = _middle_square(group)
            is_pit = rng.random(len(caves)) < self.chance(square, group)
            pits[square][caves] = is_pit
            self.impose(_if_pit(group, square), pits, caves[is_pit], rng)
            self.impose(_if_clear(group, square), pits, caves[~is_pit], rng)


def _if_pit(clues: Clues, square: Square) -> Clues:
    return frozenset(clue for clue in clues if square not in clue)


def _if_clear(clues: Clues, square: Square) -> Clues:
    return frozenset(clue - {square} for clue in clues)


def _middle_square(group: Clues) -> Square:
    """Settling this one tends to cut a chain of clues in half."""
    squares = sorted(square for clue in group for square in clue)
    return squares[len(squares) // 2]


def _independent_groups(clues: Clues) -> Iterable[Clues]:
    groups: dict[frozenset[Square], Clues] = {}  # by the squares that they mention
    for clue in clues:
        touched = [squares for squares in groups if not squares.isdisjoint(clue)]
        groups[clue.union(*touched)] = frozenset({clue}).union(*map(groups.pop, touched))
    return groups.values()
