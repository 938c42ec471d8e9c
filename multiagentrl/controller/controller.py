"""The controller itself: request bytes in, reply bytes out. It does no I/O on the link."""

import logging
import time
from collections.abc import Callable
from typing import Any

from multiagentrl.common import limits
from multiagentrl.common.errors import ProtocolError
from multiagentrl.controller.experiment import Config
from multiagentrl.controller.experiments import Experiments
from multiagentrl.controller.session import Session
from multiagentrl.messages.codec import Decoder, Encoder
from multiagentrl.messages.envelope import Sealer, unseal
from multiagentrl.messages.order import Stage
from multiagentrl.messages.replies import ErrorMessage
from multiagentrl.messages.schema import write_message

log = logging.getLogger("multiagentrl.controller")

RETURN_SECONDS = 20.0  # how long a disconnected adapter has to come back
_QUIET_SECONDS = 2.0  # after which an adapter's connection is checked


class Controller:
    def __init__(self, config: Config, return_seconds: float = RETURN_SECONDS) -> None:
        self.experiments = Experiments(config)
        self._return_seconds = return_seconds
        self._decode, self._encode = Decoder(), Encoder()
        self._sessions: dict[str, Session] = {}
        self._closed: dict[str, Session] = {}  # kept a while, in case their last reply was lost
        self._missing_since: dict[str, float] = {}

    def handle(self, request: bytes, route: Any = None) -> bytes | None:
        name, number = "", 0
        try:
            name, number, messages = unseal(self._decode(request))
            session = self._sessions.get(name) or self._closed.get(name) or self._open(name, number)
        except ProtocolError as error:
            return Sealer(name)(number, [self._encode(write_message(ErrorMessage(error.code, str(error))))])
        session.route = route
        reply = session.handle(number, messages)
        if session.stage is Stage.CLOSED:
            self._retire(name)
        return reply

    def _open(self, name: str, number: int) -> Session:
        if number != 1:
            raise ProtocolError(
                "this session is unknown: a first request has id 1, and a later one fails if the controller "
                "has restarted or had given the adapter up. Start again; a named experiment goes on from "
                "its checkpoint"
            )
        if len(self._sessions) >= limits.ADAPTERS:
            raise ProtocolError(f"the controller has reached its limit of {limits.ADAPTERS} adapters")
        session = self._sessions[name] = Session(name, self.experiments, self._encode)
        return session

    def _retire(self, name: str) -> None:
        self._missing_since.pop(name, None)
        if name in self._sessions:
            self._closed[name] = self._sessions.pop(name)
            if len(self._closed) > limits.ADAPTERS:
                del self._closed[next(iter(self._closed))]

    def tidy(self, is_connected: Callable[[Any, bytes], bool]) -> None:
        """Save and free what vanished adapters left. `is_connected` sends a probe along a route."""
        now = time.monotonic()
        is_stopping = self.experiments.is_stopping
        for name, session in list(self._sessions.items()):
            is_quiet = is_stopping or now - session.last_heard > min(_QUIET_SECONDS, self._return_seconds)
            if not is_quiet or is_connected(session.route, session.seal(0, [])):
                self._missing_since.pop(name, None)
            elif is_stopping or now - self._missing_since.setdefault(name, now) >= self._return_seconds:
                log.warning("an adapter has vanished")
                session.close()
                del self._sessions[name]
                self._missing_since.pop(name, None)
        oldest = now - 3 * RETURN_SECONDS
        self._closed = {
            name: session for name, session in self._closed.items() if session.last_heard > oldest
        }
        self.experiments.forget_finished()

    def close(self) -> None:
        for session in self._sessions.values():
            session.close()
        self._sessions.clear()
