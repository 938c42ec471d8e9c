"""Tasks on machines that have none of the user's files."""

import contextlib
import json
import shutil
import signal
import subprocess
import sys
import tomllib
from dataclasses import replace

import psutil
import pytest

from multiagentrl.common.errors import LinkError
from multiagentrl.common.settings import Settings
from multiagentrl.launch.cluster import Task, run_task
from multiagentrl.launch.hosting import PrivateController, connected
from multiagentrl.launch.input_files import InputFiles
from tests.support.frail import logged_steps
from tests.support.network import SCHEDULER, dask_across
from tests.support.processes import CORRIDOR, FRAIL, cli, command, games, has_ended, start, wait_until

ENTRY = """
from multiagentrl import core
from advice import MOVE
class Entry(core.BaseControllerAgent):
    def act(self, state, legal_actions, explore): return MOVE
"""
RUN = "tests.support.trials:run_as_task"


def test_the_users_files_reach_a_worker_that_has_none_of_them(tmp_path):
    (folder := tmp_path / "game").mkdir()
    shutil.copy(CORRIDOR, folder / "adapter.py")
    (tmp_path / "advice.py").write_text("MOVE = 'right'")
    (entry := tmp_path / "entry.py").write_text(ENTRY)
    settings = Settings(str(folder), agents_from=[str(entry)], test_games=5)
    at_home = run_task(task := Task(RUN, settings, files=InputFiles().of_settings(settings)))
    shutil.rmtree(tmp_path)
    away = run_task(task)
    assert away.value == at_home.value == [str(entry)]
    assert all(away.files[name] == at_home.files[name] for name in ("games.csv", "experiment.toml"))


@pytest.mark.parametrize("home", ["C:\\Users\\zoé", "\\\\server\\share\\zoé"])
def test_a_windows_users_files_stay_in_the_workers_scratch_folder(tmp_path, monkeypatch, home):
    monkeypatch.chdir(tmp_path)
    game, entry = f"{home}\\game", f"{home}\\entry.py"
    files = {f"{game}\\adapter.py": CORRIDOR.read_bytes(), entry: ENTRY.encode()}
    files[f"{home}\\advice.py"] = b"MOVE = 'right'"
    finished = run_task(Task(RUN, Settings(game, agents_from=[entry], test_games=2), files=files))
    assert not list(tmp_path.iterdir())
    recorded = tomllib.loads(finished.files["experiment.toml"].decode())
    assert (recorded["simulator"], recorded["agents_from"]) == (game, [entry])


def test_a_task_that_hangs_is_ended(tmp_path):
    (file := tmp_path / "stuck.py").write_text("import time; time.sleep(500)")
    before = set(psutil.Process().children())
    assert run_task(Task(RUN, Settings(str(file)), seconds=0.5)).failure == "it had not finished after 0.5 s"
    assert set(psutil.Process().children()) <= before


@contextlib.contextmanager
def dask_processes(folder):
    dask, common = [sys.executable, "-m", "dask"], ["--host=127.0.0.1", "--scheduler-file=scheduler.json"]
    common += ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    quiet = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    scheduler = subprocess.Popen([*dask, "scheduler", *common, "--port=0"], **quiet)
    worker = subprocess.Popen([*dask, "worker", *common, "--nthreads=1", "--no-nanny"], **quiet)
    try:
        wait_until(lambda: any(file.read_text().endswith("}") for file in folder.glob("scheduler.json")))
        yield json.loads((folder / "scheduler.json").read_text())["address"], scheduler, worker
    finally:
        for process in (scheduler, worker):
            process.kill()
            process.wait()


def test_a_worker_without_the_package_and_a_scheduler_that_dies_are_named(tmp_path):
    (tmp_path / "multiagentrl.py").write_text("raise ModuleNotFoundError('it is not installed')")
    with dask_processes(tmp_path) as (address, scheduler, worker):
        command = ("compare", CORRIDOR, "--agent=random", "--cluster", address, "--out", tmp_path / "out")
        assert (
            "a Dask worker cannot import multiagentrl (it is not installed)" in cli(*command, code=2).stderr
        )
        worker.kill()
        client = start(*command)
        assert "Waiting for a worker" in client.stderr.readline()
        scheduler.kill()
        errors = client.communicate()[1]
    assert client.returncode == 1
    assert "has lost its scheduler" in errors
    assert "Traceback" not in errors, errors


def test_a_client_that_is_stopped_or_killed_leaves_nothing_running_on_the_workers(tmp_path):
    sleeping = f"open({str(tmp_path / 'asleep')!r}, 'w').close(); __import__('time').sleep(500)"
    (tmp_path / "advice.py").write_text("MOVE = 0")
    (entry := tmp_path / "entry.py").write_text(ENTRY.replace("return MOVE", sleeping))
    with dask_processes(tmp_path) as (address, _, worker):
        for number in (signal.SIGINT, signal.SIGKILL):
            words = ("--agents-from", entry, "--agent=Entry", "--seeds=0-3", "--cluster", address)
            client = start("compare", CORRIDOR, *words, "--out", tmp_path / "out")
            wait_until((tmp_path / "asleep").exists)
            (tmp_path / "asleep").unlink()
            running = psutil.Process(worker.pid).children(recursive=True)
            assert running
            client.send_signal(number)
            errors = client.communicate()[1]
            wait_until(lambda running=running: all(map(has_ended, running)), 30)
            assert not psutil.Process(worker.pid).children()
            assert "Dask cluster at" not in errors


def test_a_run_uses_workers_on_another_machine_replaces_a_lost_one_and_leaves_no_task(tmp_path):
    (project := tmp_path / "project").mkdir()
    simulator, log = shutil.copy(FRAIL, project), f"log={tmp_path / 'steps.log'}"
    words = ("--agent=q-learning", "--learn-games=400", "--test-games=9", "--set=pause=0.01", "--set", log)

    def pids(start=0):
        return {int(pid) for pid, *_ in logged_steps(tmp_path)[start:]}

    with dask_across(tmp_path, project, workers=2, threads=2) as (near, workers):
        run = [
            *near,
            *command("run", "project/frail.py", *words, "--workers=2", "--cluster", SCHEDULER, "--out=run"),
        ]
        client = subprocess.Popen(run, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
        wait_until(lambda: len(pids()) == 2 or client.poll() is not None)
        assert client.poll() is None, client.stderr.read()
        first, busy = pids(), [own for own in workers if psutil.Process(own.pid).children()]
        busy[0].kill()
        wait_until(lambda: pids() - first)
        client.send_signal(signal.SIGINT)
        assert "The simulator is started again" in client.communicate()[1]
        for survivor in set(workers) - {busy[0]}:
            wait_until(lambda survivor=survivor: not psutil.Process(survivor.pid).children(), 30)
        subprocess.run([*near, *command("resume", "run", "--cluster", SCHEDULER)], cwd=tmp_path, check=True)
    assert [int(row["game"]) for row in games(tmp_path / "run")] == [*range(400), *range(9)]
    assert tomllib.loads((tmp_path / "run/experiment.toml").read_text())["simulator"] == simulator


def test_a_controller_that_other_machines_can_reach_lets_in_only_its_own_key(tmp_path):
    with contextlib.closing(PrivateController(str(tmp_path), [], resume=False, host="127.0.0.1")) as private:
        address = private.address()
        with connected(address, 5) as link:
            assert link.is_idle
        with pytest.raises(LinkError, match="needs a key"), connected(replace(address, secret=""), 5):
            pass
