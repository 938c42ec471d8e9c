"""An experiment with a run folder: it is saved as it goes, when its adapters stop and when it fails."""

import contextlib
import logging
import math
import time
from collections.abc import Iterator
from typing import Any

from multiagentrl.common.errors import MultiagentError, StoppedError
from multiagentrl.common.terms import Array, Phase
from multiagentrl.controller.assignment import Assignment
from multiagentrl.controller.blocks import Blocks
from multiagentrl.controller.config import Config
from multiagentrl.controller.dealer import Dealer
from multiagentrl.controller.declarations import Declarations
from multiagentrl.controller.plan import Plan
from multiagentrl.controller.records.checkpoints import Checkpoints
from multiagentrl.controller.records.identity import digest, identify
from multiagentrl.controller.records.recorder import Recorder
from multiagentrl.controller.records.resuming import Resumption
from multiagentrl.controller.teams import Teams
from multiagentrl.messages.replies import UNSAVED_NOTICE
from multiagentrl.storage.run_folder import RunFolder, RunState, RunStatus, slug

log = logging.getLogger("multiagentrl.controller")

_FLUSH_SECONDS = 4.0  # between writing finished games, within a block
_NO_ENDING_NOTICE = (
    "The learn phase's steps were spent before any game ended, so no ending was learned from. "
    "Unless the task has no end, raise --learn-steps or lower --parallel."
)


