import json
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata

import numpy as np
import psutil
import pytest

from multiagentrl.common.settings import Settings
from multiagentrl.compare import job
from multiagentrl.launch.input_files import InputFiles
from tests.report.test_report import Page
from tests.support.processes import AGENTS, CORRIDOR, ROOT, cli, games, start, wait_until
from tests.support.trials import rankings, sweep_on_a_cluster

ENTRY = """
from multiagentrl import core
{top}
class Entry(core.BaseControllerAgent):
    def act(self, state, legal_actions, explore):
        {act}
"""


def test_compare_vacuum_shows_the_three_agents_with_paired_differences(tmp_path):
    printed = cli("compare", "vacuum", cwd=tmp_path).stdout
    folder = tmp_path / "runs/compare-vacuum"
    [ranking] = rankings(folder)
    leader, second, third = ranking["entries"]
    assert (leader["agent"], leader["win_rate"], {second["agent"], third["agent"]}) == (
        "model-based",
        1,
        {"reflex", "random"},
    )
    own, best = (
        np.array([float(row["return"]) for row in games(folder / e["runs"][0])]) for e in (second, leader)
    )
    assert second["behind"] == pytest.approx((own - best).mean())
    assert second["behind_ci95"] == pytest.approx(1.9842 * (own - best).std(ddof=1) / 10, rel=1e-3)
    assert "model-based" in printed
    assert (folder / "report.html").is_file()
    assert (folder / "ranking.csv").read_text().splitlines()[1].startswith("1,model-based,")


def test_a_tournament_entry_forfeits_alone_and_a_rerun_plays_only_what_is_missing_or_changed(tmp_path):
    (folder := tmp_path / "class").mkdir()
    (folder / "_advice.py").write_text("MOVE = 'right'")
    for name, top, act in (
        ("advised", "import _advice", "return _advice.MOVE"),
        ("=lefty", "print('hello')", "return 'left'"),
        ("broken", "import no_such_module", "pass"),
        ("raising", "", "return 1 / 0"),
        ("dying", "import os", "os._exit(7)"),
    ):
        (folder / f"{name}.py").write_text(ENTRY.format(top=top, act=act))
    command = ("compare", CORRIDOR, "--agents-from", folder, "--out", tmp_path / "out")
    printed = cli(*command).stdout
    entries = {entry["agent"]: entry for entry in rankings(tmp_path / "out")[0]["entries"]}
    assert [entries[name]["rank"] for name in ("advised.py", "=lefty.py", "broken.py")] == [1, 2, None]
    for name, reason in (
        ("broken", "no_such_module"),
        ("raising", "ZeroDivisionError"),
        ("dying", "exit code 7"),
    ):
        assert any(line.startswith(f"{name}.py forfeits") and reason in line for line in printed.splitlines())
        (folder / f"{name}.py").unlink()
    assert ",'=lefty.py," in (tmp_path / "out/ranking.csv").read_text()

    assert "played already" in cli(*command).stderr
    (folder / "_advice.py").write_text("MOVE = 'left'")
    assert "Played 1 of 1" in cli(*command).stderr
    assert [entry["rank"] for entry in rankings(tmp_path / "out")[0]["entries"]] == [1, 1]


def test_an_experiment_that_overruns_its_time_limit_is_ended():
    settings = Settings(str(CORRIDOR), agents={"": "Slow:seconds=500"}, agents_from=[str(AGENTS)])
    before = set(psutil.Process().children())
    assert (
        job.play(job.Job(settings, "walker", None, {}, 0.5)).fault.reason
        == "it overran the time limit of 0.5 s"
    )
    assert set(psutil.Process().children()) <= before


def test_a_misspelt_entry_is_refused_before_anything_runs(tmp_path):
    done = cli("compare", "vacuum", "--agent", "reflex", "--agent", "modelbased", cwd=tmp_path, code=2)
    assert "Did you mean 'model-based'?" in done.stderr
    assert not list(tmp_path.iterdir())


def test_the_users_files_reach_a_worker_that_has_none_of_them(tmp_path):
    (folder := tmp_path / "game").mkdir()
    shutil.copy(CORRIDOR, folder / "adapter.py")
    (tmp_path / "advice.py").write_text("MOVE = 'right'")
    (entry := tmp_path / "entry.py").write_text(
        ENTRY.format(top="from advice import MOVE", act="return MOVE")
    )
    settings = Settings(str(folder), test_games=5)
    files = InputFiles().of_settings(settings) | InputFiles().of_entry(str(entry))
    at_home = job.play(task := job.Job(settings, "walker", str(entry), files, None))
    shutil.rmtree(tmp_path)
    away = job.play(task)
    assert away.fault is None
    assert all(away.files[name] == at_home.files[name] for name in ("games.csv", "experiment.toml"))


