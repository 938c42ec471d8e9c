"""A ring buffer of past steps, sampled with n-step returns."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from multiagentrl.common.terms import Array

_NONE = -1


class Steps(NamedTuple):
    """Columns. All but `rewards` have a second axis, for the agents that are valued together."""

    states: Array
    actions: Array
    active: Array  # who took part
    rewards: Array
    next_states: Array
    next_mask: Array
    next_active: Array  # whose next state has a value: they took part and were not terminated


class ReplayBuffer:
    """Steps come from streams, such as seats. Each step is linked to its successor in its trajectory."""

    def __init__(self, capacity: int, stream_count: int) -> None:
        self._capacity = capacity
        self.added = 0  # ever; a step's index is its serial number modulo the capacity
        self._columns: list[Array] = []
        self._successors = np.zeros(capacity, np.intp)  # takes no memory until it is written
        self._latest = np.full(stream_count, _NONE)  # the serial number of each stream's unfinished step

    def __len__(self) -> int:
        return min(self.added, self._capacity)

    def cut(self, streams: Array) -> None:
        """The next step in these streams begins a trajectory."""
        self._latest[streams] = _NONE

    def add(self, streams: Array, steps: Steps, done: Array) -> None:
        """No stream appears twice, and there are no more streams than the capacity."""
        serials = np.arange(self.added, self.added + len(streams))
        indices = serials % self._capacity
        self.added += len(streams)
        self._write(indices, steps)
        self._successors[indices] = _NONE
        earlier = self._latest[streams]
        is_kept = earlier >= self.added - len(self)
        self._successors[earlier[is_kept] % self._capacity] = indices[is_kept]
        serials[done] = _NONE
        self._latest[streams] = serials

    def _write(self, indices: Array, steps: Steps) -> None:
        if not self._columns:
            self._columns = [np.zeros((self._capacity, *new.shape[1:]), new.dtype) for new in steps]
        for column, new in zip(self._columns, steps, strict=True):
            column[indices] = new

    def states_since(self, serial: int) -> Array:
        """A row for each agent that acted in the steps from that one on."""
        indices = np.arange(max(serial, self.added - len(self)), self.added) % self._capacity
        kept = Steps(*self._columns)
        return np.asarray(kept.states[indices][kept.active[indices]])

    def n_step(
        self, indices: Array, n: int, discount: float, is_greedy: Callable[..., Array]
    ) -> tuple[Steps, Array]:
        """Each step at `indices` joined with up to n - 1 successors, and the discount of what follows.

        A return stops before a step that fails `is_greedy(states, actions, active, mask)`, as in
        Watkins's Q(lambda). Otherwise it would be the return of an older, exploring policy.
        """
        kept = Steps(*self._columns)
        rewards, discounts, last = kept.rewards[indices], np.full(len(indices), discount), indices.copy()
        rows = np.arange(len(indices))  # those whose returns go on
        for _ in range(n - 1):
            rows = rows[self._successors[last[rows]] != _NONE]
            if not len(rows):
                break
            before = last[rows]
            after = self._successors[before]
            # No mask was kept for an agent that has just joined.
            mask = kept.next_mask.take(before, 0) | ~kept.next_active.take(before, 0)[..., None]
            starts = (column.take(after, 0) for column in (kept.states, kept.actions, kept.active))
            goes_on = is_greedy(*starts, mask)
            rows, after = rows[goes_on], after[goes_on]
            last[rows] = after
            rewards[rows] += discounts[rows] * kept.rewards[after]
            discounts[rows] *= discount
        starts = (column.take(indices, 0) for column in (kept.states, kept.actions, kept.active))
        ends = (column.take(last, 0) for column in (kept.next_states, kept.next_mask, kept.next_active))
        joined = Steps._make([*starts, rewards, *ends])
        return joined, discounts * joined.next_active.any(axis=1)

    def get_checkpoint(self) -> dict[str, Any]:
        """Views, not copies. Trajectories that are still open end where they are when it is restored."""
        columns = [column[: len(self)] for column in self._columns]
        return {"added": self.added, "columns": columns, "followers": self._successors[: len(self)]}

    def set_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.added = checkpoint["added"]
        self._successors[: len(self)] = checkpoint["followers"]
        if self.added:
            self._write(np.arange(len(self)), Steps(*checkpoint["columns"]))
