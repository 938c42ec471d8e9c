"""No hangs, and safe by default."""

import os
import signal
import socket
import threading

import pytest
import zmq

import multiagentrl
from multiagentrl import core
from multiagentrl.common import limits
from multiagentrl.controller.server import serve
from multiagentrl.launch.hosting import PrivateController, controller_config
from multiagentrl.storage.run_folder import RunFolder
from multiagentrl.transport.keys import create_key, read_key
from multiagentrl.transport.listener import Listener
from multiagentrl.transport.sockets import Lookout
from tests.support.corridor import Corridor
from tests.support.processes import CORRIDOR, cli, start, wait_until
from tests.support.spies import scripted
from tests.support.wire import Wire, message, opening


@pytest.fixture
def free_endpoint():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


def test_a_missing_controller_is_an_error_within_a_deadline(free_endpoint):
    done = cli("adapter", CORRIDOR, "--connect", free_endpoint, "--wait", 0.3, code=1)
    assert f"no controller answered at {free_endpoint} within 0.3 s" in done.stderr
    cli("status", "--connect", free_endpoint, "--wait", 0.3, code=1)


def test_an_adapter_may_start_before_its_controller(free_endpoint, start_controller):
    adapter = start("adapter", CORRIDOR, "--connect", free_endpoint, "--wait", 60)
    assert "Waiting for a controller" in adapter.stderr.readline()
    start_controller(bind=free_endpoint)
    assert "Run folder" in adapter.communicate()[0]


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_or_frozen_controller_is_reported(controller, tmp_path, fate):
    agent = f"Slow:seconds=60,flag={tmp_path / 'flag'}"
    adapter = start("adapter", CORRIDOR, "--connect", controller.endpoint, "--agent", agent, "--wait", 2)
    wait_until((tmp_path / "flag").exists)
    controller.process.send_signal(fate)
    assert "has died, frozen or been cut off" in adapter.communicate()[1]
    assert adapter.returncode == 1


def test_a_long_update_is_not_mistaken_for_a_dead_controller_and_status_says_so(controller, tmp_path):
    agent = f"Slow:seconds=6,flag={tmp_path / 'flag'}"
    adapter = start("adapter", CORRIDOR, "--connect", controller.endpoint, "--agent", agent, "--wait", 2)
    wait_until((tmp_path / "flag").exists)
    assert controller.endpoint in cli("status", "--connect", controller.endpoint, "--wait", 1).stdout
    assert "Run folder" in adapter.communicate()[0]


def test_a_request_that_outlasts_its_deadline_says_what_was_awaited(controller):
    with pytest.raises(
        core.MultiagentError, match=r"waited 2 s for actions in test games 0 to 99.*--timeout"
    ):
        multiagentrl.run(Corridor, "Slow:seconds=60", controller=controller.endpoint, timeout=2)


def test_a_vanished_adapters_experiment_is_saved_then_freed_and_a_slow_one_is_left_alone(tmp_path):
    config = controller_config(str(tmp_path), [], single_run=False)
    listener, stop = Listener("tcp://127.0.0.1:*"), threading.Event()
    server = threading.Thread(target=serve, args=(config, listener, stop, 0))
    server.start()
    try:
        with Wire(listener.endpoint) as slow:
            slow.ask(*opening("random"))
            with Wire(listener.endpoint) as gone:
                plan, _ = gone.ask(*opening("q-learning"))
            wait_until((tmp_path / plan["folder"] / "policies/agent.msgpack").is_file)
            with Wire(listener.endpoint) as asker:
                assert len(asker.ask(message("Status"))[0]["experiments"]) == 1
            RunFolder(tmp_path / plan["folder"]).lock().release()
            assert slow.ask(message("StartGame")) == [message("Ack")]
    finally:
        stop.set()
        server.join()


def test_a_busy_port_is_a_clear_error(controller):
    assert "Address already in use" in cli("controller", "--bind", controller.endpoint, code=1).stderr


@pytest.mark.parametrize("endpoint", ["tcp://0.0.0.0:*", "tcp://*:*", "[::]:*"])
def test_binding_beyond_loopback_needs_a_key(endpoint):
    with pytest.raises(core.UsageError, match="needs a key"):
        Listener(endpoint)


