"""The words that simulators, messages and agents share."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

AgentId: TypeAlias = int | str
Array: TypeAlias = NDArray[Any]


class Phase(StrEnum):
    LEARN = "learn"
    TEST = "test"


class Outcome(StrEnum):
    """How a game ended for one agent."""

    ENDED = "ended"
    WON = "won"
    LOST = "lost"
    TIMEOUT = "timeout"

    @property
    def code(self) -> int:
        """The number that stands for this outcome in arrays."""
        return OUTCOMES.index(self)


OUTCOMES = tuple(Outcome)


@dataclass(init=False, eq=False)
class Box:
    """Continuous actions: any array of this shape between `low` and `high`."""

    low: Array
    high: Array

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        self.low, self.high = (np.array(bound, float) for bound in np.broadcast_arrays(low, high))
        if not (self.low <= self.high).all():
            raise ValueError(f"a Box's low {low!r} must not be above its high {high!r}")

    def holds(self, actions: Array) -> Array:
        """For each row of `actions`, whether it is finite and within the bounds."""
        inside = np.isfinite(actions) & (self.low <= actions) & (actions <= self.high)
        return np.asarray(inside.reshape(len(actions), -1).all(axis=1))


Actions: TypeAlias = Sequence[Any] | Box
