"""Decides who may use a listening socket, and follows each connection until it closes."""

import contextlib
import socket
import struct
import threading
from dataclasses import dataclass

import zmq
from zmq.utils import z85

from multiagentrl.transport.accounts import is_from_owner
from multiagentrl.transport.keys import Key
from multiagentrl.transport.sockets import Socket, open_socket


@dataclass(slots=True)
class Peer:
    """One TCP connection."""

    number: int  # in the order of arrival
    is_allowed: bool
    is_connected: bool = True


class Authenticator:
    """Admits the holders of `key`, or with no key the owner's account and root.

    A thread answers ZAP, the question that libzmq asks during each handshake. It ends with the context.
    """

    def __init__(self, listening: Socket, key: Key | None) -> None:
        self._public_key = None if key is None else z85.decode(key.public)
        self._latest: dict[int, Peer] = {}  # by file descriptor
        self._arrivals = 0
        if key is not None:
            listening.curve_server, listening.curve_secretkey = True, key.secret
        listening.zap_domain = b"multiagentrl"
        listening.set(zmq.ZAP_ENFORCE_DOMAIN, 1)  # nobody gets in if the thread stops
        self._zap = open_socket(listening.context, zmq.REP)
        self._zap.bind("inproc://zeromq.zap.01")
        self._monitor = listening.get_monitor_socket(zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED)
        threading.Thread(target=self._serve, name="authenticator", daemon=True).start()

    def sender_of(self, frame: zmq.Frame) -> Peer | None:
        """None if the connection has closed, and a later one has taken its file descriptor."""
        peer = self._latest[int(frame.get(zmq.SRCFD))]
        return peer if peer.number <= int(frame.get("User-Id")) else None

    def _serve(self) -> None:
        poller = zmq.Poller()
        poller.register(self._zap, zmq.POLLIN)
        poller.register(self._monitor, zmq.POLLIN)
        with self._zap, self._monitor, contextlib.suppress(zmq.ContextTerminated):
            while True:
                is_asked = self._zap in dict(poller.poll())
                self._read_events()  # first, so that a connection is known before it can send
                if is_asked:
                    self._answer(self._zap.recv_multipart())

    def _read_events(self) -> None:
        while self._monitor.poll(0):
            event, descriptor = struct.unpack("=HI", self._monitor.recv_multipart()[0])
            if event == zmq.EVENT_ACCEPTED:
                self._arrivals += 1
                is_allowed = self._public_key is not None or _is_owners(descriptor)
                self._latest[descriptor] = Peer(self._arrivals, is_allowed)
            else:
                self._latest[descriptor].is_connected = False

    def _answer(self, request: list[bytes]) -> None:
        """Another account passes here, so that the listener can tell it in words why it is refused."""
        version, request_id, _, _, _, _, *credentials = request
        status = b"200" if self._public_key is None or credentials == [self._public_key] else b"400"
        user_id = b"%d" % self._arrivals  # libzmq attaches it to each of the connection's messages
        self._zap.send_multipart([version, request_id, status, b"", user_id, b""])


def _is_owners(descriptor: int) -> bool:
    try:
        connection = socket.socket(fileno=descriptor)
    except OSError:  # it has closed already
        return False
    try:
        return connection.family in (socket.AF_INET, socket.AF_INET6) and is_from_owner(connection)
    finally:
        connection.detach()  # the descriptor is libzmq's
