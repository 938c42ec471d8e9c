"""Running the command as users do."""

import csv
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]
AGENTS = Path(__file__).with_name("agents.py")
CORRIDOR = Path(__file__).with_name("corridor.py")
FRAIL = Path(__file__).with_name("frail.py")
LOGGED_WALK = Path(__file__).with_name("logged_walk.py")


def command(*arguments):
    return [sys.executable, "-P", "-m", "multiagentrl", *map(str, arguments)]


def cli(*arguments, cwd=None, env=None, code=0, timeout=200):
    done = subprocess.run(
        command(*arguments),
        cwd=cwd,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done


def start(*arguments, slowly=False, variables=None, **settings):
    settings["env"] = os.environ | {"CORRIDOR_PAUSE": str(0.001 * slowly)} | (variables or {})
    return subprocess.Popen(
        command(*arguments), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **settings
    )


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


def has_ended(process):
    """Whether a `psutil.Process` is gone, or only waits to be reaped."""
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def needs(program):
    """The path of an outside program. Without it a test skips, except in CI."""
    path = shutil.which(program)
    if path is None and not os.environ.get("CI"):
        pytest.skip(f"{program} is not installed")
    assert path is not None, f"CI must install {program}"
    return path


def games(folder, **wanted):
    with (Path(folder) / "games.csv").open(newline="", encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if wanted.items() <= row.items()]


def games_bytes(folder):
    return (Path(folder) / "games.csv").read_bytes()


class ListeningProcess:
    def __init__(self, *arguments, bind="tcp://127.0.0.1:*", **settings):
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            command(*arguments, "--bind", bind),
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            **settings,
        )
        announcement = self.process.stdout.readline()
        assert announcement.startswith("Listening on"), self.log
        self.endpoint = announcement.split()[-1]

    @property
    def log(self):
        return os.pread(self._log.fileno(), 2**24, 0).decode()

    def kill(self):
        self.process.kill()
        self.process.communicate()


class ControllerProcess(ListeningProcess):
    def __init__(self, out, *arguments, **settings):
        self.out = out
        super().__init__("controller", "--out", out, "--agents-from", AGENTS, *arguments, **settings)
