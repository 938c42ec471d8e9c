"""Many games of a one-agent environment, whose steps go straight into columns.

A `Step` for each would cost as much as a cheap environment does.
"""

from collections.abc import Callable, Sequence
from itertools import compress, count
from typing import TYPE_CHECKING, Any

import numpy as np

from multiagentrl.adapters.farama.spaces import outcome_in, plain
from multiagentrl.adapters.loop import Loop, endless
from multiagentrl.adapters.outbox import reward_column, state_column
from multiagentrl.common.terms import Array
from multiagentrl.messages import requests

if TYPE_CHECKING:
    from multiagentrl.adapters.farama.gym import GymAgent


class GymPool:
    """Its lists have a row for each game in flight, oldest first."""

    def __init__(
        self, loop: "Loop[GymAgent]", convert: Callable[[Any], Any], legal_in: Callable[[Any, Any], Any]
    ) -> None:
        self._loop, self._queue = loop, loop.client.queue
        self._convert, self._legal_in = convert, legal_in
        [self._side] = loop.sides
        self._games: list[int] = []
        self._first_ticks: list[int] = []
        self._busy: list[GymAgent] = []
        self._free: list[GymAgent] = []
        self._size = self._ticks = 0

    @property
    def is_playing(self) -> bool:
        return bool(self._games)

    def start(self, size: int) -> None:
        self._size = size
        self._ask([], [])

    def step(self, replies: list[Any]) -> None:
        actions, results = replies[0].actions, []
        try:
            for simulator, action in zip(self._busy, map(self._convert, actions), strict=True):
                results.append(simulator.env.step(action))
        except Exception as error:
            row = len(results)
            error.add_note(f"in {self._loop.phase} game {self._games[row]}, executing {actions[row]!r:.200}")
            raise
        states, rewards, terminated, truncated, infos = map(list, zip(*results, strict=True))
        paid = reward_column(rewards, self._side.agent_ids * len(rewards))
        self._queue(requests.RewardsMessage(*self._place, paid))
        if ended := list(compress(count(), map(any, zip(terminated, truncated, strict=True)))):
            self._finish(ended, states, infos, [not terminated[row] for row in ended])
        self._ticks += 1
        self._ask(states, infos)

    def _finish(self, rows: list[int], states: list[Any], infos: list[Any], were_cut: list[bool]) -> None:
        """Report the games in these rows, and take them out of every list."""
        self._shoot(rows, final=True)
        place = self._place_of([self._games[row] for row in rows])
        self._show(place, [states[row] for row in rows], [infos[row] for row in rows], due=False)
        outcomes = [outcome_in(infos[row]).code for row in rows]
        self._queue(requests.FinishGamesMessage(place[1], np.array(were_cut), np.array(outcomes)))
        for row in reversed(rows):
            self._free.append(self._busy.pop(row))
            del self._games[row], self._first_ticks[row], states[row], infos[row]
        self._loop.watcher.on_games_finished(len(rows))

    def _ask(self, states: list[Any], infos: list[Any]) -> None:
        if len(self._games) < self._size:
            self._refill(states, infos)
        if not self._games:
            return
        if self._ticks - self._first_ticks[0] >= self._loop.rules.max_game_steps:
            raise endless(self._games[0], self._loop.rules)
        self._shoot(range(len(self._games)))
        self._show(self._place, states, infos, due=True)

    def _refill(self, states: list[Any], infos: list[Any]) -> None:
        loop = self._loop
        games, seeds = loop.next_games(self._size - len(self._games))
        for game, seed in zip(games, seeds, strict=True):
            self._busy.append(self._free.pop() if self._free else loop.new_simulator())
            try:
                state, info = self._busy[-1].env.reset(seed=seed)
            except Exception as error:
                error.add_note(f"in reset of {loop.phase} game {game}")
                raise
            states.append(state)
            infos.append(info)
        if games:
            self._queue(requests.StartGamesMessage(np.array(games, np.int32)))
        self._games += games
        self._first_ticks += [self._ticks] * len(games)
        self._place = self._place_of(self._games)

    def _place_of(self, games: list[int]) -> tuple[str, Array, Array]:
        return self._side.name, np.array(games, np.int32), np.zeros(len(games), np.uint8)

    def _show(self, place: tuple[str, Array, Array], states: list[Any], infos: list[Any], due: bool) -> None:
        legal, is_nested = None, self._loop.rules.is_nested
        if is_nested:
            states = list(map(plain, states))
        if is_nested or any(infos):
            legal = list(map(self._legal_in, states, infos))
            legal = None if legal.count(None) == len(legal) else legal
        self._queue(requests.StatesMessage(*place, state_column(states), legal, due))

    def _shoot(self, rows: Sequence[int], final: bool = False) -> None:
        camera = self._loop.camera
        for row in rows:
            if self._games[row] >= camera.watched:  # and so are all later ones
                return
            camera.shoot(self._games[row], self._busy[row].picture, final)
