"""`multiagentrl serve`: a controller whose agents are saved policies."""

import contextlib
import functools
import itertools
import logging
import threading
import traceback
from collections.abc import Callable
from typing import Any

from multiagentrl.common.errors import MultiagentError, StoppedError, UsageError
from multiagentrl.controller.manager import ExperimentManager
from multiagentrl.controller.peers import RECONNECT_SECONDS
from multiagentrl.controller.server import Server, answer_requests
from multiagentrl.controller.session import Session
from multiagentrl.messages import replies
from multiagentrl.messages.codec import Encoder
from multiagentrl.messages.order import Stage
from multiagentrl.shipping.saved_run import SavedRun, UndeclaredError
from multiagentrl.shipping.served_experiment import ServedExperiments
from multiagentrl.shipping.short_form import SHORT_FORM_TYPES, ShortForm
from multiagentrl.transport.listener import Listener

log = logging.getLogger("multiagentrl.controller")


class ServingSession(Session):
    """Once it is playing, an error does not end it."""

    def __init__(
        self, manager: ExperimentManager, encoder: Encoder, new_short_form: Callable[[], ShortForm]
    ) -> None:
        super().__init__(manager, encoder)
        self._new_short_form = new_short_form
        self._short_form: ShortForm | None = None

    def answer(self, messages: list[Any]) -> list[Any]:
        if (short_form := self._short_form) is None and not (self.stage is Stage.NEW and _is_short(messages)):
            return super().answer(messages)
        try:
            if short_form is None:
                short_form = self._short_form = self._new_short_form()
                self._enter(Stage.PLAYING)
            answers = short_form.answer(messages)
        except Exception as error:
            return [self._fail(error)]
        if short_form.is_closed:
            self.close()
        return answers

    def _fail(self, error: Exception) -> replies.ErrorMessage:
        is_playing = self.experiment is not None or self._short_form is not None
        if not is_playing or isinstance(error, StoppedError):
            return super()._fail(error)
        if self._games is not None:
            self._games.asks.clear()
        if not isinstance(error, MultiagentError):
            log.error("a request failed", exc_info=error)
            error = MultiagentError(f"the server failed:\n{''.join(traceback.format_exception(error))}")
        return replies.ErrorMessage.of(error)

    def close(self, failure: str | None = None) -> None:
        short_form, self._short_form = self._short_form, None
        if short_form is not None:
            with contextlib.suppress(MultiagentError):  # an agent's `finish_game` raised, with nobody to tell
                short_form.close()
        super().close(failure)


def _is_short(messages: list[Any]) -> bool:
    return bool(messages) and type(messages[0]) is dict and messages[0].get("type") in SHORT_FORM_TYPES


class PolicyServer:
    def __init__(self, run: SavedRun) -> None:
        """Makes the agents, so that a policy that cannot play is refused before any client comes."""
        self._experiments, self._unnamed_games = ServedExperiments(run), itertools.count()
        self._no_short_form = ""  # the reason
        try:
            self._teams = [run.players(team) for team in run.teams]
        except UndeclaredError as error:
            self._no_short_form = f"only a client that declares its agents can be served: {error}"
            log.warning("%s", self._no_short_form)

    def _new_short_form(self) -> ShortForm:
        if self._no_short_form:
            raise UsageError(self._no_short_form)
        return ShortForm(self._teams, self._unnamed_games)

    def serve(self, listener: Listener, stop: threading.Event) -> None:
        """Until `stop` is set."""
        new_session = functools.partial(ServingSession, new_short_form=self._new_short_form)
        answer_requests(
            Server(self._experiments, listener.probe, RECONNECT_SECONDS, new_session), listener, stop
        )
