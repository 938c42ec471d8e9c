import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest

from multiagentrl.agents.pacman import routes
from multiagentrl.agents.pacman.guide import after, capsules, dots, maze_distance
from multiagentrl.simulators.pacman.maze import STOP, build_maze
from tests.support.pacman import Table

MAZE = "%P.o.%.|%%%% %%|%G.  %%"


def state_of(table):
    state = table.state()
    return table.simulator.constants | {name: state[name] for name in state.dtype.names}


@pytest.mark.parametrize(
    ("start", "distance"), [((1, 2), 8), ((1.5, 0), 1), ((0, 0), 0), ((-3, 9), 8), ((6, 2), np.inf)]
)
def test_distance_goes_round_walls_from_the_nearest_open_cell(start, distance):
    assert maze_distance(state_of(Table(MAZE)), start, (1, 0)) == distance


def test_it_says_where_food_is_left_and_where_a_move_leads():
    state = state_of(Table(MAZE).play("E"))
    assert (dots(state), capsules(state)) == ([(2, 0), (4, 2), (6, 2)], [(3, 2)])
    assert after(state["positions"][0], "South") == (2, 1)


def test_distances_are_the_same_when_the_table_has_room_for_only_a_few(monkeypatch):
    maze = build_maze(Table(MAZE).simulator.constants)
    roomy = routes.build_distance_table(maze)
    monkeypatch.setattr(routes, "_MAX_BYTES", 6 * len(maze.places))
    cramped = routes.build_distance_table(maze)
    assert len(cramped.poses) == 3
    for cell, heading in 2 * list(itertools.product(range(len(maze.places)), range(STOP + 1))):
        found = [table.distances[routes.row_from(maze, table, cell, heading)] for table in (roomy, cramped)]
        assert np.array_equal(*found)


def test_in_a_huge_maze_far_distances_are_estimated_unless_asked_for_exactly():
    table = Table("|".join(["P" + "." * 39] + ["%" * 39 + "."] + ["." * 40] * 38))
    maze = build_maze(table.simulator.constants)
    rough, start = routes.build_distance_table(maze), maze.cells[0, 39]
    found = rough.distances[routes.row_from(maze, rough, start, STOP)]
    assert found[maze.cells[39, 30]] == 48
    assert 48 < found[maze.cells[0, 0]] < maze_distance(state_of(table), (0, 39), (0, 0)) == 117


def test_a_ghosts_distance_counts_the_way_to_a_dead_end_and_back():
    maze = build_maze(Table("%P.G  %").simulator.constants)
    table, east = routes.build_distance_table(maze), 2
    assert table.distances[routes.row_from(maze, table, 2, east)].tolist() == [6, 5, 0, 1, 2]


def test_the_example_ghost_catches_him_far_more_often_than_random_ones(run):
    flanker = runpy.run_path(str(Path(__file__).parents[3] / "examples/ghost.py"))["Flanker"]
    result = run("pacman", {"ghost": flanker}, test_games=40)
    assert result.summary["test"]["teams"]["ghost"]["win_rate"] > 0.2
