"""One adapter's conversation: numbered requests, each applied exactly once."""

import logging
import time
import traceback
from collections.abc import Callable
from typing import Any

from multiagentrl.common.errors import AgentError, MultiagentError, ProtocolError, StoppedError
from multiagentrl.controller.experiments import Experiments
from multiagentrl.controller.play import Play
from multiagentrl.controller.roster import Roster
from multiagentrl.messages import requests
from multiagentrl.messages.codec import Encoder, UnsendableError
from multiagentrl.messages.envelope import MAX_OUTSTANDING, Sealer
from multiagentrl.messages.order import Stage, advance
from multiagentrl.messages.replies import AckMessage, ErrorMessage, ResultsMessage
from multiagentrl.messages.schema import REQUESTS, name_of, read_message, write_message

log = logging.getLogger("multiagentrl.controller")


class Session:
    def __init__(self, name: str, experiments: Experiments, encode: Encoder) -> None:
        self._experiments, self._encode = experiments, encode
        self.seal = Sealer(name)
        self.stage = Stage.NEW
        self.route: Any = None
        self.last_heard = time.monotonic()
        self._last_number = 0
        self._last_replies = [b""] * MAX_OUTSTANDING
        self._settings = requests.OpenMessage()
        self._roster = Roster()
        self._play: Play | None = None
        self._in_game: dict[type, Callable[[Any], Any]] = {}  # empty unless the stage allows them

    def handle(self, number: int, messages: list[Any]) -> bytes | None:
        """The reply. A request that overtook a lost one gets none, since both will be sent again."""
        if number != self._last_number + 1:
            is_repeat = max(0, self._last_number - MAX_OUTSTANDING) < number <= self._last_number
            return self._last_replies[number % MAX_OUTSTANDING] if is_repeat else None
        try:
            replies = self._encode_replies(self._apply(messages) or [AckMessage()])
        except Exception as error:
            replies = self._encode_replies([self._fail(error)])
        self._last_number, self.last_heard = number, time.monotonic()
        reply = self._last_replies[number % MAX_OUTSTANDING] = self.seal(number, replies)
        return reply

    def _apply(self, messages: list[Any]) -> list[Any]:
        if self._play is not None and self._play.experiment.failure is not None:
            raise self._play.experiment.failure
        replies = []
        for index, fields in enumerate(messages):
            message = None
            try:
                message = read_message(fields, REQUESTS)
                handler = self._in_game.get(type(message))
                if handler is None:
                    replies += self._apply_between_games(message)
                elif (reply := handler(message)) is not None:
                    replies.append(reply)
            except ProtocolError as error:
                name = "" if message is None else f" ({name_of(message)})"
                raise ProtocolError(
                    f"message {index + 1}{name} of request {self._last_number + 1}: {error}"
                ) from None
        if (play := self._play) is not None:
            play.decide()
            if frames := play.experiment.recorder.live_frames:
                replies += frames
                frames.clear()
        return replies

    def _apply_between_games(self, message: Any) -> list[Any]:
        self.stage = advance(self.stage, message)
        match message:
            case requests.StatusMessage():
                return [self._experiments.activity()]
            case requests.OpenMessage():
                self._experiments.admit(message)
                self._settings = message
            case requests.StartExperimentMessage():
                self._roster.declare(message)
            case requests.NextGamesMessage():
                return self._next_games()
            case requests.FinishExperimentMessage() if self.stage is Stage.CLOSED:
                return self._finish()
        return []

    def _next_games(self) -> list[Any]:
        if self._play is not None:
            return [self._play.experiment.deal(self._play.hand)]
        self._play = Play(self._experiments.join(self._settings, self._roster))
        self._in_game = self._play.handlers
        return [self._play.experiment.plan(), *self._next_games()]

    def _finish(self) -> list[Any]:
        play = self._play
        if play is None:
            return []
        play.decide()
        self.close()
        experiment = play.experiment
        if experiment.failure is not None and not isinstance(experiment.failure, StoppedError):
            raise experiment.failure  # such as a full disk
        return [ResultsMessage(experiment.is_finished, experiment.results.summary())]

    def _encode_replies(self, replies: list[Any]) -> list[bytes]:
        try:
            return [self._encode(write_message(reply)) for reply in replies]
        except UnsendableError as error:
            raise AgentError(f"an agent's answer is not valid: {error}") from None

    def _fail(self, error: Exception) -> ErrorMessage:
        """End the session. An adapter's own mistake leaves a shared experiment to the others."""
        if not isinstance(error, MultiagentError):
            error = MultiagentError(f"the controller failed:\n{''.join(traceback.format_exception(error))}")
        if self._play is not None and not isinstance(error, ProtocolError):
            self._play.experiment.fail(error)
        else:
            log.warning("refused an adapter: %s", error)
        self.close()
        return ErrorMessage(error.code, str(error).encode(errors="replace").decode())

    def close(self) -> None:
        play, self._play, self._in_game, self.stage = self._play, None, {}, Stage.CLOSED
        self._settings, self._roster = requests.OpenMessage(), Roster()  # they may be large
        if play is not None:
            self._experiments.leave(play.experiment, play.hand)
