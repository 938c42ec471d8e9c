"""The experiments that a controller is running: which one an adapter joins, and in which folder."""

import hmac
import logging
import re
import time
from collections.abc import Callable
from typing import Any

from multiagentrl import __version__
from multiagentrl.common.errors import StoppedError, require
from multiagentrl.controller.archive import check_same, identify
from multiagentrl.controller.experiment import Config, Experiment
from multiagentrl.controller.lineup import Lineup
from multiagentrl.controller.roster import Roster
from multiagentrl.controller.schedule import Hand
from multiagentrl.messages.replies import ActivityMessage
from multiagentrl.messages.requests import OpenMessage
from multiagentrl.storage.run_folder import RunFolder, new_folder, numbered

log = logging.getLogger("multiagentrl.controller")

_SAFE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_LATECOMER_SECONDS = 60.0  # how long a finished experiment waits for the workers that it expects


class Experiments:
    def __init__(
        self, config: Config, free_if_deserted: Callable[[Experiment], None] = lambda _: None
    ) -> None:
        self._config, self._free_if_deserted = config, free_if_deserted
        self.running: list[Experiment] = []
        self._awaiting_latecomers: dict[Experiment, float] = {}
        self.is_stopping = False

    def admit(self, settings: OpenMessage) -> None:
        if self.is_stopping:
            raise StoppedError("the controller is shutting down")
        is_own = not self._config.token or hmac.compare_digest(
            settings.token.encode(), self._config.token.encode()
        )
        require(is_own, "this controller is private to the run that started it")
        require(
            settings.name is None or _SAFE_NAME.fullmatch(settings.name),
            f"an experiment's name is up to 64 letters, digits, '_', '-' and '.', not {settings.name!r:.100}",
        )
        require(settings.name or not settings.share, "a shared experiment needs a name")

    def join(self, settings: OpenMessage, roster: Roster) -> Experiment:
        lineup = Lineup(settings, roster, self._config.registry)
        if (experiment := self._named(settings)) is not None:
            self._free_if_deserted(experiment)  # this adapter may be a dead one, started again
        if (experiment := self._named(settings)) is not None:
            what = f"the running experiment {settings.name}"
            require(
                settings.share and experiment.settings.share,
                f"{what} has an adapter already. To feed it from several, start each with --share",
            )
            lineup.check_sharable()
            check_same(experiment.identity, identify(settings, roster, lineup), what)
            log.info("%s: an adapter joined", experiment.folder.path)
        else:
            experiment = Experiment(settings, roster, lineup, self._config)
            experiment.begin(*self._folder(settings))
        if experiment not in self.running:
            self.running.append(experiment)
        return experiment

    def _named(self, settings: OpenMessage) -> Experiment | None:
        for experiment in (*self.running, *self._awaiting_latecomers) if settings.name else ():
            is_open = experiment.failure is None and (experiment.still_expected or not experiment.is_finished)
            if experiment.settings.name == settings.name and is_open:
                return experiment
        return None

    def _folder(self, settings: OpenMessage) -> tuple[RunFolder, bool]:
        """The experiment's folder, and whether it holds a run to go on with."""
        config = self._config
        if config.single_run:
            folder = RunFolder(config.out)
            is_free = folder.is_unfinished if config.resume else folder.is_unused
            hint = f"; `multiagentrl resume {config.out}` goes on with it" if folder.is_unfinished else ""
            require(
                is_free, f"{config.out} holds an earlier run or other files, and is never overwritten{hint}"
            )
            return folder, config.resume
        if settings.name is None:
            return RunFolder(new_folder(config.out, settings.simulator)), False
        number = 1
        while True:
            folder = RunFolder(numbered(config.out / settings.name, number))
            if folder.is_unused or folder.is_unfinished:
                return folder, folder.is_unfinished
            number += 1

    def leave(self, experiment: Experiment, hand: Hand) -> None:
        try:
            experiment.remove_hand(hand)
        finally:
            if not experiment.hands:
                self.running.remove(experiment)
                if experiment.is_finished and experiment.still_expected:
                    self._awaiting_latecomers[experiment] = time.monotonic() + _LATECOMER_SECONDS

    def forget_finished(self) -> None:
        now = time.monotonic()
        self._awaiting_latecomers = {
            one: until for one, until in self._awaiting_latecomers.items() if until > now
        }

    def ask_to_stop(self) -> None:
        self.is_stopping = True
        for experiment in self.running:
            experiment.should_stop = True

    def activity(self) -> ActivityMessage:
        require(not self._config.token, "this controller is private to the run that started it")
        return ActivityMessage(__version__, [_describe(experiment) for experiment in self.running])


def _describe(experiment: Experiment) -> dict[str, Any]:
    schedule = experiment.schedule
    return {
        "folder": str(experiment.folder.path),
        "simulator": experiment.settings.simulator,
        "phase": schedule.phase.value,
        "progress": 1.0 if experiment.is_finished else schedule.progress,
        "games": schedule.first + schedule.finished,
        "steps": schedule.steps,
        "adapters": len(experiment.hands),
    }
