"""The process of one experiment under a router, and the frames that the two exchange over a Unix socket."""

import contextlib
import faulthandler
import selectors
import signal
import socket
import struct
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from enum import IntEnum, auto
from typing import Any

from multiagentrl.common.errors import MultiagentError
from multiagentrl.common.loading import load
from multiagentrl.controller.manager import ExperimentManager
from multiagentrl.controller.server import Server, answer_requests
from multiagentrl.messages.codec import Encoder

_HEADER = struct.Struct("<BQI")  # the kind, the session's key, and the size of the payload
_READ_BYTES = 2**16
_WAIT = struct.pack("ll", 0, 500_000)  # seconds and microseconds, for a request
_ACTIVITY_SECONDS = 0.02  # between reports, while there are requests


class Kind(IntEnum):
    # From the router
    REQUEST = auto()
    DROP = auto()  # the session's adapter has vanished
    STOP = auto()  # the controller is stopping
    EXIT = auto()
    # To the router
    REPLY = auto()
    LAST_REPLY = auto()  # the session has ended
    ACTIVITY = auto()  # what `status` shows
    FAILURE = auto()  # why the process is about to exit


def _whole_frames(received: bytearray) -> Iterator[tuple[int, int, bytes]]:
    """Takes them out of `received`."""
    while len(received) >= _HEADER.size:
        kind, key, size = _HEADER.unpack_from(received)
        if len(received) < (end := _HEADER.size + size):
            return
        payload = bytes(received[_HEADER.size : end])
        del received[:end]
        yield kind, key, payload


class RouterEnd:
    """Never blocks, so a process that is stuck cannot hold up the router."""

    def __init__(
        self,
        connection: socket.socket,
        selector: selectors.BaseSelector,
        on_frame: Callable[[int, int, bytes], None],
    ) -> None:
        self._socket, self._selector, self._on_frame = connection, selector, on_frame
        self._unsent: deque[memoryview] = deque()
        self._received = bytearray()
        self.is_open = True
        connection.setblocking(False)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**21)
        selector.register(connection, selectors.EVENT_READ, self._on_ready)

    def send(self, kind: Kind, key: int = 0, payload: bytes = b"") -> None:
        if not self.is_open:
            return
        parts, sent = (_HEADER.pack(kind, key, len(payload)), payload), 0
        if not self._unsent:
            sent = self._write(parts)
            if sent == _HEADER.size + len(payload):
                return
            self._selector.modify(self._socket, selectors.EVENT_READ | selectors.EVENT_WRITE, self._on_ready)
        self._unsent += map(memoryview, parts)
        self._discard(sent)

    def _write(self, parts: tuple[bytes | memoryview, ...]) -> int:
        try:
            return self._socket.sendmsg(parts)
        except BlockingIOError:
            return 0
        except ConnectionError:  # the process has ended, and the launcher will say how
            return sum(map(len, parts))

    def _discard(self, sent: int) -> None:
        while self._unsent and sent >= len(self._unsent[0]):
            sent -= len(self._unsent.popleft())
        if sent:
            self._unsent[0] = self._unsent[0][sent:]

    def _on_ready(self, events: int) -> None:
        if events & selectors.EVENT_WRITE and self._unsent:
            self._discard(self._write((self._unsent[0],)))
            if not self._unsent:
                self._selector.modify(self._socket, selectors.EVENT_READ, self._on_ready)
        if events & selectors.EVENT_READ:
            self.read()

    def read(self) -> bool:
        """Pass on the frames that have arrived whole. Returns whether there was anything to read."""
        if not self.is_open:
            return False
        try:
            data = self._socket.recv(_READ_BYTES)
        except BlockingIOError:
            return False
        except ConnectionError:
            data = b""
        if not data:
            self.close()
            return False
        self._received += data
        for frame in _whole_frames(self._received):
            self._on_frame(*frame)
        return True

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._unsent.clear()
            self._selector.unregister(self._socket)
            self._socket.close()


class _ProcessEnd:
    """The port of an experiment's process. A route is the key that the router has given a session."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket, self._received = connection, bytearray()
        self._dropped: set[int] = set()
        self.on_frame: Callable[[int], None] = lambda kind: None  # for those that are no request
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, _WAIT)

    def receive(self, busy: bool) -> tuple[int, bytes] | None:
        while (frame := next(_whole_frames(self._received), None)) is None:
            try:
                data = self._socket.recv(_READ_BYTES)
            except BlockingIOError:
                return None
            except ConnectionError:
                data = b""
            if not data:
                self.on_frame(Kind.EXIT)
                return None
            self._received += data
        kind, key, payload = frame
        if (
            kind == Kind.REQUEST
        ):  # the router may have sent one more before it heard that the session had ended
            return None if key in self._dropped else (key, payload)
        self._dropped.add(key)
        self.on_frame(kind)
        return None

    def send(self, route: int, reply: bytes, kind: Kind = Kind.LAST_REPLY) -> None:
        """By default it is the refusal of a request that could not be read."""
        if kind is Kind.LAST_REPLY:
            self._dropped.add(route)
        with contextlib.suppress(ConnectionError):  # the router has gone
            self._socket.sendall(_HEADER.pack(kind, route, len(reply)) + reply)

    def probe(self, route: int) -> bool:
        return route not in self._dropped

    def close(self) -> None:
        pass


class _RoutedServer(Server):
    stop_seconds = 0.0  # the router has waited for the adapters already

    def __init__(self, experiments: ExperimentManager, port: _ProcessEnd, stop: threading.Event) -> None:
        super().__init__(experiments, port, reconnect_seconds=0)
        self._end, self._stop, port.on_frame = port, stop, self._on_frame
        self._encode, self._next_report, self._reported_count = Encoder().encode, 0.0, 0

    def _on_frame(self, kind: int) -> None:
        if kind == Kind.DROP:
            self.sweep()
        elif kind == Kind.STOP:
            self._experiments.ask_to_stop()
        else:
            self._stop.set()

    def sweep(self) -> None:
        super().sweep()
        if self._reported_count:  # it may have failed or been deserted between requests
            self._report_activity()

    def _reply(self, route: Any, reply: bytes, is_last: bool) -> None:
        if len(self._experiments.running) != self._reported_count or time.monotonic() > self._next_report:
            self._report_activity()  # first, so that whoever has the reply sees it in `status`
        self._end.send(route, reply, Kind.LAST_REPLY if is_last else Kind.REPLY)

    def _report_activity(self) -> None:
        self._next_report = time.monotonic() + _ACTIVITY_SECONDS
        self._reported_count = len(self._experiments.running)
        self._end.send(0, self._encode(self._experiments.activity()), Kind.ACTIVITY)


def host_experiment(descriptor: int, make_config: str, arguments: dict[str, Any]) -> None:
    """Until the router says to exit, or has gone. `make_config` is `module:function`."""
    faulthandler.enable()  # so that the log shows where an agent crashed natively
    port, stop = _ProcessEnd(socket.socket(fileno=descriptor)), threading.Event()
    try:
        server = _RoutedServer(ExperimentManager(load(make_config)(**arguments)), port, stop)
        signal.signal(signal.SIGTERM, lambda *_: server.ask_to_stop())
        answer_requests(server, port, stop)
    except BaseException as error:  # a session passes on what is no Exception, such as CancelledError
        trace = "".join(traceback.format_exception(error, limit=-5))
        reason = f"the experiment was ended by {error!r}\n{trace}"
        port.send(
            0,
            (str(error) if isinstance(error, MultiagentError) else reason).encode(errors="replace"),
            Kind.FAILURE,
        )
