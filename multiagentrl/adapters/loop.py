"""The ready-made loop around a simulator.

It plays two batches of games, so that both processes work at once.
"""

import copy
import math
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from multiagentrl.adapters.client import Client
from multiagentrl.adapters.driver import Adapter, Progress, Watcher, phase_of
from multiagentrl.adapters.pictures import PictureSender
from multiagentrl.adapters.roster import Roster
from multiagentrl.adapters.tick import GameBatch, Games
from multiagentrl.common.terms import Phase
from multiagentrl.messages.replies import GamesMessage, PlanMessage
from multiagentrl.messages.requests import OpenMessage
from multiagentrl.simulators.base import Rules

SimulatorT = TypeVar("SimulatorT", bound=Rules)


class Loop(Adapter, Generic[SimulatorT]):
    def __init__(
        self, first: SimulatorT, make: Callable[[], SimulatorT], form: Callable[[Any, int], Games]
    ) -> None:
        """`form` is given this loop and a number of slots."""
        self.rules, self._make, self._form = first, make, form
        self._spare, self._made = [first], [first]
        self._batches: list[GameBatch] = []

    def new_simulator(self) -> SimulatorT:
        if not self._spare:
            self._spare.append(copy.copy(self.rules) if self.rules.copyable else self._make())
            self._made += self._spare
        if self.pictures.is_live:
            self._spare[0].prepare_pictures()
        self._spare[0].needs_global_state = self.needs_global_state
        return self._spare.pop()

    def declare(self, client: Client, settings: OpenMessage, watcher: Watcher) -> None:
        self.client, self.watcher, self._settings = client, watcher, settings
        self.pictures = PictureSender(client, settings.live)
        self.roster = Roster(self.rules, {*settings.agents, *settings.policies, *settings.frozen})
        for message in self.roster.messages:
            client.queue(message)

    def next_games(self, count: int) -> tuple[list[int], list[int]]:
        """The numbers and seeds of up to `count` games that have not been started."""
        taken = slice(self._dealt, 0 if self.client.has_enough else self._dealt + count)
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

    def close(self) -> None:
        for simulator in self._made:
            simulator.close()


def _halves(count: int) -> list[int]:
    return [half for half in (count - count // 2, count // 2) if half]
