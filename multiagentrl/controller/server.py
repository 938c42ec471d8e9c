"""Serves adapters from one process, as the private controller of a run does."""

import threading
import time
from collections.abc import Callable
from typing import Any

from multiagentrl.common.errors import ProtocolError
from multiagentrl.controller.experiment import Experiment
from multiagentrl.controller.manager import Config, ExperimentManager
from multiagentrl.controller.peers import RECONNECT_SECONDS, Peer, Peers, Probe, error_reply
from multiagentrl.controller.session import Session
from multiagentrl.messages.codec import Decoder, Encoder
from multiagentrl.messages.envelope import unseal
from multiagentrl.messages.order import Stage
from multiagentrl.transport.listener import Listener

# After a stop, how long adapters have to hear of it before their experiments are saved without them.
# It is well within the time after which a child process is killed.
_STOP_SECONDS = 1.5
_SWEEP_SECONDS = 1.0


class _LocalPeer(Peer):
    def __init__(self, name: str, session: Session) -> None:
        super().__init__(name)
        self.session = session

    @property
    def shares_experiment(self) -> bool:
        experiment = self.session.experiment
        return experiment is not None and len(experiment.dealer.deals) > 1


class Server:
    """Request bytes in, and reply bytes out."""

    def __init__(
        self,
        experiments: ExperimentManager,
        probe: Probe,
        reconnect_seconds: float,
        new_session: Callable[[ExperimentManager, Encoder], Session] = Session,
    ) -> None:
        self.experiments, experiments.free_if_deserted = experiments, self._free_if_deserted
        self.last_session: Session | None = None  # that was answered
        self._decode, encoder = Decoder().decode, Encoder()
        self._peers = Peers(
            lambda name: _LocalPeer(name, new_session(experiments, encoder)), probe, reconnect_seconds
        )

    def handle(self, request: bytes, route: Any) -> bytes | None:
        self.last_session = None
        name, number = "", 0
        try:
            name, number, messages = unseal(self._decode(request))
            peer = self._peers.find(name, number)
        except ProtocolError as error:
            return error_reply(name, number, error)
        session, peer.route = peer.session, route
        if number != peer.received + 1:
            return peer.earlier_reply(number)
        peer.received, self.last_session = number, session
        reply = peer.seal(number, session.encode(session.answer(messages)))
        peer.record_reply(reply)
        if session.stage is Stage.CLOSED:
            self._peers.close(peer)
        return reply

    def _free_if_deserted(self, experiment: Experiment) -> None:
        own = [peer for peer in self._peers.open.values() if peer.session.experiment is experiment]
        for peer in self._peers.take_if_all_gone(own):
            peer.session.close()

    def sweep(self) -> None:
        """Save and free what vanished adapters have left."""
        for peer in self._peers.take_vanished(at_once=self.experiments.is_stopping):
            peer.session.close()
        self.experiments.update()

    def close(self) -> None:
        while self._peers.open:
            self._peers.open.popitem()[1].session.close()


def serve(
    config: Config, listener: Listener, stop: threading.Event, reconnect_seconds: float = RECONNECT_SECONDS
) -> None:
    answer_requests(Server(ExperimentManager(config), listener.probe, reconnect_seconds), listener, stop)


def answer_requests(server: Server, listener: Listener, stop: threading.Event) -> None:
    """Until `stop` is set."""
    deadline = None
    next_sweep, busy = 0.0, False
    try:
        while True:
            received = listener.receive(busy)
            if busy := received is not None:
                route, request = received
                if (reply := server.handle(request, route)) is not None:
                    listener.send(route, reply)
                if server.last_session is not None:
                    server.last_session.after_reply()
            now = time.monotonic()
            if deadline is None and stop.is_set():
                server.experiments.ask_to_stop()
                deadline, next_sweep = now + _STOP_SECONDS, now
            if now >= next_sweep:
                server.sweep()
                next_sweep = now + _SWEEP_SECONDS
            if deadline is not None and (now > deadline or not server.experiments.running):
                return
    finally:
        server.close()
        listener.close()