def test_only_the_holder_of_the_key_gets_in_and_others_are_told_why(start_controller, tmp_path):
    right, wrong = tmp_path / "right", tmp_path / "wrong"
    cli("key", right)
    create_key(wrong)
    assert right.stat().st_mode & 0o077 == 0
    endpoint = start_controller("--key", right).endpoint
    assert multiagentrl.run(Corridor, "First", controller=endpoint, key=right).summary["test"]["games"] == 100
    for key, words in ((None, "it needs a key"), (wrong, "refused this key")):
        with pytest.raises(core.MultiagentError, match=words):
            multiagentrl.run(Corridor, controller=endpoint, key=key)

    with zmq.Context() as context, context.socket(zmq.DEALER) as stranger:  # it knows the public half
        stranger.curve_serverkey, stranger.linger = read_key(right).public, 0
        stranger.curve_publickey, stranger.curve_secretkey = zmq.curve_keypair()
        with stranger.get_monitor_socket(zmq.EVENT_HANDSHAKE_FAILED_AUTH) as refusals:
            stranger.connect(endpoint)
            assert refusals.poll(60_000)
            stranger.disable_monitor()


def test_a_key_is_never_replaced_and_is_read_however_it_was_saved(tmp_path):
    create_key(path := tmp_path / "key")
    key = read_key(path)
    with pytest.raises(core.UsageError, match="exists already"):
        create_key(path)
    path.write_bytes(b"\xef\xbb\xbf\r\n" + path.read_bytes().replace(b"\n", b"  \r\n\r\n"))
    assert read_key(path) == key


def test_a_key_that_cannot_be_written_or_is_damaged_is_a_clear_error(tmp_path):
    (damaged := tmp_path / "damaged").write_text("secret " + "#" * 40)
    with pytest.raises(core.UsageError, match=r"the secret in .*damaged is damaged"):
        read_key(damaged)
    for path in (damaged / "key", damaged / "below/key", tmp_path / ("k" * 300)):
        with pytest.raises(core.UsageError, match="cannot write the key"):
            create_key(path)


def test_the_controller_that_run_starts_serves_only_its_own_adapters(tmp_path):
    private = PrivateController(str(tmp_path / "run"), [], resume=False)
    try:
        endpoint = private.address().endpoint
        for request in (opening("random"), [message("Status")]):
            with Wire(endpoint) as wire:
                assert "private to the run" in wire.error(*request)
    finally:
        private.close()
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["../up", "/tmp/x", "a/b", ".", "", "x" * 65])
def test_no_name_leads_outside_the_controllers_folder(run, name):
    with pytest.raises(core.UsageError, match="an experiment's name is"):
        run(Corridor, name=name)


def test_past_a_limit_the_refusal_names_it(run, monkeypatch, controller):
    with pytest.raises(core.UsageError, match="parallel must be 1 to 65,536"):
        run(Corridor, parallel=10**9)
    with pytest.raises(core.MultiagentError, match="the limit is 10000 agents"):
        run(scripted(agents=range(10_001)))
    with pytest.raises(core.UsageError, match="the limit is 262,144 agents in flight"):
        run(scripted(agents=range(100)), parallel=10_000)
    monkeypatch.setattr(limits, "MESSAGE_BYTES", 10_000)
    with pytest.raises(core.MultiagentError, match="over the limit of 10,000"):
        multiagentrl.run(scripted(core.Step({"a": bytes(10_000)})), controller=controller.endpoint)


def test_past_the_limit_of_adapters_one_is_refused_until_another_leaves(controller):
    with Wire(controller.endpoint) as wire:
        for number in range(limits.ADAPTERS + 1):
            wire.session, wire.number = str(number), 0
            [reply] = wire.ask(message("Open"))
            assert reply["type"] == ("Ack" if number < limits.ADAPTERS else "Error")
        assert "limit of 1000 adapters" in reply["text"]
        wire.session = "0"
        wire.ask(message("FinishExperiment"))
    assert multiagentrl.run(Corridor, "First", controller=controller.endpoint).summary["test"]["games"] == 100


def test_status_shows_running_experiments_and_the_log_has_a_line_for_each_event(controller):
    with Wire(controller.endpoint) as wire:
        wire.ask(*opening(name="watched", test_games=1))
        assert "watched" in cli("status", "--connect", controller.endpoint).stdout
        wire.ask(message("StartGame"), message("FinishGame"), message("FinishExperiment"))
    assert [line.split(": ")[-1] for line in controller.log.splitlines()] == [
        "started experiment",
        "finished",
    ]


@pytest.mark.parametrize("cores", [1, 2])
def test_a_side_watches_its_socket_only_if_the_peer_can_run_meanwhile(monkeypatch, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)), raising=False)
    assert Lookout(lambda: True).sees_message() is (cores > 1)
