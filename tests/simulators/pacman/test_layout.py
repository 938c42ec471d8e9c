import numpy as np
import pytest

from multiagentrl.common.errors import UsageError
from multiagentrl.simulators.pacman import PacMan
from multiagentrl.simulators.pacman.layout import load_layout, parse_layout
from tests.support.pacman import Table, simulator

MAZE = "%%%%%%\n%o.G %\n%P%..%\n%%%%%%\n"


def test_the_origin_is_at_the_bottom_left():
    layout = parse_layout(MAZE)
    assert layout.walls.shape == (6, 4)
    assert layout.starts.tolist() == [[1, 1], [3, 2]]
    assert np.argwhere(layout.first_capsules).tolist() == [[1, 2]]
    assert np.argwhere(layout.first_dots).tolist() == [[2, 2], [3, 1], [4, 1]]


def test_ghosts_go_by_digit_then_x_then_y_and_the_first_are_kept():
    maze = "%%%%%%|%2G 1%|%PG.3%|%%%%%%"
    assert simulator(maze).constants["starts"][1:].tolist() == [[2, 1], [2, 2], [4, 2], [1, 2], [4, 1]]
    assert simulator(maze, ghosts=2).constants["starts"][1:].tolist() == [[2, 1], [2, 2]]


@pytest.mark.parametrize(
    "text",
    [
        MAZE.replace("\n", "\r\n"),
        MAZE.replace("\n", "\r"),
        "\ufeff" + MAZE,
        "\n  " + MAZE.replace("\n", " \t\n\n  "),
        MAZE.swapcase(),
        MAZE.rstrip() + "%",
    ],
)
def test_a_maze_is_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "maze.lay").write_bytes(text.encode())
    for loaded, clean in zip(load_layout(tmp_path / "maze.lay"), parse_layout(MAZE), strict=True):
        assert np.array_equal(loaded, clean)


@pytest.mark.parametrize(
    ("maze", "options", "cause"),
    [
        ("%%%%|%P?%|%%%%", {}, r"line 2, column 3: '\?'"),
        ("%%%%||%P%|%%%%", {}, "line 3: the row is 3 wide, but the first is 4"),
        ("%%%%|%P...%|%%%%", {}, "line 2: the row is 6 wide"),
        ("%%%%|%G.%|%%%%", {}, "no Pac-Man"),
        ("%P.%|%.P%", {}, "2 Pac-Men .* line 1, 2"),
        ("%%%%%%|%P.%G%|%%%%%%", {}, r"ghost at \(4, 1\) is walled in"),
        ("%P" + "." * 127, {}, "129x1, over the limit of 128x128"),
        ("%P" + "G" * 17, {}, "16 or fewer"),
        ("%" * 1_000_001, {}, "over the limit of 1,000,000"),
        ("meduim", {}, "Did you mean 'medium'"),
        ("missing/maze.lay", {}, "cannot read the maze missing/maze.lay: No such file"),
        ("small", {"ghosts": 3}, "from 0 to the 2 in small, not 3"),
        ("small", {"max_moves": 0}, "max_moves"),
        ("small", {"pacman_noise": -1}, "pacman_noise"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_maze_or_option_is_refused_with_its_cause(maze, options, cause):
    with pytest.raises(UsageError, match=cause):
        simulator(maze, **options)


@pytest.mark.parametrize(("content", "cause"), [(b" \n", "is empty"), (MAZE.encode("utf-16"), "not UTF-8")])
def test_a_file_that_is_no_maze_is_refused(tmp_path, content, cause):
    (tmp_path / "maze.lay").write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        PacMan(tmp_path / "maze.lay")


def test_the_edge_of_the_board_is_a_wall():
    assert Table("P.%|.%%").legal(0) == "SEX"
