"""A ring buffer of past steps, sampled with n-step returns."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from multiagentrl.agents.deep.rows import pack, unpack
from multiagentrl.common.terms import Array

NONE = -1


class Steps(NamedTuple):
    """Columns. All but `rewards` and `durations` have a second axis, for agents that are valued together."""

    states: Array
    actions: Array
    active: Array  # who took part
    rewards: Array
    next_states: Array
    next_mask: Array
    next_active: Array  # whose next state has a value: they took part and were not terminated
    durations: Array

    def take(self, indices: Array) -> "Steps":
        return Steps._make(column.take(indices, 0) for column in self)


class Returns(NamedTuple):
    rewards: Array  # discounted sums
    discounts: Array  # of the value that follows them
    last: Array  # the step in whose next state that value lies


def n_step(
    steps: Steps,
    successors: Array,
    indices: Array,
    n: int,
    discount: float,
    is_greedy: Callable[[Array, Array], Array],
) -> Returns:
    """Each step at `indices` joined with up to n - 1 successors.

    A return stops before a step that fails `is_greedy(the step before, that step)`, as in Watkins's
    Q(lambda). Otherwise it would be the return of an older, exploring policy.
    """
    rewards, discounts, last = steps.rewards[indices], discount ** steps.durations[indices], indices.copy()
    rows = np.arange(len(indices))  # those whose returns go on
    for _ in range(n - 1):
        rows = rows[successors[last[rows]] != NONE]
        if not len(rows):
            break
        after = successors[last[rows]]
        goes_on = is_greedy(last[rows], after)
        rows, after = rows[goes_on], after[goes_on]
        last[rows] = after
        rewards[rows] += discounts[rows] * steps.rewards[after]
        discounts[rows] *= discount ** steps.durations[after]
    return Returns(rewards, discounts * steps.next_active.take(last, 0).any(axis=1), last)


class ReplayBuffer:
    """Steps come from streams, such as seats. Each step is linked to its successor in its trajectory."""

    def __init__(self, capacity: int, stream_count: int) -> None:
        self._capacity = capacity
        self.added = 0  # ever; a step's index is its serial number modulo the capacity
        self._columns: list[Array] = []
        # These take no memory until they are written.
        self.successors, self._ages = np.zeros(capacity, np.intp), np.zeros(capacity, np.int32)
        self._latest = np.full(stream_count, NONE)  # the serial number of each stream's unfinished step

    def __len__(self) -> int:
        return min(self.added, self._capacity)

    @property
    def steps(self) -> Steps:
        return Steps(*self._columns)

    def cut(self, streams: Array) -> None:
        """The next step in these streams begins a trajectory."""
        self._latest[streams] = NONE

    def add(self, streams: Array, steps: Steps, done: Array) -> None:
        """No stream appears twice, and there are no more streams than the capacity."""
        serials = np.arange(self.added, self.added + len(streams))
        indices = serials % self._capacity
        self.added += len(streams)
        self._write(indices, steps)
        self.successors[indices], self._ages[indices] = NONE, 0
        earlier = self._latest[streams]
        is_kept = earlier >= self.added - len(self)
        before, after = earlier[is_kept] % self._capacity, indices[is_kept]
        self.successors[before], self._ages[after] = after, self._ages[before] + 1
        serials[done] = NONE
        self._latest[streams] = serials

    def _write(self, indices: Array, steps: Steps) -> None:
        if not self._columns:
            self._columns = [np.zeros((self._capacity, *new.shape[1:]), new.dtype) for new in steps]
        for column, new in zip(self._columns, steps, strict=True):
            column[indices] = new

    def since(self, serial: int) -> Steps:
        return self.steps.take(np.arange(max(serial, self.added - len(self)), self.added) % self._capacity)

    def sample_sequences(self, rng: np.random.Generator, size: int, longest: int) -> tuple[Array, Array]:
        """About `size` indices, in stretches of trajectories, and flags for each stretch's first.

        Trajectories are cut at fixed ages, so that every step is as likely as any other.
        """
        firsts = np.flatnonzero(self._ages[: len(self)] % longest == 0)
        firsts = firsts if len(firsts) else np.arange(len(self))
        table = np.full((longest, math.ceil(size * len(firsts) / len(self))), NONE)
        table[0] = rng.choice(firsts, table.shape[1])
        for age in range(1, longest):
            table[age] = np.where(table[age - 1] == NONE, NONE, self.successors[table[age - 1]])
        is_step = table.T != NONE
        return table.T[is_step], is_step.nonzero()[1] == 0

    def get_checkpoint(self) -> dict[str, Any]:
        """Trajectories that are still open end where they are when it is restored."""
        links = {"followers": self.successors[: len(self)], "ages": self._ages[: len(self)]}
        return {"added": self.added} | links | pack([column[: len(self)] for column in self._columns])

    def set_checkpoint(self, checkpoint: dict[str, Any], upgrade: Callable[[Array], Array]) -> None:
        """`upgrade` gives format 1's states today's form."""
        self.added = checkpoint["added"]
        self.successors[: len(self)], self._ages[: len(self)] = (
            checkpoint["followers"],
            checkpoint.get("ages", 0),
        )
        if self.added:
            columns = unpack(checkpoint)
            if len(columns) < len(Steps._fields):
                old = Steps._make([*columns, np.ones(len(self))])
                columns = list(old._replace(states=upgrade(old.states), next_states=upgrade(old.next_states)))
            self._write(np.arange(len(self)), Steps(*columns))
