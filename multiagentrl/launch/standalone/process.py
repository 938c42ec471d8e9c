"""The router's handle on one worker."""

import contextlib
import itertools
import logging
import math
import selectors
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from multiagentrl.common.errors import AgentError, MultiagentError, ProtocolError, StoppedError
from multiagentrl.common.processes import describe_exit
from multiagentrl.controller.peers import Peer, error_reply
from multiagentrl.launch.standalone.channel import Kind, RouterEnd
from multiagentrl.launch.standalone.fork_server import ForkServer
from multiagentrl.launch.standalone.opening import Opening
from multiagentrl.messages.codec import decode
from multiagentrl.storage.run_folder import RunFolder

log = logging.getLogger("multiagentrl.controller")

SESSION_OVER = ProtocolError("no request can come after the session has ended")
_UPDATE_SECONDS = 60.0  # after its last reply, by when all that it learned has been saved


class RoutedPeer(Peer):
    """An adapter's session. It has an `opening`, then a `process`, and at last an `error`."""

    def __init__(self, name: str, opening: Opening, send: Callable[[Any, bytes], object]) -> None:
        super().__init__(name)
        self._send = send
        self.opening: Opening | None = opening
        self.process: ExperimentProcess | None = None
        self.error: MultiagentError = SESSION_OVER
        self.key = 0  # stands for it in frames

    @property
    def shares_experiment(self) -> bool:
        return self.process is not None and len(self.process.peers) > 1

    def reply(self, reply: bytes) -> None:
        self.record_reply(reply)
        self._send(self.route, reply)

    def end(self, error: MultiagentError) -> None:
        """`error` answers every request that is waiting, and any that comes later."""
        self.opening = self.process = None
        self.error = error
        while self.answered < self.received:
            self.reply(error_reply(self.name, self.answered + 1, error))


