import numpy as np
import pytest

from multiagentrl.common.errors import UsageError
from multiagentrl.common.terms import Phase
from multiagentrl.simulators.base import Game
from multiagentrl.simulators.vacuum import VacuumWorld


def room(position=(0, 0), seed=0, **options):
    simulator = VacuumWorld(**options)
    simulator.reset(Game(Phase.TEST, 0, seed))
    simulator.position = position
    return simulator


def test_sucking_pays_ten_on_dirt_and_nothing_on_a_clean_cell():
    simulator = room(dirt=1)
    assert simulator.state()["dirty"] is True
    assert [simulator.step({0: "Suck"}).rewards[0] for _ in range(2)] == [10, 0]
    assert simulator.state()["dirty"] is False


@pytest.mark.parametrize(
    ("move", "side", "position"),
    [
        ("MoveUp", "up", (1, 2)),
        ("MoveDown", "down", (1, 0)),
        ("MoveLeft", "left", (0, 1)),
        ("MoveRight", "right", (2, 1)),
    ],
)
def test_a_move_costs_one_and_a_wall_stops_it(move, side, position):
    simulator = room((1, 1), width=3, height=3, dirt=0)
    walls = {"up": False, "right": False, "down": False, "left": False, side: True}
    for bumped in (False, True):
        step = simulator.step({0: move})
        assert step.states[0] == {"position": position, "dirty": False, "walls": walls, "bumped": bumped}
        assert step.rewards == {0: -1}
    assert simulator.step({0: "Suck"}).states[0]["bumped"] is False


@pytest.mark.parametrize("action", ["Dance", None, 3, ["MoveUp"], np.zeros(2)])
def test_an_unknown_action_costs_one_and_does_nothing(action):
    simulator = room()
    before = simulator.state()
    step = simulator.step({0: action})
    assert (step.states[0], step.rewards, step.terminated) == (before, {0: -1}, False)


@pytest.mark.parametrize(
    ("dirt", "action", "ending"),
    [
        (0, "NoOp", (True, False, "won")),
        (1, "NoOp", (True, False, "lost")),
        (0, "MoveUp", (False, True, "won")),
        (1, "MoveUp", (False, True, "timeout")),
    ],
)
def test_only_noop_and_the_step_limit_end_a_game_which_is_won_if_clean(dirt, action, ending):
    simulator = room(dirt=dirt, max_steps=2)
    first, last = simulator.step({0: "Suck"}), simulator.step({0: action})
    assert (first.terminated, first.truncated) == (False, False)
    assert (last.terminated, last.truncated, last.outcomes[0]) == ending


def test_dirt_and_the_start_are_drawn_from_the_seed():
    assert room(width=100, height=100, dirt=0.3).dirt.mean() == pytest.approx(0.3, abs=0.02)
    assert (room(seed=1).dirt == room(seed=1).dirt).all()
    assert (room(seed=1).dirt != room(seed=2).dirt).any()
    simulator = VacuumWorld(width=3, height=2)
    starts = {simulator.reset(Game(Phase.TEST, 0, seed)).states[0]["position"] for seed in range(60)}
    assert starts == {(x, y) for x in range(3) for y in range(2)}


@pytest.mark.parametrize("options", [{"width": 0}, {"height": 1001}, {"dirt": 50}, {"max_steps": 0}])
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        VacuumWorld(**options)


def test_the_picture_shows_dirt_and_visited_cells():
    simulator = room(width=1, height=1, dirt=1)
    assert simulator.picture().caption == "Dirty cells: 1. Visited: 1 of 1."
    simulator.step({0: "Suck"})
    assert {layer.name: len(layer.cells) for layer in simulator.picture().layers} == {
        "visited": 1,
        "dirt": 0,
        "vacuum": 1,
    }
