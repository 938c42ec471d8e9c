"""One experiment from its first block to its last: deals games, and closes blocks."""

import contextlib
import logging
import math
import time
from collections.abc import Iterator

from multiagentrl.common import limits
from multiagentrl.common.errors import MultiagentError, ProtocolError, StoppedError
from multiagentrl.common.seeds import world_seeds
from multiagentrl.common.terms import Array, Phase
from multiagentrl.controller.assignment import Assignment
from multiagentrl.controller.config import Config
from multiagentrl.controller.declarations import Declarations
from multiagentrl.controller.plan import Plan
from multiagentrl.controller.records.checkpoints import Checkpoints
from multiagentrl.controller.records.identity import digest, identify
from multiagentrl.controller.records.recorder import Recorder
from multiagentrl.controller.records.results import Results
from multiagentrl.controller.records.resuming import Resumption
from multiagentrl.controller.schedule import Schedule, Stretch
from multiagentrl.controller.teams import Teams
from multiagentrl.messages.replies import UNSAVED_NOTICE, GamesMessage
from multiagentrl.storage.run_folder import RunFolder, RunState, RunStatus, slug

log = logging.getLogger("multiagentrl.controller")

_FLUSH_SECONDS = 4.0  # between writing finished games, within a block
_NO_ENDING_NOTICE = (
    "The learn phase's steps were spent before any game ended, so no ending was learned from. "
    "Unless the task has no end, raise --learn-steps or lower --parallel."
)