class Experiment(Dealer):
    def __init__(
        self, declared: Declarations, plan: Plan, config: Config, resumption: Resumption | None
    ) -> None:
        """Makes the agents. Nothing is written until `begin`."""
        self._config, self.identity = config, identify(declared, plan)
        if resumption is not None:
            resumption.check(plan, self.identity)
        super().__init__(plan, Teams(declared, plan, resumption))
        self.blocks = Blocks(plan, self.teams)
        self.schedule, self.last_notices = self.blocks.schedule, self.blocks.notices
        self.first_notices += [
            f"{team.label} {UNSAVED_NOTICE}" for team in plan.teams.values() if team.is_unsaved
        ]
        self._should_stop, self._next_flush = False, math.inf

    def begin(self, folder: RunFolder, resumption: Resumption | None) -> None:
        self.folder, self._lock = folder, folder.lock()
        try:
            self.recorder = Recorder(folder, self.teams.builders, self.settings.record, self.settings.live)
            self._checkpoints = Checkpoints(
                folder, self.plan, self.identity, self.teams, self._config.checkpoint_seconds
            )
            progress = resumption if resumption and resumption.has_progress else None
            self.blocks.begin(folder, self._checkpoints, progress)
            if progress:
                phase, games = self.schedule.stretch.phase, self.schedule.first + self.schedule.finished
                self.first_notices += [f"Going on from {phase} game {games:,}.", *progress.notices(self.plan)]
            self._checkpoints.write_settings(self._config.registry.sources)
            self._write_status("running")
            log.info(
                "%s: %s %s",
                folder.path,
                "resumed" if resumption else "started",
                slug(self.settings.simulator),
            )
            self._open_block()
        except BaseException:
            self._lock.release()
            raise

    def add_adapter(self, wants_figures: bool) -> Assignment:
        assignment = super().add_adapter(wants_figures)
        if wants_figures:
            self.blocks.curves.listeners[assignment] = assignment.add_figures
        return assignment

    def finish_games(self, assignment: Assignment, games: Array, truncated: Array, outcomes: Array) -> None:
        super().finish_games(assignment, games, truncated, outcomes)
        self._update_progress()

    def update(self) -> None:
        """Follow a budget of steps, and write what is due."""
        self._update_progress()
        if time.monotonic() >= self._next_flush and self.failure is None and not self.is_finished:
            self._next_flush = time.monotonic() + min(_FLUSH_SECONDS, self._config.checkpoint_seconds + 0.1)
            with self._failing():
                self.blocks.results.flush()
                if self._checkpoints.is_due(between_blocks=False):
                    self.blocks.save()
                self._write_status("running")
        self.next_update = 0.0 if self.schedule.stretch.steps is not None else self._next_flush

    def _update_progress(self) -> None:
        schedule = self.schedule
        if schedule.stretch.phase is Phase.LEARN and not self.is_out_of_steps:
            self.teams.set_progress(schedule.progress)
            if schedule.must_cut_games:
                self.is_out_of_steps = True
                self.teams.stop_learning()
                if schedule.is_out_of_steps and not (schedule.first or schedule.finished):
                    self.last_notices.append(_NO_ENDING_NOTICE)

    @contextlib.contextmanager
    def _failing(self) -> Iterator[None]:
        """After an error while writing, even Ctrl-C, nothing more is saved: a block may be half closed."""
        try:
            yield
        except BaseException as error:
            self._end(
                error if isinstance(error, MultiagentError) else StoppedError(f"interrupted by {error!r}")
            )
            raise

    def _turn_block(self) -> None:
        if self.is_finished or self.schedule.finished < self.schedule.size:
            return
        with self._failing():
            evaluations = self.blocks.close()
            for assignment in self.assignments:
                assignment.evaluations += evaluations
            self._open_block(may_save=True)

    def _open_block(self, may_save: bool = False) -> None:
        if not self.blocks.find_next():
            return self._finish()
        if may_save and (self._should_stop or self._checkpoints.is_due(between_blocks=True)):
            self.blocks.save()
            if self._should_stop:
                raise StoppedError(f"the experiment was stopped, and is saved in {self.folder.path}")
        self.blocks.open()
        self.schedule, self._rows = self.blocks.schedule, self.blocks.rows
        self.is_out_of_steps = False
        self._next_flush = min(self._next_flush, time.monotonic() + _FLUSH_SECONDS)
        return self.update()

    def _write_status(self, state: RunState, reason: str = "") -> None:
        self.folder.write_status(
            RunStatus(state, reason, time.time(), digest(self.identity, self.settings.name))
        )

    def _finish(self) -> None:
        self.blocks.curves.close()
        self.blocks.results.finish()
        self.is_finished = True
        self._write_status("finished")
        self._lock.release()
        self.folder.remove_working_files()
        self._config.write_report(self.folder.path)
        log.info("%s: finished", self.folder.path)

    def summary(self) -> dict[str, Any]:
        return self.blocks.results.summary()

    def ask_to_stop(self) -> None:
        """At the block's end."""
        self._should_stop = True

    def remove_adapter(self, assignment: Assignment, failure: str | None) -> None:
        """Its games go back to be dealt again. When the last adapter has left, the experiment is saved."""
        self.assignments.remove(assignment)
        self.blocks.curves.listeners.pop(assignment, None)
        self.recorder.forget(assignment.in_flight.values())
        self.teams.slots.free(list(assignment.in_flight.values()))
        self.schedule.take_back(assignment.give_up())
        if not (self.assignments or self.is_finished or self.failure):
            self._should_stop = True
            with contextlib.suppress(MultiagentError):  # it is kept as the failure
                if failure is None:
                    self._turn_block()
                stop = StoppedError(f"the experiment was stopped, and is saved in {self.folder.path}")
                self.fail(stop if failure is None else MultiagentError(failure))

    def fail(self, error: MultiagentError) -> None:
        """What has been learned is saved first."""
        if self.failure is None and not self.is_finished:
            try:
                if isinstance(error, StoppedError) and self._checkpoints.is_quick_to_replay:
                    self.blocks.results.flush()
                    self.blocks.save_policies()
                else:
                    self.blocks.save()
            except MultiagentError as trouble:
                error = (
                    trouble
                    if isinstance(error, StoppedError)
                    else type(error)(f"{error}\nSaving failed too: {trouble}")
                )
            finally:
                self._end(error)

    def _end(self, error: MultiagentError) -> None:
        if self.failure is None:
            self.failure, is_stop = error, isinstance(error, StoppedError)
            with contextlib.suppress(MultiagentError):  # the disk may be the trouble
                self._write_status("stopped" if is_stop else "failed", "" if is_stop else str(error))
            self.blocks.curves.close()
            self._lock.release()
            log.log(logging.INFO if is_stop else logging.WARNING, "%s: %s", self.folder.path, error)
