"""A standalone controller's router owns the port, and passes each request to its experiment's process."""

import contextlib
import logging
import resource
import selectors
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgpack

from multiagentrl.common.errors import MultiagentError, ProtocolError, StoppedError
from multiagentrl.common.launcher import GRACE_SECONDS
from multiagentrl.common.processes import launcher_kept
from multiagentrl.controller.manager import Config, ExperimentManager
from multiagentrl.controller.peers import RECONNECT_SECONDS, Peers, error_reply
from multiagentrl.controller.registry import Registry
from multiagentrl.controller.routes import PRELOAD, SESSION_OVER, ExperimentProcess, Opening, RoutedPeer
from multiagentrl.controller.server import answer_requests
from multiagentrl.controller.session import Session
from multiagentrl.messages.codec import Decoder, Encoder
from multiagentrl.messages.envelope import MAX_OUTSTANDING, unseal
from multiagentrl.messages.replies import ActivityMessage
from multiagentrl.transport.listener import Listener, Route
from multiagentrl.transport.sockets import Lookout
from multiagentrl.version import __version__

log = logging.getLogger("multiagentrl.controller")

_SAVE_SECONDS = 12.0  # for an experiment whose adapters have gone, before it counts as stuck
_WAIT_SECONDS = 0.25
_MAX_UNANSWERED = 4 * MAX_OUTSTANDING  # of one session; it bounds what waits for a stuck process
_DESCRIPTORS = 8192  # one for each adapter and two for each experiment; the usual limit is 1,024


class _Openings(ExperimentManager):
    """What a session needs before it has an experiment."""

    def __init__(self, describe: Callable[[], list[Any]]) -> None:
        super().__init__(Config(Path(), Registry()))
        self._describe_all = describe

    def activity(self) -> ActivityMessage:
        return ActivityMessage(__version__, self._describe_all())


