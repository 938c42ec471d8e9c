"""Promise 11: the experiments of a standalone controller do not touch each other."""

import contextlib
import signal
import threading

import msgpack
import psutil
import pytest

from multiagentrl.controller.router import Router
from multiagentrl.transport.listener import Listener
from tests.support.processes import AGENTS, ControllerProcess, cli, has_ended, wait_until
from tests.support.wire import Wire, envelope, message, opening

TROUBLE = AGENTS.with_name("trouble.py")
START, STATE = message("StartGame"), message("State", agent_id=0, state="x")
ACTION = message("Action", game=0, agent_id=0, action="x")


@pytest.fixture(scope="module")
def lasting(tmp_path_factory):
    process = ControllerProcess(tmp_path_factory.mktemp("runs"), "--agents-from", TROUBLE)
    yield process
    process.kill()


def make_trouble(wire, deed, pids, **settings):
    wire.ask(*opening(f"Trouble:deed={deed},pids={pids}", **settings))
    wire.send(START, STATE)
    return list(map(int, wait_until(lambda: pids.exists() and pids.read_text()).split()))


def wait_for_end(pids):
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            wait_until(lambda process=process: has_ended(process), 30)


def activity(endpoint):
    with Wire(endpoint) as wire:
        return wire.ask(message("Status"))[0]["experiments"]


@pytest.mark.parametrize(
    ("deed", "words"), [("exit", "exit code 3"), ("crash", "SIGSEGV"), ("cancel", "CancelledError")]
)
def test_an_agent_that_ends_its_process_ends_only_its_own_experiment(lasting, tmp_path, deed, words):
    with Wire(lasting.endpoint) as neighbour, Wire(lasting.endpoint) as wire:
        neighbour.ask(*opening())
        pids = make_trouble(wire, deed, tmp_path / "pids")
        [error] = wire.receive()["messages"]
        assert (error["code"], words in error["text"]) == ("agent", True)
        wire.send(START, STATE, number=2)  # as if the reply had been lost
        assert wire.receive()["messages"] == [error]
        assert neighbour.ask(START, STATE) == [ACTION]
    wait_for_end(pids)


def test_an_adapter_whose_process_died_between_requests_is_told_why(start_controller):
    controller = start_controller()
    with Wire(controller.endpoint) as wire:
        wire.ask(*opening())
        [launcher] = psutil.Process(controller.process.pid).children()
        wait_until(lambda: len(launcher.children()) == 1)  # the child that only preloads has ended
        launcher.children()[0].kill()
        wait_until(lambda: not activity(controller.endpoint))
        assert "was ended by SIGKILL" in wire.error(START)


def test_status_does_not_count_an_experiment_whose_adapter_has_been_killed(controller):
    with Wire(controller.endpoint) as wire:
        wire.ask(*opening())
        assert ": 1 running" in cli("status", "--connect", controller.endpoint).stdout
    assert ": 0 running" in cli("status", "--connect", controller.endpoint).stdout


def test_an_experiment_starts_clean_whatever_those_before_it_changed(lasting):
    seen = []
    for _ in range(2):
        with Wire(lasting.endpoint) as wire:
            declaration = message("StartExperiment", agent_id=0, agent_class="Witness", allow_illegal=True)
            wire.ask(message("Open", name="again"), declaration, message("NextGames"))
            seen.append(wire.ask(START, STATE | {"legal_actions": [0]})[0]["action"])
            wire.ask(message("FinishExperiment"))
    (first_count, first_draw), (second_count, second_draw) = seen
    assert first_count == second_count == 1
    assert first_draw != second_draw


@pytest.mark.parametrize("fate", [signal.SIGTERM, signal.SIGKILL])
def test_a_stuck_agent_holds_up_nobody_and_ends_with_its_controller(start_controller, tmp_path, fate):
    controller = start_controller("--agents-from", TROUBLE)
    with Wire(controller.endpoint) as wire, Wire(controller.endpoint) as neighbour:
        make_trouble(wire, "stick", tmp_path / "pids", name="jammed")
        wire.send(message("State", agent_id=0, state=bytes(2**24)))  # more than a socket's buffer holds
        neighbour.ask(*opening("q-learning", name="calm"))
        assert neighbour.ask(START, STATE)[0]["type"] == "Action"
        if fate == signal.SIGTERM:
            wait_until(lambda: activity(controller.endpoint)[0]["busy_seconds"] > 2)
            shown = cli("status", "--connect", controller.endpoint).stdout
            assert ("jammed has not answered" in shown, "calm has not" in shown) == (True, False)
        family = psutil.Process(controller.process.pid).children(recursive=True)
        controller.process.send_signal(fate)
        if fate == signal.SIGTERM:
            assert "busy or stuck" in wire.receive()["messages"][0]["text"]
            assert controller.process.wait(30) == 0
    wait_for_end(process.pid for process in family)
    assert (controller.out / "calm/policies/agent.msgpack").is_file()


