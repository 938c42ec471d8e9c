"""One experiment from its first block to its last: deals games, and closes blocks."""

import contextlib
import logging
import math
import time
from collections.abc import Iterator
from typing import Any

from multiagentrl.common import limits
from multiagentrl.common.errors import MultiagentError, ProtocolError, StoppedError
from multiagentrl.common.seeds import world_seeds
from multiagentrl.common.terms import Array, Phase
from multiagentrl.controller.assignment import Assignment
from multiagentrl.controller.config import Config
from multiagentrl.controller.declarations import Declarations
from multiagentrl.controller.evaluation import Evaluations
from multiagentrl.controller.league import LEAGUE_BLOCKS, League
from multiagentrl.controller.plan import Plan
from multiagentrl.controller.records.checkpoints import Checkpoints
from multiagentrl.controller.records.curves import Curves, require_tensorboard
from multiagentrl.controller.records.identity import digest, identify
from multiagentrl.controller.records.recorder import Recorder
from multiagentrl.controller.records.results import Results
from multiagentrl.controller.records.resuming import Resumption
from multiagentrl.controller.schedule import Schedule, Stretch
from multiagentrl.controller.stand_in import Lineup
from multiagentrl.controller.teams import Teams
from multiagentrl.messages.replies import UNSAVED_NOTICE, GamesMessage
from multiagentrl.storage.policies import Experience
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
        self._league = None
        if settings.league and learn_games and settings.learn_steps != 0:
            self._league = League(plan, lambda team: self.teams.snapshot(team, None, for_resuming=False))
        if settings.tensorboard:
            require_tensorboard()
        is_endless = settings.learn_steps is not None and settings.test_game_steps is not None
        least_blocks = LEAGUE_BLOCKS if self._league else 1
        stretches = [
            Stretch(Phase.LEARN, learn_games, settings.learn_steps, learners, least_blocks, is_endless),
            Stretch(Phase.TEST, settings.test_games),
        ]
        # An evaluation has a schedule of its own, during which the main one is paused.
        self.schedule = self._main = Schedule(stretches, plan.parallel, self.teams.count_steps)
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
            self.results = Results(folder, self.plan, self.teams, lambda: self._main.steps)
            self._rows = self.results.block
            self.recorder = Recorder(folder, self.teams.builders, self.settings.record, self.settings.live)
            self._checkpoints = Checkpoints(
                folder, self.plan, self.identity, self.teams, self._config.checkpoint_seconds
            )
            if resumption is not None and resumption.has_progress:
                self._resume(resumption)
            else:
                self.results.cut_back({}, [])  # a run that was stopped before any checkpoint has left rows
                self._checkpoints.write_first()
                self._follow_learning(0)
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

    def _follow_learning(self, steps: int) -> None:
        self.results.curves = self._curves = Curves(self.folder, steps, self.settings.tensorboard)
        self._evaluations = Evaluations(self.folder, self.plan, self.teams, steps)

    def _resume(self, resumption: Resumption) -> None:
        schedule, saved = self.schedule, resumption.checkpoint
        is_learning = not resumption.is_finished and saved["schedule"]["phase"] == Phase.LEARN
        steps = saved["schedule"]["steps"] if is_learning else resumption.learned["steps"]
        self._follow_learning(steps)
        if self._league is not None:
            self._league.set_checkpoint(saved.get("league"), self._curves.last_ratings)
        if resumption.reopens_learning(self.plan):
            first = self.results.reopen_learning(steps, resumption.learned["seconds"])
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

    def add_adapter(self, wants_figures: bool) -> Assignment:
        self.assignments.append(assignment := Assignment())
        self._adapters_seen += 1
        self._curves.listeners += [assignment.add_figures] * wants_figures
        return assignment

    def deal(self, assignment: Assignment) -> GamesMessage:
        if self.is_out_of_steps and not assignment.in_flight:
            self.schedule.take_back(assignment.give_up())
            self.schedule.drop_waiting()
        if assignment.unfinished:
            raise ProtocolError(f"{assignment.unfinished} of the games that NextGames gave have not finished")
        self._turn_block()
        schedule, news = self.schedule, (assignment.evaluations, assignment.figures)
        assignment.evaluations, assignment.figures = [], []
        if self.is_finished:
            return GamesMessage(None, [], [], 0, 0, 1.0, False, *news)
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
            phase.as_played.value,
            games.tolist(),
            seeds.tolist(),
            assignment.parallel,
            self.recorder.watched(phase),
            schedule.progress,
            phase is Phase.EVALUATE,
            *news,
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
        self._rows.add(games, finished, self.teams.slots.figures(slots))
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
        """If the block's games have all finished, record them and open the next."""
        if self.is_finished or self.schedule.finished < self.schedule.size:
            return
        with self._failing():
            if self.schedule is self._main:
                self._close_block()
            else:
                self._close_evaluation_block()
            self._open_block(may_save=True)

    def _close_block(self) -> None:
        schedule = self._main
        if self._league is not None and schedule.stretch.phase is Phase.LEARN:
            self._rows.gather()
            if self._league.close_block(self._rows, schedule.progress):
                self._curves.add_ratings(schedule.steps, self._league.standings.ratings)
        self.results.close_block()
        schedule.close_block()

    def _close_evaluation_block(self) -> None:
        self._evaluations.close_block()
        self.schedule.close_block()
        if not self.schedule.is_stretch_over:
            return
        self._write_checkpoint()  # so that a resumed run never goes back behind what is written next
        main = self.schedule = self._main
        main.go_on()
        evaluation, improved = self._evaluations.conclude(main.first, main.steps, self.results.seconds)
        for team in improved:
            self._checkpoints.write_policy(self.folder.best, team, self._experience()[team])
        self._evaluations.write(evaluation)
        self._curves.add_evaluation(evaluation)
        for assignment in self.assignments:
            assignment.evaluations.append(evaluation)

    def _open_block(self, may_save: bool = False) -> None:
        main = self._main
        if self.schedule is main and not main.size and self._evaluations.is_due(main):
            main.pause()
            self.schedule = self._evaluations.begin()
        while self.schedule is main and not main.size and main.is_stretch_over:
            if main.stretch.phase is Phase.LEARN:
                self._end_learning()
            if not main.next_stretch():
                return self._finish()
        self.results.open_block(main.stretch.phase)
        if may_save and (self._should_stop or self._checkpoints.is_due(between_blocks=True)):
            self._write_checkpoint()
            if self._should_stop:
                raise StoppedError(f"the experiment was stopped, and is saved in {self.folder.path}")
        schedule, main.pause_at = self.schedule, self._evaluations.next_steps
        if not schedule.size:
            schedule.open_block()
        self._rows = self.results.block if schedule is main else self._evaluations.block
        league = self._league if schedule.stretch.phase is Phase.LEARN else None
        self._rows.lineup = league.lineup(main.first) if league else Lineup()
        self.teams.start_block(schedule.stretch, schedule.first, self._rows.lineup)
        self._checkpoints.start_block()
        self.is_out_of_steps = False
        self._next_flush = min(self._next_flush, time.monotonic() + _FLUSH_SECONDS)
        return self.update()

    def _end_learning(self) -> None:
        self._write_policies(is_final=True)
        self.results.end_learning()
        self.last_notices += self.teams.learning_notices() + self._evaluations.notices(self.folder)

    def _write_checkpoint(self) -> None:
        progress = {"schedule": self._main.get_checkpoint(), "results": self.results.get_checkpoint()}
        if self._league is not None:
            progress["league"] = self._league.get_checkpoint()
        self._checkpoints.write(progress, is_exact=not self._main.size)
        self._write_policies()

    def _experience(self) -> dict[str, Experience]:
        main = self._main
        return self.teams.experience(main.first + main.finished, main.steps, main.first + main.size)

    def _write_policies(self, is_final: bool = False) -> None:
        if self._main.stretch.phase is Phase.LEARN:
            self._checkpoints.write_policies(self._experience(), is_final)

    def _write_status(self, state: RunState, reason: str = "") -> None:
        self.folder.write_status(
            RunStatus(state, reason, time.time(), digest(self.identity, self.settings.name))
        )

    def _finish(self) -> None:
        self._curves.close()
        self.results.finish()
        self.is_finished = True
        self._write_status("finished")
        self._lock.release()
        self.folder.remove_working_files()
        self._config.write_report(self.folder.path)
        log.info("%s: finished", self.folder.path)

    def summary(self) -> dict[str, Any]:
        return self.results.summary()

    def ask_to_stop(self) -> None:
        """At the block's end."""
        self._should_stop = True

    def remove_adapter(self, assignment: Assignment, failure: str | None) -> None:
        """Its games go back to be dealt again. When the last adapter has left, the experiment is saved."""
        self.assignments.remove(assignment)
        self._curves.listeners = [own for own in self._curves.listeners if own != assignment.add_figures]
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
            self._curves.close()
            self._lock.release()
            log.log(logging.INFO if is_stop else logging.WARNING, "%s: %s", self.folder.path, error)
