"""Queues messages, sends them in numbered envelopes, and matches each reply to its request."""

import secrets
from collections.abc import Callable
from typing import Any, Protocol

from multiagentrl.common import errors, limits
from multiagentrl.messages.codec import Decoder, Encoder
from multiagentrl.messages.envelope import Sealer, unseal
from multiagentrl.messages.replies import ErrorMessage, FrameMessage
from multiagentrl.messages.requests import FinishExperimentMessage
from multiagentrl.messages.schema import REPLIES, read_message, write_message

_ERRORS = {kind.code: kind for kind in errors.MultiagentError.__subclasses__()}
_LEAVING_SECONDS = 5.0


class Link(Protocol):
    timeout: float

    def send(self, request: bytes) -> None: ...
    def receive(self) -> bytes: ...
    def settle(self) -> None: ...


class Client:
    def __init__(self, link: Link, on_frame: Callable[[dict[str, Any]], None] = lambda frame: None) -> None:
        self._link, self._on_frame = link, on_frame
        self._seal, self._decode = Sealer(secrets.token_hex(8)), Decoder()
        self.encode = Encoder()
        self.queued: list[bytes] = []  # encoded at once, so that a state cannot change on its way
        self.awaited = "the controller's first reply"  # for the error if it never comes
        self._sent = self._answered = 0

    def queue(self, message: Any) -> None:
        self.queued.append(self.encode(write_message(message)))

    def send(self) -> None:
        request = self._seal(self._sent + 1, self.queued)
        if len(request) > limits.MESSAGE_BYTES - 1024:  # the controller would only hang up
            raise errors.ProtocolError(
                f"a request of {len(request):,} bytes is over the limit of {limits.MESSAGE_BYTES:,}: "
                "send smaller states, or lower --parallel"
            )
        self.queued.clear()
        self._sent += 1
        self._link.send(request)

    def receive(self) -> list[Any]:
        """The reply to the oldest request that has none yet."""
        while True:
            try:
                _, number, messages = unseal(self._decode(self._link.receive()))
            except TimeoutError as waited:
                raise errors.LinkError(
                    f"waited {waited} for {self.awaited}. The controller is alive, so an agent may be stuck; "
                    "if it is only slow, raise --timeout"
                ) from None
            if number == self._answered + 1 or (number == 0 and messages):  # the rest are repeats or probes
                break
        self._answered += 1
        self._link.settle()
        replies = []
        for fields in messages:
            reply = read_message(fields, REPLIES)
            if type(reply) is ErrorMessage:
                self._answered = self._sent = -1
                raise _ERRORS.get(reply.code, errors.MultiagentError)(reply.text)
            if type(reply) is FrameMessage:
                self._on_frame(reply.frame)
            else:
                replies.append(reply)
        return replies

    def exchange(self) -> list[Any]:
        self.send()
        return self.receive()

    def leave(self) -> None:
        """After a failure on this side, tell the controller to save and let go."""
        if self._sent > 0:
            self.queued.clear()
            self._link.timeout, self._on_frame = _LEAVING_SECONDS, lambda frame: None
            while self._answered < self._sent:
                self.receive()
            self.queue(FinishExperimentMessage())
            self.exchange()
