"""A failure is named, whatever its type."""

import os
import subprocess

import pytest

from tests.support.processes import cli, command

FAULTY = """
import sys
from multiagentrl import core

class Faulty(core.Simulator):
    actions = (0,)
    def reset(self, game): return core.Step({{0: 0}})
    def step(self, actions): {fault}
"""


@pytest.mark.parametrize(
    ("fault", "name"),
    [
        ("raise BrokenPipeError(32, 'the engine has gone')", "BrokenPipeError"),
        ("raise EOFError", "EOFError"),
        ("sys.exit()", "SystemExit"),
        ("open('missing')", "FileNotFoundError"),
    ],
)
def test_a_simulators_exception_is_named_and_the_exit_code_is_1(tmp_path, fault, name):
    (tmp_path / "faulty.py").write_text(FAULTY.format(fault=fault))
    assert name in cli("run", "faulty.py", "--agent", "random", "--in-process", cwd=tmp_path, code=1).stderr


@pytest.mark.parametrize("arguments", ["list", "key new", "run vacuum --trace --in-process"])
def test_a_reader_that_has_left_ends_a_command_quietly(tmp_path, arguments):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(command(*arguments.split()), stdout=writing, stderr=subprocess.PIPE, cwd=tmp_path)
    os.close(writing)
    assert done.returncode == 1
    assert [line for line in done.stderr.splitlines() if not line.startswith(b"vacuum: ")] == []