def test_a_cluster_that_loses_a_worker_gives_the_same_results_as_the_local_pool(tmp_path):
    found = sweep_on_a_cluster(tmp_path, seeds=2)
    assert [ranking["conditions"] for ranking in found] == [{"length": "3"}, {"length": "4"}]
    for entry in found[0]["entries"]:
        assert entry["iqm_interval"][0] <= entry["iqm"] == pytest.approx(entry["mean"])
    pages = {file: Page(file.parent).links[1:] for file in (tmp_path / "remote").rglob("report.html")}
    ranking = pages.pop(home := tmp_path / "remote/report.html")
    assert {home.parent / link for link in ranking} == pages.keys() != set()
    assert {(file.parent / link).resolve() for file, [link] in pages.items()} == {home.resolve()}


def test_entries_are_evaluated_and_learn_in_a_league_against_a_saved_opponent(run, tmp_path):
    nim = ROOT / "examples/nim.py"
    run(nim, learn_games=20, test_games=0, out=tmp_path / "saved")
    words = ("--team=first", "--agent=sarsa", "--agent=second=random", "--league", "--opponent=second=saved")
    cli("compare", nim, *words, "--learn-steps=2000", "--eval-every=900", "--out=out", cwd=tmp_path)
    charts = {"Return in evaluations, by steps", "Rating in its own league, by steps"}
    assert charts <= set(Page(tmp_path / "out").labels)


def test_an_entry_plays_only_its_own_team_and_may_share_a_class_name_with_an_opponent(tmp_path):
    (game := tmp_path / "game").mkdir()
    (game / "adapter.py").write_text(CORRIDOR.read_text().replace('1: "walker"}', '1: "rival"}'))
    (game / "agents.py").write_text(ENTRY.format(top="", act="return 'left'"))
    (folder := tmp_path / "class").mkdir()
    (folder / "alice.py").write_text(ENTRY.format(top="", act="return 'right'"))
    assert (
        "against rival: Entry"
        in cli("compare", game, "--agents-from", folder, "--out", tmp_path / "out").stdout
    )
    assert rankings(tmp_path / "out")[0]["entries"][0]["win_rate"] > 0.95


PAYING = """
import gymnasium
from prize import PRIZE

class Paying(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(1)
    def reset(self, seed=None, options=None): return 0, {}
    def step(self, action): return 0, PRIZE, True, False, {}

gymnasium.register("Paying-v0", Paying)
"""


@pytest.mark.parametrize("name", ["gym:paying:Paying-v0", "gym:paying.py:Paying-v0"])
def test_an_edit_to_ones_own_environment_is_played_again(tmp_path, name):
    (tmp_path / "paying.py").write_text(PAYING)
    for prize in (1, 100):
        (tmp_path / "prize.py").write_text(f"PRIZE = {prize}")
        cli("compare", name, "--agent=random", "--out=ranked", cwd=tmp_path)
        assert rankings(tmp_path / "ranked")[0]["entries"][0]["mean"] == prize


@pytest.mark.parametrize(
    "text",
    [
        "open('prize.txt').read()",
        "subprocess.check_output(['dd', 'if=prize.txt'])",
        "subprocess.check_output('cat \"../prize.txt\"', shell=True, cwd='data')",
    ],
)
def test_an_edit_to_a_file_that_the_simulator_reads_is_played_again(tmp_path, text):
    reading = f"import subprocess; PRIZE = int({text}); open('log.txt', 'a').close(); open('log.txt').close()"
    (tmp_path / "data").mkdir()
    (tmp_path / "paying.py").write_text(PAYING.replace("from prize import PRIZE", reading))
    command = ("compare", "gym:paying:Paying-v0", "--agent=random", "--out=ranked")
    for prize in (1, 100):
        (tmp_path / "prize.txt").write_text(str(prize))
        cli(*command, cwd=tmp_path)
        assert rankings(tmp_path / "ranked")[0]["entries"][0]["mean"] == prize
    (tmp_path / "log.txt").write_text("its own output is no input")
    assert "played already" in cli(*command, cwd=tmp_path).stderr


