"""`multiagentrl serve`: a controller whose agents are saved policies."""

import contextlib
import functools
import io
import itertools
import logging
import threading
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from multiagentrl.common.errors import MultiagentError, StoppedError, UsageError, require
from multiagentrl.controller.declarations import Declarations
from multiagentrl.controller.experiment import Experiment
from multiagentrl.controller.manager import Config, ExperimentManager
from multiagentrl.controller.peers import RECONNECT_SECONDS
from multiagentrl.controller.plan import Plan
from multiagentrl.controller.server import Server, answer_requests
from multiagentrl.controller.session import Session
from multiagentrl.messages import replies
from multiagentrl.messages.codec import Encoder
from multiagentrl.messages.order import Stage
from multiagentrl.messages.requests import OpenMessage
from multiagentrl.shipping.saved_run import SavedRun, UndeclaredError
from multiagentrl.shipping.short_form import SHORT_FORM_TYPES, ShortForm
from multiagentrl.storage.run_folder import RunFolder
from multiagentrl.transport.listener import Listener

log = logging.getLogger("multiagentrl.controller")

# The fields of Open that matter to test games. The rest are about learning, sharing and the run folder.
_KEPT = "simulator agents test_games parallel game suggested_parallel max_parallel has_global_state live"


class _ClientDeclarations(Declarations):
    def add_policy_piece(self, team: str, data: bytes) -> None:
        """The client started its training from this policy, and the served one has gone on from there."""


class _ServedTests(ExperimentManager):
    """A client that speaks the whole protocol gets a test of the saved policies, which is not recorded."""

    def __init__(self, run: SavedRun) -> None:
        super().__init__(Config(run.folder, run.registry))
        self._run, self._recorded = run, run.unsaved_agents()

    def admit(self, settings: OpenMessage) -> Declarations:
        kept = {name: getattr(settings, name) for name in _KEPT.split()}
        seed = self._run.seed if settings.seed is None else settings.seed
        return _ClientDeclarations(super().admit(OpenMessage(**kept, seed=seed, learn_games=0)).settings)

    def join(self, declared: Declarations) -> Experiment:
        run, asked = self._run, declared.settings.agents
        saved = {team: run.teams[team] for team in declared.teams if team in run.teams}
        if len(declared.teams) == len(run.teams) == 1:  # a lone policy plays a lone team of any name
            saved = dict(zip(declared.teams, run.teams.values(), strict=True))
        held, wanted = ", ".join(run.teams), ", ".join(declared.teams)
        require(saved, f"this server has policies for {held}, and none for {wanted:.300}")
        agents = {team: text for team, text in self._recorded.items() if team in declared.teams} | asked
        agents |= {team: own.agent for team, own in saved.items()}
        if agents.keys() >= declared.teams.keys():
            agents.pop("", None)
        declared.settings = declared.settings.replace(agents=agents, game=run.game or declared.settings.game)
        declared.policy_files = {team: io.BytesIO(own.data) for team, own in saved.items()}
        plan = Plan(declared, run.registry)
        for name, team in plan.teams.items():
            require(
                name in saved or not any(choice.shows_learning and choice.saves for choice in team.distinct),
                f"this server has no policy for team {name}, so {team.label} would play untrained",
            )
        plan.teams = {name: replace(team, checks_states=True) for name, team in plan.teams.items()}
        self.running.append(experiment := Experiment(declared, plan))
        experiment.first_notices.append(f"The saved policies of {run.folder} play. {replies.SERVED_NOTICE}")
        experiment.begin(RunFolder(run.folder))
        return experiment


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
            self._games.due.clear()
        if not isinstance(error, MultiagentError):
            log.error("a request failed", exc_info=error)
            error = MultiagentError(f"the server failed:\n{''.join(traceback.format_exception(error))}")
        return replies.ErrorMessage.of(error)

    def close(self, failure: str | None = None, has_vanished: bool = False) -> None:
        short_form, self._short_form = self._short_form, None
        if short_form is not None:
            with contextlib.suppress(MultiagentError):  # an agent's `finish_game` raised, with nobody to tell
                short_form.close()
        super().close(failure, has_vanished)


def _is_short(messages: list[Any]) -> bool:
    return bool(messages) and type(messages[0]) is dict and messages[0].get("type") in SHORT_FORM_TYPES


class PolicyServer:
    def __init__(self, run: SavedRun) -> None:
        """Makes the agents, so that a policy that cannot play is refused before any client comes."""
        self._experiments, self._unnamed_games = _ServedTests(run), itertools.count()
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
        answer_requests(Server(self._experiments, listener, RECONNECT_SECONDS, new_session), listener, stop)
