"""Promise 15: a result is never stale, and an earlier one is never overwritten."""

import shutil
import tomllib
import tracemalloc
from pathlib import Path

import pytest

import multiagentrl
from multiagentrl import core
from multiagentrl.storage import tables
from multiagentrl.storage.run_folder import RunFolder, read_policy
from tests.controller.test_evaluation import Peaking, Ramp, table
from tests.storage.test_formats import HERE
from tests.support.corridor import Corridor
from tests.support.processes import cli, games, games_bytes

SHOP = """
from pathlib import Path
from multiagentrl import core
class Shop(core.Simulator):
    actions, probed = (0, 1), False
    def __init__(self, prices: {kind}, stops_at: str = "stop"):
        self.price, self.stops_at = float(Path(prices, "price.txt").read_text()), Path(stops_at)
    def reset(self, game):
        assert not (self.stops_at.exists() and self.stops_at.read_text() == f"{{game.phase}} {{game.number}}")
        return core.Step({{0: 0}})
    def step(self, actions):
        return core.Step({{}}, {{0: self.price}}, terminated=True)
"""


def shop(folder, kind="Path"):
    for name, price in (("a", 9), ("b", 2), ("copy", 9)):
        (folder / name / "data").mkdir(parents=True)
        (folder / name / "data/price.txt").write_text(str(price))
    (folder / "shop.py").write_text(SHOP.format(kind=kind))
    return folder / "shop.py"


@pytest.mark.parametrize("kind", ["Path", "str"])
def test_another_data_folder_of_the_same_name_is_refused_and_a_copy_is_not(tmp_path, controller, kind):
    simulator, out = shop(tmp_path, kind), tmp_path / "run"
    first, other, copy = ({"prices": str(tmp_path / name / "data")} for name in ("a", "b", "copy"))
    multiagentrl.run(simulator, "sarsa", options=first, learn_games=4, test_games=1, out=out)
    with pytest.raises(core.UsageError, match="its option prices is"):
        multiagentrl.resume(out, options=other, learn_games=8)
    assert multiagentrl.resume(out, options=copy, learn_games=8).summary["learn"]["games"] == 8

    class Joining(core.Watcher):
        def on_plan(self, plan):
            with pytest.raises(core.UsageError, match="its option prices is"):
                multiagentrl.run(simulator, "random", options=other, **shared)

    shared = {"controller": controller.endpoint, "name": "x", "share": True, "test_games": 2}
    multiagentrl.run(simulator, "random", options=first, watcher=Joining(), **shared)


