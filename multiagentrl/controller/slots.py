"""What is known of each game in flight as a whole. A slot holds one game, from its start to its end."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from multiagentrl.common import limits
from multiagentrl.common.errors import ProtocolError
from multiagentrl.common.terms import Array
from multiagentrl.controller.columns import all_set
from multiagentrl.controller.declarations import check_name


class Slots:
    def __init__(self, count: int) -> None:
        self.count = count
        self.games = np.zeros(count, np.intp)
        # These two are made when a simulator first sends one.
        self.times: Array | None = None
        self.global_states: Array | None = None
        self._figures: dict[str, Array] = {}
        self._free = list(reversed(range(count)))

    @property
    def has_room(self) -> bool:
        return bool(self._free)

    def occupy(self, games: Array) -> Array:
        slots = np.array([self._free.pop() for _ in range(len(games))])
        self.games[slots] = games
        if self.times is not None:
            self.times[slots] = np.nan
        if self.global_states is not None:
            self.global_states[slots] = None
        for values in self._figures.values():
            values[slots] = np.nan
        return slots

    def free(self, slots: list[int]) -> None:
        self._free += slots

    def set_times(self, slots: Array, times: Array) -> None:
        if self.times is None:
            self.times = np.full(self.count, np.nan)
        if not all_set(is_right := np.isfinite(times) & ~(times < self.times[slots])):
            slot, time = slots[~is_right][0], times[~is_right][0]
            raise ProtocolError(
                f"the time must be finite and never go back, but game {self.games[slot]} has {time} "
                f"after {self.times[slot]}"
            )
        self.times[slots] = times

    def set_global_states(self, slots: Array, states: Array) -> None:
        if self.global_states is None:
            self.global_states = np.empty(self.count, object)
        self.global_states[slots] = states

    def set_figures(self, slots: Array, name: str, values: Array) -> None:
        """A value that is not finite counts as none, and leaves the last one."""
        if name not in self._figures:
            check_name("a figure's name", name)
            if len(self._figures) == limits.FIGURES:
                raise ProtocolError(f"a simulator has more than the limit of {limits.FIGURES:,} figures")
            self._figures[name] = np.full(self.count, np.nan)
        is_finite = np.isfinite(values)
        self._figures[name][slots[is_finite]] = values[is_finite]

    def figures(self, slots: Array) -> Mapping[str, Any]:
        return {name: values[slots, None] for name, values in self._figures.items()}
