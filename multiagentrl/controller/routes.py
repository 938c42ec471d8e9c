"""What a router holds for each session and for each experiment's process."""

import itertools
import logging
import math
import selectors
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from multiagentrl import catalog
from multiagentrl.common import limits
from multiagentrl.common.errors import AgentError, MultiagentError, ProtocolError, StoppedError
from multiagentrl.common.processes import Ending, Process, owned_socket_pair
from multiagentrl.controller import experiment_process
from multiagentrl.controller.experiment_process import Kind, RouterEnd
from multiagentrl.controller.peers import Peer, Probe, error_reply
from multiagentrl.controller.session import Session
from multiagentrl.messages.codec import decode
from multiagentrl.messages.order import Stage
from multiagentrl.storage.run_folder import RunFolder

log = logging.getLogger("multiagentrl.controller")

SESSION_OVER = ProtocolError("no request can come after the session has ended")
# What nearly every experiment would otherwise import for itself.
PRELOAD = (experiment_process.__name__, "multiagentrl.core", "multiagentrl.report", "filelock", "numpy.ma")


class Opening:
    """A session's requests before its first NextGames, which the router answers itself.

    Until then no agent is made, so `status`, a malformed opening and an idle session cost no process.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self.requests: list[bytes] = []  # for its process to go through again
        self._size = 0
        self.name = ""  # the experiment's, if it has one
        self.simulator = "experiment"
        self.mentioned: set[str] = set()  # the game and the agents

    @property
    def has_ended(self) -> bool:
        return self._session.stage is Stage.CLOSED

    def answer(self, request: bytes, messages: list[Any]) -> list[bytes] | None:
        """The reply's messages, or None if the request needs a process: for games, or for a policy."""
        kinds = [fields.get("type") if type(fields) is dict else None for fields in messages]
        asks = (at for at, kind in enumerate(kinds) if type(kind) is str and kind in ("NextGames", "Policy"))
        first_ask = next(asks, None)
        declarations = messages[:first_ask]
        replies = self._session.encode(self._session.answer(declarations))
        if self.has_ended:
            return replies
        for kind, fields in zip(kinds, declarations, strict=False):  # the session has checked them all
            self._note(kind, fields)
        if first_ask is not None:
            return None
        self.requests.append(request)
        self._size += len(request)
        if self._size > limits.MESSAGE_BYTES:
            raise ProtocolError(
                f"the requests before NextGames are over {limits.MESSAGE_BYTES:,} bytes in all"
            )
        return replies

    def _note(self, kind: Any, fields: dict[str, Any]) -> None:
        agents = [fields.get("agent_class")]
        if kind == "Open":
            self.name = str(fields.get("name") or "")
            self.simulator = str(fields.get("simulator", self.simulator))
            self.mentioned.add(str(fields.get("game")))
            agents = list((fields.get("agents") or {}).values())
        self.mentioned |= {agent.partition(":")[0] for agent in agents if isinstance(agent, str)}


