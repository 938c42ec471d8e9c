"""One adapter's conversation: applies each of its messages, and answers those that ask for something."""

import logging
import math
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from multiagentrl.common.errors import (
    AgentError,
    MultiagentError,
    ProtocolError,
    StoppedError,
    path_error,
)
from multiagentrl.controller.declarations import Declarations
from multiagentrl.controller.experiment import Experiment
from multiagentrl.controller.game_messages import GAME_HANDLERS, GameMessages
from multiagentrl.controller.manager import Config, ExperimentManager
from multiagentrl.messages import replies, requests
from multiagentrl.messages.codec import Decoder, Encoder, UnsendableError
from multiagentrl.messages.order import STAGES, Stage
from multiagentrl.messages.schema import REPLIES, REQUESTS, name_of, read_message

log = logging.getLogger("multiagentrl.controller")


class Session:
    def __init__(self, manager: ExperimentManager, encoder: Encoder) -> None:
        self._manager, self._encode = manager, encoder.encode
        self.requests_answered = 0
        self._games: GameMessages | None = None  # while it plays in an experiment
        self._declarations: Declarations | None = None  # between Open and the first NextGames
        self.failure: MultiagentError | None = None
        self._results: replies.ResultsMessage | None = None  # of an experiment that it came too late for
        self.stage, self._allowed = Stage.NEW, STAGES[Stage.NEW]

    @property
    def experiment(self) -> Experiment | None:
        return None if self._games is None else self._games.experiment

    @property
    def _declared(self) -> Declarations:
        assert self._declarations is not None  # the stages see to that
        return self._declarations

    def answer(self, messages: list[Any]) -> list[Any]:
        answers: list[Any] = []
        self.requests_answered += 1
        try:
            if self._games is not None and (failure := self._games.experiment.failure) is not None:
                raise failure
            for number, fields in enumerate(messages, 1):
                message = None
                try:
                    message = read_message(fields, REQUESTS)
                    if (stage := self._allowed.get(kind := type(message))) is not self.stage:
                        self._enter(stage, message)
                    if handle := GAME_HANDLERS.get(kind):
                        answers += handle(self._games, message) or ()
                    else:
                        answers += _HANDLERS[kind](self, message) or ()
                except ProtocolError as error:
                    name = "" if message is None else f" ({name_of(message)})"
                    raise ProtocolError(
                        f"message {number}{name} of request {self.requests_answered}: {error}"
                    ) from None
            if (games := self._games) is not None:
                games.decide()
                answers += games.experiment.after_request(games.deal)
        except Exception as error:
            return [self._fail(error)]
        return answers or [replies.AckMessage()]

    def after_reply(self) -> None:
        """Let the agents learn while the simulator takes its step. An error is told at the next request."""
        if self._games is not None and (experiment := self._games.experiment).failure is None:
            try:
                experiment.games.catch_up()
            except MultiagentError as error:
                experiment.fail(error)

    def encode(self, answers: list[Any]) -> list[bytes]:
        try:
            return list(map(self._encode, answers))
        except UnsendableError as error:
            return self.encode([self._fail(AgentError(f"an agent's answer is not valid: {error}"))])

    def _enter(self, stage: Stage | None, message: Any = None) -> None:
        if stage is None:
            raise ProtocolError(f"{name_of(message)} cannot come {self.stage.value}")
        self.stage, self._allowed = stage, STAGES[stage]

    def _fail(self, error: Exception) -> replies.ErrorMessage:
        """End the session. An adapter's own mistake leaves a shared experiment to the others."""
        error = path_error(error) or error
        if not isinstance(error, MultiagentError):
            error = MultiagentError(f"the controller failed:\n{''.join(traceback.format_exception(error))}")
        if self.experiment is None or isinstance(error, ProtocolError):
            log.warning("refused an adapter: %s", error)
        else:
            self.experiment.fail(error)
        self.close(str(error))
        self.failure = error
        return replies.ErrorMessage.of(error)

    def close(self, failure: str | None = None, has_vanished: bool = False) -> None:
        games, self._games, self._declarations = self._games, None, None
        self._enter(Stage.CLOSED)
        if games is not None:
            self._manager.leave(games.experiment, games.deal, failure, has_vanished)

    def _status(self, message: requests.StatusMessage) -> list[Any]:
        return [self._manager.activity()]

    def _open(self, message: requests.OpenMessage) -> None:
        self._declarations = self._manager.admit(message)

    def _policy(self, message: requests.PolicyMessage) -> None:
        self._declared.add_policy_piece(message.team, message.data)

    def _start_experiment(self, message: requests.StartExperimentMessage) -> None:
        self._declared.add_agent(message)

    def _next_games(self, message: requests.NextGamesMessage) -> list[Any]:
        if self._games is not None:
            return [self._games.experiment.deal(self._games.deal)]
        declared, self._declarations = self._declared, None  # it may be large
        settings = declared.settings
        joined = self._manager.join(declared)
        if not isinstance(joined, Experiment):
            plan, self._results = joined
            self._enter(Stage.TOO_LATE)
            return [plan, replies.GamesMessage(None, [], [], 0, 0, 1.0)]
        deal = joined.add_adapter(settings)
        self._games = GameMessages(joined, deal)
        answers: list[Any] = [joined.plan.describe(str(joined.folder.path), joined.first_notices)]
        if settings.has_global_state:
            figures = [own.figure for own in joined.plan.requirements]
            answers.append(replies.NeedsMessage(joined.plan.uses_global_state, figures))
        return [*answers, joined.deal(deal)]

    def _finish_experiment(self, message: requests.FinishExperimentMessage) -> list[Any]:
        if message.agent_id is not None:  # one agent's goodbye
            return []
        experiment = self.experiment
        if self._games is not None:
            self._games.decide()
        self.close(message.failure)
        if experiment is None:
            return [self._results] if self._results else []
        if (
            message.failure is None
            and experiment.failure
            and not isinstance(experiment.failure, StoppedError)
        ):
            raise experiment.failure  # such as a full disk
        return [replies.ResultsMessage(experiment.is_finished, experiment.summary(), experiment.last_notices)]


_HANDLERS: dict[type, Callable[[Session, Any], Any]] = {
    requests.StatusMessage: Session._status,
    requests.OpenMessage: Session._open,
    requests.PolicyMessage: Session._policy,
    requests.StartExperimentMessage: Session._start_experiment,
    requests.NextGamesMessage: Session._next_games,
    requests.FinishExperimentMessage: Session._finish_experiment,
}


class LocalLink(Session):
    """A link to a controller in the adapter's own process. Values are copied as a socket would copy them."""

    timeout = math.inf

    def __init__(self, config: Config) -> None:
        super().__init__(ExperimentManager(config), Encoder())
        self._decode, self._replies = Decoder(max_items=math.inf).decode, deque[list[Any]]()
        self.receive = self._replies.popleft

    @property
    def is_idle(self) -> bool:
        return not self._replies

    def send(self, encoded: list[bytes], last: Sequence[Any]) -> None:
        answers = self.answer(list(map(self._decode, (*encoded, *map(self._encode, last)))))
        answers = [read_message(self._decode(answer), REPLIES) for answer in self.encode(answers)]
        if self.failure is not None:
            raise self.failure
        self._replies.append(answers)
