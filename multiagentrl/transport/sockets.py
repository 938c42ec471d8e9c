"""What the sockets of both sides have in common."""

import ipaddress
import math
import os
import time
from collections.abc import Callable
from urllib.parse import urlsplit

import zmq

from multiagentrl.common import limits
from multiagentrl.common.errors import UsageError
from multiagentrl.common.processes import usable_cores

POLL_SLICE_MS = 250  # Windows delays Ctrl-C until a poll returns
_SPIN_SECONDS = 500e-6
_LONGEST_REST = 256
_EVENTS, _READABLE = int(zmq.EVENTS), int(zmq.POLLIN)
_get = zmq.backend.Socket.get  # skips a wrapper that makes an enum
_yield_core = getattr(os, "sched_yield", lambda: time.sleep(0))

Socket = zmq.Socket[bytes]


def open_socket(context: zmq.Context[Socket], kind: int) -> Socket:
    socket = context.socket(kind)
    socket.linger = 0  # otherwise an unsent message makes closing hang
    socket.maxmsgsize = limits.MESSAGE_BYTES
    return socket


def has_message(socket: Socket) -> bool:
    return bool(_get(socket, _EVENTS) & _READABLE)  # type: ignore[operator]


class Lookout:
    """Watches for a message for a moment, since waking from a poll costs more than a quick peer's answer.

    Watching in vain, for a slow peer or on a busy machine, makes it rest for ever more waits.
    """

    def __init__(self, has_come: Callable[[], object]) -> None:
        self._has_come = has_come
        self._rest = 0 if usable_cores() > 1 else math.inf  # the peer may need the only core
        self._next_rest = 0

    def sees_message(self) -> bool:
        if self._rest:
            self._rest -= 1
            return False
        deadline = time.perf_counter() + _SPIN_SECONDS
        while not self._has_come():
            _yield_core()
            if time.perf_counter() > deadline:
                self._rest = self._next_rest // 8
                self._next_rest = min(2 * self._next_rest + 8, 8 * _LONGEST_REST)
                return False
        self._next_rest -= (self._next_rest + 15) // 16
        return True


def parse_endpoint(endpoint: str) -> tuple[str, str]:
    """The host and port of `tcp://HOST:PORT`; the scheme may be left out."""
    scheme, _, address = endpoint.strip().rpartition("://")
    host, _, port = address.rpartition(":")
    if scheme not in ("", "tcp") or not host or not (port == "*" or (port.isdecimal() and int(port) < 2**16)):
        raise UsageError(f"an endpoint looks like tcp://127.0.0.1:5555, not {endpoint!r}")
    return "127.0.0.1" if host.lower() == "localhost" else host, port


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(urlsplit(f"//{host}").hostname or "").is_loopback
    except ValueError:
        return False
