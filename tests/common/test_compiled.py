import os
import subprocess
import sys

import pytest

MAIN = """
import logging, numba
from multiagentrl.common.compiled import kernel
from parts import OFFSET, scale

@kernel
def total(number):
    return scale(number) + OFFSET

logging.basicConfig(level=logging.INFO)
print(total(2), total(3), repr(numba.config.CACHE_DIR))
"""
PARTS = """
from multiagentrl.common.compiled import inlined
from offsets import OFFSET

@inlined
def scale(number):
    return {factor} * number
"""


@pytest.fixture
def run_kernel(tmp_path):
    """Runs a kernel in a new process. Returns its result, and whether it said that it was compiling."""
    (tmp_path / "main.py").write_text(MAIN)

    def run(factor=10, offset=1, **variables):
        (tmp_path / "parts.py").write_text(PARTS.format(factor=factor))
        (tmp_path / "offsets.py").write_text(f"OFFSET = {offset}")
        home = {name: str(tmp_path / "home") for name in ("HOME", "XDG_CACHE_HOME")} | {"NUMBA_CACHE_DIR": ""}
        command = [sys.executable, "-B", "main.py"]
        done = subprocess.run(
            command,
            cwd=tmp_path,
            env=os.environ | home | variables,
            capture_output=True,
            text=True,
            check=True,
        )
        result, _, cache_setting = done.stdout.split()
        assert cache_setting == "''"
        return int(result), done.stderr.count("Compiling")

    return run


def test_a_kernel_is_compiled_again_only_when_something_in_it_changes_even_in_another_file(run_kernel):
    assert run_kernel() == (21, 1)
    assert run_kernel() == (21, 0)
    assert run_kernel(factor=20) == (41, 1)
    assert run_kernel(factor=20, offset=2) == (42, 1)


def test_with_no_writable_folder_a_kernel_runs_and_nothing_is_cached(run_kernel, tmp_path):
    (tmp_path / "home").write_text("a file, so that no folder can be made here")
    assert run_kernel() == (21, 1)
    assert not list(tmp_path.rglob("*.nbi"))


def flip_a_bit_of_machine_code(file):
    data = bytearray(file.read_bytes())
    data[data.index(b"\x7fELF") + 100 if b"\x7fELF" in data else len(data) // 2] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("*.nb?", lambda file: file.write_bytes(file.read_bytes()[:100])),
        ("*.nbc", flip_a_bit_of_machine_code),
    ],
    ids=["cut short", "one bit"],
)
def test_a_damaged_cache_is_rebuilt(run_kernel, tmp_path, pattern, damage):
    run_kernel()
    for file in tmp_path.rglob(pattern):
        damage(file)
    assert run_kernel() == (21, 1)
    assert run_kernel() == (21, 0)


def test_a_cache_whose_files_can_be_neither_read_nor_replaced_is_passed_over(run_kernel, tmp_path):
    run_kernel()
    [index] = tmp_path.rglob("*.nbi")
    index.unlink()
    index.mkdir()
    assert run_kernel() == (21, 1)


def test_with_numbas_compiler_switched_off_a_kernel_runs_as_python(run_kernel):
    assert run_kernel(NUMBA_DISABLE_JIT="1") == (21, 0)
