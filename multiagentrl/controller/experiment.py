"""An experiment owns one position. It deals the games of each block, and at the barrier does what is due.

A block ends after a fixed number of games, or sooner if something is due by the steps: an evaluation, a
league's snapshot or the budget's end. Then no more games start, and those in flight finish.
"""

import contextlib
import logging
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from multiagentrl.common.errors import MultiagentError, ProtocolError, SimulatorError, StoppedError
from multiagentrl.common.seeds import world_seeds
from multiagentrl.common.team_names import split_team
from multiagentrl.common.terms import PHASES, Array, Phase
from multiagentrl.controller.baseline import Baseline, Detour
from multiagentrl.controller.columns import has_repeats
from multiagentrl.controller.crashes import Crashes
from multiagentrl.controller.dealing import Deal, Dealer
from multiagentrl.controller.declarations import Declarations
from multiagentrl.controller.games import Games, Substitutions
from multiagentrl.controller.league import League
from multiagentrl.controller.plan import Plan
from multiagentrl.controller.position import LESSONS, Checkpoint, Position
from multiagentrl.controller.records import Records
from multiagentrl.controller.replays import Replays
from multiagentrl.controller.requirements import Pricing
from multiagentrl.controller.results import BlockRows
from multiagentrl.controller.resuming import Resumption
from multiagentrl.controller.teacher_log import show_log
from multiagentrl.messages import replies
from multiagentrl.messages.requests import CrashMessage, OpenMessage
from multiagentrl.storage.policies import Experience
from multiagentrl.storage.run_folder import RunFolder

log = logging.getLogger("multiagentrl.controller")

# In a block. Its last games leave slots idle, so it should be long; an exact checkpoint waits for its end.
_GAMES_PER_SLOT = 16
_NO_ENDING_NOTICE = (
    "The learn phase's steps were spent before any game ended, so no ending was learned from. "
    "Unless the task has no end, raise --learn-steps or lower --parallel."
)
_LOST = CrashMessage("its worker was not heard from again", was_killed=True)
_REWARD_ROWS = 100  # for each team, in a task with no end


