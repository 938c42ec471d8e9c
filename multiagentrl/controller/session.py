"""One adapter's conversation: its requests in, and their answers out."""

import logging
import traceback
from collections.abc import Callable
from typing import Any

from multiagentrl.common.errors import AgentError, MultiagentError, ProtocolError, StoppedError
from multiagentrl.controller.experiment import Experiment
from multiagentrl.controller.experiments import Experiments
from multiagentrl.controller.play import Play
from multiagentrl.controller.roster import Roster
from multiagentrl.messages import requests
from multiagentrl.messages.codec import Encoder, UnsendableError
from multiagentrl.messages.order import Stage, advance
from multiagentrl.messages.replies import AckMessage, EnoughMessage, ErrorMessage, ResultsMessage
from multiagentrl.messages.schema import REQUESTS, name_of, read_message, write_message

log = logging.getLogger("multiagentrl.controller")


class Session:
    def __init__(self, experiments: Experiments, encoder: Encoder) -> None:
        self._experiments, self._encode = experiments, encoder.encode
        self.stage = Stage.NEW
        self.requests_answered = 0
        self._settings = requests.OpenMessage()
        self._roster = Roster()
        self._play: Play | None = None
        self._in_game: dict[type, Callable[[Any], Any]] = {}  # empty unless the stage allows them

    @property
    def experiment(self) -> Experiment | None:
        return None if self._play is None else self._play.experiment

    def answer(self, messages: list[Any]) -> list[Any]:
        try:
            replies = self._apply(messages) or [AckMessage()]
        except Exception as error:
            replies = [self._fail(error)]
        self.requests_answered += 1
        return replies

    def encode(self, replies: list[Any]) -> list[bytes]:
        try:
            return [self._encode(write_message(reply)) for reply in replies]
        except UnsendableError as error:
            return self.encode([self._fail(AgentError(f"an agent's answer is not valid: {error}"))])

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
                    f"message {index + 1}{name} of request {self.requests_answered + 1}: {error}"
                ) from None
        if (play := self._play) is not None:
            play.decide()
            if frames := play.experiment.recorder.live_frames:
                replies += frames
                frames.clear()
            elif play.experiment.is_out_of_steps and play.hand.in_flight:
                replies.append(EnoughMessage())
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
        return [ResultsMessage(experiment.is_finished, experiment.results.summary(), experiment.last_notices)]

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
