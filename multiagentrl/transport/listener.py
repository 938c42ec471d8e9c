"""The controller's end of the link."""

import errno

import zmq

from multiagentrl.common.errors import LinkError, require
from multiagentrl.transport.keys import Key
from multiagentrl.transport.sockets import (
    POLL_SLICE_MS,
    Lookout,
    is_loopback,
    open_socket,
    parse_endpoint,
)

Route = tuple[bytes, ...]  # the frames that lead back to a peer
_DOMAIN = "multiagentrl"
_QUEUED_PER_PEER = 8  # an adapter has two requests outstanding, and may resend them
_MORE, _AT_ONCE = int(zmq.SNDMORE | zmq.NOBLOCK), int(zmq.NOBLOCK)
_HAS_MORE = int(zmq.RCVMORE)
_backend = zmq.backend.Socket  # its methods, without pyzmq's Python wrappers


class _OnlyThisKey:
    def __init__(self, key: Key) -> None:
        self._public = key.public

    def callback(self, domain: str, public: bytes) -> bool:
        return public == self._public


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
        self._lookout = Lookout(socket)
        socket.ipv6 = host.startswith("[")
        self._authenticator = None
        if key is not None:
            from zmq.auth.thread import ThreadAuthenticator  # slow to import

            self._authenticator = ThreadAuthenticator(self._context)
            self._authenticator.start()
            self._authenticator.configure_curve_callback(_DOMAIN, _OnlyThisKey(key))
            socket.curve_server, socket.curve_secretkey = True, key.secret
            socket.zap_domain = _DOMAIN.encode()
            socket.set(zmq.ZAP_ENFORCE_DOMAIN, 1)  # nobody gets in if the authenticator stops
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
        if not ((busy and self._lookout.sees_message()) or socket.poll(POLL_SLICE_MS)):
            return None
        route: Route = (_backend.recv(socket),)
        request = _backend.recv(socket)
        if not request and _backend.get(socket, _HAS_MORE):  # a REQ socket's delimiter
            route, request = (*route, request), _backend.recv(socket)
        while _backend.get(socket, _HAS_MORE):  # extra frames make the request invalid
            _backend.recv(socket)
            request = b""
        return route, request

    def send(self, route: Route, reply: bytes) -> bool:
        """Whether the peer is still connected. One that missed a reply asks again."""
        try:
            for frame in route:
                _backend.send(self._socket, frame, _MORE)
            _backend.send(self._socket, reply, _AT_ONCE)
        except zmq.ZMQError as error:
            return error.errno != zmq.EHOSTUNREACH
        return True

    def probe(self, route: Route, empty_reply: bytes) -> bool:
        """Whether the peer is still connected. Without the delimiter, a REQ socket never sees this."""
        return self.send(route[:1], empty_reply)

    def close(self) -> None:
        self._socket.close(linger=200)  # lets the last replies out
        if self._authenticator is not None:
            self._authenticator.stop()
        self._context.term()
