from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from multiagentrl.agents.wumpus.bayesian import BayesianExplorer
from multiagentrl.agents.wumpus.explorer import KnowledgeExplorer, RandomExplorer, routes
from multiagentrl.common.errors import UsageError
from multiagentrl.simulators.wumpus import WumpusWorld
from multiagentrl.simulators.wumpus.rules import EAST
from tests.solo import cave, play


@st.composite
def any_cave(draw):
    """Also those that the tournament never makes: narrow or large, with no pits or nothing but pits."""
    width, height = draw(
        st.tuples(st.integers(1, 12), st.integers(1, 12)).filter(lambda size: size != (1, 1))
    )
    squares = st.sampled_from(list(product(range(width), range(height)))[1:])
    return cave(width, height, draw(squares), draw(squares), draw(st.sets(squares)))


@pytest.mark.parametrize("kind", [BayesianExplorer, KnowledgeExplorer, RandomExplorer])
@settings(derandomize=True, deadline=None, max_examples=60)
@given(simulator=any_cave())
def test_in_any_cave_an_explorer_knows_where_it_is_and_what_it_calls_safe_is_safe(kind, simulator):
    agent, world = kind(), simulator.test_worlds[0]

    def watch():
        assert (agent.facts.square, agent.facts.heading) == (simulator.square, simulator.heading)
        assert agent.thought().endswith(".")
        hazards = world.pits | ({world.wumpus} if simulator.wumpus_alive else set())
        assert all(hazards.isdisjoint(layer.cells) for layer in agent.overlay() if layer.name == "known safe")

    played = play(simulator, agent, watch=watch)
    outcome = played.last.outcomes[0]
    assert ("with the gold" in agent.closing_thought()) == (outcome == "won")
    assert ("I am out" in agent.closing_thought()) == (outcome != "lost")
    assert agent.final_report().startswith(f"Actions: {len(played.actions)}.")


def test_the_cheapest_route_counts_turns():
    floor = set(product(range(3), repeat=2))
    found = dict(routes((0, 0), EAST, floor))
    assert found[2, 2] == ("Forward", "Forward", "TurnLeft", "Forward", "Forward")
    assert (3, 0) in found
    assert (4, 0) not in found


def test_knowledge_never_dies_and_never_shoots():
    for seed in range(500):
        played = play(WumpusWorld(), KnowledgeExplorer(), seed)
        assert played.actions[-1] == "Climb"
        assert "Shoot" not in played.actions


def test_knowledge_goes_ahead_first_and_straight_home_with_the_gold():
    played = play(cave(gold=(2, 0)), KnowledgeExplorer())
    assert " ".join(played.actions) == "Forward Forward Grab TurnLeft TurnLeft Forward Forward Climb"


def test_knowledge_draws_a_tie_between_left_and_right():
    agent, turns = KnowledgeExplorer(), set()
    agent.rng = np.random.default_rng(0)
    agent.start_game()
    agent.facts.square = (1, 1)
    agent.facts.visits.update([(1, 1), (2, 1)])  # leaves the squares to the left, to the right and behind
    for _ in range(20):
        turns.add(" ".join(agent.make_plan({"stench": False, "breeze": False}).actions))
    assert turns == {"TurnLeft Forward", "TurnRight Forward"}


def test_knowledge_goes_back_for_safe_squares_that_it_passed():
    assert play(cave(gold=(0, 1), pits=[(2, 0)]), KnowledgeExplorer()).last.outcomes == {0: "won"}


def test_knowledge_turns_home_at_its_step_limit():
    played = play(cave(9, 9, wumpus=(8, 8), gold=(8, 0)), KnowledgeExplorer(step_limit=3))
    assert (
        " ".join(played.actions) == "Forward Forward Forward TurnLeft TurnLeft Forward Forward Forward Climb"
    )
    with pytest.raises(UsageError, match="step_limit"):
        KnowledgeExplorer(step_limit=-1)


def test_bayesian_climbs_out_of_a_breeze_at_the_start():
    assert play(cave(pits=[(0, 1)]), BayesianExplorer()).actions == ["Climb"]


@pytest.mark.parametrize("wumpus", [(1, 0), (0, 1)])
def test_bayesian_shoots_to_kill_or_to_learn(wumpus):
    agent = BayesianExplorer()
    played = play(cave(wumpus=wumpus), agent)
    assert "Shoot" in played.actions[:2]
    assert played.last.outcomes == {0: "won"}


def test_bayesian_kills_a_wumpus_that_sits_on_the_gold():
    assert play(cave(wumpus=(2, 2), gold=(2, 2)), BayesianExplorer()).last.outcomes == {0: "won"}


def test_bayesian_risks_a_pit_when_few_squares_can_hide_the_gold():
    agent, thoughts = BayesianExplorer(), []
    simulator = cave(wumpus=(0, 3), gold=(3, 3), pits=[(2, 2), (3, 1)])
    played = play(simulator, agent, watch=lambda: thoughts.append(agent.thought()))
    assert any("kills me with a chance of" in thought for thought in thoughts)
    assert played.last.outcomes == {0: "won"}


def test_bayesian_looks_beyond_the_sizes_that_it_expects():
    assert play(cave(10, 10, wumpus=(4, 4), gold=(9, 9)), BayesianExplorer()).last.outcomes == {0: "won"}


def test_bayesian_leaves_a_huge_cave_before_its_points_run_out():
    assert play(cave(100, 100, wumpus=(50, 50), gold=(51, 51)), BayesianExplorer()).actions[-1] == "Climb"


def test_an_explorer_grabs_gold_that_lies_at_the_start():
    assert play(cave(gold=(0, 0)), BayesianExplorer()).actions == ["Grab", "Climb"]
