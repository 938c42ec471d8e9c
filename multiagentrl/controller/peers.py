"""A controller's adapters: each request is applied exactly once, and a vanished adapter is noticed."""

import logging
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from multiagentrl.common import limits
from multiagentrl.common.errors import MultiagentError, ProtocolError
from multiagentrl.messages.codec import Encoder
from multiagentrl.messages.envelope import MAX_OUTSTANDING, Sealer
from multiagentrl.messages.replies import SESSION_UNKNOWN, ErrorMessage

log = logging.getLogger("multiagentrl.controller")

RECONNECT_SECONDS = 20.0  # for a disconnected adapter to come back
_HOLD_UP_SECONDS = 300.0  # how long a silent adapter may keep the others of its experiment waiting
_LAST_REPLY_SECONDS = 60.0  # how long a closed session is kept, in case its last reply was lost

Probe = Callable[[Any], bool]  # whether a route still leads to a connected adapter


class Peer:
    """The delivery state of one adapter's session. Its requests are numbered from 1."""

    def __init__(self, name: str) -> None:
        self.name, self.seal = name, Sealer(name).seal
        self.route: Any = None  # changes when the adapter reconnects
        self.received = self.answered = 0
        self.last_active = time.monotonic()
        self.missing_since: float | None = None
        self._last_replies = [b""] * MAX_OUTSTANDING

    @property
    def shares_experiment(self) -> bool:
        raise NotImplementedError

    def record_reply(self, reply: bytes) -> None:
        self.answered += 1
        self._last_replies[self.answered % MAX_OUTSTANDING], self.last_active = reply, time.monotonic()

    def earlier_reply(self, number: int) -> bytes | None:
        """The reply to a request that has come again.

        There is none for a request that is still being answered. Nor is there for one that overtook a
        lost request, since the adapter will send both again.
        """
        is_kept = max(0, self.answered - MAX_OUTSTANDING) < number <= self.answered
        return self._last_replies[number % MAX_OUTSTANDING] if is_kept else None


P = TypeVar("P", bound=Peer)


class Peers(Generic[P]):
    def __init__(self, new_peer: Callable[[str], P], probe: Probe, reconnect_seconds: float) -> None:
        self._new_peer, self._probe, self._reconnect_seconds = new_peer, probe, reconnect_seconds
        self.open: dict[str, P] = {}  # by the session's name
        self._closed: dict[str, P] = {}

    def find(self, name: str, number: int) -> P:
        """The peer that has sent request `number`. A first request makes a new one."""
        if peer := self.open.get(name) or self._closed.get(name):
            return peer
        if number != 1:
            raise ProtocolError(
                f"{SESSION_UNKNOWN}: a first request has id 1, and a later one fails if the controller "
                "has restarted or had given the adapter up. Start again; a named experiment goes on from "
                "its checkpoint"
            )
        if len(self.open) >= limits.ADAPTERS:
            raise ProtocolError(f"the controller has reached its limit of {limits.ADAPTERS} adapters")
        peer = self.open[name] = self._new_peer(name)
        return peer

    def close(self, peer: P) -> None:
        if self.open.get(peer.name) is peer:
            self._closed[peer.name] = self.open.pop(peer.name)
            if len(self._closed) > limits.ADAPTERS:
                del self._closed[next(iter(self._closed))]

    def take_if_all_gone(self, peers: list[P]) -> list[P]:
        """If none of these is connected, forget them at once and return them."""
        return [] if any(self._probe(peer.route) for peer in peers) else self._forget(peers)

    def take_vanished(self, at_once: bool) -> list[P]:
        """Forget and return the peers that have been gone too long, or with `at_once` all that are gone."""
        now, vanished = time.monotonic(), []
        for peer in self.open.values():
            is_frozen = now - peer.last_active > _HOLD_UP_SECONDS and peer.received == peer.answered
            if (is_frozen and peer.shares_experiment) or not self._probe(peer.route):
                peer.missing_since = peer.missing_since or now
                if at_once or now - peer.missing_since >= self._reconnect_seconds:
                    vanished.append(peer)
            else:
                peer.missing_since = None
        oldest = now - _LAST_REPLY_SECONDS
        self._closed = {name: peer for name, peer in self._closed.items() if peer.last_active > oldest}
        return self._forget(vanished)

    def _forget(self, peers: list[P]) -> list[P]:
        for peer in peers:
            log.warning("an adapter has vanished")
            del self.open[peer.name]
        return peers


def error_reply(name: str, number: int, error: MultiagentError) -> bytes:
    return Sealer(name).seal(number, [Encoder().encode(ErrorMessage.of(error))])
