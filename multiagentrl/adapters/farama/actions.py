"""Gymnasium's action spaces in our terms. However an action is nested, its parts form one flat list."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from multiagentrl.common import limits
from multiagentrl.common.errors import AgentError, UsageError, require
from multiagentrl.common.terms import Actions, Box, Parts

Space: TypeAlias = spaces.Space[Any]


def actions_in(space: Space) -> Actions:
    parts = parts_of(space)
    require(
        0 < len(parts) <= limits.ACTION_PARTS,
        f"an action has 1 to {limits.ACTION_PARTS:,} parts, and {space!s:.200} has {len(parts):,}",
    )
    require(
        all(isinstance(part, Box) or len(part) <= limits.ACTIONS for part in parts),
        f"{space!s:.200} has a choice among more than the limit of {limits.ACTIONS:,} values",
    )
    actions = Parts(*parts)
    return actions.parts[0] if isinstance(space, spaces.Discrete | spaces.Box) else actions


def children(space: Space) -> list[Space]:
    if isinstance(space, spaces.Dict):
        return list(space.values())
    return list(space.spaces) if isinstance(space, spaces.Tuple | spaces.OneOf) else []


def parts_of(space: Space) -> list[range | Box]:
    if isinstance(space, spaces.Box):
        return [Box(space.low, space.high)]
    if isinstance(space, spaces.Discrete):
        return [range(space.start, int(space.start) + int(space.n))]
    if isinstance(space, spaces.MultiDiscrete):
        pairs = zip(space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True)
        return [range(start, start + count) for start, count in pairs]
    if isinstance(space, spaces.MultiBinary):
        return [range(2)] * math.prod(space.shape)
    if isinstance(space, spaces.Text):  # its length, and then each character
        length = range(space.min_length, space.max_length + 1)
        return [length, *[range(len(space.character_list))] * space.max_length]
    if not isinstance(space, spaces.Dict | spaces.Tuple | spaces.OneOf):
        raise UsageError(f"cannot choose actions from {space!s:.200}, which has no fixed number of parts")
    choice = [range(len(space))] if isinstance(space, spaces.OneOf) else []
    return [*choice, *itertools.chain.from_iterable(map(parts_of, children(space)))]


def converter(space: Space) -> Callable[[Any], Any]:
    """Turns one of `actions_in(space)` into what the environment takes."""
    if isinstance(space, spaces.Box):
        return lambda action: _cast(space, action)
    has_parts = not isinstance(space, spaces.Discrete)
    parts = parts_of(space)

    def convert(action: Any) -> Any:
        try:
            if not has_parts:
                return _value_in(parts[0], action)
            values = [_value_in(part, value) for part, value in zip(parts, action, strict=True)]
        except (TypeError, ValueError):
            raise AgentError(f"{action!r:.100} is not an action of {space}") from None
        return _assemble(space, iter(values))

    return convert


def _value_in(part: range | Box, value: Any) -> Any:
    if type(part) is not range or (type(value) is int and value in part):
        return value
    return part[part.index(value)]


def _cast(space: spaces.Box, action: Any) -> Any:
    return np.asarray(action if space.dtype.kind == "f" else np.rint(action)).astype(space.dtype)


def _assemble(space: Space, values: Iterator[Any]) -> Any:
    """The action of `space` whose parts are the next of `values`."""
    if isinstance(space, spaces.Box):
        return _cast(space, next(values))
    if isinstance(space, spaces.Discrete):
        return next(values)
    if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        return np.fromiter(values, space.dtype, math.prod(space.shape)).reshape(space.shape)
    if isinstance(space, spaces.Text):
        length, *places = itertools.islice(values, space.max_length + 1)
        return "".join(space.character_list[place] for place in places[:length])
    chosen = next(values) if isinstance(space, spaces.OneOf) else None
    nested = tuple(_assemble(child, values) for child in children(space))
    if chosen is not None:
        return chosen, nested[chosen]
    return dict(zip(space, nested, strict=True)) if isinstance(space, spaces.Dict) else nested
