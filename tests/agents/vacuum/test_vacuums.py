from statistics import mean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from multiagentrl.agents import vacuum as vacuum_agents
from multiagentrl.agents.vacuum import ModelBasedVacuum, RandomVacuum, ReflexVacuum
from multiagentrl.simulators.vacuum import MOVES, VacuumWorld, beside
from tests.solo import play


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(1, 14), st.integers(1, 14), st.sampled_from([0, 0.5, 1]), st.integers(0, 1000))
def test_model_based_cleans_any_grid_and_stops_by_itself(width, height, dirt, seed):
    agent = ModelBasedVacuum()
    last = play(VacuumWorld(width, height, dirt), agent, seed).last
    assert (last.terminated, last.outcomes) == (True, {0: "won"})
    assert agent.closing_thought() == f"The grid is {width}x{height}, and I have seen all of it clean."


@pytest.mark.parametrize(("width", "height"), [(4, 4), (4, 5), (5, 4), (7, 7), (4, 60), (60, 4), (15, 15)])
def test_model_based_wastes_few_moves(width, height):
    games = [play(VacuumWorld(width, height, 0), ModelBasedVacuum(), seed) for seed in range(30)]
    assert mean(-game.score for game in games) <= 1.15 * width * height + 4


def test_model_based_searches_only_a_few_cells_for_each_that_it_cleans(monkeypatch):
    looks = []
    monkeypatch.setattr(vacuum_agents, "beside", lambda cell, move: looks.append(cell) or beside(cell, move))
    assert play(VacuumWorld(100, 100), ModelBasedVacuum()).last.outcomes == {0: "won"}
    assert 100 * 100 < len(looks) < 15 * 100 * 100


def test_model_based_finds_walls_by_bumping_not_by_sensing():
    simulator = VacuumWorld(1, 1, 0)
    assert sorted(play(simulator, ModelBasedVacuum()).actions) == sorted([*MOVES, "NoOp"])


def test_model_based_claims_nothing_when_time_runs_out():
    agent = ModelBasedVacuum()
    play(VacuumWorld(max_steps=5), agent)
    assert "cannot tell" in agent.closing_thought()


def test_reflex_circles_the_walls_clockwise_and_never_stops():
    played = play(VacuumWorld(3, 3, 0), ReflexVacuum())
    lap = "MoveUp MoveUp MoveRight MoveRight MoveDown MoveDown MoveLeft MoveLeft "
    assert lap * 3 in " ".join(played.actions)
    assert played.last.truncated


def test_random_tries_every_move_and_never_stops():
    assert set(play(VacuumWorld(dirt=0), RandomVacuum()).actions) == set(MOVES)


@pytest.mark.parametrize("kind", [ModelBasedVacuum, ReflexVacuum, RandomVacuum])
def test_every_vacuum_sucks_exactly_on_dirt_and_explains_itself(kind):
    simulator, agent, seen = VacuumWorld(), kind(), []
    played = play(simulator, agent, watch=lambda: seen.append((simulator.state()["dirty"], agent.thought())))
    for action, (dirty, thought) in zip(played.actions, seen, strict=True):
        assert (action == "Suck") == dirty == ("dirty" in thought)
        assert thought.endswith(".")
    assert played.score == 10 * agent.figures()["cleaned"] - agent.figures()["moves"]
    assert agent.final_report().startswith(f"Cells cleaned: {played.actions.count('Suck')}.")
