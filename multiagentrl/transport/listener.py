"""The controller's end of the link."""

import errno
import selectors
from functools import partial
from typing import Any

import zmq

from multiagentrl.common.errors import LinkError, UsageError, require
from multiagentrl.messages.codec import LARGE_BYTES, Encoder
from multiagentrl.messages.envelope import Sealer
from multiagentrl.transport.authenticator import Authenticator, Peer
from multiagentrl.transport.keys import Key
from multiagentrl.transport.sockets import (
    POLL_SLICE_MS,
    Lookout,
    has_message,
    is_loopback,
    open_socket,
    parse_endpoint,
)

Route = tuple[bytes, ...]  # the frames that lead back to a peer
_QUEUED_PER_PEER = 8  # an adapter has two requests outstanding, and may resend them
_BRIEF_WAIT_MS = 30  # so that a stop which follows the last reply is soon noticed
_MORE, _AT_ONCE = int(zmq.SNDMORE | zmq.NOBLOCK), int(zmq.NOBLOCK)
_HAS_MORE = int(zmq.RCVMORE)
_backend = zmq.backend.Socket  # its methods, without pyzmq's Python wrappers
_NOT_THE_OWNER = (
    "this controller has no key, so it serves only the account that started it. To share it, "
    "make a key with `multiagentrl key FILE`, and pass --key FILE to both sides"
)


class Listener:
    def __init__(self, endpoint: str, key: Key | None = None) -> None:
        host, port = parse_endpoint(endpoint)
        require(
            key is not None or is_loopback(host),
            f"binding to {endpoint} lets other machines in, so it needs a key: "
            "make one with `multiagentrl key FILE`, and pass --key FILE to both sides",
        )
        self._context = zmq.Context()
        self._socket = socket = open_socket(self._context, zmq.ROUTER)
        socket.router_mandatory = True
        socket.rcvhwm = socket.sndhwm = _QUEUED_PER_PEER
        socket.backlog = 1024
        socket.tcp_maxrt = 30_000  # a machine that has lost power never says so
        socket.tcp_keepalive, socket.tcp_keepalive_idle = 1, 10
        socket.tcp_keepalive_intvl, socket.tcp_keepalive_cnt = 5, 4
        self._lookout = Lookout(partial(has_message, socket))
        socket.ipv6 = host.startswith("[")
        self._authenticator = Authenticator(socket, key)
        self._peers: dict[bytes, Peer] = {}  # those admitted, by routing id
        self._was_large = False
        try:
            socket.bind(f"tcp://{host}:{port}")
        except zmq.ZMQError as error:
            self.close()
            hint = "; choose another port with --bind" if error.errno == errno.EADDRINUSE else ""
            raise LinkError(f"cannot bind to {endpoint}: {zmq.strerror(error.errno or 0)}{hint}") from None
        self.endpoint = socket.get_string(zmq.LAST_ENDPOINT)

    def receive(self, busy: bool) -> tuple[Route, bytes] | None:
        """The next request, or None after a short wait. `busy` says that one is expected at once."""
        socket = self._socket
        wait_ms = _BRIEF_WAIT_MS if busy else POLL_SLICE_MS
        if not ((busy and self._lookout.sees_message()) or socket.poll(wait_ms)):
            return None
        routing_id = _backend.recv(socket)
        peer = self._peers.get(routing_id)
        if peer is None or not peer.is_connected:
            return self._receive_first(routing_id)
        # A view costs more than copying a small request, and the last one tells what to expect.
        request: Any = socket.recv(copy=False).buffer if self._was_large else _backend.recv(socket)
        self._was_large = len(request) >= LARGE_BYTES
        if _backend.get(socket, _HAS_MORE):
            return self._receive_rest(routing_id, bytes(request))
        return (routing_id,), request

    def _receive_first(self, routing_id: bytes) -> tuple[Route, bytes] | None:
        """A connection's first request, unless its sender is refused."""
        frame = self._socket.recv(copy=False)
        route, request = self._receive_rest(routing_id, frame.bytes)
        peer = self._authenticator.sender_of(frame)
        if peer is None:
            return None
        if not peer.is_allowed:
            error = {"type": "Error", "code": UsageError.code, "text": _NOT_THE_OWNER}
            self.send(route, Sealer("").seal(0, [Encoder().encode(error)]))
            return None
        self._peers = {known: other for known, other in self._peers.items() if other.is_connected}
        self._peers[routing_id] = peer
        return route, request

    def _receive_rest(self, routing_id: bytes, first: bytes) -> tuple[Route, bytes]:
        """A REQ socket starts with an empty delimiter, or under REQ_CORRELATE with a number and then that."""
        frames = [first]
        while _backend.get(self._socket, _HAS_MORE):
            frames.append(_backend.recv(self._socket))
        start = frames.index(b"") + 1 if b"" in frames[:-1][:2] else 0
        request = frames[start] if len(frames) == start + 1 else b""  # extra frames make it invalid
        return (routing_id, *frames[:start]), request

    def send(self, route: Route, reply: bytes) -> bool:
        """Whether the peer is still connected. One that missed a reply asks again."""
        try:
            for frame in route:
                _backend.send(self._socket, frame, _MORE)
            _backend.send(self._socket, reply, _AT_ONCE)
        except zmq.ZMQError as error:
            return error.errno != zmq.EHOSTUNREACH
        return True

    def probe(self, route: Route) -> bool:
        """Whether the peer is still connected. Nothing is sent, since a REQ socket takes only replies."""
        peer = self._peers.get(route[0])
        return peer is not None and peer.is_connected

    def register(self, selector: selectors.BaseSelector) -> None:
        """Make `selector` wake when a request may have come.

        libzmq signals only changes, and any use of the socket may consume the signal. So ask
        `has_request` last of all before each wait.
        """
        selector.register(self._socket.fileno(), selectors.EVENT_READ, lambda events: None)

    def has_request(self) -> bool:
        return has_message(self._socket)

    def close(self) -> None:
        if not self._socket.closed:
            self._socket.disable_monitor()  # closing the monitor first freezes the context
        self._socket.close(linger=200)  # lets the last replies out
        self._context.term()
