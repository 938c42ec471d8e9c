"""Deals an experiment's games to its adapters, and follows each from its start to its end."""

import math
from abc import ABC, abstractmethod
from typing import Any

from multiagentrl.common.errors import MultiagentError, ProtocolError
from multiagentrl.common.seeds import world_seeds
from multiagentrl.common.terms import Array, Phase
from multiagentrl.controller.assignment import Assignment
from multiagentrl.controller.plan import Plan
from multiagentrl.controller.records.block_rows import BlockRows
from multiagentrl.controller.records.recorder import Recorder
from multiagentrl.controller.schedule import Schedule
from multiagentrl.controller.teams import Teams
from multiagentrl.messages.replies import GamesMessage
from multiagentrl.storage.run_folder import RunFolder


class Dealer(ABC):
    """A subclass decides what comes after each block, and what is kept of it."""

    folder: RunFolder
    recorder: Recorder
    schedule: Schedule
    _rows: BlockRows

    def __init__(self, plan: Plan, teams: Teams) -> None:
        self.plan, self.settings, self.teams = plan, plan.settings, teams
        self.assignments: list[Assignment] = []
        self._adapters_seen = 0
        self.is_finished = self.is_out_of_steps = False
        self.failure: MultiagentError | None = None  # once set, every adapter is told
        self.first_notices: list[str] = []
        self.last_notices: list[str] = []
        self.next_update = math.inf

    @abstractmethod
    def _turn_block(self) -> None:
        """If the block's games have all finished, record them and open the next."""

    @abstractmethod
    def summary(self) -> dict[str, Any]: ...

    @abstractmethod
    def remove_adapter(self, assignment: Assignment, failure: str | None) -> None: ...

    @abstractmethod
    def ask_to_stop(self) -> None: ...

    @abstractmethod
    def fail(self, error: MultiagentError) -> None:
        """End the experiment for every adapter."""

    def update(self) -> None:
        """Do what is due by the clock or the steps. Call it between ticks, once `next_update` has come."""

    def add_adapter(self, wants_figures: bool) -> Assignment:
        self.assignments.append(Assignment())
        self._adapters_seen += 1
        return self.assignments[-1]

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
