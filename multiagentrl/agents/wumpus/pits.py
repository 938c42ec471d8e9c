"""Exact reasoning about pits. Each breeze is a clause: one of these squares, at least, is a pit."""

import math
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from multiagentrl.common.terms import Array
from multiagentrl.simulators.wumpus.rules import PIT_CHANCE, Square

Clause: TypeAlias = frozenset[Square]
Clauses: TypeAlias = frozenset[Clause]


class PitSolver:
    """Sums over every arrangement of pits, by cases, and remembers the cases that it has solved.

    Clauses that share no square are solved apart, which keeps the work small in a cave of any size.
    """

    def __init__(self) -> None:
        self._solved: dict[Clauses, float] = {frozenset(): 1.0}

    def likelihood(self, clauses: Clauses) -> float:
        """The probability that freshly drawn pits satisfy every clause."""
        if frozenset() in clauses:
            return 0.0
        if clauses not in self._solved:
            self._solved[clauses] = math.prod(map(self._by_cases, _independent_groups(clauses)))
        return self._solved[clauses]

    def _by_cases(self, group: Clauses) -> float:
        square = _middle_square(group)
        with_pit, without = self.likelihood(_if_pit(group, square)), self.likelihood(_if_clear(group, square))
        return PIT_CHANCE * with_pit + (1 - PIT_CHANCE) * without

    def probability(self, square: Square, clauses: Clauses) -> float:
        """The probability of a pit on a square about which nothing is known but the clauses."""
        return PIT_CHANCE * self.likelihood(_if_pit(clauses, square)) / self.likelihood(clauses)

    def condition(self, clauses: Clauses, pits: Array, caves: Array, rng: np.random.Generator) -> None:
        """Redraw freshly drawn `pits[x, y, caves]`, so that they are fair draws given the clauses."""
        if len(caves) == 0:
            return
        for group in _independent_groups(clauses):
            square = _middle_square(group)
            is_pit = rng.random(len(caves)) < self.probability(square, group)
            pits[square][caves] = is_pit
            self.condition(_if_pit(group, square), pits, caves[is_pit], rng)
            self.condition(_if_clear(group, square), pits, caves[~is_pit], rng)


def _if_pit(clauses: Clauses, square: Square) -> Clauses:
    return frozenset(clause for clause in clauses if square not in clause)


def _if_clear(clauses: Clauses, square: Square) -> Clauses:
    return frozenset(clause - {square} for clause in clauses)


def _middle_square(group: Clauses) -> Square:
    """Settling this one tends to cut a chain of clauses in half."""
    squares = sorted(square for clause in group for square in clause)
    return squares[len(squares) // 2]


def _independent_groups(clauses: Clauses) -> Iterable[Clauses]:
    groups: dict[frozenset[Square], Clauses] = {}  # by the squares that they mention
    for clause in clauses:
        touched = [squares for squares in groups if not squares.isdisjoint(clause)]
        groups[clause.union(*touched)] = frozenset({clause}).union(*map(groups.pop, touched))
    return groups.values()
