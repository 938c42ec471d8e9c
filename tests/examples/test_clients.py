"""The example clients in other languages train against a real controller."""

import os
import shutil
import signal
import subprocess
import time

import pytest

from multiagentrl.transport.keys import create_key
from tests.support.processes import ROOT, cli, needs, wait_until


def output(*command, **settings):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=200, **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout


def output_with_a_pause(controller, *command):
    """The client is silent for long enough that the controller checks whether it is still there."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as client:
        wait_until(lambda: "started experiment" in controller.log or client.poll() is not None)
        client.send_signal(signal.SIGSTOP)
        time.sleep(3.5)
        client.send_signal(signal.SIGCONT)
        return client.communicate()[0]


def test_the_node_client_pauses_learns_and_is_served_with_a_key(start_controller, start_server, tmp_path):
    folder = shutil.copytree(ROOT / "examples/node", tmp_path / "node")
    output(needs("npm"), "install", "--no-audit", "--no-fund", "--prefer-offline", cwd=folder)
    create_key(key := tmp_path / "key")
    controller = start_controller("--key", key)
    trained = output_with_a_pause(controller, needs("node"), folder / "meeting.js", controller.endpoint, key)
    assert "Met in 100% of test games" in trained

    server = start_server(trained.split()[-1], "--key", key)
    assert output(needs("node"), folder / "meeting.js", server.endpoint, key) == trained
    assert "0 running" in cli("status", "--connect", server.endpoint, "--key", key).stdout
    cli("status", "--connect", server.endpoint, "--wait", "0.3", code=1)
    server.process.send_signal(signal.SIGTERM)
    assert server.process.wait() == 0


def test_the_c_client_pauses_and_learns(controller, tmp_path):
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
    assert "Understood in 100% of test games" in output_with_a_pause(controller, program, controller.endpoint)