class Router:
    """It runs no agent's code, so nothing that an experiment does can hold it up."""

    stop_seconds = 4.0

    def __init__(
        self,
        listener: Listener,
        config: tuple[str, dict[str, Any]],
        max_experiments: int,
        reconnect_seconds: float = RECONNECT_SECONDS,
        save_seconds: float = _SAVE_SECONDS,
    ) -> None:
        """`config` is the `module:function` that makes each process's `Config`, with its arguments."""
        self._listener, self._max_experiments, self._save_seconds = listener, max_experiments, save_seconds
        self._processes: list[ExperimentProcess] = []  # the oldest first
        self._config = config
        self._decode, encoder = Decoder().decode, Encoder()
        self._openings = _Openings(
            lambda: [
                experiment for process in self._processes for experiment in process.activity(listener.probe)
            ],
        )
        self._peers = Peers(
            lambda name: RoutedPeer(name, Opening(Session(self._openings, encoder)), listener.send),
            listener.probe,
            reconnect_seconds,
        )
        _allow_descriptors()
        self._selector = selectors.DefaultSelector()
        listener.register(self._selector)
        self._lookout = Lookout(lambda: self._selector.select(0) or listener.has_request())
        self.send, self.probe = listener.send, listener.probe

    def serve(self, stop: threading.Event) -> None:
        """Until `stop` is set, and every experiment has saved or been killed."""
        with launcher_kept(PRELOAD):
            answer_requests(self, self, stop)

    def receive(self, busy: bool) -> tuple[Route, bytes] | None:
        """While it waits, it passes on what the experiments' processes send."""
        if busy:
            self._lookout.sees_message()  # a reply may be near
        for key, events in self._selector.select(0 if self._listener.has_request() else _WAIT_SECONDS):
            key.data(events)
        return self._listener.receive(True) if self._listener.has_request() else None

    @property
    def is_idle(self) -> bool:
        return not self._processes

    def ask_to_stop(self) -> None:
        log.info("stopping")
        self._openings.ask_to_stop()
        for process in self._processes:
            process.ask_to_stop()

    def close(self) -> None:
        for process in self._processes:
            process.end()
        deadline = time.monotonic() + GRACE_SECONDS + 1
        while self._processes and time.monotonic() < deadline:
            self.receive(busy=False)
        self._processes.clear()

    def handle(self, route: Route, request: bytes) -> None:
        name, number = "", 0
        messages: list[Any] = []
        try:
            address = _read_address(request)
            peer = address and self._peers.open.get(address[0])
            if address and peer and peer.process:
                name, number = address
            else:
                name, number, messages = unseal(self._decode(request))
                peer = self._peers.find(name, number)
            if number > peer.received >= peer.answered + _MAX_UNANSWERED:
                raise ProtocolError(f"a session may have {MAX_OUTSTANDING} requests outstanding")
        except ProtocolError as error:
            self._listener.send(route, error_reply(name, number, error))
            return
        peer.route = route
        if number != peer.received + 1:
            if (reply := peer.earlier_reply(number)) is not None:
                self._listener.send(route, reply)
            return
        peer.received = number
        if peer.opening is not None:
            self._open(peer, peer.opening, request, messages)
        if peer.process is not None:
            peer.process.forward(peer, request)
        elif peer.opening is None:
            peer.end(peer.error)
            self._peers.close(peer)

    def _open(self, peer: RoutedPeer, opening: Opening, request: bytes, messages: list[Any]) -> None:
        try:
            replies = opening.answer(request, messages)
            if replies is None:
                self._assign(peer, opening)
                return
        except MultiagentError as error:
            log.warning("refused an adapter: %s", error)
            peer.end(error.with_traceback(None))
            return
        peer.reply(peer.seal(peer.received, replies))
        if opening.has_ended:
            peer.end(SESSION_OVER)

    def _assign(self, peer: RoutedPeer, opening: Opening) -> None:
        """To the process of the experiment that has this name, or else to a new one."""
        if self._openings.is_stopping:
            raise StoppedError("the controller is shutting down")
        named = (process for process in reversed(self._processes) if process.name == opening.name)
        earlier = next(named, None) if opening.name else None
        if earlier is not None:
            # This adapter may be one that died, started again.
            self._drop(self._peers.take_if_all_gone(list(earlier.peers.values())))
            if not earlier.is_exiting:
                earlier.add(peer, opening)
                return
        if sum(not process.is_exiting for process in self._processes) >= self._max_experiments:
            raise MultiagentError(
                f"the controller has reached its limit of {self._max_experiments} experiments at once. "
                "Try again when one has ended, or start it with a higher --max-experiments"
            )
        try:
            process = ExperimentProcess(
                opening, self._config, self._selector, self._save_seconds, self._peers.close, self._on_exit
            )
        except OSError as error:
            raise MultiagentError(f"the controller could not start a process: {error}") from None
        self._processes.append(process)
        process.add(peer, opening)
        if earlier is None:
            process.start()
        else:  # which may still be saving into the same folder
            earlier.successor = process

    def _on_exit(self, process: ExperimentProcess) -> None:
        self._processes.remove(process)
        if process.successor is not None:
            process.successor.start()

    def _drop(self, peers: list[RoutedPeer]) -> None:
        for peer in peers:
            if peer.process is not None:
                peer.process.drop(peer)

    def sweep(self) -> None:
        self._drop(self._peers.take_vanished(at_once=self._openings.is_stopping))
        for process in list(self._processes):
            process.sweep()


def _read_address(request: bytes) -> tuple[str, int] | None:
    """An envelope's session and id, found without decoding its messages. None if that fails."""
    for data in (request[:128], request):  # they come first, unless a client sorts its keys
        with contextlib.suppress(Exception):  # msgpack raises many kinds
            unpacker = msgpack.Unpacker(max_buffer_size=len(data), max_array_len=0, max_map_len=0)
            unpacker.feed(data)
            name = number = None
            for _ in range(min(unpacker.read_map_header(), 16)):
                key = unpacker.unpack()
                if key == "session":
                    name = unpacker.unpack()
                elif key == "id":
                    number = unpacker.unpack()
                else:
                    unpacker.skip()
                if type(name) is str and type(number) is int:
                    return name, number
    return None


def _allow_descriptors() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _DESCRIPTORS)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
