"""Endurance trials. The tests run them small, and benchmarks/endurance.py at full size."""

import contextlib
import json
import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import NamedTuple

import msgpack
import psutil

import multiagentrl
from multiagentrl import core
from multiagentrl.launch.running import Deployment, run_experiment
from multiagentrl.storage.run_folder import RunFolder
from tests.support.corridor import Corridor
from tests.support.frail import logged_steps
from tests.support.logged_walk import LoggedWalk
from tests.support.processes import (
    AGENTS,
    CORRIDOR,
    FRAIL,
    LOGGED_WALK,
    ControllerProcess,
    cli,
    command,
    games,
    games_bytes,
    has_ended,
    start,
    wait_until,
)
from tests.support.relay import CuttingRelay
from tests.support.wire import Wire, envelope, message, opening


def cut_links(controller, folder, cuts):
    """Asserts that a run whose link is cut `cuts` times equals an undisturbed one."""
    settings = {"learn_games": 20 * cuts, "test_games": 20, "parallel": 4}
    calm = multiagentrl.run(Corridor, "q-learning", out=folder / "calm", **settings)
    with CuttingRelay(controller.endpoint, cuts) as relay:
        cut = multiagentrl.run(Corridor, "q-learning", controller=relay.endpoint, **settings)
    assert relay.cuts == cuts
    assert games_bytes(cut.folder) == games_bytes(calm.folder)


def kill_and_resume(folder, kills, seed=0, slowly=True):
    """Asserts that an experiment ends as an unbroken one, though either process is killed `kills` times."""
    rng, run = random.Random(seed), RunFolder(folder / "runs" / "hardy")
    settings = (
        "--agent",
        "q-learning",
        "--learn-games",
        300 * kills,
        "--parallel",
        2,
        "--name",
        "hardy",
        "--exact",
    )

    def written():
        return run.games.stat().st_size if run.games.exists() else 0

    controller = None
    try:
        for kill in range(kills + 1):
            controller = controller or ControllerProcess(folder / "runs", "--checkpoint-seconds", 0)
            link = ("--connect", controller.endpoint)
            adapter = start("adapter", CORRIDOR, *link, *settings, slowly=slowly and kill < kills)
            try:
                if kill == kills:
                    assert adapter.wait(600) == 0, adapter.stderr.read()
                    break
                goal = written() + rng.randrange(1, 4000)
                wait_until(lambda goal=goal: written() >= goal)
                time.sleep(rng.random() / 50)
                if kill % 2 == 0:  # otherwise only the adapter dies, and the next finds its experiment
                    _interrupt(psutil.Process(controller.process.pid), signal.SIGKILL, whole_family=True)
                    controller = controller.kill()
                assert run.is_unfinished
            finally:
                adapter.kill()
                adapter.communicate()
    finally:
        if controller:
            controller.kill()
    whole = multiagentrl.run(
        CORRIDOR, "q-learning", learn_games=300 * kills, parallel=2, out=folder / "whole"
    )
    assert games_bytes(run.path) == games_bytes(whole.folder)
    assert (
        RunFolder(whole.folder).policy_files()["walker"].read_bytes()
        == run.policy_files()["walker"].read_bytes()
    )


# Who gets which signal. Only `controller` has --checkpoint-seconds, so it takes the kills that nothing
# survives; the private controller of `resume` saves when it sees its owner die.
_INTERRUPTIONS = {
    "controller killed": ("controller", signal.SIGKILL),
    "controller stopped": ("controller", signal.SIGTERM),
    "resume killed": ("resume", signal.SIGKILL),
    "resume stopped": ("resume", signal.SIGINT),
}


def interrupt_slow_run(folder, interruptions, save_seconds=1.0, pause=0.01, seed=0):
    """Kills or stops a slow simulator's experiment at random moments, and resumes it each time.

    Asserts that games.csv ends with each game once. Returns, for each kind of interruption, the most
    simulator steps that one lost. A step is lost if its game is played again, as those in flight are.
    """
    rng, run, log = random.Random(seed), folder / "runs" / "slow", folder / "steps.log"
    longest_wait = 3 * save_seconds
    count = int(interruptions * (longest_wait + 5) / pause / LoggedWalk.STEPS)
    settings = ("--agent", "q-learning", "--learn-games", count, "--test-games", 10, "--parallel", 2)
    variables = {"WALK_LOG": str(log), "WALK_PAUSE": str(pause)}
    kinds = ["controller killed", *rng.choices(list(_INTERRUPTIONS), k=interruptions - 1)]
    played = []  # between interruptions: the steps of each learn game
    for kind in kinds:
        target, fate = _INTERRUPTIONS[kind]
        log.write_text("")
        with contextlib.ExitStack() as stack:
            command, controller = ("resume", run), None
            if target == "controller":
                controller = ControllerProcess(run.parent, "--checkpoint-seconds", save_seconds)
                stack.callback(controller.kill)
                command = ("adapter", LOGGED_WALK, "--connect", controller.endpoint, "--name", run.name)
                command += settings
            adapter = stack.enter_context(start(*command, variables=variables))
            stack.callback(adapter.kill)
            wait_until(lambda adapter=adapter: log.stat().st_size or adapter.poll() is not None)
            time.sleep(rng.uniform(0, longest_wait))
            assert adapter.poll() is None, adapter.stderr.read()
            victim = controller.process if controller else adapter
            _interrupt(psutil.Process(victim.pid), fate, whole_family=kind == "controller killed")
        played.append(Counter(log.read_text().split()))
    log.write_text("")
    cli("resume", run, env=variables | {"WALK_PAUSE": "0"})
    played.append(Counter(log.read_text().split()))
    for phase, expected in (("learn", count), ("test", 10)):
        assert sorted(int(row["game"]) for row in games(run, phase=phase)) == list(range(expected))
    lost = {}
    for at, kind in enumerate(kinds):
        again = set().union(*played[at + 1 :])
        lost[kind] = max(lost.get(kind, 0), sum(played[at][game] for game in again))
    return lost