class ExperimentProcess:
    def __init__(
        self,
        opening: Opening,
        selector: selectors.BaseSelector,
        save_seconds: float,
        on_last_reply: Callable[[RoutedPeer], None],
        on_exit: Callable[["ExperimentProcess"], None],
    ) -> None:
        """Requests may be forwarded at once. They wait in the channel until `start`."""
        self.name, self._simulator, self._mentioned = opening.name, opening.simulator, opening.mentioned
        self._selector, self._save_seconds = selector, save_seconds
        self._on_last_reply, self._on_exit = on_last_reply, on_exit
        self.peers: dict[int, RoutedPeer] = {}  # by key
        self.successor: ExperimentProcess | None = None  # of the same name; it starts when this has exited
        self.is_exiting = False
        self._keys = itertools.count(1)
        self._activity = b""
        self._failure: MultiagentError | None = None
        self._busy_since: float | None = None  # when it began the request that it is answering
        self._deadline = math.inf  # for its exit
        self._update_until = 0.0
        near_end, self._far_channel = socket.socketpair()
        self._lifeline, self._far_lifeline = socket.socketpair()
        self._channel = RouterEnd(near_end, selector, self._on_frame)
        selector.register(self._lifeline, selectors.EVENT_READ, self._on_lifeline)

    def start(self, fork_server: ForkServer) -> bool:
        """False if the fork server's queue is full for now."""
        try:
            if self._far_lifeline.fileno() >= 0:  # unless it was ended before its turn
                fork_server.fork(self._far_channel, self._far_lifeline, self._mentioned)
        except BlockingIOError:
            return False
        except OSError as error:
            self._failure = MultiagentError(f"the controller could not start a process: {error}")
        self._far_channel.close()
        self._far_lifeline.close()
        return True

    def add(self, peer: RoutedPeer, opening: Opening) -> None:
        peer.opening, peer.process, peer.key = None, self, next(self._keys)
        self._channel.send(Kind.OPEN, peer.key, peer.name.encode())
        for request in opening.requests:
            self._channel.send(Kind.REPLAY, peer.key, request)
        self.peers[peer.key] = peer

    def forward(self, peer: RoutedPeer, request: bytes) -> None:
        self._channel.send(Kind.REQUEST, peer.key, request)
        if self._busy_since is None:
            self._busy_since = time.monotonic()

    def _on_frame(self, kind: int, key: int, payload: bytes) -> None:
        if kind == Kind.ACTIVITY:
            self._activity = payload
        elif kind == Kind.FAILURE:
            self._failure = AgentError(payload.decode())
            self.ask_to_exit()
        else:
            if (peer := self.peers.get(key)) is not None:
                peer.reply(payload)
                if kind != Kind.REPLY:
                    self._on_last_reply(peer)
                    peer.end(SESSION_OVER)
                    self._remove(peer)
            has_more = any(other.answered < other.received for other in self.peers.values())
            now = time.monotonic()
            self._busy_since, self._update_until = now if has_more else None, now + _UPDATE_SECONDS

    def drop(self, peer: RoutedPeer) -> None:
        self._channel.send(Kind.DROP, peer.key)
        self._remove(peer)

    def _remove(self, peer: RoutedPeer) -> None:
        del self.peers[peer.key]
        if not self.peers:
            self.ask_to_exit()

    def ask_to_stop(self) -> None:
        """Each of its adapters is told at its next request, and the process exits when all have been."""
        self._channel.send(Kind.STOP)
        if not self.peers:
            self.ask_to_exit()

    def ask_to_exit(self) -> None:
        """It saves what it has. If that takes over `save_seconds`, it is stuck."""
        if not self.is_exiting:
            self.is_exiting, self._deadline = True, time.monotonic() + self._save_seconds
            self._channel.send(Kind.EXIT)

    def end(self) -> None:
        """Unless it exits within `GRACE_SECONDS`, its supervisor kills it."""
        self.ask_to_exit()
        self._deadline = math.inf
        self._failure = self._failure or StoppedError(
            "the controller has stopped"
            if self._busy_since is None
            else "the experiment was ended while its agents were busy or stuck"
        )
        self._far_lifeline.close()  # in case it has not started
        with contextlib.suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    def sweep(self) -> None:
        if time.monotonic() > self._deadline:
            self.end()
        elif self._busy_since is None and time.monotonic() < self._update_until:
            self._channel.send(Kind.UPDATE)  # so that it saves while its simulator is in a long step

    def _on_lifeline(self, events: int) -> None:
        """It has exited, and its remaining adapters are told why."""
        with self._lifeline:
            self._selector.unregister(self._lifeline)
            code = self._lifeline.recv(16)
        self.is_exiting = True
        while self._channel.read():
            pass
        self._channel.close()
        self._far_channel.close()
        ending = describe_exit(int(code)) if code else "could not be started, or has lost its supervisor"
        error = self._failure or AgentError(f"the experiment's process {ending}")
        if self.peers or code != b"0":
            folders = [experiment["folder"] for experiment in self.activity()]
            log.warning("%s: %s", ", ".join(folders) or self._simulator, error)
            for folder in folders if self._activity else ():
                RunFolder(Path(folder)).record_failure(str(error))
        for peer in self.peers.values():
            if peer.answered < peer.received:  # any other stays open, to be told at its next request
                self._on_last_reply(peer)
            peer.end(error)
        self._on_exit(self)

    def activity(self) -> list[dict[str, Any]]:
        """The worker's last report, and for how long it has been at its present request."""
        if self._activity:
            experiments = decode(self._activity)["experiments"]
        else:  # its agents are still being made
            counts = {"progress": 0.0, "games": 0, "steps": 0}
            folder = self.name or self._simulator
            experiments = [{"folder": folder, "simulator": self._simulator, "phase": "starting", **counts}]
        busy_seconds = 0.0 if self._busy_since is None else time.monotonic() - self._busy_since
        known_here = {"adapters": len(self.peers), "busy_seconds": busy_seconds}
        return [experiment | known_here for experiment in experiments]
