"""A ring buffer of past steps, sampled with n-step returns."""

import math
from typing import Any, NamedTuple

import numpy as np

from multiagentrl.agents.deep.inputs import pack, unpack
from multiagentrl.common.terms import Array

NONE = -1


class Steps(NamedTuple):
    """Columns. States, actions, masks and flags of activity have a second axis, for the agents of a step."""

    states: Array
    actions: Array
    active: Array  # who took part
    rewards: Array
    next_states: Array
    next_mask: Array
    next_active: Array  # whose next state has a value: they took part and were not terminated
    durations: Array
    explored: Array  # whether an agent passed over the action that it rated best

    def take(self, indices: Array) -> "Steps":
        return Steps._make(column.take(indices, 0) for column in self)

    def spanning(self, first: Array, last: Array) -> "Steps":
        """Each leads from the start of one of `first` to the end of one of `last`."""
        columns = self._asdict().items()
        return Steps._make(own.take(last if name.startswith("next_") else first, 0) for name, own in columns)


class Returns(NamedTuple):
    rewards: Array  # discounted sums
    discounts: Array  # of the value that follows them
    last: Array  # the step in whose next state that value lies
    lengths: Array  # in steps


def n_step(steps: Steps, successors: Array, indices: Array, n: int, discount: float) -> Returns:
    """Each step at `indices` joined with up to n - 1 successors.

    A return stops before a step that explored, as in Watkins's Q(lambda). Otherwise exploring would lower
    the value of the actions before it.
    """
    rewards, discounts, last = steps.rewards[indices], discount ** steps.durations[indices], indices.copy()
    rows, lengths = np.arange(len(indices)), np.ones(len(indices))  # `rows` are those whose returns go on
    for _ in range(n - 1):
        after = successors[last[rows]]
        goes_on = (after != NONE) & ~steps.explored[after]
        rows, after = rows[goes_on], after[goes_on]
        last[rows] = after
        lengths[rows] += 1
        rewards[rows] += discounts[rows] * steps.rewards[after]
        discounts[rows] *= discount ** steps.durations[after]
    return Returns(rewards, discounts * steps.next_active.take(last, 0).any(axis=1), last, lengths)


class ReplayBuffer:
    """Steps come from streams, such as seats. Each step is linked to its successor in its trajectory."""

    def __init__(self, capacity: int, stream_count: int) -> None:
        self.capacity = capacity
        self.added = 0  # ever; a step's index is its serial number modulo the capacity
        self._columns: list[Array] = []
        # These take no memory until they are written.
        self.successors, self._ages = np.zeros(capacity, np.intp), np.zeros(capacity, np.int32)
        self._worlds = np.zeros(capacity, np.int64)
        self.twins = np.zeros(capacity, np.intp)  # the same step of another game on the world, or else itself
        self._latest = np.full(stream_count, NONE)  # the serial number of each stream's unfinished step

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    @property
    def steps(self) -> Steps:
        return Steps(*self._columns)

    def cut(self, streams: Array) -> None:
        """The next step in these streams begins a trajectory."""
        self._latest[streams] = NONE

    def add(self, streams: Array, steps: Steps, done: Array, worlds: Array) -> None:
        """No stream appears twice, and there are no more streams than the capacity."""
        serials = np.arange(self.added, self.added + len(streams))
        indices = serials % self.capacity
        self.added += len(streams)
        self._write(indices, steps)
        self.successors[indices], self._ages[indices] = NONE, 0
        self._worlds[indices], self.twins[indices] = worlds, indices
        earlier = self._latest[streams]
        is_kept = earlier >= self.added - len(self)
        before, after = earlier[is_kept] % self.capacity, indices[is_kept]
        self.successors[before], self._ages[after] = after, self._ages[before] + 1
        serials[done] = NONE
        self._latest[streams] = serials

    def _write(self, indices: Array, steps: Steps) -> None:
        if not self._columns:
            self._columns = [np.zeros((self.capacity, *new.shape[1:]), new.dtype) for new in steps]
        for column, new in zip(self._columns, steps, strict=True):
            column[indices] = new

    def find_twins(self) -> None:
        """The steps of one age on one world form a ring, so that each is the twin of exactly one."""
        keys = self._worlds[: len(self)] * 2**24 + self._ages[: len(self)]
        order = keys.argsort(kind="stable")
        is_first, following = np.diff(keys[order], prepend=-1) != 0, np.roll(order, -1)
        following[np.roll(is_first, -1)] = order[is_first]
        self.twins[order] = following

    def since(self, serial: int) -> Steps:
        return self.steps.take(np.arange(max(serial, self.added - len(self)), self.added) % self.capacity)

    def sample(self, rng: np.random.Generator, size: int, recency: float) -> Array:
        """A step's chance grows with its place in time, to the power of `recency`."""
        ages = (len(self) * (1 - rng.random(size) ** (1 / (1 + recency)))).astype(int).clip(max=len(self) - 1)
        return np.asarray((self.added - 1 - ages) % self.capacity)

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

    def _links(self) -> dict[str, Array]:
        return {"followers": self.successors, "ages": self._ages, "worlds": self._worlds, "twins": self.twins}

    def get_checkpoint(self) -> dict[str, Any]:
        """Trajectories that are still open end where they are when it is restored."""
        links = {name: own[: len(self)] for name, own in self._links().items()}
        return {"added": self.added} | links | pack([column[: len(self)] for column in self._columns])

    def set_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.added = checkpoint["added"]
        for name, own in self._links().items():
            own[: len(self)] = checkpoint[name]
        if self.added:
            self._write(np.arange(len(self)), Steps(*unpack(checkpoint)))
