"""The controller of many adapters: request bytes in, each applied exactly once, and reply bytes out."""

import logging
import time
from collections.abc import Callable
from typing import Any

from multiagentrl.common import limits
from multiagentrl.common.errors import ProtocolError
from multiagentrl.controller.experiment import Config, Experiment
from multiagentrl.controller.experiments import Experiments
from multiagentrl.controller.session import Session
from multiagentrl.messages.codec import Decoder, Encoder
from multiagentrl.messages.envelope import MAX_OUTSTANDING, Sealer, unseal
from multiagentrl.messages.order import Stage
from multiagentrl.messages.replies import ErrorMessage
from multiagentrl.messages.schema import write_message

log = logging.getLogger("multiagentrl.controller")

_HOLD_UP_SECONDS = 300.0  # how long a silent adapter may keep the others of its experiment waiting
_LAST_REPLY_SECONDS = 60.0
_QUIET_SECONDS = 2.0  # after which an adapter's connection is checked


class _Peer:
    def __init__(self, name: str, session: Session) -> None:
        self.session, self.seal = session, Sealer(name).seal
        self.last_replies = [b""] * MAX_OUTSTANDING
        self.route: Any = None
        self.last_heard = time.monotonic()
        self.missing_since: float | None = None


class Controller:
    def __init__(self, config: Config, probe: Callable[[Any, bytes], bool], return_seconds: float) -> None:
        """`probe` sends an empty reply along a route, and says whether anyone is still there."""
        self.experiments = Experiments(config, self._free_if_deserted)
        self._probe, self._return_seconds = probe, return_seconds
        self._decode, self._encoder = Decoder().decode, Encoder()
        self._peers: dict[str, _Peer] = {}
        self._closed: dict[str, _Peer] = {}  # kept a while, in case their last reply was lost

    def handle(self, request: bytes, route: Any) -> bytes | None:
        """The reply. A request that overtook a lost one gets none, since both will be sent again."""
        name, number = "", 0
        try:
            name, number, messages = unseal(self._decode(request))
            peer = self._peers.get(name) or self._closed.get(name) or self._open(name, number)
        except ProtocolError as error:
            refusal = write_message(ErrorMessage(error.code, str(error)))
            return Sealer(name).seal(number, [self._encoder.encode(refusal)])
        session, peer.route = peer.session, route
        if number != session.requests_answered + 1:
            is_repeat = (
                max(0, session.requests_answered - MAX_OUTSTANDING) < number <= session.requests_answered
            )
            return peer.last_replies[number % MAX_OUTSTANDING] if is_repeat else None
        reply = peer.seal(number, session.encode(session.answer(messages)))
        peer.last_replies[number % MAX_OUTSTANDING], peer.last_heard = reply, time.monotonic()
        if session.stage is Stage.CLOSED and name in self._peers:
            self._closed[name] = self._peers.pop(name)
            if len(self._closed) > limits.ADAPTERS:
                del self._closed[next(iter(self._closed))]
        return reply

    def _open(self, name: str, number: int) -> _Peer:
        if number != 1:
            raise ProtocolError(
                "this session is unknown: a first request has id 1, and a later one fails if the controller "
                "has restarted or had given the adapter up. Start again; a named experiment goes on from "
                "its checkpoint"
            )
        if len(self._peers) >= limits.ADAPTERS:
            raise ProtocolError(f"the controller has reached its limit of {limits.ADAPTERS} adapters")
        peer = self._peers[name] = _Peer(name, Session(self.experiments, self._encoder))
        return peer

    def _is_connected(self, peer: _Peer) -> bool:
        return self._probe(peer.route, peer.seal(0, []))

    def _give_up(self, name: str) -> None:
        log.warning("an adapter has vanished")
        self._peers.pop(name).session.close()

    def _free_if_deserted(self, experiment: Experiment) -> None:
        own = {name: peer for name, peer in self._peers.items() if peer.session.experiment is experiment}
        if not any(map(self._is_connected, own.values())):
            for name in own:
                self._give_up(name)

    def tidy(self) -> None:
        """Save and free what vanished adapters left."""
        now, is_stopping = time.monotonic(), self.experiments.is_stopping
        for name, peer in list(self._peers.items()):
            is_quiet = is_stopping or now - peer.last_heard > min(_QUIET_SECONDS, self._return_seconds)
            experiment = peer.session.experiment
            is_shared = experiment is not None and len(experiment.hands) > 1
            is_frozen = is_shared and now - peer.last_heard > _HOLD_UP_SECONDS
            if not is_frozen and (not is_quiet or self._is_connected(peer)):
                peer.missing_since = None
                continue
            peer.missing_since = peer.missing_since or now
            if is_stopping or now - peer.missing_since >= self._return_seconds:
                self._give_up(name)
        oldest = now - _LAST_REPLY_SECONDS
        self._closed = {name: peer for name, peer in self._closed.items() if peer.last_heard > oldest}
        self.experiments.forget_finished()

    def close(self) -> None:
        while self._peers:
            self._peers.popitem()[1].session.close()
