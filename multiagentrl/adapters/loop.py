"""The ready-made loop around a simulator.

It plays two batches of games, so that both processes work at once.
"""

import contextlib
import copy
import math
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from multiagentrl.adapters.client import Client
from multiagentrl.adapters.driver import Adapter, Progress, Watcher, log, phase_of
from multiagentrl.adapters.pictures import PictureSender
from multiagentrl.adapters.probe import Findings, Probe, library_conflict
from multiagentrl.adapters.roster import Roster
from multiagentrl.adapters.tick import GameBatch, Games
from multiagentrl.common.terms import Phase
from multiagentrl.messages.replies import GamesMessage, PlanMessage
from multiagentrl.messages.requests import OpenMessage
from multiagentrl.simulators.base import Game, Rules, Simulator

SimulatorT = TypeVar("SimulatorT", bound=Rules)
_PROBED_GAMES = 32


class Loop(Adapter, Generic[SimulatorT]):
    def __init__(
        self,
        first: SimulatorT,
        make: Callable[[], SimulatorT],
        form: Callable[[Any, int], Games],
        seconds_to_make: float,
    ) -> None:
        """`form` is given this loop and a number of slots."""
        self.rules, self._make, self._form = first, make, form
        self._spare, self._made = [first], [first]
        self._batches: list[GameBatch] = []
        self._seconds_to_make, self._findings = seconds_to_make, Findings()
        self._needs_probe = isinstance(first, Simulator) and first.probed and not first.game
        if self._needs_probe and first.max_parallel is None and (conflict := library_conflict()):
            first.max_parallel, self._findings.conflict = 1, conflict

    def _make_another(self) -> Any:
        self._made.append(copy.copy(self.rules) if self.rules.copyable else self._make())
        self._spare.append(self._made[-1])
        return self._made[-1]

    def new_simulator(self) -> SimulatorT:
        if not self._spare:
            self._make_another()
        simulator = self._spare.pop(0)
        if self.pictures.is_live:
            simulator.prepare_pictures()
        simulator.needs_global_state = self.needs_global_state
        return simulator

    def declare(self, client: Client, settings: OpenMessage, watcher: Watcher) -> None:
        self.client, self.watcher, self._settings = client, watcher, settings
        self.pictures = PictureSender(client, settings.live)
        self.roster = Roster(
            self.rules, {*settings.agents, *settings.policies, *settings.frozen}, settings.regroup
        )
        for message in self.roster.messages:
            client.queue(message)

    def next_games(self, count: int) -> tuple[list[int], list[int]]:
        """The numbers and seeds of up to `count` games that have not been started."""
        taken = slice(self._dealt, 0 if self.client.is_paused else self._dealt + count)
        self._dealt += count
        return self._deal.games[taken], self._deal.seeds[taken]

    def play(self, plan: PlanMessage, deal: GamesMessage) -> None:
        self._deal, self._dealt, self.phase = deal, 0, phase_of(deal)
        self.pictures.watched = deal.watched
        self.needs_global_state = self.client.needs_global_state and self.phase is Phase.LEARN
        for simulator in self._made:
            simulator.needs_global_state = self.needs_global_state
        self.progress = Progress(plan, deal)
        # A budget of steps ends learn games, however long they are.
        limit = plan.learn_steps and math.inf if self.phase is Phase.LEARN else self._settings.test_game_steps
        self.truncates_long_games, self.max_game_steps = bool(limit), limit or self.rules.max_game_steps
        if not self._batches and self._needs_probe and (plan.parallel > 1 or not self.pictures.is_live):
            self._probe(side_by_side=min(plan.parallel, self.rules.max_parallel or plan.parallel) > 1)
        most = self.rules.max_parallel or plan.parallel
        if not self._batches:
            self._batches = [
                GameBatch(self, self._form(self, size), size) for size in _halves(min(plan.parallel, most))
            ]
        sizes = zip(self._batches, _halves(min(deal.parallel, most)), strict=False)
        waiting = deque(batch for batch, size in sizes if batch.start(size))
        while waiting:
            batch = waiting.popleft()
            if batch.advance(self.client.receive()):
                waiting.append(batch)

    def _probe(self, side_by_side: bool) -> None:
        """The plan stays as it is, so a run can resume whatever the probe finds the next time."""
        dealt = zip(self._deal.games[:_PROBED_GAMES], self._deal.seeds, strict=False)
        games = [Game(self.phase, number, seed, self.progress.at(number)) for number, seed in dealt]
        probe = Probe(cast(Simulator, self.rules), games, self.watcher.probe_seconds, self._findings)
        probe.try_alone()
        if side_by_side:
            probe.try_beside(self._make_another, self._seconds_to_make)
        if self._findings.conflict:
            self.rules.max_parallel = 1
            if len(self._made) > 1:  # either may have damaged the other
                for simulator in self._made:
                    with contextlib.suppress(Exception):
                        simulator.close()
                self._made, self._spare = [], []
                self._made, self._spare = [fresh := self._make()], [fresh]
        self.watcher.on_findings(self._findings)

    def finish(self) -> None:
        if (error := self._findings.error) is not None:
            log.warning(
                "With random actions, in a trial before the first game, the simulator raised %.300r.", error
            )

    def close(self) -> None:
        for simulator in self._made:
            simulator.close()


def _halves(count: int) -> list[int]:
    return [half for half in (count - count // 2, count // 2) if half]
