"""The ready-made loop around a simulator.

Its games in flight are split into two batches, so that the simulator steps one while the agents answer the
other. A tick is one step of every game in a batch: each form of simulator reports it, and this file sends it.
"""

import copy
import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
from msgspec import Struct

from multiagentrl.adapters.client import Client
from multiagentrl.adapters.driver import Adapter, Progress, Watcher, log, phase_of, restart_notice
from multiagentrl.adapters.pictures import PictureSender
from multiagentrl.adapters.roster import Roster
from multiagentrl.adapters.trial import Verdict, hold_trial
from multiagentrl.common.errors import CrashError, SimulatorError
from multiagentrl.common.pictures import Picture
from multiagentrl.common.settings import Settings
from multiagentrl.common.terms import Phase
from multiagentrl.messages import requests
from multiagentrl.messages.message import Column
from multiagentrl.messages.replies import ActionMessage, GamesMessage, PlanMessage
from multiagentrl.messages.requests import OpenMessage
from multiagentrl.simulators.base import Rules, Simulator

SimulatorT = TypeVar("SimulatorT", bound=Rules)


class Tick(Struct):
    """What has happened since the actions were chosen, in the order in which the controller is told."""

    started: Column = None  # the games that begin with every agent in them
    joined: list[requests.StartGameMessage] = []
    infos: list[requests.InfosMessage] = []  # clocks, figures, global states and worlds' names
    executed: list[requests.RewardMessage] = []  # the actions that the rules replaced
    rewards: Sequence[requests.RewardsMessage] = ()  # those that do not come with a state that is due
    final_states: Sequence[Any] = ()  # only learning needs them
    left: Sequence[requests.FinishAgentsMessage] = ()
    born: list[requests.StartGameMessage] = []  # after those that left, whose places they may take
    ended: Column = ()  # the slots whose games are over. For the agents still in them:
    truncated: Column = ()
    outcomes: Column = None
    crashed: list[tuple[int, CrashError]] = []  # the slots whose simulators have died


class Games(ABC):
    """One form of simulator, playing a game in each of its slots."""

    @abstractmethod
    def reset(self, slots: list[int], games: list[int], seeds: list[int]) -> Tick: ...

    @abstractmethod
    def observe(self) -> list[Any]:
        """A message with the states that want an action, for each group that has any."""

    @abstractmethod
    def step(self, actions: list[Column]) -> Tick | None:
        """Execute the answers to those messages.

        None if nothing has happened but what `observe` will tell.
        """

    @abstractmethod
    def abandon(self, slots: list[int]) -> Tick:
        """Cut these games off. Returns their rewards and figures that have not been told."""

    @abstractmethod
    def picture(self, slot: int) -> Picture | None: ...


class GameBatch:
    """Games that share one request a tick."""

    def __init__(self, loop: "Loop[Any]", games: Games, capacity: int) -> None:
        self._loop, self._form, self._client = loop, games, loop.client
        self._numbers = np.zeros(capacity, np.int32)  # by slot, like the next
        self._first_ticks = np.full(capacity, math.inf)
        self._free: list[int] = []
        self._watched: list[int] = []
        self._ticks = self._in_flight = 0
        self._next_check = math.inf  # the tick at which a game may reach its limit of steps

    def start(self, size: int) -> bool:
        self._free = list(range(size))
        return self.advance(None)

    def advance(self, replies: list[Any] | None) -> bool:
        """Execute the actions, replace the games that end, and ask for the next.

        False once no game is left.
        """
        client = self._client
        if replies is not None:
            actions, progress = [], self._loop.progress
            for reply in replies:
                own = [reply.action] if type(reply) is ActionMessage else getattr(reply, "actions", ())
                actions.append(own)
                progress.steps += len(own)
                self._loop.watcher.on_steps(len(own))
            tick = self._form.step(actions)
            self._ticks += 1
            if tick is not None:
                self._send(tick)
            if self._ticks >= self._next_check or client.has_enough:
                self._cut_off()
        while self._free and self._refill():  # more than once only if games end before any action
            pass
        if not self._in_flight:
            return False
        for slot in self._watched:
            self._send_picture(slot, final=False)
        client.send(self._form.observe())
        return True

    def _send(self, tick: Tick) -> None:
        queue = self._client.queue
        if tick.started is not None and len(tick.started):
            queue(requests.StartGamesMessage(tick.started))
        final_states = tick.final_states if self._loop.phase is Phase.LEARN else ()
        for message in (
            *tick.joined,
            *tick.infos,
            *tick.executed,
            *tick.rewards,
            *final_states,
            *tick.left,
            *tick.born,
        ):
            queue(message)
        if ended := tick.ended:
            for slot in set(self._watched).intersection(ended) if self._watched else ():
                self._send_picture(slot, final=True)
                self._watched.remove(slot)
            slots = np.array(ended)
            queue(requests.FinishGamesMessage(self._numbers[slots], tick.truncated, tick.outcomes))
            self._first_ticks[slots] = math.inf
            self._free += ended
            self._in_flight -= len(ended)
            self._loop.watcher.on_games_finished(len(ended))
        for slot, crash in tick.crashed:
            if not self._loop.watcher.wants_restarts:
                raise crash
            log.warning("%s", restart_notice(crash))
            self._client.queue(requests.CrashMessage.of(crash, self._numbers.item(slot)))
            self._watched = [own for own in self._watched if own != slot]
            self._first_ticks[slot], self._in_flight = math.inf, self._in_flight - 1
            self._free.append(slot)

    def _refill(self) -> bool:
        games, seeds = self._loop.next_games(len(self._free))
        slots, self._free = self._free[: len(games)], []  # if some stay empty, the deal has no more games
        if games:
            places = np.array(slots)
            self._numbers[places], self._first_ticks[places] = games, self._ticks
            self._next_check = min(self._next_check, self._ticks + self._loop.max_game_steps)
            self._in_flight += len(games)
            if games[0] < (watched := self._loop.pictures.watched):
                self._watched += [slot for slot, game in zip(slots, games, strict=True) if game < watched]
            self._send(tick := self._form.reset(slots, games, seeds))
            self._client.is_paused |= bool(
                tick.crashed
            )  # so that the controller hears of it, and can give up
        return bool(games)

    def _cut_off(self) -> None:
        """Truncate the games that the budget or the user's limit ends, and refuse any that seems endless."""
        loop = self._loop
        limit = 0 if self._client.has_enough else loop.max_game_steps
        if slots := np.flatnonzero(self._ticks - self._first_ticks >= limit).tolist():
            if limit and not loop.truncates_long_games:
                raise SimulatorError(
                    f"game {self._numbers[slots].min()} has not ended after {limit:,} steps. Give it a time "
                    "limit with `truncated` (for Gymnasium, --set max_episode_steps=N), or raise the "
                    "simulator's `max_game_steps`. A task that has no end needs "
                    "--learn-steps and --test-game-steps"
                )
            tick = self._form.abandon(slots)
            tick.ended, tick.truncated = slots, [True] * len(slots)
            self._send(tick)
        self._next_check = self._first_ticks.min() + loop.max_game_steps

    def _send_picture(self, slot: int, final: bool) -> None:
        self._loop.pictures.send(self._numbers.item(slot), partial(self._form.picture, slot), final)


