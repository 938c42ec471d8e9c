import compileall
import itertools
import logging
import os
import re

import pytest
from hypothesis import HealthCheck, settings

import multiagentrl
from tests.support.processes import ControllerProcess, ListeningProcess

os.environ.setdefault("OMP_NUM_THREADS", "1")
for name in ("MULTIAGENTRL_CONTROLLER", "MULTIAGENTRL_KEY"):
    os.environ.pop(name, None)
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure():
    """Under PYTHONDONTWRITEBYTECODE, each of the tests' many processes would compile the package again."""
    compileall.compile_dir(multiagentrl.__path__[0], quiet=1, rx=re.compile("template"))


@pytest.fixture
def run(tmp_path):
    """`multiagentrl.run`, with a new run folder for each call."""
    numbers = itertools.count()

    def run_in_new_folder(*arguments, **settings):
        settings.setdefault("out", tmp_path / f"run-{next(numbers)}")
        return multiagentrl.run(*arguments, **settings)

    return run_in_new_folder


@pytest.fixture
def start_controller(tmp_path):
    """Starts `multiagentrl controller` processes on free ports, and ends them after the test."""
    started = []

    def start(*arguments, **settings):
        started.append(ControllerProcess(tmp_path / "runs", *arguments, **settings))
        return started[-1]

    yield start
    for controller in started:
        controller.kill()


@pytest.fixture
def controller(start_controller):
    return start_controller()


@pytest.fixture
def start_server():
    """Starts `multiagentrl serve` processes on free ports, and ends them after the test."""
    started = []

    def start(*arguments, **settings):
        started.append(ListeningProcess("serve", *arguments, **settings))
        return started[-1]

    yield start
    for server in started:
        server.kill()


@pytest.fixture(autouse=True)
def log_as_it_was():
    """A command that a test runs in this process sets the log up for a terminal."""
    log = logging.getLogger("multiagentrl")
    level, handlers = log.level, list(log.handlers)
    yield
    log.setLevel(level)
    log.handlers[:] = handlers
