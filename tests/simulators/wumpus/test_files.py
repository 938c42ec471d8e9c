import json

import pytest

from multiagentrl.common.errors import UsageError
from multiagentrl.simulators.wumpus import WumpusWorld, files
from multiagentrl.simulators.wumpus.rules import World

COURSE = "5\t4\n1\t2\n4\t3\n2\n2\t0\n3\t1\n"
FIELDS = {"width": 5, "height": 4, "wumpus": [1, 2], "gold": [4, 3], "pits": [[2, 0], [3, 1]]}
WORLD = World(5, 4, (1, 2), (4, 3), frozenset({(2, 0), (3, 1)}))


def load(folder, text):
    path = folder / "world.txt"
    path.write_bytes(text.encode())
    return files.load(path)


def json_line(**changes):
    return json.dumps(FIELDS | changes) + "\n"


@pytest.mark.parametrize("text", [COURSE, json_line(), json_line(width=5.0)])
@pytest.mark.parametrize(
    "save",
    [
        str,
        str.strip,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: "\n \n" + text.replace("\n", " \t\n\n  "),
        lambda text: text.replace("\n", " "),
        lambda text: text.replace("\t", "\n"),
    ],
)
def test_a_world_is_the_same_however_it_was_saved(tmp_path, text, save):
    assert load(tmp_path, save(text)) == ((WORLD,), 0)


@pytest.mark.parametrize("text", ["4\n0 2\n3 0\n1\n1 3", "4 0 2 3 0 1 1 3", "4\n0\n2\n3\n0\n1\n1\n3"])
def test_an_older_file_gives_one_size(tmp_path, text):
    assert load(tmp_path, text).worlds == (World(4, 4, (0, 2), (3, 0), frozenset({(1, 3)})),)


def test_pits_off_the_board_are_left_out_and_counted_in_one_notice(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text("7 4\n3 2\n3 0\n2\n0 5\n1 2")
    simulator = WumpusWorld(worlds=tmp_path)
    assert [world.pits for world in simulator.test_worlds] == [{(1, 2)}] * 2
    assert simulator.notices == [f"Ignored 2 pits off the board in {tmp_path}, as the course does."]


def test_a_folder_is_read_in_natural_order_without_hidden_files(tmp_path):
    for name, width in [("world_10.txt", 10), ("World_9.txt", 9), ("world_2.txt", 5)]:
        (tmp_path / name).write_text(json_line(width=width))
    (tmp_path / ".DS_Store").write_bytes(b"\xff\0")
    assert [world.width for world in files.load(tmp_path).worlds] == [5, 9, 10]


def test_games_side_by_side_share_one_reading_of_the_file(tmp_path, run, monkeypatch):
    loaded, readings = load(tmp_path, json_line() * 9), []
    monkeypatch.setattr(files, "load", lambda path: readings.append(path) or loaded)
    result = run("wumpus", "knowledge", options={"worlds": tmp_path / "world.txt"}, parallel=9)
    assert (len(readings), result.summary["test"]["games"]) == (1, 9)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", " is empty"),
        ("4 4\n\n1 x\n2 2\n0", ", line 3: the row of the wumpus must be a whole number from 0 to 3, not 'x'"),
        ("4 4\n1 1\n4 2\n0", ", line 3: the column of the gold must be a whole number from 0 to 3, not 4"),
        ("4 4000\n1 1\n2 2\n0", ", line 1: the height must be a whole number from 1 to 100, not 4000"),
        ("4 4\n0 0\n2 2\n0", ", line 2: the wumpus is on the start square, (0, 0)"),
        ("4 4\n1 1\n2 2\n1\n0 0", ", line 5: pit 1 of 1 is on the start square, (0, 0)"),
        ("4 4\n1 1\n2 2\n1\n2 0\n3 0", ", line 6: the number of pits is 1, but more follows: 3"),
        # Each of these two would be a whole world in the other layout.
        ("5 4\n1 1\n2 1\n1\n2", ", line 5: the file ends before the row of pit 1 of 1"),
        ("4\n3 1\n2 1\n1\n0", ", line 5: the file ends before the row of pit 1 of 1"),
        (json_line() + '{"width": 4', """, line 2: expected one whole JSON object, found '{"width": 4'"""),
        ('{"width": 4}', ", line 1: the field 'height' is missing"),
        (json_line(gold=[1, 2, 3]), ", line 1: expected [column, row], found [1, 2, 3]"),
        (json_line(pits=None), ", line 1: 'pits' must be a list of [column, row] pairs"),
        (json_line(width=True), ", line 1: the width must be a whole number from 1 to 100, not True"),
        (
            json_line(pits=[[-1, 2]]),
            ", line 1: the column of pit 1 of 1 must be a whole number from 0, not -1",
        ),
    ],
)
def test_a_malformed_file_names_its_line_and_fault(tmp_path, text, message):
    with pytest.raises(UsageError) as refusal:
        load(tmp_path, text)
    assert str(refusal.value) == f"{tmp_path / 'world.txt'}{message}"


def test_a_path_with_no_readable_worlds_is_refused(tmp_path):
    with pytest.raises(UsageError, match="holds no world files"):
        files.load(tmp_path)
    with pytest.raises(UsageError, match=r"cannot read worlds from .*missing"):
        files.load(tmp_path / "missing")
    (tmp_path / "wide.txt").write_text(COURSE, encoding="utf-16")
    with pytest.raises(UsageError, match=r"wide\.txt is not UTF-8"):
        files.load(tmp_path)


def test_too_much_is_refused_before_it_is_read(tmp_path):
    with (tmp_path / "huge.jsonl").open("wb") as file:
        file.truncate(files.MAX_BYTES + 1)
    with pytest.raises(UsageError, match="over the limit of 64 MB"):
        files.load(tmp_path)
