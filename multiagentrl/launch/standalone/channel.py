"""The frames that the router and a worker exchange over a Unix socket."""

import selectors
import socket
import struct
from collections import deque
from collections.abc import Callable, Iterator
from enum import IntEnum, auto

_HEADER = struct.Struct("<BQI")  # the kind, the session's key, and the size of the payload
_READ_BYTES = 2**16


class Kind(IntEnum):
    # To the worker
    OPEN = auto()  # a session begins; the payload is its name
    REPLAY = auto()  # a request that the router has answered already
    REQUEST = auto()
    DROP = auto()  # the session's adapter has vanished
    UPDATE = auto()  # time has passed
    STOP = auto()  # the controller is stopping
    EXIT = auto()
    # To the router
    REPLY = auto()
    LAST_REPLY = auto()  # the session has ended
    ACTIVITY = auto()  # what `status` shows
    FAILURE = auto()  # why the worker is about to exit


class WorkerEnd:
    """Blocks."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection

    def frames(self) -> Iterator[tuple[int, int, bytes]]:
        """Until the router closes its end."""
        with self._socket.makefile("rb", _READ_BYTES) as file:
            while len(header := file.read(_HEADER.size)) == _HEADER.size:
                kind, key, size = _HEADER.unpack(header)
                if len(payload := file.read(size)) == size:
                    yield kind, key, payload

    def send(self, kind: Kind, key: int, payload: bytes) -> None:
        self._socket.sendall(_HEADER.pack(kind, key, len(payload)) + payload)


class RouterEnd:
    """Never blocks, so a worker that is stuck cannot hold up the router."""

    def __init__(
        self,
        connection: socket.socket,
        selector: selectors.BaseSelector,
        on_frame: Callable[[int, int, bytes], None],
    ) -> None:
        self._socket, self._selector, self._on_frame = connection, selector, on_frame
        self._unsent: deque[memoryview] = deque()
        self._received = bytearray()
        self._is_open = True
        connection.setblocking(False)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**21)
        selector.register(connection, selectors.EVENT_READ, self._on_ready)

    def send(self, kind: Kind, key: int = 0, payload: bytes = b"") -> None:
        if not self._is_open:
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
        except ConnectionError:  # the worker has ended, and its supervisor will say how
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
        if not self._is_open:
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
        received = self._received
        received += data
        while len(received) >= _HEADER.size:
            kind, key, size = _HEADER.unpack_from(received)
            if len(received) < (end := _HEADER.size + size):
                break
            payload = bytes(received[_HEADER.size : end])
            del received[:end]
            self._on_frame(kind, key, payload)
        return True

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._unsent.clear()
            self._selector.unregister(self._socket)
            self._socket.close()