class RoutedPeer(Peer):
    """An adapter's session. It has an `opening`, then a `process`, and at last an `error`."""

    def __init__(self, name: str, opening: Opening, send: Callable[[Any, bytes], object]) -> None:
        super().__init__(name)
        self._send = send
        self.opening: Opening | None = opening
        self.process: ExperimentProcess | None = None
        self.error: MultiagentError = SESSION_OVER
        self.key = 0  # stands for it in frames
        self.repeats = 0  # replies to come, to requests that the router has answered itself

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
        config: tuple[str, dict[str, Any]],
        selector: selectors.BaseSelector,
        save_seconds: float,
        on_last_reply: Callable[[RoutedPeer], None],
        on_exit: Callable[["ExperimentProcess"], None],
    ) -> None:
        """Requests may be forwarded at once. They wait in the channel until `start`."""
        self.name, self._simulator, self._mentioned = opening.name, opening.simulator, opening.mentioned
        self._config, self._selector, self._save_seconds = config, selector, save_seconds
        self._on_last_reply, self._on_exit = on_last_reply, on_exit
        self.peers: dict[int, RoutedPeer] = {}  # by key
        self.successor: ExperimentProcess | None = None  # of the same name; it starts when this has exited
        self.is_exiting = self._has_lost_launcher = False
        self._keys = itertools.count(1)
        self._activity = b""
        self._failure: MultiagentError | None = None
        self._busy_since: float | None = None  # when it began the request that it is answering
        self._deadline = math.inf  # for its exit
        self._process: Process | None = None
        near_end, self._far_end = owned_socket_pair()
        self._channel = RouterEnd(near_end, selector, self._on_frame)

    def start(self) -> None:
        """Processes share numba and PyTorch, if a built-in game or agent needs them."""
        if self._failure is not None:  # it was ended before its turn
            return self._conclude(None)
        preload = [
            *PRELOAD,
            *(module for name in sorted(self._mentioned) for module in catalog.modules_of(name)),
        ]
        function, end = f"{experiment_process.__name__}:host_experiment", self._far_end.fileno()
        try:
            self._process = Process.of_function(
                function, [end, *self._config], {1: 1, 2: 2, end: end}, preload
            )
        except OSError as error:
            self._failure = MultiagentError(f"the controller could not start a process: {error}")
            return self._conclude(None)
        self._far_end.close()
        self._selector.register(self._process, selectors.EVENT_READ, self._on_news)
        return None

    def add(self, peer: RoutedPeer, opening: Opening) -> None:
        peer.opening, peer.process, peer.key, peer.repeats = (
            None,
            self,
            next(self._keys),
            len(opening.requests),
        )
        for request in opening.requests:
            self._channel.send(Kind.REQUEST, peer.key, request)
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
            if (peer := self.peers.get(key)) is not None and peer.repeats and kind == Kind.REPLY:
                peer.repeats -= 1
            elif peer is not None:
                peer.reply(payload)
                if kind != Kind.REPLY:
                    self._on_last_reply(peer)
                    peer.end(SESSION_OVER)
                    self._remove(peer)
            has_more = any(other.answered < other.received for other in self.peers.values())
            self._busy_since = time.monotonic() if has_more else None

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
        """Unless it exits within `GRACE_SECONDS`, it is killed."""
        self.ask_to_exit()
        self._deadline = math.inf
        self._failure = self._failure or StoppedError(
            "the controller has stopped"
            if self._busy_since is None
            else "the experiment was ended while its agents were busy or stuck"
        )
        if self._process is not None:
            self._process.release()

    def sweep(self) -> None:
        if time.monotonic() > self._deadline:
            self.end()
        if self._has_lost_launcher and not self._channel.is_open:
            self._conclude(None)

    def _on_news(self, events: int) -> None:
        assert self._process is not None
        if (ending := self._process.wait(0)) is not None:
            self._selector.unregister(self._process)
            if ending.code is None:  # it lives on, and its channel will show its end
                self._has_lost_launcher = True
            else:
                self._conclude(ending)

    def _conclude(self, ending: Ending | None) -> None:
        """It has exited, and its remaining adapters are told why."""
        self.is_exiting = True
        if self._process is not None:
            self._process.close()
        while self._channel.read():
            pass
        self._channel.close()
        self._far_end.close()
        error = self._failure or AgentError(f"the experiment's process {ending or Ending(None)}")
        if self.peers or (ending and ending.code):
            folders = [experiment["folder"] for experiment in self.activity()]
            log.warning("%s: %s", ", ".join(folders) or self._simulator, error)
            for folder in folders if self._activity else ():
                RunFolder(Path(folder)).record_failure(str(error))
        for peer in self.peers.values():
            if peer.answered < peer.received:  # any other stays open, to be told at its next request
                self._on_last_reply(peer)
            peer.end(error)
        self._on_exit(self)

    def activity(self, is_connected: Probe = lambda route: True) -> list[dict[str, Any]]:
        """Its last report, and for how long it has been at its present request."""
        if self._activity:
            experiments = decode(self._activity)["experiments"]
        else:  # its agents are still being made
            counts = {"progress": 0.0, "games": 0, "steps": 0}
            folder = self.name or self._simulator
            experiments = [{"folder": folder, "simulator": self._simulator, "phase": "starting", **counts}]
        busy_seconds = 0.0 if self._busy_since is None else time.monotonic() - self._busy_since
        known_here = {
            "adapters": sum(is_connected(peer.route) for peer in self.peers.values()),
            "busy_seconds": busy_seconds,
        }
        return [experiment | known_here for experiment in experiments]