class Experiment:
    def __init__(
        self, declared: Declarations, plan: Plan, config: Config, resumption: Resumption | None
    ) -> None:
        """Makes the agents. Nothing is written until `begin`."""
        self.plan, self._config = plan, config
        self.settings = settings = plan.settings
        self.identity = identify(declared, plan)
        if resumption is not None:
            resumption.check(plan, self.identity)
        self.teams = Teams(declared, plan, resumption)
        learn_games = limits.GAMES if settings.learn_games is None else settings.learn_games
        learners = {name for name, team in plan.teams.items() if team.learns}
        stretches = [
            Stretch(Phase.LEARN, learn_games, settings.learn_steps, learners),
            Stretch(Phase.TEST, settings.test_games),
        ]
        self.schedule = Schedule(stretches, plan.parallel, self.teams.count_steps)
        self.assignments: list[Assignment] = []
        self._adapters_seen = 0
        self.is_finished = self.is_out_of_steps = self._should_stop = False
        self.failure: MultiagentError | None = None  # once set, every adapter is told
        self.first_notices = [
            f"{team.label} {UNSAVED_NOTICE}" for team in plan.teams.values() if team.is_unsaved
        ]
        self.last_notices: list[str] = []  # about how learning went
        self.next_update = self._next_flush = math.inf

    def begin(self, folder: RunFolder, resumption: Resumption | None) -> None:
        self.folder, self._lock = folder, folder.lock()
        try:
            builders = self.teams.builders
            self.results = Results(
                folder, {name: list(team.choices) for name, team in self.plan.teams.items()}, builders
            )
            self.recorder = Recorder(folder, builders, self.settings.record, self.settings.live)
            self._checkpoints = Checkpoints(
                folder, self.plan, self.identity, self.teams, self._config.checkpoint_seconds
            )
            if resumption is not None and resumption.has_progress:
                self._resume(resumption)
            else:
                self.results.cut_back({}, [])  # a run that was stopped before any checkpoint has left rows
                self._checkpoints.write_first()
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

    def _resume(self, resumption: Resumption) -> None:
        schedule, saved = self.schedule, resumption.checkpoint
        if resumption.reopens_learning(self.plan):
            first, steps = self.results.reopen_learning(resumption.learned["seconds"])
            schedule.set_checkpoint(
                {"phase": Phase.LEARN, "first": first, "steps": steps, "steps_per_game": 0.0},
                self.results.block.games,
            )
            self.results.open_block(Phase.LEARN)
            self._write_checkpoint()
            self.folder.remove_test_results()
        else:
            self.results.set_checkpoint(
                saved["results"], Phase(saved["schedule"]["phase"]), saved["schedule"]["first"]
            )
            schedule.set_checkpoint(saved["schedule"], self.results.block.games)
            if not resumption.is_within_block:
                self.folder.latest_save.unlink(missing_ok=True)
        games = schedule.first + schedule.finished
        self.first_notices += [
            f"Going on from {schedule.stretch.phase} game {games:,}.",
            *resumption.notices(self.plan),
        ]

    def add_adapter(self) -> Assignment:
        self.assignments.append(Assignment())
        self._adapters_seen += 1
        return self.assignments[-1]

    def deal(self, assignment: Assignment) -> GamesMessage:
        schedule = self.schedule
        if self.is_out_of_steps and not assignment.in_flight:
            schedule.take_back(assignment.give_up())
            schedule.drop_waiting()
        if assignment.unfinished:
            raise ProtocolError(f"{assignment.unfinished} of the games that NextGames gave have not finished")
        self._turn_block()
        if self.is_finished:
            return GamesMessage(None, [], [], 0, 0, 1.0)
        if self.settings.expects_others or self._adapters_seen > 1:
            adapters = len(self.assignments) + max(0, (self.settings.workers or 1) - self._adapters_seen)
            in_arrays = any(builder.group.state_dtype is not None for builder in self.teams.builders)
            schedule.deal_share(assignment, self.assignments, adapters, in_arrays)
        else:
            schedule.deal_all(assignment)
        phase, games = schedule.stretch.phase, assignment.games
        seeds = world_seeds(
            self.settings.seed, phase, games + self.teams.first_world * (phase is Phase.LEARN)
        )
        return GamesMessage(
            phase.value,
            games.tolist(),
            seeds.tolist(),
            assignment.parallel,
            self.recorder.watched(phase),
            schedule.progress,
        )

    def start_games(self, assignment: Assignment, games: Array) -> Array:
        assignment.check_startable(games)
        slots = self.teams.start_games(games)
        assignment.start(games, slots)
        self.recorder.start_games(self.schedule.stretch.phase, games, slots)
        return slots

    def finish_games(self, assignment: Assignment, games: Array, truncated: Array, outcomes: Array) -> None:
        slots = assignment.slots(games)
        if len(set(slots.tolist())) < len(slots):
            raise ProtocolError("a game is finished twice")
        finished = [builder.finish_games(slots, truncated, outcomes) for builder in self.teams.builders]
        for slot in self.recorder.replays.keys() & slots.tolist() if self.recorder.replays else ():
            self.recorder.end_game(slot)
        self.results.block.add(games, finished, self.teams.slots.figures(slots))
        assignment.finish(games)
        self.teams.slots.free(slots.tolist())
        self.schedule.count_finished(len(games))
        self._update_progress()

    def update(self) -> None:
        """Follow a budget of steps, and write what is due.

        Call it between ticks, once `next_update` has come.
        """
        self._update_progress()
        if time.monotonic() >= self._next_flush and self.failure is None and not self.is_finished:
            self._next_flush = time.monotonic() + min(_FLUSH_SECONDS, self._config.checkpoint_seconds + 0.1)
            with self._failing():
                self.results.flush()
                if self._checkpoints.is_due(between_blocks=False):
                    self._write_checkpoint()
                self._write_status("running")
        self.next_update = 0.0 if self.schedule.stretch.steps is not None else self._next_flush

    def _update_progress(self) -> None:
        schedule = self.schedule
        if schedule.stretch.phase is Phase.LEARN and not self.is_out_of_steps:
            self.teams.set_progress(schedule.progress)
            if schedule.is_out_of_steps:
                self.is_out_of_steps = True
                self.teams.stop_learning()
                if not (schedule.first or schedule.finished):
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
        """If the block's games have all finished, record them and open the next."""
        if self.is_finished or self.schedule.finished < self.schedule.size:
            return
        with self._failing():
            self.results.close_block()
            self.schedule.close_block()
            self._open_block(may_save=True)

    def _open_block(self, may_save: bool = False) -> None:
        schedule = self.schedule
        while not schedule.size and schedule.is_stretch_over:
            if schedule.stretch.phase is Phase.LEARN:
                self._write_policies(is_final=True)
                self.last_notices += self.teams.learning_notices()
            if not schedule.next_stretch():
                return self._finish()
        self.results.open_block(schedule.stretch.phase)
        if may_save and (self._should_stop or self._checkpoints.is_due(between_blocks=True)):
            self._write_checkpoint()
            if self._should_stop:
                raise StoppedError(f"the experiment was stopped, and is saved in {self.folder.path}")
        if not schedule.size:
            schedule.open_block()
        self.teams.start_block(schedule.stretch, schedule.first)
        self._checkpoints.start_block()
        self.is_out_of_steps, self._next_flush = (
            False,
            min(self._next_flush, time.monotonic() + _FLUSH_SECONDS),
        )
        return self.update()

    def _write_checkpoint(self) -> None:
        progress = {"schedule": self.schedule.get_checkpoint(), "results": self.results.get_checkpoint()}
        self._checkpoints.write(progress, is_exact=not self.schedule.size)
        self._write_policies()

    def _write_policies(self, is_final: bool = False) -> None:
        schedule = self.schedule
        if schedule.stretch.phase is Phase.LEARN:
            learned = self.teams.experience(
                schedule.first + schedule.finished, schedule.steps, schedule.first + schedule.size
            )
            self._checkpoints.write_policies(learned, is_final)

    def _write_status(self, state: RunState, reason: str = "") -> None:
        self.folder.write_status(
            RunStatus(state, reason, time.time(), digest(self.identity, self.settings.name))
        )

    def _finish(self) -> None:
        self.results.finish()
        self.is_finished = True
        self._write_status("finished")
        self._lock.release()
        self.folder.remove_working_files()
        self._config.write_report(self.folder.path)
        log.info("%s: finished", self.folder.path)

    def ask_to_stop(self) -> None:
        """At the block's end."""
        self._should_stop = True

    def remove_adapter(self, assignment: Assignment, failure: str | None) -> None:
        """Its games go back to be dealt again. When the last adapter has left, the experiment is saved."""
        self.assignments.remove(assignment)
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
        """Save what has been learned, and end the experiment for every adapter."""
        if self.failure is None and not self.is_finished:
            try:
                if isinstance(error, StoppedError) and self._checkpoints.is_quick_to_replay:
                    self.results.flush()
                    self._write_policies()
                else:
                    self._write_checkpoint()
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
            self._lock.release()
            log.log(logging.INFO if is_stop else logging.WARNING, "%s: %s", self.folder.path, error)
