"""The adapter's end of the link. It resends after a cut, and never waits without a deadline."""

import logging
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from socket import AF_INET6, SOCK_STREAM, getaddrinfo

import zmq
from zmq.utils.monitor import recv_monitor_message

from multiagentrl.common.errors import LinkError
from multiagentrl.transport.keys import Key
from multiagentrl.transport.sockets import POLL_SLICE_MS, Lookout, has_message, open_socket, parse_endpoint

log = logging.getLogger("multiagentrl")

PATIENCE_SECONDS = 15.0  # for a controller to appear or come back
_REFUSALS = zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_AUTH
_WATCHED = (
    _REFUSALS | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
)
_DROPS_THAT_MEAN_REFUSAL = 5  # one dropped handshake may be a cut link
_backend = zmq.backend.Socket  # its methods, without pyzmq's Python wrappers


def _ipv6_only_address(host: str) -> str | None:
    """libzmq looks a name up in one family. IPv4 comes first, since most controllers bind to it."""
    try:
        found = getaddrinfo(host, None, type=SOCK_STREAM)
    except (OSError, UnicodeError):  # libzmq goes on looking, for a host that is still starting
        return None
    return f"[{found[0][4][0]}]" if all(family == AF_INET6 for family, *_ in found) else None


class Connection:
    def __init__(
        self,
        endpoint: str,
        key: Key | None = None,
        patience: float = PATIENCE_SECONDS,
        check_peer: Callable[[], None] = lambda: None,
    ) -> None:
        """`check_peer` may raise when it knows the controller to be gone."""
        host, port = parse_endpoint(endpoint)
        self._endpoint, self._has_key = f"tcp://{host}:{port}", key is not None
        host = _ipv6_only_address(host) or host
        self._patience, self._check_peer = patience, check_peer
        self._outstanding: deque[bytes] = deque()
        self._connected_once = False
        self._dropped_handshakes = 0
        self._down_since: float | None = time.monotonic()
        self._next_check = 0.0

        self._context = zmq.Context()
        self._socket = socket = open_socket(self._context, zmq.DEALER)
        # libzmq's own thread answers heartbeats, so they tell a frozen controller from a busy one.
        silence_ms = int(1000 * min(patience, PATIENCE_SECONDS) * 2 / 3)
        socket.heartbeat_ivl, socket.heartbeat_timeout = silence_ms // 5, silence_ms
        socket.heartbeat_ttl = 30_000
        socket.rcvhwm = socket.sndhwm = 0  # a heartbeat on a full queue aborts the process
        socket.reconnect_ivl = 20
        self._lookout = Lookout(partial(has_message, socket))
        socket.ipv6 = host.startswith("[")
        if key is not None:
            socket.curve_serverkey = socket.curve_publickey = key.public
            socket.curve_secretkey = key.secret
        self._monitor = socket.get_monitor_socket(_WATCHED)
        self._poller = zmq.Poller()
        self._poller.register(socket, zmq.POLLIN)
        self._poller.register(self._monitor, zmq.POLLIN)
        try:
            self._connect(f"tcp://{host}:{port}")
        except BaseException:
            self.close()
            raise

    def _connect(self, address: str) -> None:
        try:
            self._socket.connect(address)
        except zmq.ZMQError as error:
            raise LinkError(f"cannot connect to {self._endpoint}: {error}") from None
        slices = 0
        while not self._connected_once:
            slices += not self._monitor.poll(POLL_SLICE_MS)
            if slices == 8:
                log.info("Waiting for a controller at %s", self._endpoint)
                slices += 1
            self._check()

    def send(self, request: bytes) -> None:
        if time.monotonic() > self._next_check:  # a monitor that is never read freezes its context
            self._read_events()
        self._outstanding.append(request)
        _backend.send(self._socket, request, 0, len(request) < zmq.COPY_THRESHOLD)  # type: ignore[call-overload]

    def receive(self, timeout: float) -> bytes:
        """The next reply, which may be a duplicate. Raises TimeoutError when a live controller is late."""
        if not self._lookout.sees_message():
            deadline = time.monotonic() + timeout
            while self._socket not in dict(self._poller.poll(POLL_SLICE_MS)):
                self._check()
                if time.monotonic() > deadline:
                    raise TimeoutError(f"{timeout:g} s")
        return _backend.recv(self._socket)

    def settle(self) -> None:
        """The oldest request has its reply, and need not be sent again."""
        self._outstanding.popleft()

    def _check(self) -> None:
        self._read_events()
        self._check_peer()
        if self._down_since is not None and time.monotonic() - self._down_since > self._patience:
            if self._connected_once:
                raise LinkError(f"the controller at {self._endpoint} has died, frozen or been cut off")
            raise LinkError(
                f"no controller answered at {self._endpoint} within {self._patience:g} s; "
                "start one with `multiagentrl controller`"
            )

    def _read_events(self) -> None:
        self._next_check = time.monotonic() + 1
        while self._monitor.poll(0):
            event = recv_monitor_message(self._monitor)["event"]
            if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self._connected_once, self._down_since = True, None
                for request in self._outstanding:  # whatever was in flight is lost
                    self._socket.send(request)
            elif event == zmq.EVENT_DISCONNECTED:
                self._down_since = self._down_since or time.monotonic()
            elif not self._connected_once:
                self._dropped_handshakes += 1
                if event & _REFUSALS or self._dropped_handshakes >= _DROPS_THAT_MEAN_REFUSAL:
                    raise LinkError(f"the controller at {self._endpoint} {self._refusal()}")

    def _refusal(self) -> str:
        if self._has_key:
            return "refused this key: give both sides the same key file, or neither"
        return "refused the connection: it needs a key (--key FILE), or is not a controller"

    def close(self) -> None:
        self._socket.disable_monitor()  # closing the monitor first freezes the context
        self._monitor.close(linger=0)
        self._socket.close()
        self._context.term()
