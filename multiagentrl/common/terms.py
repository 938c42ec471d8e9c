"""The words that simulators, messages and agents share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from itertools import accumulate, compress, pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from multiagentrl.common import limits

AgentId: TypeAlias = int | str
Array: TypeAlias = NDArray[Any]


class Phase(StrEnum):
    LEARN = "learn"
    TEST = "test"
    EVALUATE = "evaluate"  # only a simulator sees this. To agents and on the wire, such games are test games

    @property
    def as_played(self) -> "Phase":
        return Phase.TEST if self is Phase.EVALUATE else self


PHASES = (Phase.LEARN, Phase.TEST)  # those that a run folder has rows of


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


@dataclass(init=False, eq=False)
class Parts:
    """Actions of several parts, each a list of values or a Box. An action is a list with an item for each."""

    parts: tuple[list[Any] | Box, ...]

    def __init__(self, *parts: Sequence[Any] | Box) -> None:
        self.parts = tuple(part if isinstance(part, Box) else list(part) for part in parts)
        if not 0 < len(parts) <= limits.ACTION_PARTS:
            raise ValueError(f"an action has 1 to {limits.ACTION_PARTS:,} parts, not {len(parts):,}")

    @cached_property
    def columns(self) -> list[slice]:
        """Where each part is in an action's row of numbers. A discrete part has one: its value's place."""
        return _spans([part.low.size if isinstance(part, Box) else 1 for part in self.parts])

    @cached_property
    def flags(self) -> list[slice]:
        """Where each part is in a row of legal-action flags. A Box has none."""
        return _spans([0 if isinstance(part, Box) else len(part) for part in self.parts])

    @property
    def size(self) -> int:
        return int(self.columns[-1].stop)

    @property
    def combinations(self) -> float:
        return math.prod(math.inf if isinstance(part, Box) else float(len(part)) for part in self.parts)

    def allowed_by(self, flags: Array) -> "Parts":
        pairs = zip(self.parts, self.flags, strict=True)
        return Parts(
            *(part if isinstance(part, Box) else list(compress(part, flags[own])) for part, own in pairs)
        )


def _spans(sizes: list[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


Actions: TypeAlias = Sequence[Any] | Box | Parts


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
