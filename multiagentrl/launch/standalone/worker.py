"""The process of one experiment. It answers the sessions that the router hands it."""

import contextlib
import faulthandler
import signal
import socket
import time
import traceback
from typing import Any

from multiagentrl.common.errors import MultiagentError, ProtocolError
from multiagentrl.controller.manager import ExperimentManager
from multiagentrl.controller.peers import error_reply
from multiagentrl.controller.session import Session
from multiagentrl.launch.hosting import controller_config
from multiagentrl.launch.standalone.channel import Kind, WorkerEnd
from multiagentrl.messages.codec import Decoder, Encoder
from multiagentrl.messages.envelope import Sealer, unseal
from multiagentrl.messages.order import Stage

_ACTIVITY_SECONDS = 0.02  # between reports, while there are requests


class _Worker:
    def __init__(self, channel: WorkerEnd, experiments: ExperimentManager) -> None:
        self._channel, self._experiments = channel, experiments
        self._decode, self._encoder = Decoder().decode, Encoder()
        self._sessions: dict[int, tuple[str, Sealer, Session]] = {}  # by the router's key
        self._next_report = 0.0
        self._reported_count = 0

    def run(self) -> None:
        for kind, key, payload in self._channel.frames():
            # The router may have sent a session more before it heard that the session had ended.
            if kind == Kind.REQUEST and key in self._sessions:
                self._answer(key, payload)
            elif kind == Kind.OPEN:
                name = payload.decode()
                self._sessions[key] = name, Sealer(name), Session(self._experiments, self._encoder)
            elif kind == Kind.REPLAY:
                self._sessions[key][2].answer(unseal(self._decode(payload))[2])
            elif kind == Kind.DROP and key in self._sessions:
                self._sessions.pop(key)[2].close()
                self._report_activity()
            elif kind == Kind.UPDATE:
                self._experiments.update()
            elif kind == Kind.STOP:
                self._experiments.ask_to_stop()
            elif kind == Kind.EXIT:
                return

    def _answer(self, key: int, request: bytes) -> None:
        name, sealer, session = self._sessions[key]
        number = session.requests_answered + 1
        try:
            messages = unseal(self._decode(request))[2]
        except ProtocolError as error:
            session.close()
            reply = error_reply(name, number, error)
        else:
            reply = sealer.seal(number, session.encode(session.answer(messages)))
        kind = Kind.REPLY
        if session.stage is Stage.CLOSED:
            del self._sessions[key]
            kind = Kind.LAST_REPLY
        if len(self._experiments.running) != self._reported_count or time.monotonic() > self._next_report:
            self._report_activity()  # first, so that whoever has the reply sees it in `status`
        self._channel.send(kind, key, reply)
        session.after_reply()

    def _report_activity(self) -> None:
        self._next_report = time.monotonic() + _ACTIVITY_SECONDS
        self._reported_count = len(self._experiments.running)
        self._channel.send(Kind.ACTIVITY, 0, self._encoder.encode(self._experiments.activity()))

    def close(self) -> None:
        while self._sessions:
            self._sessions.popitem()[1][2].close()


def work(connection: socket.socket, config: dict[str, Any]) -> None:
    """Until the router says to exit, or has gone. `config` has the arguments of `controller_config`."""
    faulthandler.enable()  # so that the log shows where an agent crashed natively
    channel = WorkerEnd(connection)
    with contextlib.ExitStack() as stack:
        try:
            experiments = ExperimentManager(controller_config(**config))
            signal.signal(signal.SIGTERM, lambda *_: experiments.ask_to_stop())
            stack.enter_context(contextlib.closing(_Worker(channel, experiments))).run()
        except BaseException as error:  # a session passes on what is no Exception, such as CancelledError
            reason = str(error) if isinstance(error, MultiagentError) else _describe(error)
            with contextlib.suppress(ConnectionError):  # the router has gone
                channel.send(Kind.FAILURE, 0, reason.encode(errors="replace"))


def _describe(error: BaseException) -> str:
    return f"the experiment was ended by {error!r}\n{''.join(traceback.format_exception(error, limit=-5))}"
