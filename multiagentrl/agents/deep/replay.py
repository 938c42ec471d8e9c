"""A ring of past steps, sampled with n-step returns."""

from typing import Any, NamedTuple

import numpy as np

from multiagentrl.common.terms import Array

_NONE = -1


class Steps(NamedTuple):
    """Columns. All but `rewards` have a second axis, for the agents that are valued together."""

    states: Array
    actions: Array
    acting: Array  # who took part
    rewards: Array
    next_states: Array
    next_legal: Array
    next_acting: Array  # whose next state has a value: they took part and were not terminated


class Replay:
    """Steps come from streams, such as seats. Each is linked to the one after it in its trajectory."""

    def __init__(self, capacity: int, stream_count: int) -> None:
        self._capacity = capacity
        self.added = 0  # ever; a step's place in the ring is its number modulo the capacity
        self._columns: list[Array] = []
        self._followers = np.zeros(capacity, np.intp)  # takes no memory until it is written
        self._latest = np.full(stream_count, _NONE)  # the number of each stream's step that awaits a follower

    def __len__(self) -> int:
        return min(self.added, self._capacity)

    def cut(self, streams: Array) -> None:
        """The next step in these streams begins a trajectory."""
        self._latest[streams] = _NONE

    def add(self, streams: Array, steps: Steps, ends: Array) -> None:
        """No stream appears twice, and there are no more streams than the capacity."""
        numbers = np.arange(self.added, self.added + len(streams))
        places = numbers % self._capacity
        self.added += len(streams)
        self._write(places, steps)
        self._followers[places] = _NONE
        earlier = self._latest[streams]
        is_kept = earlier >= self.added - len(self)
        self._followers[earlier[is_kept] % self._capacity] = places[is_kept]
        numbers[ends] = _NONE
        self._latest[streams] = numbers

    def _write(self, places: Array, steps: Steps) -> None:
        if not self._columns:
            self._columns = [np.zeros((self._capacity, *new.shape[1:]), new.dtype) for new in steps]
        for column, new in zip(self._columns, steps, strict=True):
            column[places] = new

    def states_since(self, number: int) -> Array:
        """A row for each agent that acted in the steps from that one on."""
        places = np.arange(max(number, self.added - len(self)), self.added) % self._capacity
        kept = Steps(*self._columns)
        return np.asarray(kept.states[places][kept.acting[places]])

    def look_ahead(self, places: Array, length: int, discount: float) -> tuple[Steps, Array]:
        """The steps at `places`, each joined with its followers up to `length`, and the discount after it."""
        kept = Steps(*self._columns)
        rewards, discounts, last = kept.rewards[places], np.full(len(places), discount), places
        for _ in range(length - 1):
            followers = self._followers[last]
            goes_on = followers != _NONE
            last = np.where(goes_on, followers, last)
            rewards += goes_on * discounts * kept.rewards[last]
            discounts[goes_on] *= discount
        starts = (column.take(places, 0) for column in (kept.states, kept.actions, kept.acting))
        ends = (column.take(last, 0) for column in (kept.next_states, kept.next_legal, kept.next_acting))
        joined = Steps._make([*starts, rewards, *ends])
        return joined, discounts * joined.next_acting.any(axis=1)

    def get_checkpoint(self) -> dict[str, Any]:
        """Between games, when no step awaits a follower."""
        columns = [column[: len(self)] for column in self._columns]
        return {"added": self.added, "columns": columns, "followers": self._followers[: len(self)]}

    def set_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.added = checkpoint["added"]
        self._followers[: len(self)] = checkpoint["followers"]
        if self.added:
            self._write(np.arange(len(self)), Steps(*checkpoint["columns"]))
