"""No process outlives its owner."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from multiagentrl.common.errors import MultiagentError
from multiagentrl.launch.children import Child, answer, parent
from tests.support.processes import ROOT, has_ended, wait_until

HERE = "tests.launch.test_children"
OWNER = f"""
import os, time
from multiagentrl.launch.children import Child
pids = Child("{HERE}:start_a_grandchild", {{"then": "stick"}}).next_answer()
if not (copy := os.fork()):  # as a simulator's pool of workers does
    time.sleep(200)
print(copy, *pids, flush=True)
time.sleep(200)
"""


def start_a_grandchild(task, stop):
    answer([os.getpid(), subprocess.Popen(["sleep", "200"]).pid])
    if task["then"] == "stick":
        sum(range(10**13))  # holds the GIL
    os._exit(3)


def echo(task, stop):
    for value in iter(parent().inbox.get, None):
        print("noise", end="")
        answer(repr(value))
    answer(stop.is_set())


def test_a_stuck_child_and_its_own_child_end_when_their_owner_is_killed():
    with subprocess.Popen([sys.executable, "-c", OWNER], stdout=subprocess.PIPE, cwd=ROOT) as owner:
        copy, *family = (psutil.Process(int(pid)) for pid in owner.stdout.readline().split())
        owner.kill()
    try:
        wait_until(lambda: all(map(has_ended, family)), 30)
    finally:
        copy.kill()


def test_closing_a_stuck_child_ends_its_own_child_too_and_sending_to_it_never_waits():
    child = Child(f"{HERE}:start_a_grandchild", {"then": "stick"})
    family = list(map(psutil.Process, child.next_answer()))
    time.sleep(0.1)
    child.send(bytes(2**20))
    child.close(grace=0.1)
    wait_until(lambda: all(map(has_ended, family)), 30)


def test_a_child_that_dies_is_reported_though_its_own_child_holds_its_output_open():
    child = Child(f"{HERE}:start_a_grandchild", {"then": "exit"})
    child.next_answer()
    with pytest.raises(MultiagentError, match="ended with exit code 3"):
        child.next_answer(30)
    child.close()


def test_values_of_any_size_pass_both_ways_in_order_until_the_child_is_asked_to_stop():
    child, values = Child(f"{HERE}:echo", {}, quiet=True), [(1, 2), "x" * 3_000_000, {3}]
    for value in values:
        child.send(value)
    child.ask_to_stop()
    assert [child.next_answer() for _ in range(4)] == [*map(repr, values), True]
    child.close()


def test_a_stop_deadline_ends_a_process_that_cannot_run_its_signal_handler():
    script = """
from multiagentrl.launch.children import on_stop_signals
from multiagentrl.launch.stopping import stop_deadline
with on_stop_signals(print), stop_deadline(0.1):
    print(flush=True), sum(range(10**13))
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, **pipes) as stuck:
        try:
            process = psutil.Process(stuck.pid)
            stuck.stdout.readline()
            before = process.cpu_times().user
            wait_until(lambda: process.cpu_times().user > before + 0.05)
            stuck.send_signal(signal.SIGINT)
            assert "an agent is stuck" in stuck.communicate(timeout=30)[1]
        finally:
            stuck.kill()
