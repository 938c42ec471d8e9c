"""The example clients in other languages train against a real controller."""

import os
import shutil
import subprocess

import pytest

from multiagentrl.transport.keys import create_key
from tests.support.processes import ROOT, needs


def output(*command, **settings):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=200, **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_node_client_learns_over_a_link_with_a_key(start_controller, tmp_path):
    folder = shutil.copytree(ROOT / "examples/node", tmp_path / "node")
    output(needs("npm"), "install", "--no-audit", "--no-fund", "--prefer-offline", cwd=folder)
    create_key(key := tmp_path / "key")
    controller = start_controller("--key", key)
    assert "Met in 100% of test games" in output(
        needs("node"), folder / "meeting.js", controller.endpoint, key
    )


def test_the_c_client_learns(controller, tmp_path):
    found = subprocess.run(
        [needs("pkg-config"), "--cflags", "--libs", "libzmq", "msgpack"], capture_output=True
    )
    if found.returncode and not os.environ.get("CI"):
        pytest.skip("libzmq3-dev and libmsgpack-dev are not installed")
    program = tmp_path / "signals"
    output(
        needs("cc"),
        "-Wall",
        "-Werror",
        ROOT / "examples/c/signals.c",
        "-o",
        program,
        *found.stdout.decode().split(),
    )
    assert "Understood in 100% of test games" in output(program, controller.endpoint)
