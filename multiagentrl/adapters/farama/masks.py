"""Reads the legal actions from an `action_mask`."""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from multiagentrl.adapters.farama.actions import Space, children, parts_of
from multiagentrl.common import limits
from multiagentrl.common.errors import SimulatorError
from multiagentrl.common.terms import Box, Parts


class MaskReader:
    def __init__(self, space: Space) -> None:
        self._space, self._parts = space, parts_of(space)
        self._has_parts = not isinstance(space, spaces.Discrete | spaces.Box)
        count = math.prod(math.inf if isinstance(part, Box) else float(len(part)) for part in self._parts)
        self._action_count = int(count) if count <= limits.ACTIONS else None

    @property
    def has_combinations(self) -> bool:
        """Whether an action has parts whose combinations are few enough to list."""
        return self._has_parts and self._action_count is not None

    @cached_property
    def every_action(self) -> list[Any]:
        parts: Any = self._parts
        return list(itertools.product(*parts) if self._has_parts else parts[0])

    def __call__(self, observation: Any, info: Any) -> list[Any] | Parts | None:
        """The legal actions under a mask in either. None is all."""
        mask = observation.get("action_mask") if type(observation) is dict else None
        if mask is None and type(info) is dict:
            mask = info.get("action_mask")
        if mask is None or isinstance(self._space, spaces.Box):
            return None
        if _is_flat(mask, self._action_count):
            return list(itertools.compress(self.every_action, np.asarray(mask).tolist()))
        try:
            if self._has_parts:
                return Parts(*_allowed_parts(self._space, mask))
        except (KeyError, TypeError, ValueError):
            pass
        raise SimulatorError(f"the action_mask {mask!r:.200} does not fit the actions {self._space}")


def _is_flat(mask: Any, length: int | None) -> bool:
    if isinstance(mask, np.ndarray):
        return bool(mask.shape == (length,) and mask.dtype != object)
    return isinstance(mask, Sequence) and len(mask) == length and all(map(np.isscalar, mask))


def _allowed_parts(space: Space, mask: Any) -> list[Sequence[int] | Box]:
    """The values that each part may take, under a mask for `space.sample`, or its flags end to end."""
    parts = parts_of(space)
    if mask is None:
        return list(parts)
    if _is_flat(mask, sum(len(part) for part in parts if isinstance(part, range))):
        flags = iter(mask)
        return [  # where nothing is allowed, `sample` takes the first value
            ([value for value in part if next(flags)] or [part[0]]) if isinstance(part, range) else part
            for part in parts
        ]
    if isinstance(space, spaces.MultiBinary) and np.shape(mask) == space.shape:
        codes = np.ravel(mask)
        if codes.dtype == bool:  # True would seem to allow a press, yet 1 forces it
            raise TypeError("a MultiBinary's mask holds 0, 1 and 2")
        return [{0: [0], 1: [1], 2: [0, 1]}[code] for code in codes.tolist()]
    if isinstance(space, spaces.Dict) and isinstance(mask, Mapping):
        mask = [mask[name] for name in space]
    pairs = zip(children(space) or _rows(space), mask, strict=True)
    allowed = [values for child, child_mask in pairs for values in _allowed_parts(child, child_mask)]
    return [parts[0], *allowed] if isinstance(space, spaces.OneOf) else allowed


def _rows(space: Space) -> list[Space]:
    """An array of discrete parts, split along its first axis."""
    if isinstance(space, spaces.MultiBinary):
        space = spaces.MultiDiscrete(np.full(space.shape, 2))
    return [space[row] for row in range(len(space.nvec))] if isinstance(space, spaces.MultiDiscrete) else []
