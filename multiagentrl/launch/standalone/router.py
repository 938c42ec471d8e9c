"""The process that owns the port. It passes each request to the process of its experiment."""

import contextlib
import logging
import resource
import selectors
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import msgpack

from multiagentrl import __version__
from multiagentrl.common.errors import MultiagentError, ProtocolError, StoppedError
from multiagentrl.controller.manager import Config, ExperimentManager
from multiagentrl.controller.peers import RECONNECT_SECONDS, Peers, error_reply
from multiagentrl.controller.session import Session
from multiagentrl.launch.child_main import GRACE_SECONDS
from multiagentrl.launch.hosting import controller_config
from multiagentrl.launch.standalone.fork_server import ForkServer
from multiagentrl.launch.standalone.opening import Opening
from multiagentrl.launch.standalone.process import SESSION_OVER, ExperimentProcess, RoutedPeer
from multiagentrl.messages.codec import Decoder, Encoder
from multiagentrl.messages.envelope import MAX_OUTSTANDING, unseal
from multiagentrl.messages.replies import ActivityMessage
from multiagentrl.transport.listener import Listener, Route
from multiagentrl.transport.sockets import Lookout

log = logging.getLogger("multiagentrl.controller")

_SAVE_SECONDS = 12.0  # for an experiment whose adapters have gone, before it counts as stuck
_STOP_SECONDS = 4.0  # after a stop, for adapters to hear of it
_SWEEP_SECONDS = 0.5
_MAX_UNANSWERED = 4 * MAX_OUTSTANDING  # of one session; it bounds what waits for a stuck worker
_DESCRIPTORS = 8192  # one for each adapter and two for each experiment; the usual limit is 1,024


class _Openings(ExperimentManager):
    """What a session needs before it has an experiment."""

    def __init__(self, config: Config, describe: Callable[[], list[Any]]) -> None:
        super().__init__(config)
        self._describe_all = describe

    def activity(self) -> ActivityMessage:
        return ActivityMessage(__version__, self._describe_all())


class Router:
    def __init__(
        self,
        listener: Listener,
        config: dict[str, Any],
        max_experiments: int,
        reconnect_seconds: float = RECONNECT_SECONDS,
        save_seconds: float = _SAVE_SECONDS,
    ) -> None:
        """`config` has the arguments of `controller_config`. Raises if its agents cannot be imported."""
        self._listener, self._max_experiments, self._save_seconds = listener, max_experiments, save_seconds
        self._processes: list[ExperimentProcess] = []  # the oldest first
        self._unstarted: deque[ExperimentProcess] = deque()
        self._decode, encoder = Decoder().decode, Encoder()
        self._openings = _Openings(
            controller_config(config["out"], sources=[]),
            lambda: [experiment for process in self._processes for experiment in process.activity()],
        )
        self._peers = Peers(
            lambda name: RoutedPeer(name, Opening(Session(self._openings, encoder)), listener.send),
            listener.probe,
            reconnect_seconds,
        )
        _allow_descriptors()
        self._fork_server = ForkServer(config)
        self._selector = selectors.DefaultSelector()
        listener.register(self._selector)

    def serve(self, stop: threading.Event) -> None:
        """Until `stop` is set, and every experiment has saved or been killed."""
        try:
            self._serve_while(lambda: not stop.is_set())
            log.info("stopping")
            self._openings.ask_to_stop()
            for process in self._processes:
                process.ask_to_stop()
            self._serve_until_all_exit(_STOP_SECONDS)
        finally:
            for process in self._processes:
                process.end()
            self._serve_until_all_exit(GRACE_SECONDS + 1)
            self._fork_server.close()
            self._selector.close()

    def _serve_until_all_exit(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        self._serve_while(lambda: bool(self._processes) and time.monotonic() < deadline)

    def _serve_while(self, condition: Callable[[], bool]) -> None:
        listener, select, next_sweep = self._listener, self._selector.select, 0.0
        lookout = Lookout(lambda: select(0) or listener.has_request())
        while condition():
            if (now := time.monotonic()) >= next_sweep:
                self._sweep()
                next_sweep = now + _SWEEP_SECONDS
            has_request = listener.has_request()
            if has_request and (received := listener.receive(True)) is not None:
                self._handle(*received)
                lookout.sees_message()  # the worker's reply may be near
            for key, events in select(0 if has_request else next_sweep - now):
                key.data(events)

    def _handle(self, route: Route, request: bytes) -> None:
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
                self._process_for(opening).add(peer, opening)
                return
        except MultiagentError as error:
            log.warning("refused an adapter: %s", error)
            peer.end(error.with_traceback(None))
            return
        peer.reply(peer.seal(peer.received, replies))
        if opening.has_ended:
            peer.end(SESSION_OVER)

    def _process_for(self, opening: Opening) -> ExperimentProcess:
        """The process of the experiment that has this name, or else a new one."""
        if self._openings.is_stopping:
            raise StoppedError("the controller is shutting down")
        named = (process for process in reversed(self._processes) if process.name == opening.name)
        earlier = next(named, None) if opening.name else None
        if earlier is not None:
            # This adapter may be one that died, started again.
            self._drop(self._peers.take_if_all_gone(list(earlier.peers.values())))
            if not earlier.is_exiting:
                return earlier
        if sum(not process.is_exiting for process in self._processes) >= self._max_experiments:
            raise MultiagentError(
                f"the controller has reached its limit of {self._max_experiments} experiments at once. "
                "Try again when one has ended, or start it with a higher --max-experiments"
            )
        try:
            process = ExperimentProcess(
                opening, self._selector, self._save_seconds, self._peers.close, self._on_exit
            )
        except OSError as error:
            raise MultiagentError(f"the controller could not start a process: {error}") from None
        self._processes.append(process)
        if earlier is None:
            self._start(process)
        else:  # which may still be saving into the same folder
            earlier.successor = process
        return process

    def _on_exit(self, process: ExperimentProcess) -> None:
        self._processes.remove(process)
        if process.successor is not None:
            self._start(process.successor)

    def _start(self, *processes: ExperimentProcess) -> None:
        """Start these, after any that the fork server has had no room for."""
        self._unstarted += processes
        while self._unstarted and self._unstarted[0].start(self._fork_server):
            self._unstarted.popleft()

    def _drop(self, peers: list[RoutedPeer]) -> None:
        for peer in peers:
            if peer.process is not None:
                peer.process.drop(peer)

    def _sweep(self) -> None:
        self._start()
        self._drop(self._peers.take_vanished(at_once=self._openings.is_stopping))
        for process in self._processes:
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
