"""Queues messages until one needs an answer, and raises the controller's errors on this side."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from multiagentrl.common import errors
from multiagentrl.messages.codec import Encoder
from multiagentrl.messages.replies import EnoughMessage, ErrorMessage, FrameMessage, PauseMessage
from multiagentrl.messages.requests import FinishExperimentMessage

_NEWS = frozenset({ErrorMessage, EnoughMessage, PauseMessage, FrameMessage})
_SECONDS_AFTER_STOP, _SECONDS_AFTER_FAILURE = 1.7, 60.0  # for a busy agent to answer, so that it can be saved


class Link(Protocol):
    """Carries one session's requests to a controller."""

    timeout: float

    @property
    def is_idle(self) -> bool:
        """Whether every request has had its reply."""

    def send(self, encoded: list[bytes], last: Sequence[Any]) -> None:
        """One request. The `last` messages are not encoded yet."""

    def receive(self) -> list[Any]:
        """The reply to the oldest request that has none yet. May raise TimeoutError."""


class Client:
    def __init__(self, link: Link, on_frame: Callable[[dict[str, Any]], None] = lambda frame: None) -> None:
        self._link, self._on_frame = link, on_frame
        self.encode = Encoder().encode
        self.queued: list[bytes] = []  # encoded at once, so that a state cannot change on its way
        self.awaited = "the controller's first reply"  # for the error if it never comes
        self.is_paused = False  # no more of the games that were dealt may start
        self.has_enough = False  # nor may those in flight go on
        self.needs_global_state = False
        self.needs_figures: list[str] = []  # those that learn games should tell at every step
        self._is_open = False

    def queue(self, message: Any) -> None:
        self.queued.append(self.encode(message))

    def send(self, last: Sequence[Any] = ()) -> None:
        """One request, of all that is queued and then of `last`."""
        queued, self.queued, self._is_open = self.queued, [], True
        self._link.send(queued, last)

    def receive(self) -> list[Any]:
        try:
            replies = self._link.receive()
        except TimeoutError as waited:
            raise errors.LinkError(
                f"waited {waited} for {self.awaited}. The controller is alive, so an agent may be stuck; "
                "if it is only slow, raise --timeout"
            ) from None
        last = replies[-1]  # an error comes alone, and news comes after the answers
        if type(last) not in _NEWS:
            return replies
        if type(last) is ErrorMessage:
            self._is_open = False
            raise errors.error_of(last.code, last.text)
        if type(last) is not FrameMessage:
            self.is_paused, self.has_enough = True, type(last) is EnoughMessage
            return replies[:-1]
        for reply in replies:
            if type(reply) is FrameMessage:
                self._on_frame(reply.frame)
        return [reply for reply in replies if type(reply) is not FrameMessage]

    def exchange(self, *last: Any) -> list[Any]:
        self.send(last)
        return self.receive()

    def leave(self, failure: str | None, on_saving: Callable[[], None]) -> None:
        """After a failure or a stop on this side, tell the controller to save and let go."""
        if self._is_open:
            self.queued.clear()
            timeout, self._on_frame = self._link.timeout, lambda frame: None
            self._link.timeout = min(timeout, _SECONDS_AFTER_FAILURE if failure else _SECONDS_AFTER_STOP)
            while not self._link.is_idle:
                self.receive()
            on_saving()
            self._link.timeout = timeout
            self.exchange(FinishExperimentMessage(failure=failure))
