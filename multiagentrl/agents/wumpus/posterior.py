"""The exact posterior over the cave's size, its pits, its wumpus and its gold.

Given the size, the other three are independent. Arrays are indexed [x, y], which stands either for
a square or for the size of cave that has that square as its far corner. Each breeze is a clause: one of
these squares, at least, is a pit.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from multiagentrl.agents.wumpus.explorer import KnowledgeBase
from multiagentrl.common.terms import Array
from multiagentrl.simulators.wumpus.rules import PIT_CHANCE, TOURNAMENT_SIZES, Square, neighbours

Clause: TypeAlias = frozenset[Square]
Clauses: TypeAlias = frozenset[Clause]
# The prior is the tournament's mix, and a little for every other size, since files hold those too.
ODD_SIZE_WEIGHT = 0.01  # beside 1 for each of the tournament's sizes
ODD_SIDE = 10  # the longest side sampled, until the explorer gets near it
BEYOND_SEEN = 3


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


class Caves(NamedTuple):
    """Sampled caves, as flags indexed [x, y, cave]."""

    floor: Array
    pits: Array
    wumpus: Array


class _Case(NamedTuple):
    """Sizes that agree on which squares around the visited ones exist, and so share their clauses."""

    sizes: tuple[slice, slice]
    clauses: Clauses
    likelihood: float


class Posterior:
    """What to believe, given the facts as they are now."""

    def __init__(self, facts: KnowledgeBase) -> None:
        self.facts, self.solver = facts, PitSolver()
        self.shape = (
            min(facts.max_width, max(ODD_SIDE, facts.seen_width + BEYOND_SEEN)),
            min(facts.max_height, max(ODD_SIDE, facts.seen_height + BEYOND_SEEN)),
        )
        self.unvisited = ~self.flags(facts.visits)
        # Where the wumpus may be, dead or alive.
        self.wumpus_squares = (
            ~self.flags(facts.wumpus_free) if facts.suspects is None else self.flags(facts.suspects)
        )
        self._cases = [case for case in self._split_sizes() if case.likelihood > 0]

        # Bayes' rule: each size's prior, times how well it explains the pits, the gold and the wumpus.
        pits_fit = np.zeros(self.shape)
        for case in self._cases:
            pits_fit[case.sizes] = case.likelihood
        places = np.maximum(_count_by_size(np.ones(self.shape)) - 1, 1)  # all but the start
        gold_places = 1 if facts.has_gold else _count_by_size(self.unvisited)
        wumpus_places = _count_by_size(self.wumpus_squares)
        weights = self._prior() * pits_fit * (gold_places / places) * (wumpus_places / places)
        self.sizes: Array = weights / weights.sum()
        self._wumpus_share = 1 / np.maximum(wumpus_places, 1)

    def flags(self, squares: Iterable[Square]) -> Array:
        width, height = self.shape
        flags = np.zeros(self.shape, bool)
        for x, y in squares:
            if 0 <= x < width and 0 <= y < height:
                flags[x, y] = True
        return flags

    def _prior(self) -> Array:
        prior = np.full(self.shape, ODD_SIZE_WEIGHT)
        for width, height in TOURNAMENT_SIZES:
            if width <= self.shape[0] and height <= self.shape[1]:
                prior[width - 1, height - 1] += 1
        return prior

    def _split_sizes(self) -> Iterator[_Case]:
        """The breezes depend only on whether there is one more column, and one more row, than seen."""
        facts = self.facts
        unexplained = [set(neighbours(square)) - facts.pit_free for square in facts.breezy]
        for width, columns in _ends_or_goes_on(facts.seen_width, self.shape[0]):
            for height, rows in _ends_or_goes_on(facts.seen_height, self.shape[1]):
                clauses = frozenset(_within(squares, width, height) for squares in unexplained)
                all_clear = (1 - PIT_CHANCE) ** len(_within(facts.pit_free, width, height))
                yield _Case((columns, rows), clauses, all_clear * self.solver.likelihood(clauses))

    def exists(self, square: Square) -> float:
        """The probability that the cave reaches as far as `square`."""
        return float(self.sizes[square[0] :, square[1] :].sum())

    def danger(self, square: Square, *, wumpus: bool = True) -> float:
        """The probability of dying on a step towards `square`. Without `wumpus`, only pits count."""
        survival = np.ones(self.shape)  # by size
        if square not in self.facts.pit_free:
            for case in self._cases:
                survival[case.sizes] = 1 - self.solver.probability(square, case.clauses)
        if wumpus and self.facts.wumpus_threatens(square):
            survival *= 1 - self._wumpus_share
        return float((self.sizes * (1 - survival))[square[0] :, square[1] :].sum())

    def sample(self, count: int, rng: np.random.Generator) -> Caves:
        """Fair draws from the posterior."""
        last_x, last_y = np.unravel_index(
            rng.choice(self.sizes.size, count, p=self.sizes.ravel()), self.shape
        )
        x, y, _ = np.indices((*self.shape, 1), sparse=True)
        floor = (x <= last_x) & (y <= last_y)

        pits = floor & ~self.flags(self.facts.pit_free)[..., None] & (rng.random(floor.shape) < PIT_CHANCE)
        for case in self._cases:
            in_case = np.zeros(self.shape, bool)
            in_case[case.sizes] = True
            self.solver.condition(case.clauses, pits, np.flatnonzero(in_case[last_x, last_y]), rng)

        draws = rng.random(floor.shape) * (floor & self.wumpus_squares[..., None])
        return Caves(floor, pits, draws == draws.max(axis=(0, 1)))


def _ends_or_goes_on(seen: int, most: int) -> Iterator[tuple[int, slice]]:
    """For one side: how far the squares around the visited ones go, and the sizes for which they do."""
    yield seen, slice(seen - 1, seen)
    if seen < most:
        yield seen + 1, slice(seen, None)


def _within(squares: Iterable[Square], width: int, height: int) -> frozenset[Square]:
    return frozenset((x, y) for x, y in squares if 0 <= x < width and 0 <= y < height)


def _count_by_size(flags: Array) -> Array:
    """For each size, how many of the flagged squares it holds."""
    return np.asarray(flags.cumsum(axis=0).cumsum(axis=1))
