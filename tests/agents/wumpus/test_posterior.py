"""The posterior is held against brute force: every small cave, played on the real simulator."""

from collections import defaultdict
from itertools import combinations, pairwise, product

import numpy as np
import pytest

from multiagentrl.agents.wumpus.explorer import KnowledgeBase
from multiagentrl.agents.wumpus.posterior import PitSolver, Posterior
from tests.solo import cave

SCRIPTS = [
    "Forward TurnLeft Forward",
    "Shoot TurnLeft Forward TurnRight Forward",
    "Forward TurnLeft Forward Shoot Forward TurnLeft Forward",
]
SQUARES = list(product(range(3), repeat=2))


def small_caves():
    """Every cave up to 3x3 with its prior, in which these sizes are equally likely."""
    for width, height in product((1, 2, 3), repeat=2):
        squares = list(product(range(width), range(height)))[1:]
        for count in range(len(squares) + 1):
            for pits, wumpus, gold in product(combinations(squares, count), squares, squares):
                prior = 0.2**count * 0.8 ** (len(squares) - count) / len(squares) ** 2
                yield prior, cave(width, height, wumpus, gold, pits)


@pytest.fixture(scope="module", params=SCRIPTS)
def histories(request):
    """For each history that leaves the gold unfound: its facts, and the caves that agree, weighted."""
    script, groups = request.param.split(), defaultdict(list)
    for prior, simulator in small_caves():
        seen = [simulator.percepts()]
        for action in script:
            step = simulator.step({0: action})
            seen.append(step.states[0])
            if step.terminated or seen[-1]["glitter"]:
                break
        else:
            groups[tuple(tuple(percepts.items()) for percepts in seen)].append((prior, simulator))
    histories = []
    for seen, group in groups.items():
        facts = KnowledgeBase()
        facts.max_width = facts.max_height = 3
        for action, percepts in zip([None, *script], seen, strict=True):
            facts.record(action, dict(percepts))
        priors, simulators = zip(*group, strict=True)
        histories.append((facts, np.array(priors) / sum(priors), simulators))
    assert len(histories) > 20
    return histories


def test_the_chances_of_walls_and_of_death_are_exact(histories):
    for facts, weights, simulators in histories:
        posterior = Posterior(facts)
        for square in filter(facts.may_exist, SQUARES):
            exists = [simulator.world.holds(square) for simulator in simulators]
            pit = np.array([square in simulator.world.pits for simulator in simulators])
            eaten = [simulator.wumpus_alive and square == simulator.world.wumpus for simulator in simulators]
            assert posterior.exists(square) == pytest.approx(weights @ exists)
            assert posterior.danger(square, wumpus=False) == pytest.approx(weights @ pit)
            assert posterior.danger(square) == pytest.approx(weights @ (pit | eaten))


def test_imagined_caves_are_fair_draws(histories):
    rng = np.random.default_rng(0)
    for facts, weights, simulators in histories:
        caves = Posterior(facts).sample(4000, rng)
        worlds = [simulator.world for simulator in simulators]
        for square in filter(facts.may_exist, SQUARES):
            truth = [(world.holds(square), square in world.pits, square == world.wumpus) for world in worlds]
            assert [flags[square].mean() for flags in caves] == pytest.approx(weights @ truth, abs=0.035)


def test_the_textbook_cave_has_its_textbook_odds():
    clauses = frozenset({frozenset({(0, 2), (1, 1)}), frozenset({(1, 1), (2, 0)})})
    assert PitSolver().probability((1, 1), clauses) == pytest.approx(0.86, abs=0.005)
    assert PitSolver().probability((0, 2), clauses) == pytest.approx(0.31, abs=0.005)


def test_a_long_chain_of_clues_is_solved_and_imposed():
    chain = [(step, 100 - step) for step in range(100)]
    clauses = frozenset(map(frozenset, pairwise(chain)))
    pits = np.zeros((101, 101, 20), bool)
    PitSolver().condition(clauses, pits, np.arange(20), np.random.default_rng(0))
    assert all((pits[first] | pits[second]).all() for first, second in clauses)