def test_a_stuck_experiment_ends_when_its_adapter_has_gone_and_its_name_is_free_again(tmp_path):
    config = {"out": str(tmp_path), "sources": [str(TROUBLE)], "single_run": False}
    with contextlib.closing(Listener("tcp://127.0.0.1:*")) as listener:
        router, stop = (
            Router(
                listener,
                ("multiagentrl.launch.hosting:controller_config", config),
                1,
                reconnect_seconds=0,
                save_seconds=0,
            ),
            threading.Event(),
        )
        thread = threading.Thread(target=router.serve, args=(stop,))
        thread.start()
        try:
            with Wire(listener.endpoint) as wire:
                pids = make_trouble(wire, "stick", tmp_path / "pids", name="jammed")
            wait_until(lambda: not any(one["adapters"] for one in activity(listener.endpoint)))
            with Wire(listener.endpoint) as wire:
                plan, _ = wire.ask(*opening(f"Trouble:deed=stick,pids={tmp_path / 'pids'}", name="jammed"))
                assert plan["folder"] == str(tmp_path / "jammed")
            wait_for_end(pids)
        finally:
            stop.set()
            thread.join()


def test_past_the_limit_of_experiments_one_is_refused_until_another_ends(start_controller):
    endpoint = start_controller("--max-experiments", 1).endpoint
    with Wire(endpoint) as first, Wire(endpoint) as second, Wire(endpoint) as third:
        first.ask(*opening())
        assert "limit of 1 experiments at once" in second.error(*opening())
        first.ask(message("FinishExperiment"))
        assert third.ask(*opening())[0]["type"] == "Plan"


def test_experiments_survive_the_launcher_and_new_ones_still_start(start_controller):
    controller = start_controller()
    with Wire(controller.endpoint) as before, Wire(controller.endpoint) as after:
        before.ask(*opening())
        [launcher] = psutil.Process(controller.process.pid).children()
        launcher.kill()
        wait_until(lambda: has_ended(launcher) and launcher.num_threads() == 1)
        after.ask(*opening())
        assert before.ask(START, STATE) == after.ask(START, STATE) == [ACTION]


def test_experiments_that_arrive_faster_than_they_can_start_wait_their_turn(start_controller):
    controller, count = start_controller(), 200
    activity(controller.endpoint)  # by now it has a launcher
    [launcher] = psutil.Process(controller.process.pid).children()
    launcher.suspend()
    try:
        with Wire(controller.endpoint) as wire:
            for session in range(count):
                wire.socket.send(envelope(1, *opening(), session=str(session)))
            wait_until(lambda: len(activity(controller.endpoint)) == count, 30)
            assert not wire.socket.poll(100)  # nobody is refused
    finally:
        controller.process.kill()
        launcher.kill()


def test_an_opening_may_take_several_requests_and_an_envelope_any_order_of_keys(lasting):
    state = bytes(range(256)) * 20_000
    with Wire(lasting.endpoint) as wire:
        first, declaration, ask = opening("Echo")
        assert wire.ask(first) == wire.ask(declaration | {"allow_illegal": True}) == [message("Ack")]
        assert wire.ask(ask)[0]["type"] == "Plan"
        request = {"messages": [START, STATE | {"state": state}], "id": 4, "session": wire.session}
        wire.socket.send(msgpack.packb(request | {"version": 1}))
        assert wire.receive()["messages"][0]["action"] == state
        wire.socket.send(envelope(5, STATE, session=wire.session)[:-1])
        assert "cannot decode" in wire.receive()["messages"][0]["text"]


@pytest.mark.parametrize(
    ("source", "words"), [("1 / 0", "ZeroDivisionError"), ("import os; os._exit(5)", "exit code 5")]
)
def test_agents_that_cannot_be_imported_are_refused_at_the_start(tmp_path, source, words):
    (file := tmp_path / "broken.py").write_text(source)
    done = cli("controller", "--bind", "tcp://127.0.0.1:*", "--agents-from", file, cwd=tmp_path, code=2)
    assert words in done.stderr


def test_a_folder_that_cannot_hold_runs_is_refused_at_the_start(tmp_path):
    (tmp_path / "file").touch()
    done = cli("controller", "--bind", "tcp://127.0.0.1:*", "--out", tmp_path / "file/runs", code=2)
    assert "Not a directory" in done.stderr
