"""One experiment from its first block to its last: learn, then test."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from multiagentrl.common.errors import MultiagentError, ProtocolError, StoppedError
from multiagentrl.common.seeds import MAX_GAMES, world_seeds
from multiagentrl.common.terms import Array, Phase
from multiagentrl.controller.archive import CHECKPOINT_SECONDS, Archive, identify
from multiagentrl.controller.batch_team import BatchTeam
from multiagentrl.controller.lineup import Lineup
from multiagentrl.controller.ordinary_team import OrdinaryTeam
from multiagentrl.controller.recorder import Recorder
from multiagentrl.controller.registry import Registry
from multiagentrl.controller.results import Results
from multiagentrl.controller.roster import Roster
from multiagentrl.controller.schedule import Hand, Schedule
from multiagentrl.controller.team import Team
from multiagentrl.messages.replies import UNSAVED_NOTICE, GamesMessage, PlanMessage
from multiagentrl.messages.requests import OpenMessage
from multiagentrl.storage.run_folder import RunFolder, slug

log = logging.getLogger("multiagentrl.controller")

_NO_ENDING_NOTICE = (
    "The learn phase's steps were spent before any game ended, so no ending was learned from: "
    "raise --learn-steps, or lower --parallel."
)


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


class Experiment:
    def __init__(self, settings: OpenMessage, roster: Roster, lineup: Lineup, config: Config) -> None:
        """Makes the agents. Nothing is written until `begin`."""
        self.settings, self._lineup, self._config = settings, lineup, config
        self.identity = identify(settings, roster, lineup)
        self.schedule = Schedule(
            lineup.learn_games, settings.learn_steps, settings.test_games, lineup.parallel
        )
        self._games = np.zeros(lineup.parallel, np.intp)  # by slot
        self._free_slots = list(reversed(range(lineup.parallel)))
        self.teams: dict[str, Team] = {}
        for own in lineup.teams:
            form = BatchTeam if own.choices[0].is_batch else OrdinaryTeam
            team = self.teams[own.roster.name] = form(
                own, roster.enemies_of(own.roster), self._games, settings.seed
            )
            if own.policy is not None:
                team.restore("set_policy", own.policy)
        self.members = {
            agent_id: (team, member)
            for team in self.teams.values()
            for member, agent_id in enumerate(team.agent_ids)
        }
        self._learners = [team for team in self.teams.values() if team.lineup.learning]
        self.hands: list[Hand] = []
        self.adapters_seen = 0
        self.is_finished = self.should_stop = self.is_out_of_steps = False
        self.failure: MultiagentError | None = None  # once set, every adapter is told
        self._notices = [f"{name} {UNSAVED_NOTICE}" for name in lineup.unsaved]
        self.last_notices: list[str] = []  # about how learning went
        self._is_learning_over = False

    def begin(self, folder: RunFolder, resume: bool) -> None:
        settings, teams = self.settings, list(self.teams.values())
        self.folder, self._lock = folder, folder.lock()
        try:
            self._archive = Archive(folder, self.identity, teams, self._config.checkpoint_seconds)
            progress = self._archive.restore(self._lineup.unsaved) if resume else None
            if progress is None:
                self._archive.write_settings(settings, self._lineup, self._config.registry.sources)
                self._archive.write_first_checkpoint()
            else:
                self.schedule.set_checkpoint(progress["schedule"])
                self._is_learning_over = self.schedule.phase is Phase.TEST
                self._notices.append(f"Going on from {self.schedule.phase} game {self.schedule.first:,}.")
            self.results = Results(folder, teams, progress and progress["results"])
            self.recorder = Recorder(folder, teams, settings.record, settings.live)
            log.info("%s: %s %s", folder.path, "resumed" if resume else "started", slug(settings.simulator))
            self._open_block()
        except BaseException:
            self._lock.release()
            raise

    def plan(self) -> PlanMessage:
        settings, lineup = self.settings, self._lineup
        agents = {team.roster.name: team.label for team in lineup.teams}
        counts = (lineup.learn_games, settings.learn_steps, settings.test_games, lineup.parallel)
        return PlanMessage(str(self.folder.path), agents, *counts, self._notices)

    @property
    def still_expected(self) -> int:
        """How many of the adapters that were announced have yet to join."""
        return max(0, (self.settings.workers or 1) - self.adapters_seen)

    def add_hand(self) -> Hand:
        self.hands.append(Hand())
        self.adapters_seen += 1
        return self.hands[-1]

    def deal(self, hand: Hand) -> GamesMessage:
        if self.is_out_of_steps and not hand.in_flight:
            self.schedule.drop_unstarted(hand)
        if hand.unfinished:
            raise ProtocolError(f"{hand.unfinished} of the games that NextGames gave have not finished")
        self._turn_block()
        schedule = self.schedule
        if self.is_finished:
            return GamesMessage(None, [], [], 0, 0, 1.0)
        if self.settings.expects_others or self.adapters_seen > 1:
            in_arrays = any(team.state_dtype is not None for team in self.teams.values())
            schedule.deal_share(hand, self.hands, len(self.hands) + self.still_expected, in_arrays)
        else:
            schedule.deal_all(hand)
        seeds = world_seeds(self.settings.seed, schedule.phase, hand.games).tolist()
        games = hand.games.tolist()
        return GamesMessage(
            schedule.phase.value, games, seeds, hand.parallel, self._watched, schedule.progress
        )

    @property
    def _watched(self) -> int:
        if self.schedule.phase is Phase.LEARN:
            return 0
        return MAX_GAMES if self.settings.live else self.settings.record

    def start_games(self, hand: Hand, games: Array) -> Array:
        numbers = games.tolist()
        hand.check_startable(numbers)
        slots = np.array([self._free_slots.pop() for _ in numbers])
        hand.start(games, slots)
        self._games[slots] = games
        for team in self.teams.values():
            team.open_games(slots)
        if min(numbers) < (watched := self._watched):
            for game, slot in zip(numbers, slots.tolist(), strict=True):
                if game < watched:
                    self.recorder.watch(game, slot)
        return slots

    def finish_games(self, hand: Hand, games: Array, truncated: Array, outcomes: Array | None = None) -> None:
        slots = hand.slots(games)
        freed = slots.tolist()
        if len(set(freed)) < len(freed):
            raise ProtocolError("a game is finished twice")
        for team in self.teams.values():
            seats = team.seats_by_slot[slots]
            rows, members = team.playing[seats].nonzero()
            if len(rows):
                team.leave(
                    seats[rows, members], truncated[rows], None if outcomes is None else outcomes[rows]
                )
            self.results.add(team, games, slots, team.close_games(slots))
        if self.recorder.replays:
            for slot in self.recorder.replays.keys() & freed:
                self.recorder.end_game(slot)
        hand.finish(games)
        self._free_slots += freed
        self.schedule.finished += len(freed)
        self.update_progress()

    def update_progress(self) -> None:
        if self.schedule.phase is Phase.LEARN:
            progress, self.is_out_of_steps = self.schedule.progress, self.schedule.is_out_of_steps
            for team in self._learners:
                team.briefing.progress = progress
                team.learning = not self.is_out_of_steps
            if self.is_out_of_steps and not (self.schedule.first or self.schedule.finished):
                self.last_notices = [_NO_ENDING_NOTICE]

    def _turn_block(self) -> None:
        """If the block's games have all finished, record them and open the next."""
        schedule = self.schedule
        if self.is_finished or schedule.finished < schedule.size:
            return
        try:
            self.results.close_block(schedule.size - schedule.dropped, time.monotonic() - self._block_started)
            schedule.close_block()
            self._open_block()
            if not self.is_finished and (self.should_stop or self._archive.is_checkpoint_due):
                progress = {"schedule": schedule.get_checkpoint(), "results": self.results.get_checkpoint()}
                self._archive.write_checkpoint(progress, with_policies=not self._is_learning_over)
            if not self.is_finished and self.should_stop:
                raise StoppedError(f"the experiment was stopped, and is saved in {self.folder.path}")
        except BaseException as error:  # after Ctrl-C too, a half-closed block must not be closed again
            self.fail(
                error if isinstance(error, MultiagentError) else StoppedError(f"interrupted by {error!r}")
            )
            raise

    def _open_block(self) -> None:
        schedule = self.schedule
        has_block, self.is_out_of_steps = schedule.open_block(), False
        if schedule.phase is Phase.TEST and not self._is_learning_over:
            self._is_learning_over = True
            self._archive.write_policies()
            for team in self._learners:
                if notice := team.call("learning_notice", team.agents[0].learning_notice):
                    self.last_notices.append(f"{team.lineup.label} {notice}")
        if has_block:
            self._block_started = time.monotonic()
            self.results.open_block(schedule.phase, schedule.first, schedule.size)
            for team in self.teams.values():
                team.start_block(schedule.phase, schedule.first)
                team.briefing.progress = schedule.progress if team.learning else 1.0
        else:
            self.results.finish()
            self.is_finished = True
            self._lock.release()
            self.folder.remove_working_files()
            self._config.write_report(self.folder.path)
            log.info("%s: finished", self.folder.path)

    def remove_hand(self, hand: Hand) -> None:
        """Its games go back to be dealt again. When the last adapter has left, the experiment is saved."""
        self.hands.remove(hand)
        games, slots = hand.give_up()
        self.schedule.take_back(games)
        for slot in slots.tolist():
            self.recorder.replays.pop(slot, None)
            self._free_slots.append(slot)
        if not self.hands:
            self.stop()

    def stop(self) -> None:
        """Save what can be: a checkpoint between blocks, and within one the policies as they are."""
        if self.is_finished or self.failure is not None:
            return
        self.should_stop = True
        try:
            self._turn_block()
            if not self.is_finished:
                if not self._is_learning_over:
                    self._archive.write_policies()
                raise StoppedError(
                    f"the experiment was stopped; its last checkpoint is in {self.folder.path}"
                )
        except MultiagentError as error:
            self.fail(error)

    def fail(self, error: MultiagentError) -> None:
        if self.failure is None:
            self.failure = error
            self._lock.release()
            log.log(
                logging.INFO if isinstance(error, StoppedError) else logging.WARNING,
                "%s: %s",
                self.folder.path,
                error,
            )