def test_scores_from_before_a_change_of_the_simulator_are_kept_apart(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    settings = {
        "options": {"prices": "a/data"},
        "learn_games": 8,
        "eval_every": 4,
        "test_games": 6,
        "parallel": 1,
    }
    Path("stop").write_text("test 4")
    with pytest.raises(AssertionError):
        multiagentrl.run(shop(tmp_path), "sarsa", out="run", **settings)
    Path("stop").unlink()
    Path("a/data/price.txt").write_text("1")
    assert multiagentrl.resume("run").returns("agent").tolist() == [1] * 6
    assert "changed since this run was saved: the file of option prices" in caplog.text
    assert [row["return"] for row in games("run/earlier/after-8-steps", phase="test")] == ["9.0"] * 3
    multiagentrl.resume("run", learn_games=12)  # its evaluation scores 1, against the 9 of another task
    assert read_policy(Path("run/best/policies/agent.msgpack")).experience.steps == 12


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_finished_run_goes_on_only_with_its_own_settings_and_keeps_what_it_had(run, tmp_path, is_stored):
    if is_stored:
        folder = shutil.copytree(HERE / "format-2/finished", tmp_path / "stored")
    else:
        folder = run(
            "vacuum", "q-learning", learn_games=60, test_games=8, eval_every=900, eval_games=2
        ).folder
    before = {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*.*")}
    for change in ({"agents": ["q-learning:discount=0.1"]}, {"options": {"dirt": 0.9}}, {"seed": 5}):
        with pytest.raises(core.UsageError, match="has other settings"):
            multiagentrl.resume(folder, learn_games=90, **change)
    result = multiagentrl.resume(folder, learn_games=90)
    [kept] = (folder / "earlier").iterdir()
    assert {name: (kept / name).read_bytes() for name in before} == before
    assert result.returns("vacuum", "learn").mean() == pytest.approx(
        result.summary["learn"]["teams"]["vacuum"]["mean"]
    )
    assert len(games(folder)) == 98


def test_the_best_policy_brings_its_frozen_partner_and_its_regrouping(run, tmp_path):
    regroup = {"left": ["0"], "right": ["1"]}
    first = run(Corridor, "q-learning", regroup=regroup, learn_games=100, test_games=0).folder
    settings = {"regroup": regroup, "frozen": "right", "learn_games": 40, "eval_every": 10**6}
    second = run(Corridor, policies=first, **settings)
    best = shutil.copytree(second.folder / "best", tmp_path / "moved")
    again = run(Corridor, policies=best, learn_games=0)
    assert again.agents == {"left": "q-learning", "right": "q-learning"}
    assert games(again.folder) == games(second.folder, phase="test")


def test_a_run_records_the_versions_of_the_learners_and_the_simulators_libraries(tmp_path):
    cli("run", "gym:CartPole-v1", "--agent", "dqn", "--learn-games", 1, "--test-games", 0, "--out", tmp_path)
    assert {"torch", "gymnasium", "numpy"} <= tomllib.loads((tmp_path / "experiment.toml").read_text())[
        "versions"
    ].keys()


def test_tensorboard_keeps_figures_apart_whose_names_differ_only_in_signs(run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    class Metered(Ramp):
        def step(self, actions):
            return core.Step({}, {0: 0}, terminated=True, figures={"delay (s)": 1, "delay [s]": 2})

    events = EventAccumulator(
        str(run(Metered, Peaking, learn_games=1, tensorboard=True).folder / "tensorboard")
    )
    assert [
        [own.value for own in events.Reload().Scalars(f"figures/delay {unit}")] for unit in ("(s)", "[s]")
    ] == [[1], [2]]


@pytest.mark.parametrize("is_marked", [True, False])
def test_a_long_table_is_taken_up_in_constant_memory_and_a_block_is_settled_in_place(tmp_path, is_marked):
    def line(game):
        return f"learn,{game},0,agent,1.0,1,0,ended\n"

    first = tables.GameTable(file := tmp_path / "games.csv", tables.GAMES_HEADER)
    first.settle(list(map(line, range(100_000))))
    mark = first.sync()
    first.append([line(100_001), "learn,100002,half a ro"])
    tracemalloc.start()
    (second := tables.GameTable(file, tables.GAMES_HEADER)).cut_back(
        mark if is_marked else None, {"learn": 100_000}
    )
    peak, inode = tracemalloc.get_traced_memory()[1], file.stat().st_ino
    tracemalloc.stop()
    second.append([line(100_001)])
    second.settle([line(100_000), line(100_001)])
    assert games_bytes(tmp_path).decode() == tables.GAMES_HEADER + "".join(map(line, range(100_002)))
    assert (file.stat().st_ino, peak < 2.5 * 2**20 < file.stat().st_size) == (inode, True)


def test_a_status_is_written_in_place_when_the_disk_has_no_room_for_another_file(run):
    folder = RunFolder(run(Ramp, Peaking, learn_games=1, test_games=0).folder)
    folder.summary.unlink()
    (folder.path / "status.json.draft").symlink_to("/dev/full")
    folder.write_status(type(folder.read_status())("failed", "No space left on device"))
    assert (folder.read_status().state, table(folder.path, "games.csv") != []) == ("failed", True)