class Losses(NamedTuple):
    kills: Counter  # by the phase that each hit
    most_steps_lost: int  # to one kill
    steps_in_flight: int  # the most that there can be
    steps_lost: int
    mean_restart_seconds: float  # from a kill to the next simulator's first step


def kill_simulator(folder, kills, pause, seed=0, eval_games=None):
    """Kills a slow simulator at random moments. Asserts that the run ends by itself, with every game once."""
    rng, length, parallel = random.Random(seed), 10, 2
    count = 3 * kills  # games to learn from, to test and in all evaluations
    words = [
        "--agent=q-learning",
        f"--parallel={parallel}",
        f"--learn-games={count}",
        f"--test-games={count}",
    ]
    words += [f"--eval-every={count * length // 3}", f"--eval-games={eval_games or count // 3}"]
    options = (f"--set=pause={pause}", f"--set=length={length}")
    with (folder / "shown").open("w") as shown:
        process = subprocess.Popen(
            command("run", FRAIL, *words, *options, "--out=run"), cwd=folder, stdout=shown, stderr=shown
        )
    hit, seconds = Counter(), 0.0
    try:
        for _ in range(kills):
            goal = len(logged_steps(folder)) + rng.randrange(2 * length, 12 * length)
            pid, phase, _ = wait_until(lambda goal=goal: logged_steps(folder)[goal:])[-1]
            os.kill(int(pid), signal.SIGKILL)
            killed = time.monotonic()
            wait_until(lambda pid=pid: logged_steps(folder)[-1][0] != pid)
            hit[phase], seconds = hit[phase] + 1, seconds + time.monotonic() - killed - pause
        assert process.wait(600) == 0, (folder / "shown").read_text()
    finally:
        process.kill()
    assert [int(row["game"]) for row in games(folder / "run")] == [*range(count), *range(count)]
    summary = RunFolder(folder / "run").read_summary()
    assert summary["learn"]["restarts"] + summary["test"]["restarts"] == kills
    # A process's steps in a game are lost if the next step of that game is another process's first.
    lost, playing, stage = Counter(), {}, None
    for pid, phase, game in logged_steps(folder):
        playing, stage = playing if phase == stage else {}, phase
        earlier, steps = playing.get(game, (pid, 0))
        lost[earlier] += steps * (earlier != pid)
        playing[game] = pid, steps * (earlier == pid) + 1
    return Losses(hit, max(lost.values()), parallel * length, lost.total(), seconds / kills)


def _interrupt(process, fate, whole_family):
    """Signals the process, and waits until it and all its descendants have ended."""
    family = [*process.children(recursive=True), process]
    for member in family if whole_family else [process]:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.send_signal(fate)
    wait_until(lambda: all(map(has_ended, family)))


def _bad_request(rng, wire):
    state = message("State", agent_id=0, state=[1, {"a": 2.5}], legal_actions=["x"], game=0)
    valid = [*opening(test_games=2), message("StartGame"), state, message("FinishGame", truncated=False)]
    junk = [None, -1, 2**63, float("nan"), "", "x" * 100, b"\xff", [], {}, [[]], {"low": 1}, True]
    data = bytearray(envelope(1, *valid, session=f"{wire.session}{rng.random()}"))
    match rng.randrange(6):
        case 0:
            return rng.randbytes(rng.randrange(64))
        case 1:
            return bytes(data[: rng.randrange(len(data))])
        case 2:
            data[rng.randrange(60, len(data))] = rng.randrange(256)
            return bytes(data)
        case 3:
            valid = rng.sample(valid[1:], rng.randrange(1, len(valid)))
        case 4:
            target = rng.choice(valid)
            target[rng.choice(list(target))] = rng.choice(junk)
        case _:
            return rng.choice([b"\x91" * 5000, b"\xdd\xff\xff\xff\xff", b"\xc6\x7f\xff\xff\xff"])
    return envelope(1, *valid, message("FinishExperiment"), session=f"{wire.session}{rng.random()}")


