"""Who gets in, and which sockets can talk to a listener."""

import contextlib
import errno
import os
import socket
from types import SimpleNamespace

import msgpack
import pytest
import zmq

from multiagentrl.transport import accounts, connection
from multiagentrl.transport.accounts import is_from_owner
from multiagentrl.transport.keys import create_key, read_key
from multiagentrl.transport.listener import Listener
from tests.support.accounts import OWNER, STRANGER, account
from tests.support.processes import cli, wait_until

KINDS = {
    "DEALER": (zmq.DEALER, {}),
    "REQ": (zmq.REQ, {}),
    "REQ_CORRELATE": (zmq.REQ, {zmq.REQ_CORRELATE: 1, zmq.REQ_RELAXED: 1}),
}


@pytest.fixture
def listener():
    with contextlib.closing(Listener("tcp://127.0.0.1:*")) as opened:
        yield opened


@contextlib.contextmanager
def connected(endpoint, kind="DEALER", **options):
    """A client whose handshake is over."""
    socket_type, kind_options = KINDS[kind]
    with zmq.Context() as context, context.socket(socket_type) as client:
        client.linger = client.rcvtimeo = 60_000
        for option, value in (kind_options | {getattr(zmq, name): options[name] for name in options}).items():
            client.set(option, value)
        with client.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED) as handshakes:
            client.connect(endpoint)
            assert handshakes.poll(60_000)
            client.disable_monitor()
        yield client


def next_request(listener):
    return wait_until(lambda: listener.receive(False))


@pytest.mark.parametrize("kind", KINDS)
def test_a_client_gets_its_replies_and_never_notices_a_probe(listener, kind):
    with connected(listener.endpoint, kind) as client:
        for number in (b"1", b"22", b"4444"):
            client.send(number)
            route, request = next_request(listener)
            assert listener.probe(route)
            assert not client.poll(20)
            assert listener.send(route, request + b"!")
            assert client.recv_multipart() == [number + b"!"]
            assert listener.probe(route)
    wait_until(lambda: not listener.probe(route))


@pytest.mark.parametrize("kind", KINDS)
def test_a_request_of_several_frames_is_invalid_and_can_be_answered(listener, kind):
    with connected(listener.endpoint, kind) as client:
        client.send_multipart([b"one", b"two"])
        route, request = next_request(listener)
        assert request == b""
        listener.send(route, b"error")
        assert client.recv_multipart() == [b"error"]


def test_without_a_key_another_account_is_refused_and_told_why(controller):
    for kind in KINDS:
        with account(STRANGER), connected(controller.endpoint, kind) as stranger:
            for _ in range(2):
                stranger.send(b"request")
                [error] = msgpack.unpackb(stranger.recv())["messages"]
                assert "only the account that started it" in error["text"]
    cli("status", "--connect", controller.endpoint)


def test_a_request_that_another_account_left_behind_is_not_taken_for_the_owners(listener, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: OWNER)
    with account(STRANGER), connected(listener.endpoint) as stranger:
        stranger.send(b"stranger's")
    with account(OWNER), connected(listener.endpoint) as owner:
        owner.send(b"owner's")
        assert next_request(listener)[1] == b"owner's"
        assert listener.receive(False) is None


def test_a_burst_of_connections_that_close_at_once_shuts_nobody_out(listener):
    for _ in range(1200):  # their events are more than a monitor holds
        socket.create_connection(("127.0.0.1", int(listener.endpoint.rpartition(":")[2]))).close()
    with connected(listener.endpoint) as client:
        client.send(b"request")
        assert next_request(listener)[1] == b"request"


def test_with_a_key_any_account_is_served(tmp_path):
    create_key(tmp_path / "key")
    key = read_key(tmp_path / "key")
    curve = {"CURVE_SERVERKEY": key.public, "CURVE_PUBLICKEY": key.public, "CURVE_SECRETKEY": key.secret}
    with (
        contextlib.closing(Listener("tcp://127.0.0.1:*", key)) as listener,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(os, "geteuid", lambda: OWNER)
        with account(STRANGER), connected(listener.endpoint, **curve) as client:
            client.send(b"request")
            assert next_request(listener)[1] == b"request"


def ipv6_server():
    try:
        return socket.create_server(("::1", 0), family=socket.AF_INET6)
    except OSError:
        pytest.skip("this machine has no IPv6")


@pytest.mark.parametrize("host", ["127.0.0.1", "::ffff:127.0.0.1", "::1"])
@pytest.mark.parametrize(("uid", "is_served"), [(0, True), (OWNER, True), (STRANGER, False)])
def test_the_owner_and_root_are_recognised_in_each_address_family(host, uid, is_served):
    if ":" in host:
        ipv6_server().close()
    with ipv6_server() if host == "::1" else socket.create_server(("127.0.0.1", 0)) as server:
        with account(uid):
            client = socket.create_connection((host, server.getsockname()[1]))
        with client, server.accept()[0] as accepted, account(OWNER):
            assert is_from_owner(accepted) is is_served
            client.close()
            assert not is_from_owner(accepted)


@pytest.mark.parametrize(
    ("bind", "addresses"), [("[::1]:*", ["::1"]), ("127.0.0.1:*", ["::1", "127.0.0.1"])], ids=["only", "both"]
)
def test_a_host_name_connects_by_ipv6_only_if_it_has_no_other_address(monkeypatch, bind, addresses):
    ipv6_server().close()
    found = [row for address in addresses for row in socket.getaddrinfo(address, None)]
    monkeypatch.setattr(connection, "getaddrinfo", lambda *_, **__: found)
    with contextlib.closing(Listener(bind)) as listener:
        port = listener.endpoint.rpartition(":")[2]
        with contextlib.closing(connection.Connection(f"localhost:{port}")) as link:
            link.send(b"request")
            assert next_request(listener)[1] == b"request"


class WithoutTcpInfo(socket.socket):
    def getsockopt(self, *_):
        raise OSError(errno.ENOPROTOOPT, "Protocol not available")


@pytest.mark.parametrize(
    ("release", "is_listed", "served"),
    [
        ("6.1.0", True, [OWNER]),
        ("6.1.0", False, []),
        ("4.4.0-Microsoft", True, [OWNER]),
        ("4.4.0-Microsoft", False, [OWNER, STRANGER]),
    ],
)
def test_without_tcp_info_the_tables_decide_wherever_the_system_keeps_them(
    monkeypatch, tmp_path, release, is_listed, served
):
    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(release=release))
    if not is_listed:
        (tmp_path / "tcp").write_text("  sl  local_address rem_address   st\n")
        monkeypatch.setattr(accounts, "_TABLES", [tmp_path / "tcp"])
    monkeypatch.setattr(os, "geteuid", lambda: OWNER)
    with socket.create_server(("127.0.0.1", 0)) as server:
        for uid in (OWNER, STRANGER):
            with account(uid):
                client = socket.create_connection(server.getsockname())
            with client, WithoutTcpInfo(fileno=server.accept()[0].detach()) as accepted:
                assert is_from_owner(accepted) is (uid in served)
                client.close()
                assert not (is_listed and is_from_owner(accepted))