class Experiment:
    def __init__(self, declared: Declarations, plan: Plan) -> None:
        """Makes the agents. No game is dealt until it begins."""
        self.plan, self.settings, self.position = plan, plan.settings, Position()
        self.games, self._block = Games(declared, plan), BlockRows(plan, declared.groups)
        plan.drop_policies()
        for text, teams in () if plan.is_resumed else plan.logs.items():
            self.games.start_block(Phase.LEARN, 0, Substitutions())
            show_log(split_team(text, teams)[1], declared.policy_files[text], self.games.players_of(teams))
            self.games.end_lesson(teams, is_last=False)
        self._baseline = Baseline(plan)
        self._detour: Detour | None = None
        self._pricing = Pricing(plan.requirements, self.games.prices)
        self.dealer = Dealer(self.settings, any(group.state_dtype is not None for group in declared.groups))
        has_league = self.settings.league and plan.has_learn_phase
        self._league = League(plan, lambda team: self.games.snapshot(team, None)) if has_league else None
        self.records: Records | None = None  # a served policy's games are not recorded
        self.failure: MultiagentError | None = None  # once set, every adapter is told
        self.is_finished = self._should_stop = False
        unsaved = (team.label for team in plan.teams.values() if team.is_unsaved)
        self.first_notices = [f"{label} {replies.UNSAVED_NOTICE}" for label in unsaved]
        self.last_notices: list[str] = []
        self._news: dict[object, tuple[list[Any], list[Any]]] = {}  # evaluations and figures, by listener
        self._crashes = Crashes(self.dealer, has_step_budget=bool(self.settings.learn_steps))
        self._pause_at = self._cut_at = self._rewards_at = math.inf  # in learn steps
        self._timed_until = time.monotonic()

    def begin(self, folder: RunFolder) -> None:
        self.folder = folder
        self.replays = Replays(folder, self.games.lineups)
        self._open_block()

    def begin_recorded(self, records: Records, resumption: Resumption, agents_from: Sequence[str]) -> None:
        self.records = records
        with records.opened():
            position = self.position = resumption.restore(self.plan, records, self._block)
            self.first_notices += resumption.notices
            if self._league is not None:
                done = position.first[Phase.LEARN], position.steps
                position.standings = self._league.begin(position.standings, *done, records.last_ratings)
            if resumption.drops_scores:
                self._save()
                records.folder.remove_test_results()
            records.write_settings(agents_from)
            self.begin(records.folder)

    # Where it stands

    @property
    def steps(self) -> int:
        """Of the learn phase, with those of the games in flight."""
        position = self.position
        return position.steps + (self.games.steps if position.end and position.phase is Phase.LEARN else 0)

    @property
    def progress(self) -> float:
        """Of the phase."""
        position, budget = self.position, self.settings.learn_steps
        if self._detour is not None:
            return self._block.count / len(self._detour.games)
        by_games = (position.first[position.phase] + self._block.count) / max(
            1, position.phase_games(self.settings)
        )
        return min(1.0, max(by_games, self.steps / budget if budget and position.phase is Phase.LEARN else 0))

    @property
    def _is_lesson(self) -> bool:
        return bool(self.plan.pupils) and self.position.lessons < LESSONS

    def summary(self) -> dict[str, Any]:
        summary = {phase.value: self.position.totals[phase].summary() for phase in PHASES}
        summary[Phase.LEARN]["lost_steps"] = self.position.steps - self.position.totals[Phase.LEARN].steps
        if self.position.evaluated_at:
            summary[Phase.TEST]["policy"] = "final"
        verdicts = [own.verdict(self.position.totals[Phase.TEST].figures) for own in self.plan.requirements]
        proof: dict[str, Any] = {"baseline": self.position.comparison, "requirements": verdicts}
        return summary | {name: own for name, own in proof.items() if own}

    def describe(self) -> dict[str, Any]:
        """For `multiagentrl status`."""
        position = self.position
        return {
            "folder": str(self.folder.path),
            "simulator": self.settings.simulator,
            "phase": position.phase.value,
            "progress": 1.0 if self.is_finished else self.progress,
            "games": position.first[position.phase] + self._block.count,
            "steps": position.totals[position.phase].steps + self.games.steps * bool(position.end),
            "adapters": len(self.dealer.deals),
        }

    # What adapters ask of it

    def add_adapter(self, opening: OpenMessage) -> Deal:
        place = opening.command, opening.worker
        dead = [
            own
            for own in self.dealer.deals
            if own.opening.command and (own.opening.command, own.opening.worker) == place
        ]
        deal = self.dealer.add_adapter(opening)
        listener = opening.command or deal  # a command is told once, through whichever adapter asks first
        self._news.setdefault(listener, ([], []))
        if self.records is not None and opening.wants_figures:
            self.records.curves.listeners[listener] = lambda *point: self._news[listener][1].append(
                list(point)
            )
        crashes = iter(opening.crashes)
        try:
            for own in dead:
                self.crash(own, next(crashes, _LOST))
                self._withdraw(own)
            for crash in crashes:  # of adapters that never joined
                self.crash(deal, crash)
        except SimulatorError as error:
            self.fail(error)
            raise
        return deal

    def deal(self, deal: Deal) -> replies.GamesMessage:
        if deal not in self.dealer.deals:
            raise ProtocolError("another adapter has taken this one's place")
        if deal.in_flight or (deal.unfinished and not (self.dealer.is_pausing or deal.has_crashed)):
            raise ProtocolError(f"{deal.unfinished} of the games that NextGames gave have not finished")
        self.dealer.take_back(deal)
        self._pass_barrier()
        listener = deal.opening.command or deal
        news, self._news[listener] = self._news[listener], ([], [])
        if self.is_finished:
            return replies.GamesMessage(None, [], [], 0, 0, 1.0, False, *news)
        self.dealer.deal(deal)
        phase = self.position.phase
        dealt = phase.as_played.value, deal.games.tolist(), self._seeds(deal.games).tolist(), deal.parallel
        watched = self.replays.watched_below(phase)
        is_baseline = self._detour is not None and self._detour.is_baseline
        return replies.GamesMessage(
            *dealt, watched, self.progress, phase is Phase.EVALUATE, *news, is_baseline
        )

    def _seeds(self, games: Array) -> Array:
        phase, plan = self.position.phase, self.plan
        repeats = 1 if self._is_lesson else plan.games_per_world  # a teacher should show many worlds
        worlds = games - games % repeats + plan.first_world if phase is Phase.LEARN else games
        return world_seeds(self.settings.seed, phase, worlds)

    def start_games(self, deal: Deal, games: Array) -> Array:
        deal.check_startable(games)
        slots = self.games.start(games)
        deal.start(games, slots)
        self.dealer.started_below = max(self.dealer.started_below, int(games.max()) + 1)
        self.replays.start_games(self.position.phase, games, slots)
        return slots

    def finish_games(self, deal: Deal, games: Array, truncated: Array, outcomes: Array) -> None:
        if has_repeats(slots := deal.slots(games)):
            raise ProtocolError("a game is finished twice")
        finished = [lineup.finish_games(slots, truncated, outcomes) for lineup in self.games.lineups]
        for slot in self.replays.watched.keys() & slots.tolist() if self.replays.watched else ():
            self.replays.end_game(slot)
        self._block.add(games, finished, figures := self.games.slots.figures(slots))
        if worlds := self.games.slots.worlds:
            pairs = zip(games.tolist(), slots.tolist(), strict=True)
            self._block.worlds += [(game, worlds[slot]) for game, slot in pairs if slot in worlds]
        if self.plan.requirements:
            position, pairs = self.position, zip(self.games.lineups, finished, strict=True)
            returns = [own.scores["returns"].mean(axis=1) for lineup, own in pairs if lineup.observer]
            self._pricing.check_figures(len(games), figures, position.multipliers)
            self._pricing.follow(position.multipliers, figures, returns, self.progress, not self._is_lesson)
        if self.dealer.is_cutting and self.records is not None:
            self.records.add_cut_off(games[truncated], self.steps)
        deal.finish(games)
        deal.is_new = False
        self._crashes.note_progress(self.position.phase, games)
        self.games.slots.free(slots.tolist())
        self._follow_learning()

    def after_request(self, deal: Deal) -> Sequence[Any]:
        """Returns what the adapter must be told besides its answers."""
        if self._pause_at < math.inf:
            self._follow_learning()
        if self.records is not None and time.monotonic() >= self.records.next_flush:
            self.update()
        if frames := self.replays.live_frames:
            self.replays.live_frames = []
            return frames
        if self.dealer.is_pausing and deal.in_flight:
            if self.dealer.is_cutting:
                return [replies.EnoughMessage()]
            return [replies.PauseMessage()] * deal.opening.can_pause
        return ()

    def _follow_learning(self) -> None:
        if self.position.phase is not Phase.LEARN or self.dealer.is_cutting:
            return
        self.games.set_progress(self.progress)
        steps = self.steps
        if steps >= self._rewards_at and self.records is not None:
            self.records.add_rewards(steps, self.games.mean_rewards())
            self._rewards_at = steps + self.settings.learn_steps / _REWARD_ROWS
        self.dealer.is_pausing = steps >= self._pause_at
        if steps >= self._cut_at:
            self.dealer.is_cutting = True
            self.games.stop_learning()
            if steps >= self.settings.learn_steps and not (
                self.position.first[Phase.LEARN] or self._block.count
            ):
                self.last_notices.append(_NO_ENDING_NOTICE)

    def crash(self, deal: Deal, crash: CrashMessage) -> None:
        if not self.is_finished and self.failure is None:
            steps = self._lose_games(deal, crash)
            self._crashes.note_restart(crash, self.position, self._block.count, steps)

    def _lose_games(self, deal: Deal, crash: CrashMessage) -> int:
        """Returns how many steps they had come."""
        games = (
            deal.games_in_reach if crash.game is None else np.intersect1d(deal.unfinished_games, crash.game)
        )
        if crash.game is not None and not len(games):
            raise ProtocolError(f"game {crash.game} is not among this adapter's unfinished ones")
        slots = [deal.in_flight[game] for game in games.tolist() if game in deal.in_flight]
        steps = self.games.most_steps(slots)
        self._free(slots)
        self._crashes.settle(crash, deal, games, self.position, self._seeds(games))
        return steps

    def _free(self, slots: list[int]) -> None:
        self.replays.forget(slots)
        self.games.slots.free(slots)

    def _withdraw(self, deal: Deal) -> None:
        """Its games go back to be dealt again."""
        self._free(list(deal.in_flight.values()))
        self.dealer.take_back(deal)
        self.dealer.deals.remove(deal)
        self._news.pop(deal, None)
        if self.records is not None:
            self.records.curves.listeners.pop(deal, None)

    def remove_adapter(self, deal: Deal, failure: str | None, comes_back: bool) -> None:
        """When the last adapter has left, the experiment is saved. A worker's failure ends it for all."""
        if deal not in self.dealer.deals:  # it has been replaced
            return
        if comes_back and deal.unfinished and not (self._should_stop or self.failure):
            logging.getLogger("multiagentrl").warning("A worker is silent, so its games are dealt again.")
            try:
                self._lose_games(deal, _LOST)  # the others need not wait until it has started again
            except SimulatorError as error:
                self.fail(error)
        self._withdraw(deal)
        if failure is not None and deal.opening.command:
            self.fail(MultiagentError(failure))
        if not comes_back or self._should_stop:
            self.end_if_deserted(failure)

    def end_if_deserted(self, failure: str | None = None) -> None:
        if not (self.dealer.deals or self.is_finished or self.failure):
            self._should_stop = True
            with contextlib.suppress(MultiagentError):  # it is kept as the failure
                if failure is None:
                    self._pass_barrier()
                self.fail(self._stop() if failure is None else MultiagentError(failure))

    # Barriers

    def _pass_barrier(self) -> None:
        """If the block is over, record it, do what is due, and open the next."""
        while self.dealer.is_block_over and not self.is_finished:
            with self._failing():
                self._close_block()
                self._open_block(may_save=True)

    def _close_block(self) -> None:
        position, phase = self.position, self.position.phase
        if phase is Phase.LEARN:
            self.games.finish_learn_block()
        self._gather()
        if self._detour is not None:
            self._baseline.close(position, self._block, self.folder)
            position.end, self._detour = 0, None
            return self._block.clear()
        position.steps, position.first[phase], position.end = self.steps, self.dealer.started_below, 0
        position.totals[phase].add_games(self._block, self._block.scores, self._block.count)
        if phase is Phase.LEARN:
            self._end_lessons()
        else:
            position.totals[phase].add_figures(self._block)
        if self.records is not None:
            self.records.close_block(phase, self._block)
            if self._league is not None and phase is Phase.LEARN:
                ratings = self._league.close_block(self._block, position.first[phase], position.steps)
                self.records.add_ratings(position.steps, ratings)
        return self._block.clear()

    def _end_lessons(self) -> None:
        position = self.position
        while self._is_lesson:
            games, steps = position.lesson_end(self.settings)
            is_on = position.first[Phase.LEARN] < games and position.steps < steps
            if is_on and not position.is_learning_over(self.settings):
                return
            position.lessons += 1
            self.games.end_lesson(self.plan.pupils, is_last=position.lessons == LESSONS)

    def _open_block(self, may_save: bool = False) -> None:
        position, settings = self.position, self.settings
        if not position.end:  # a block that is taken up again is open already
            self._choose_phase()
            is_over = position.phase is Phase.TEST and position.first[Phase.TEST] >= settings.test_games
            if is_over and self._baseline.due(position) is None:
                return self._finish()
            if may_save and (
                self._should_stop or (self.records and self.records.is_save_due(between_blocks=True))
            ):
                self._save()
                if self._should_stop:
                    raise self._stop()
            length = _GAMES_PER_SLOT * self.plan.parallel
            position.end = min(position.first[position.phase] + length, position.phase_games(settings))
        self._pause_at = self._cut_at = math.inf
        self._detour, self._timed_until = self._baseline.due(position), time.monotonic()
        if self._detour is not None:
            return self._open_detour(self._detour)
        first = position.first[position.phase]
        if position.phase is Phase.LEARN:
            self._open_learn_block(first)
        else:
            self.games.start_block(position.phase, first, Substitutions())
        self.replays.direct(self.folder, 0 if self.records is None else settings.record, settings.live)
        left_out = np.array(position.totals[position.phase].left_out, np.intp)
        done = np.union1d(self._block.games, left_out[left_out >= first])
        self.dealer.open_block(first, position.end, done, ends_by_steps=self._pause_at < math.inf)
        return self._follow_learning()

    def _open_learn_block(self, first: int) -> None:
        position, settings, substitutions = self.position, self.settings, Substitutions()
        lesson_games, lesson_steps = position.lesson_end(settings)
        position.end = int(min(position.end, lesson_games))
        due = min(position.next_evaluation(settings), lesson_steps)
        # A task with no end has no games that finish by themselves.
        is_endless = settings.learn_steps is not None and settings.test_game_steps is not None
        self._cut_at = min(settings.learn_steps or math.inf, due if is_endless else math.inf)
        self._pause_at = min(self._cut_at, due)
        # Rewards lag behind steps by one round, so they are followed from when every seat has acted.
        first_round = sum(lineup.seats.count for lineup in self.games.lineups)
        self._rewards_at = position.steps + first_round if is_endless else math.inf
        if self._league is not None:
            substitutions = self._league.substitutions(first)
            if settings.learn_games:
                position.end = min(position.end, self._league.period_end(settings.learn_games))
            if settings.learn_steps:
                self._pause_at = min(self._pause_at, self._league.period_end(settings.learn_steps))
        self.games.start_block(Phase.LEARN, first, substitutions, self._is_lesson)
        self._pricing.set_prices(position.multipliers)

    def _open_detour(self, detour: Detour) -> None:
        substitutions = self._baseline.substitutions if detour.is_baseline else Substitutions()
        self.games.start_block(self.position.phase, 0, substitutions)
        self.replays.direct(
            self.folder.baseline if detour.is_baseline else self.folder, detour.recorded_below, live=False
        )
        end = int(detour.games[-1]) + 1
        done = np.union1d(self._block.games, np.setdiff1d(np.arange(end), detour.games))
        self.dealer.open_block(0, end, done, ends_by_steps=False)

    def _choose_phase(self) -> None:
        position = self.position
        if position.phase is Phase.EVALUATE and position.first[Phase.EVALUATE] >= self.settings.eval_games:
            self._conclude_evaluation()
        if position.phase is not Phase.LEARN:
            return
        if position.steps >= position.next_evaluation(self.settings):
            position.phase = Phase.EVALUATE
        elif position.is_learning_over(self.settings):
            self._end_learning()
            position.phase = Phase.TEST

    def _conclude_evaluation(self) -> None:
        assert self.records is not None
        self._save()  # so that a resumed run never goes back behind what is written next
        position, learned = self.position, self.position.totals[Phase.LEARN]
        totals = position.totals[Phase.EVALUATE]
        scores = totals.summary()
        evaluation = {
            "steps": position.steps,
            "games": learned.games,
            "seconds": round(learned.seconds, 3),
            "teams": scores["teams"],
            "figures": {name: {"mean": own.value, "ci95": own.ci95} for name, own in totals.figures.items()},
            "has_winners": scores["has_winners"],
            "requirements": [own.verdict(totals.figures) for own in self.plan.requirements],
        }
        self.records.add_evaluation(evaluation, position.baseline_means, self._policy_of)
        for evaluations, _ in self._news.values():
            evaluations.append(evaluation)
        position.end_evaluation()

    def _end_learning(self) -> None:
        if self.records is not None:
            learned = self.position.totals[Phase.LEARN]
            self.records.end_learning(learned, self.position.steps, self._policy_of)
            idle = [team for team, own in learned.teams.items() if own.was_paid and not own.steps]
            if learned.left_out:
                games = ", ".join(map(str, learned.left_out))
                self.last_notices.append(
                    f"These learn games were left out, since they crash the simulator: {games:.1000}."
                )
            self.last_notices += self.games.learning_notices(idle) + self.records.evaluation_notices()

    def _finish(self) -> None:
        if self.records is not None:
            self.records.finish(self.position, self.summary())
            log.info("%s: finished", self.folder.path)
        self.is_finished = True

    # Saving

    @property
    def _recorded_phase(self) -> Phase:
        """Like an evaluation, a detour adds nothing to the run's own tables."""
        return self.position.phase if self._detour is None else Phase.EVALUATE

    def _gather(self) -> None:
        position, now = self.position, time.monotonic()
        totals = position.totals[position.phase]
        if position.end and self._detour is None:
            totals.seconds, self._timed_until = totals.seconds + now - self._timed_until, now
            totals.mark_paid(self.plan.teams, self.games.paid)
        self._block.gather()
        if self.records is not None and position.phase is Phase.LEARN and position.end:
            self.records.follow_learning(self._block, totals, self.steps)
            self.records.write_settled(self.games.settled())

    def update(self) -> None:
        """Write what is due by the clock, which changes no result."""
        records = self.records
        if (
            records
            and time.monotonic() >= records.next_flush
            and self.failure is None
            and not self.is_finished
        ):
            with self._failing():
                self._gather()
                records.flush(self._recorded_phase, self._block)
                if records.is_save_due(between_blocks=False):
                    self._save()

    def _policy_of(self, team: str) -> Any:
        plan, position = self.plan.teams[team], self.position
        games, worlds = position.totals[Phase.LEARN].games, position.first[Phase.LEARN]
        if position.phase is Phase.LEARN and position.end:
            games, worlds = games + self._block.count, position.end
        learned = Experience(
            plan.earlier.games + games, plan.earlier.steps + self.steps, self.plan.first_world + worlds
        )
        return self.games.snapshot(team, learned if plan.learns else plan.earlier)

    def _save(self) -> None:
        if (records := self.records) is None:
            return
        self._gather()
        with records.saving():
            tables = records.sync(self._recorded_phase, self._block)
            teams = {
                team: self.games.snapshot(team, None, as_checkpoint=True).plain() for team in self.plan.teams
            }
            position = msgspec.structs.replace(self.position, steps=self.steps)
            records.write_checkpoint(Checkpoint(position, self._block.get_checkpoint(), tables, teams))
            if position.phase is not Phase.TEST:
                records.write_policies(self._policy_of)

    # Endings

    def _stop(self) -> StoppedError:
        return StoppedError(f"the experiment was stopped, and is saved in {self.folder.path}")

    def ask_to_stop(self) -> None:
        """At the block's end, unless there is nothing to save."""
        self._should_stop = True
        if self.records is None:
            self.fail(StoppedError("the server is shutting down"))
        self.end_if_deserted()

    def fail(self, error: MultiagentError) -> None:
        """End the experiment for every adapter. What has been learned is saved first."""
        if self.failure is None and not self.is_finished:
            try:
                self._save()
            except MultiagentError as trouble:
                is_stop = isinstance(error, StoppedError)
                error = trouble if is_stop else type(error)(f"{error}\nSaving failed too: {trouble}")
            finally:
                self._end(error)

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

    def _end(self, error: MultiagentError) -> None:
        if self.failure is None:
            self.failure, is_stop = error, isinstance(error, StoppedError)
            if self.records is not None:
                self.records.close("stopped" if is_stop else "failed", "" if is_stop else str(error))
                log.log(logging.INFO if is_stop else logging.WARNING, "%s: %s", self.folder.path, error)
