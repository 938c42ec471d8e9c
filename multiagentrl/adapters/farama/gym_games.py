"""Ticks from a Gymnasium environment for one agent.

A `Step` for each game would cost as much as a cheap one does.
"""

import math
from itertools import compress, count
from typing import Any

from multiagentrl.adapters.farama.bridge import Bridge
from multiagentrl.adapters.farama.infos import figures_in, outcome_in
from multiagentrl.adapters.farama.observations import plain
from multiagentrl.adapters.loop import Loop
from multiagentrl.adapters.row_messages import rewards_message, states_message
from multiagentrl.adapters.tick import Games, Tick
from multiagentrl.common.errors import SimulatorError
from multiagentrl.common.pictures import Picture
from multiagentrl.messages.requests import InfosMessage
from multiagentrl.messages.spaces import write_actions


def five_values(result: Any) -> Any:
    if len(result) != 5:
        raise SimulatorError(
            f"the environment's step returned {len(result)} values, and Gymnasium's interface has five: the "
            "observation, reward, terminated, truncated and info. Shimmy wraps environments of the old Gym"
        )
    return result


class GymGames(Games):
    """Its columns have a row for each game in flight, oldest first."""

    def __init__(self, loop: Loop[Bridge], capacity: int) -> None:
        self._loop, self._group, rules = loop, loop.roster.places[0][0], loop.rules
        self._convert, self._legal_in = rules.converters[0], rules.mask_readers[0]
        self._is_nested = rules.is_nested
        self._bridges: dict[int, Bridge] = {}  # by slot
        self._columns: list[list[Any]] = [[] for _ in range(6)]
        self._slots, self._games, self._envs, self._states, self._rewards, self._infos = self._columns

    def reset(self, slots: list[int], games: list[int], seeds: list[int]) -> Tick:
        for slot, game, seed in zip(slots, games, seeds, strict=True):
            bridge = self._bridges[slot] = self._bridges.get(slot) or self._loop.new_simulator()
            try:
                state, info = bridge.env.reset(seed=seed)
            except Exception as error:
                error.add_note(f"in reset of {self._loop.phase} game {game}")
                raise
            for column, value in zip(self._columns, (slot, game, bridge.env, state, 0.0, info), strict=True):
                column.append(value)
        return Tick(games)

    def observe(self) -> list[Any]:
        return [self._states_message(True, self._games, self._states, self._infos, self._rewards)]

    def step(self, actions: list[Any]) -> Tick | None:
        results = []
        try:
            for env, action in zip(self._envs, map(self._convert, actions[0]), strict=True):
                results.append(env.step(action))
        except Exception as error:
            if "(expected 5, got 4)" in str(error):  # one of Gymnasium's wrappers has met it first
                five_values(range(4))
            row = len(results)
            error.add_note(
                f"in {self._loop.phase} game {self._games[row]}, executing {actions[0][row]!r:.200}"
            )
            raise
        self._states[:], self._rewards[:], terminated, truncated, self._infos[:] = five_values(
            list(zip(*results, strict=True))
        )
        if not (any(terminated) or any(truncated)):
            return None
        rows = list(compress(count(), map(any, zip(terminated, truncated, strict=True))))
        slots, games, _, states, rewards, infos = self._take(rows)
        return Tick(
            infos=_figures_messages(games, infos),
            rewards=[rewards_message(self._group, games, [0] * len(rows), rewards)],
            final_states=[self._states_message(False, games, states, infos, None)],
            ended=slots,
            truncated=[not terminated[row] for row in rows],
            outcomes=[outcome_in(info).code for info in infos],
        )

    def _take(self, rows: list[int]) -> list[list[Any]]:
        """Take these rows out of every column."""
        return [[column.pop(row) for row in reversed(rows)][::-1] for column in self._columns]

    def _states_message(
        self, is_due: bool, games: list[int], states: list[Any], infos: list[Any], rewards: Any
    ) -> Any:
        states = list(map(plain, states)) if self._is_nested else states
        may_have_masks = self._is_nested or any(infos)
        legal = list(map(write_actions, map(self._legal_in, states, infos))) if may_have_masks else None
        return states_message(self._group, is_due, games, [0] * len(games), states, legal, rewards)

    def abandon(self, slots: list[int]) -> Tick:
        _, games, _, _, rewards, infos = self._take(sorted(map(self._slots.index, slots)))
        paid = rewards_message(self._group, games, [0] * len(games), rewards)
        return Tick(infos=_figures_messages(games, infos), rewards=[paid])

    def picture(self, slot: int) -> Picture | None:
        return self._bridges[slot].picture()


def _figures_messages(games: list[int], infos: list[Any]) -> list[InfosMessage]:
    rows = list(map(figures_in, infos)) if any(infos) else []
    names = dict.fromkeys(name for row in rows for name in row)
    figures = {name: [row.get(name, math.nan) for row in rows] for name in names}  # NaN is not kept
    return [InfosMessage(games, figures=figures)] if figures else []
