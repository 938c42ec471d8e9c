"""The experiments that a controller is running: which one an adapter joins, and in which folder."""

import contextlib
import hmac
import logging
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from multiagentrl.common.errors import MultiagentError, StoppedError, require
from multiagentrl.controller.dealing import Deal
from multiagentrl.controller.declarations import Declarations
from multiagentrl.controller.experiment import Experiment
from multiagentrl.controller.identity import identify
from multiagentrl.controller.plan import Plan
from multiagentrl.controller.records import CHECKPOINT_SECONDS, Records
from multiagentrl.controller.registry import Registry
from multiagentrl.controller.resuming import Resumption
from multiagentrl.messages.replies import ActivityMessage, PlanMessage, ResultsMessage
from multiagentrl.messages.requests import OpenMessage
from multiagentrl.storage.run_folder import RunFolder, new_folder, numbered, slug
from multiagentrl.version import __version__

log = logging.getLogger("multiagentrl.controller")

_SAFE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
Finished = tuple[PlanMessage, ResultsMessage]  # for a worker that has come too late


@dataclass
class Config:
    """What the controller's owner decides. No message can change it."""

    out: Path
    registry: Registry
    single_run: bool = False  # `out` is the one run's folder, not a parent of many
    resume: bool = False  # of a single run
    token: str = ""  # if set, adapters must show it
    checkpoint_seconds: float = CHECKPOINT_SECONDS
    write_report: Callable[[Path], object] = lambda folder: None


class ExperimentManager:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.free_if_deserted: Callable[[Experiment], None] = lambda _: None  # set by the owner of sessions
        self.running: list[Experiment] = []
        self.is_stopping = False

    def admit(self, settings: OpenMessage) -> Declarations:
        if self.is_stopping:
            raise StoppedError("the controller is shutting down")
        is_own = not self._config.token or hmac.compare_digest(
            settings.token.encode(), self._config.token.encode()
        )
        require(is_own, "this controller is private to the run that started it")
        require(type(settings.simulator) is str, "Open.simulator must be a string")
        require(
            settings.name is None or _SAFE_NAME.fullmatch(settings.name),
            f"an experiment's name is up to 64 letters, digits, '_', '-' and '.', not {settings.name!r:.100}",
        )
        require(settings.name or not settings.share, "a shared experiment needs a name")
        require(settings.max_parallel is None or settings.max_parallel > 0, "max_parallel must be at least 1")
        return Declarations(settings)

    def join(self, declared: Declarations) -> Experiment | Finished:
        command = declared.settings.command
        if own := next((one for one in self.running if command and one.settings.command == command), None):
            return self._checked(own, declared, is_own_worker=True)
        if (experiment := self._named(declared.settings.name)) is not None:
            self.free_if_deserted(experiment)  # this adapter may be a dead one, started again
        if (experiment := self._named(declared.settings.name)) is None:
            return self._start(declared)
        settings, what = declared.settings, f"the running experiment {declared.settings.name}"
        require(
            settings.share and experiment.settings.share,
            f"{what} has an adapter already. To feed it from several, start each with --share",
        )
        return self._checked(experiment, declared, is_own_worker=False)

    def _checked(self, experiment: Experiment, declared: Declarations, is_own_worker: bool) -> Experiment:
        if is_own_worker and experiment.failure is not None:
            raise experiment.failure
        plan = experiment.plan.for_another_adapter(declared)
        if not is_own_worker:
            plan.check_sharable()
        assert experiment.records is not None
        what = f"the running experiment {declared.settings.name or experiment.folder.path}"
        experiment.records.identity.check_joinable(identify(declared, plan), what, is_own_worker)
        log.info("%s: an adapter joined", experiment.folder.path)
        return experiment

    def _named(self, name: str | None) -> Experiment | None:
        open_ones = (one for one in self.running if one.failure is None and not one.is_finished)
        return next((one for one in open_ones if name and one.settings.name == name), None)

    def _start(self, declared: Declarations) -> Experiment | Finished:
        config, settings, folder = self._config, declared.settings, None
        for folder in self._candidate_folders(settings.name):
            if settings.share and folder.summary.exists() and (finished := self._finished(declared, folder)):
                return finished
            if folder.is_unused or folder.is_unfinished:
                break
        is_resumed = folder is not None and (config.resume if config.single_run else folder.is_unfinished)
        if folder is not None and not is_resumed:
            hint = f"; `multiagentrl resume {folder.path}` goes on with it" if folder.is_unfinished else ""
            require(
                folder.is_unused,
                f"{folder.path} holds an earlier run or other files, and is never overwritten{hint}",
            )
        resumption = Resumption.read(folder, settings.exact) if folder and is_resumed else Resumption()
        plan = Plan(
            declared,
            config.registry,
            resumption.teams,
            not resumption.is_finished and resumption.has_progress,
        )
        identity = identify(declared, plan, config.registry.sources)
        resumption.check(plan, identity)
        experiment = Experiment(declared, plan)  # nothing is written unless the agents can be made
        folder = folder or RunFolder(new_folder(config.out, settings.simulator))
        records = Records(folder, plan, identity, config.checkpoint_seconds, config.write_report)
        experiment.begin_recorded(records, resumption, config.registry.sources)
        log.info("%s: %s %s", folder.path, "resumed" if is_resumed else "started", slug(settings.simulator))
        self.running.append(experiment)
        return experiment

    def _candidate_folders(self, name: str | None) -> Iterable[RunFolder]:
        if self._config.single_run:
            return [RunFolder(self._config.out)]
        return (RunFolder(numbered(self._config.out / name, number)) for number in count(1)) if name else ()

    def _finished(self, declared: Declarations, folder: RunFolder) -> Finished | None:
        plan = Plan(declared, self._config.registry)
        identity = identify(declared, plan, self._config.registry.sources)
        if folder.read_status().digest != identity.digest(plan.settings.name):
            return None
        notice = (
            f"The experiment {plan.settings.name} has finished already. To play it again, give another name."
        )
        return plan.describe(str(folder.path), [notice]), ResultsMessage(True, folder.read_summary(), [])

    def leave(self, experiment: Experiment, deal: Deal, failure: str | None, has_vanished: bool) -> None:
        """The command that owns a private controller replaces a dead worker, who must find its experiment."""
        is_kept = bool(self._config.token and deal.opening.command)
        try:
            experiment.remove_adapter(deal, failure, has_vanished and is_kept)
        finally:
            is_over = not experiment.dealer.deals and (experiment.failure or experiment.is_finished)
            if is_over and experiment in self.running and (self.is_stopping or not is_kept):
                self.running.remove(experiment)

    def update(self) -> None:
        """Lets experiments write what is due while their simulators are busy."""
        for experiment in self.running:
            with contextlib.suppress(MultiagentError):  # its adapters are told at their next request
                experiment.update()

    def ask_to_stop(self) -> None:
        self.is_stopping = True
        for experiment in self.running:
            experiment.ask_to_stop()
        self.running = [experiment for experiment in self.running if experiment.dealer.deals]

    def activity(self) -> ActivityMessage:
        require(not self._config.token, "this controller is private to the run that started it")
        return ActivityMessage(__version__, [one.describe() for one in self.running if one.failure is None])