def flood(controller, folder, count, seed=0):
    """Sends bad requests beside an experiment, and asserts that each gets an answer and it is unharmed."""
    settings = {"learn_games": max(200, count // 20), "parallel": 4}
    rng = random.Random(seed)
    with ThreadPoolExecutor(1) as pool, Wire(controller.endpoint) as wire:
        neighbour = pool.submit(
            multiagentrl.run, Corridor, "sarsa", controller=controller.endpoint, **settings
        )
        for _ in range(count):
            wire.socket.send(request := _bad_request(rng, wire))
            while not (reply := msgpack.unpackb(wire.socket.recv(), strict_map_key=False))["messages"]:
                pass
            assert reply["messages"][0].get("code") != "failed", (request, reply)
            if reply["messages"][-1]["type"] not in ("Error", "Results"):  # it happened to be valid
                wire.socket.send(envelope(2, message("FinishExperiment"), session=reply["session"]))
                wire.receive()
        disturbed = neighbour.result()
    calm = multiagentrl.run(Corridor, "sarsa", out=folder / "calm", **settings)
    assert games_bytes(disturbed.folder) == games_bytes(calm.folder)


def crowd(controller, folder, adapters):
    """Asserts that adapters that are all connected at once each get their own right result."""
    everyone = threading.Barrier(adapters)

    class Waiting(core.Watcher):
        def on_plan(self, plan):
            everyone.wait(300)

    def play(seed, **where):
        result = multiagentrl.run(Corridor, "q-learning", learn_games=16, test_games=4, seed=seed, **where)
        return games_bytes(result.folder)

    with ThreadPoolExecutor(adapters) as pool:
        link = {"controller": controller.endpoint}
        shared = [pool.submit(play, seed, watcher=Waiting(), **link) for seed in range(adapters)]
        try:
            for future in as_completed(shared):
                future.result()
        finally:
            everyone.abort()  # after a failure, the others would wait in vain
        assert [future.result() for future in shared] == [
            play(seed, out=folder / f"alone-{seed}") for seed in range(adapters)
        ]


def churn(controller, experiments):
    """Runs many short experiments, and asserts that they leave no process behind.

    Returns the memory in bytes and the descriptors of the controller's own processes, after each half.
    """
    process, readings = psutil.Process(controller.process.pid), []

    def play_one():
        with Wire(controller.endpoint) as wire:
            wire.ask(*opening("q-learning", learn_games=1, test_games=0, record=0))
            wire.ask(message("StartGame"), message("State", agent_id=0, state=0))
            assert wire.ask(message("FinishGame"), message("FinishExperiment"))[0]["finished"]

    play_one()  # so that its launcher has started, and has preloaded
    wait_until(lambda: len(process.children(recursive=True)) == 1)
    time.sleep(1)  # and the connection has closed
    idle_descriptors, family = process.num_fds(), [process, *process.children(recursive=True)]
    for _ in range(2):
        for _ in range(experiments // 2):
            play_one()
        wait_until(lambda: process.num_fds() == idle_descriptors, 30)
        wait_until(lambda: len(process.children(recursive=True)) == len(family) - 1, 30)
        readings.append((sum(one.memory_info().rss for one in family), sum(one.num_fds() for one in family)))
    return readings


def run_as_task(settings, folder):
    run_experiment(settings, Deployment(in_process=True, out=folder), core.Watcher())
    return settings.agents_from


def rankings(folder):
    return json.loads((folder / "ranking.json").read_text())["rankings"]


def sweep_on_a_cluster(folder, seeds):
    """Asserts that a sweep gives the local pool's results on Dask, though a worker is killed halfway."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    dask, address = [sys.executable, "-m", "dask"], f"tcp://127.0.0.1:{port}"
    quiet = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    cluster = [subprocess.Popen([*dask, "scheduler", *common, "--port", str(port)], **quiet)]
    cluster += [
        subprocess.Popen([*dask, "worker", address, *common, "--nthreads=1", "--no-nanny"], **quiet)
        for _ in "ab"
    ]
    sweep = ("compare", CORRIDOR, "--agents-from", AGENTS, "--agent", "Bandit", "--agent", "sarsa")
    sweep += ("--set", "length=3", "--set", "length=4", "--seeds", f"1-{seeds}", "--learn-games", 100)
    try:
        cli(*sweep, "--out", folder / "local")
        remote = start(*sweep, "--out", folder / "remote", "--cluster", address)
        wait_until(lambda: len(list(folder.glob("remote/entries/*"))) >= 2 * seeds)
        cluster[1].kill()
        errors = remote.communicate()[1]
        assert remote.returncode == 0, errors
    finally:
        for process in cluster:
            process.kill()
            process.wait()
    assert rankings(folder / "remote") == rankings(folder / "local")
    return rankings(folder / "local")
