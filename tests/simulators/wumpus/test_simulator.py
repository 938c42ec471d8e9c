from collections import Counter

import numpy as np
import pytest

from multiagentrl.common.errors import UsageError
from multiagentrl.common.terms import Phase
from multiagentrl.simulators.base import Game
from multiagentrl.simulators.wumpus import WumpusWorld, rules
from tests.solo import cave


def do(simulator, actions):
    """The last step."""
    return [simulator.step({0: action}) for action in actions.split()][-1]


def sensed(step):
    return {name for name, present in step.states[0].items() if present}


def test_climbing_out_with_the_gold_wins_a_thousand():
    simulator = cave(gold=(1, 0))
    assert sensed(do(simulator, "Forward")) == {"glitter"}
    assert sensed(do(simulator, "Grab")) == set()
    last = do(simulator, "TurnLeft TurnLeft Forward Climb")
    assert (last.terminated, last.outcomes, last.rewards, simulator.score) == (
        True,
        {0: "won"},
        {0: 999},
        994,
    )


def test_climbing_out_empty_handed_just_ends_the_game():
    last = do(cave(), "Grab Climb")
    assert (last.terminated, last.outcomes, last.rewards) == (True, {0: "ended"}, {0: -1})


def test_climbing_anywhere_else_only_costs_a_point():
    last = do(cave(), "Forward Climb")
    assert (last.terminated, last.rewards) == (False, {0: -1})


@pytest.mark.parametrize("hazard", [{"pits": [(1, 0)]}, {"wumpus": (1, 0)}])
def test_a_pit_or_a_live_wumpus_kills(hazard):
    last = do(cave(**hazard), "Forward")
    assert (last.terminated, last.outcomes, last.rewards) == (True, {0: "lost"}, {0: -1001})


def test_stench_and_breeze_do_not_reach_diagonally():
    simulator = cave(wumpus=(1, 1), pits=[(1, 1)])
    assert sensed(do(simulator, "Grab")) == set()
    assert sensed(do(simulator, "Forward")) == {"stench", "breeze"}


def test_a_bump_lasts_one_percept_and_moves_nobody():
    simulator = cave()
    assert sensed(do(simulator, "TurnRight Forward")) == {"bump"}
    assert sensed(do(simulator, "TurnLeft")) == set()
    assert simulator.square == (0, 0)


def test_the_arrow_flies_over_pits():
    shot = do(cave(wumpus=(3, 0), pits=[(2, 0)]), "Shoot")
    assert (sensed(shot), shot.rewards) == ({"scream"}, {0: -11})


def test_there_is_one_arrow():
    second = do(cave(wumpus=(0, 3)), "Shoot TurnLeft Shoot")
    assert (sensed(second), second.rewards) == (set(), {0: -1})


def test_a_dead_wumpus_is_harmless_and_its_own_square_smells():
    last = do(cave(wumpus=(1, 0)), "Shoot Forward")
    assert (sensed(last), last.terminated) == ({"stench"}, False)


def test_the_game_is_cut_off_only_below_minus_a_thousand():
    simulator = cave()
    assert not do(simulator, "TurnLeft " * 1000).truncated
    assert do(simulator, "TurnLeft").truncated


def test_generated_caves_follow_the_tournament():
    rng = np.random.default_rng(0)
    worlds = [rules.generate(rng) for _ in range(6000)]
    sizes = Counter((world.width, world.height) for world in worlds)
    assert sizes.pop((4, 4)) / 6000 == pytest.approx(0.25, abs=0.02)
    assert [count / 6000 for count in sizes.values()] == pytest.approx([0.05] * 15, abs=0.01)
    squares = sum(world.width * world.height - 1 for world in worlds)
    assert sum(len(world.pits) for world in worlds) / squares == pytest.approx(0.2, abs=0.005)
    assert not any((0, 0) in {world.wumpus, world.gold, *world.pits} for world in worlds)
    assert any(world.gold == world.wumpus and world.gold in world.pits for world in worlds)


def test_a_world_depends_only_on_its_seed_and_the_size_options():
    simulator, worlds = WumpusWorld(width=9, height=2), []
    for seed in (1, 2, 1):
        simulator.reset(Game(Phase.TEST, 0, seed))
        worlds.append(simulator.world)
    assert worlds[0] == worlds[2] != worlds[1]
    assert (simulator.world.width, simulator.world.height, simulator.map_width) == (9, 2, None)


@pytest.mark.parametrize("options", [{"width": 0}, {"height": 101}, {"width": 1, "height": 1}])
def test_an_impossible_size_is_refused(options):
    with pytest.raises(UsageError, match=r"must be from 1 to 100|no room"):
        WumpusWorld(**options)


def test_files_are_for_test_games_and_never_for_learning(tmp_path):
    (tmp_path / "a.txt").write_text("9 9\n1 1\n2 2\n0")
    (tmp_path / "b.txt").write_text("8 8\n1 1\n2 2\n0")
    simulator = WumpusWorld(worlds=tmp_path)
    assert simulator.test_games == simulator.max_test_games == 2
    simulator.reset(Game(Phase.TEST, 1, 0))
    assert simulator.world.width == 8
    simulator.reset(Game(Phase.LEARN, 1, 0))
    assert simulator.world.width <= 7


def test_the_picture_shows_the_cave_and_what_is_sensed():
    simulator = cave(gold=(1, 0), pits=[(2, 0)])
    do(simulator, "Forward Grab TurnLeft")
    picture = simulator.picture()
    layers = {layer.name: layer for layer in picture.layers}
    assert (layers["explorer"].cells, layers["explorer"].glyph, layers["explorer"].heading) == (
        [(1, 0)],
        "^",
        90,
    )
    assert (layers["pits"].cells, layers["gold"].cells) == ([(2, 0)], [])
    assert picture.caption == "Senses: breeze. Carries: arrow, gold."
