"""The one request loop, and the server that answers adapters from its own process."""

import threading
import time
from collections.abc import Callable
from typing import Any, Protocol

from multiagentrl.common.errors import ProtocolError
from multiagentrl.controller.experiment import Experiment
from multiagentrl.controller.manager import Config, ExperimentManager
from multiagentrl.controller.peers import RECONNECT_SECONDS, Peer, Peers, error_reply
from multiagentrl.controller.session import Session
from multiagentrl.messages.codec import Decoder, Encoder
from multiagentrl.messages.envelope import unseal
from multiagentrl.messages.order import Stage

_SWEEP_SECONDS = 0.5


class Port(Protocol):
    """Where requests come from: a `Listener`, or for an experiment's process the router."""

    def receive(self, busy: bool) -> tuple[Any, bytes] | None:
        """A route and a request, or None after a short wait. `busy` says that one is expected at once."""

    def send(self, route: Any, reply: bytes) -> object: ...

    def probe(self, route: Any) -> bool:
        """Whether the route still leads to an adapter."""

    def close(self) -> None: ...


class Answerer(Protocol):
    stop_seconds: float  # after a stop, how long adapters have to hear of it

    @property
    def is_idle(self) -> bool: ...

    def handle(self, route: Any, request: bytes) -> None: ...

    def sweep(self) -> None: ...

    def ask_to_stop(self) -> None: ...

    def close(self) -> None: ...


def answer_requests(answerer: Answerer, port: Port, stop: threading.Event) -> None:
    """Until `stop` is set."""
    deadline = None
    next_sweep, busy = 0.0, False
    try:
        while True:
            received = port.receive(busy)
            if busy := received is not None:
                answerer.handle(*received)
            now = time.monotonic()
            if deadline is None and stop.is_set():
                answerer.ask_to_stop()
                deadline, next_sweep = now + answerer.stop_seconds, now
            if now >= next_sweep:
                answerer.sweep()
                next_sweep = now + _SWEEP_SECONDS
            if deadline is not None and (now >= deadline or answerer.is_idle):
                return
    finally:
        try:
            answerer.close()
        finally:
            port.close()


class _LocalPeer(Peer):
    def __init__(self, name: str, session: Session) -> None:
        super().__init__(name)
        self.session = session

    @property
    def shares_experiment(self) -> bool:
        experiment = self.session.experiment
        return experiment is not None and len(experiment.dealer.deals) > 1


class Server:
    stop_seconds = 1.5  # well within the time after which a child process is killed

    def __init__(
        self,
        experiments: ExperimentManager,
        port: Port,
        reconnect_seconds: float = RECONNECT_SECONDS,
        new_session: Callable[[ExperimentManager, Encoder], Session] = Session,
    ) -> None:
        self._experiments, experiments.free_if_deserted = experiments, self._free_if_deserted
        self._port, self._decode, encoder = port, Decoder().decode, Encoder()
        self._peers = Peers(
            lambda name: _LocalPeer(name, new_session(experiments, encoder)), port.probe, reconnect_seconds
        )

    @property
    def is_idle(self) -> bool:
        return not self._experiments.running

    def handle(self, route: Any, request: bytes) -> None:
        name, number = "", 0
        try:
            name, number, messages = unseal(self._decode(request))
            peer = self._peers.find(name, number)
        except ProtocolError as error:
            self._port.send(route, error_reply(name, number, error))
            return
        session, peer.route = peer.session, route
        if number != peer.received + 1:
            if (reply := peer.earlier_reply(number)) is not None:
                self._port.send(route, reply)
            return
        peer.received = number
        peer.record_reply(reply := peer.seal(number, session.encode(session.answer(messages))))
        self._reply(route, reply, is_last=session.stage is Stage.CLOSED)
        if session.stage is Stage.CLOSED:
            self._peers.close(peer)
        session.after_reply()

    def _reply(self, route: Any, reply: bytes, is_last: bool) -> None:
        self._port.send(route, reply)

    def _free_if_deserted(self, experiment: Experiment) -> None:
        own = [peer for peer in self._peers.open.values() if peer.session.experiment is experiment]
        for peer in self._peers.take_if_all_gone(own):
            peer.session.close()

    def sweep(self) -> None:
        """Save and free what vanished adapters have left."""
        for peer in self._peers.take_vanished(at_once=self._experiments.is_stopping):
            peer.session.close(has_vanished=True)
        self._experiments.update()

    def ask_to_stop(self) -> None:
        self._experiments.ask_to_stop()

    def close(self) -> None:
        while self._peers.open:
            self._peers.open.popitem()[1].session.close()


def serve(
    config: Config, port: Port, stop: threading.Event, reconnect_seconds: float = RECONNECT_SECONDS
) -> None:
    answer_requests(Server(ExperimentManager(config), port, reconnect_seconds), port, stop)