def test_an_upgraded_library_is_played_again(tmp_path):
    (tmp_path / "paying.py").write_text(PAYING)
    (tmp_path / "prize.py").write_text("PRIZE = 1")
    command = ("compare", "gym:paying:Paying-v0", "--agent=random", "--out=ranked")
    cli(*command, cwd=tmp_path)
    [record] = tmp_path.glob("ranked/entries/*/opened.json")
    versions = json.loads(record.read_text())["libraries"]
    assert versions["gymnasium"] == metadata.version("gymnasium")
    record.write_text(json.dumps({"files": {}, "libraries": versions | {"gymnasium": "0.1"}}))
    assert "Played 1 of 1" in cli(*command, cwd=tmp_path).stderr


def test_each_way_to_read_a_file_is_noted_wherever_it_lies_but_libraries_are_not(tmp_path):
    elsewhere = ["/usr/src/app/a.csv", "/etc/plant/a.csv", f"{sys.prefix}/a.csv"]
    for name in ("a b.txt", "c.txt", "d.txt"):
        (tmp_path / name).touch()
    script = f"""
import contextlib, os, pathlib, sqlite3
from multiagentrl.compare.opened_files import OpenedFiles
here = pathlib.Path.cwd()
opened = OpenedFiles(pathlib.Path("/no/scratch"))
import fractions, psutil
sqlite3.connect("file:my%20prices.db?mode=rwc", uri=True).close()
os.system("cat 'a b.txt' <c.txt")
open("d.txt", "r+").close()
for path in {elsewhere}:
    with contextlib.suppress(OSError):
        open(path)
os.mkdir("gone"), os.chdir("gone"), os.rmdir(here / "gone")
sqlite3.connect(":memory:").close()
opened.write(here)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    own = [str(tmp_path / name) for name in ("my prices.db", "my prices.db-wal", "a b.txt", "c.txt", "d.txt")]
    assert json.loads((tmp_path / "opened.json").read_text())["files"].keys() == {*own, *elsewhere}


def test_an_environments_file_is_compared_and_its_run_repeats_from_another_folder(tmp_path):
    (tmp_path / "game.py").write_text("from pettingzoo.classic.tictactoe.tictactoe import env")
    cli("compare", "pettingzoo:game.py", "--agent=random", "--test-games=5", "--out=ranked", cwd=tmp_path)
    [folder] = (tmp_path / "ranked/entries").iterdir()
    cli("run", "experiment.toml", "--out", tmp_path / "again", cwd=folder)
    assert games(tmp_path / "again") == games(folder)


@pytest.mark.parametrize("home", ["C:\\Users\\zoé", "\\\\server\\share\\zoé"])
def test_a_windows_users_files_stay_in_the_workers_scratch_folder(tmp_path, monkeypatch, home):
    monkeypatch.chdir(tmp_path)
    files = {
        f"{home}\\game\\adapter.py": CORRIDOR.read_bytes(),
        f"{home}\\advice.py": b"MOVE = 'right'",
        f"{home}\\entry.py": ENTRY.format(top="from advice import MOVE", act="return MOVE").encode(),
    }
    result = job.play(
        job.Job(Settings(f"{home}\\game", test_games=2), "walker", f"{home}\\entry.py", files, None)
    )
    assert result.fault is None
    assert not list(tmp_path.iterdir())
    recorded = tomllib.loads(result.files["experiment.toml"].decode())
    assert (recorded["simulator"], recorded["agents_from"]) == (f"{home}\\game", [f"{home}\\entry.py::entry"])


def test_a_worker_without_the_package_and_a_scheduler_that_dies_are_named(tmp_path):
    (tmp_path / "multiagentrl.py").write_text("raise ModuleNotFoundError('it is not installed')")
    dask, common = [sys.executable, "-m", "dask"], ["--host=127.0.0.1", "--scheduler-file=scheduler.json"]
    common += ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    quiet = {"cwd": tmp_path, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    processes = [
        scheduler := subprocess.Popen([*dask, "scheduler", *common, "--port=0"], **quiet),
        worker := subprocess.Popen([*dask, "worker", *common, "--nthreads=1", "--no-nanny"], **quiet),
    ]
    try:
        wait_until(lambda: any(file.read_text().endswith("}") for file in tmp_path.glob("scheduler.json")))
        address = json.loads((tmp_path / "scheduler.json").read_text())["address"]
        command = ("compare", CORRIDOR, "--agent=random", "--cluster", address, "--out", tmp_path / "out")
        assert (
            "a Dask worker cannot import multiagentrl (it is not installed)" in cli(*command, code=2).stderr
        )
        worker.kill()
        processes.append(client := start(*command))
        assert "Waiting for a worker" in client.stderr.readline()
        scheduler.kill()
        errors = client.communicate()[1]
        assert client.returncode == 1
        assert "has lost its scheduler" in errors
        assert "Traceback" not in errors, errors
    finally:
        for process in processes:
            process.kill()
            process.wait()