class Loop(Adapter, Generic[SimulatorT]):
    def __init__(
        self,
        first: SimulatorT,
        make: Callable[[], SimulatorT],
        form: Callable[[Any, int], Games],
        seconds_to_make: float,
    ) -> None:
        """`form` is given this loop and a number of slots."""
        self.simulator, self._make, self._form = first, make, form
        self._spare, self._made = [first], [first]
        self._batches: list[GameBatch] = []
        self._seconds_to_make = seconds_to_make

    def hold_trial(self, settings: Settings) -> Verdict | None:
        """None where the simulator leaves no doubt. It may replace `simulator`."""
        first = self.simulator
        if not isinstance(first, Simulator) or not first.probed or first.game or first.max_parallel:
            return None
        # A copy that a class makes in its own way may lack what the constructor did to the first.
        make_twin = partial(self._make_another, may_copy=not hasattr(first, "__copy__"))
        verdict = hold_trial(first, make_twin, settings, self._seconds_to_make)
        if len(self._made) > 1:
            if verdict.obstacle:  # either may have damaged the other
                self.close()
            # An unused one plays, so that a run has the same results with a trial as with a saved verdict.
            self.simulator = self._make_another(may_copy=False) if verdict.obstacle else make_twin()
            self._spare = [self.simulator]
        return verdict

    def _make_another(self, may_copy: bool = True) -> Any:
        self._made.append(copy.copy(self.simulator) if may_copy and self.simulator.copyable else self._make())
        return self._made[-1]

    def new_simulator(self) -> SimulatorT:
        simulator: SimulatorT = self._spare.pop() if self._spare else self._make_another()
        if self.pictures.is_live:
            simulator.prepare_pictures()
        simulator.needs_global_state = self.needs_global_state
        return simulator

    def discard(self, simulator: SimulatorT) -> None:
        self._made.remove(simulator)
        close_all([simulator])

    def declare(self, client: Client, settings: OpenMessage, watcher: Watcher) -> None:
        self.client, self.watcher, self._settings = client, watcher, settings
        self.pictures = PictureSender(client, settings.live)
        self.roster = Roster(
            self.simulator, {*settings.agents, *settings.policies, *settings.frozen}, settings.regroup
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
        self.needs_figures = self.client.needs_figures if self.phase is Phase.LEARN else []
        for simulator in self._made:
            simulator.needs_global_state = self.needs_global_state
        self.progress = Progress(plan, deal)
        # A budget of steps ends learn games, however long they are.
        limit = plan.learn_steps and math.inf if self.phase is Phase.LEARN else self._settings.test_game_steps
        self.truncates_long_games, self.max_game_steps = bool(limit), limit or self.simulator.max_game_steps
        most = 1 if self._settings.instances == "one" else self.simulator.max_parallel or plan.parallel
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
        made, self._made = self._made, []
        close_all(made)


def world_name(given: Any) -> str | None:
    if not isinstance(given, str | None):
        raise SimulatorError(f"a world's name must be text, not {given!r:.100}")
    return None if given is None else str(given)  # it may be NumPy's


def close_all(simulators: Iterable[Any]) -> None:
    """A failure to close must hide neither a run's results nor its own error."""
    failures = set()
    for simulator in simulators:
        try:
            simulator.close()
        except Exception as error:
            failures.add(f"{type(error).__name__}: {error!s:.300}")
    if failures:
        log.warning("The simulator's close() raised %s", min(failures))


def _halves(count: int) -> list[int]:
    return [half for half in (count - count // 2, count // 2) if half]
