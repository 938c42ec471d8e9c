"""Tasks on machines that have none of the user's files."""

import contextlib
import json
import shutil
import signal
import subprocess
import sys
import tomllib

import psutil
import pytest

from multiagentrl.common.settings import Settings
from multiagentrl.launch.cluster import Task, run_task
from multiagentrl.launch.input_files import InputFiles
from tests.support.processes import CORRIDOR, cli, has_ended, start, wait_until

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
