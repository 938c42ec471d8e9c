"""Gymnasium's spaces in our terms."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from multiagentrl.common import limits
from multiagentrl.common import spaces as ours
from multiagentrl.common.errors import AgentError, SimulatorError, require
from multiagentrl.common.terms import Actions, Box, Outcome


def actions_in(space: spaces.Space[Any]) -> Actions:
    """A Box, or every discrete action; one with several parts is a tuple."""
    if isinstance(space, spaces.Box):
        return Box(space.low, space.high)
    if isinstance(space, spaces.Discrete):
        return list(range(space.start, space.start + space.n))
    parts = _parts_of(space)
    require(
        parts and math.prod(map(len, parts)) <= limits.ACTIONS,
        f"the action space {space} is not a Box, nor up to {limits.ACTIONS:,} discrete actions",
    )
    return list(itertools.product(*parts))


def _children(space: spaces.Space[Any]) -> list[spaces.Space[Any]]:
    if isinstance(space, spaces.Dict):
        return list(space.values())
    return list(space) if isinstance(space, spaces.Tuple) else []


def _parts_of(space: spaces.Space[Any]) -> list[range]:
    """The values of each discrete part of an action, however nested. Empty if any part is not discrete."""
    if isinstance(space, spaces.Discrete):
        return [range(space.start, space.start + space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        return [range(start, start + n) for start, n in zip(space.start.flat, space.nvec.flat, strict=True)]
    if isinstance(space, spaces.MultiBinary):
        return [range(2)] * math.prod(space.shape)
    nested = list(map(_parts_of, _children(space)))
    return list(itertools.chain(*nested)) if all(nested) else []


def _assemble(space: spaces.Space[Any], values: Iterator[int]) -> Any:
    """The action of `space` whose parts are the next of `values`."""
    if isinstance(space, spaces.Discrete):
        return next(values)
    if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        return np.fromiter(values, space.dtype, math.prod(space.shape)).reshape(space.shape)
    children = tuple(_assemble(child, values) for child in _children(space))
    return dict(zip(space, children, strict=True)) if isinstance(space, spaces.Dict) else children


def converter(space: spaces.Space[Any]) -> Callable[[Any], Any]:
    """Turns one of `actions_in(space)` into what the environment takes."""
    if isinstance(space, spaces.Box):
        whole = not np.issubdtype(space.dtype, np.floating)
        return lambda action: (np.rint(action) if whole else np.asarray(action)).astype(space.dtype)
    has_parts = not isinstance(space, spaces.Discrete)
    known = {action: action for action in actions_in(space)}  # type: ignore[union-attr]

    def convert(action: Any) -> Any:
        try:
            action = known[action]
        except (KeyError, TypeError):
            raise AgentError(f"{action!r:.100} is not an action of {space}") from None
        return _assemble(space, iter(action)) if has_parts else action

    return convert


def mask_reader(space: spaces.Space[Any]) -> Callable[[Any, Any], list[Any] | None]:
    """From an observation and its info to the actions that an `action_mask` in either allows."""
    actions, has_parts = actions_in(space), not isinstance(space, spaces.Discrete)

    def legal_in(observation: Any, info: Any) -> list[Any] | None:
        mask = observation.get("action_mask") if type(observation) is dict else None
        if mask is None and type(info) is dict:
            mask = info.get("action_mask")
        if mask is None or not isinstance(actions, list):
            return None
        if _is_flat(mask, len(actions)):
            return list(itertools.compress(actions, np.asarray(mask).tolist()))
        try:
            if has_parts:
                return list(itertools.product(*_allowed_parts(space, mask)))
        except (KeyError, TypeError, ValueError):
            pass
        raise SimulatorError(f"the action_mask {mask!r:.200} does not fit the actions {space}")

    return legal_in


def _is_flat(mask: Any, length: int) -> bool:
    if isinstance(mask, np.ndarray):
        return bool(mask.shape == (length,) and mask.dtype != object)
    return isinstance(mask, Sequence) and len(mask) == length and all(map(np.isscalar, mask))


def _allowed_parts(space: spaces.Space[Any], mask: Any) -> list[Sequence[int]]:
    """The values that each part may take, under a mask for `space.sample`, or its flags end to end."""
    parts = _parts_of(space)
    if mask is None:
        return list(parts)
    if _is_flat(mask, sum(map(len, parts))):
        flags = iter(mask)
        allowed = ([value for value in part if next(flags)] for part in parts)
        return [values or part[:1] for values, part in zip(allowed, parts, strict=True)]  # as `sample` does
    if isinstance(space, spaces.MultiBinary) and np.shape(mask) == space.shape:
        codes = np.ravel(mask)
        if codes.dtype == bool:  # True would seem to allow a press, yet 1 forces it
            raise TypeError("a MultiBinary's mask holds 0, 1 and 2")
        return [{0: [0], 1: [1], 2: [0, 1]}[code] for code in codes.tolist()]
    if isinstance(space, spaces.Dict) and isinstance(mask, Mapping):
        mask = [mask[name] for name in space]
    pairs = zip(_children(space) or _rows(space), mask, strict=True)
    return [values for child, child_mask in pairs for values in _allowed_parts(child, child_mask)]


def _rows(space: spaces.Space[Any]) -> list[spaces.Space[Any]]:
    """An array of discrete parts, split along its first axis."""
    if isinstance(space, spaces.MultiBinary):
        space = spaces.MultiDiscrete(np.full(space.shape, 2))
    return [space[row] for row in range(len(space.nvec))] if isinstance(space, spaces.MultiDiscrete) else []


def outcome_in(info: Mapping[str, Any] | None) -> Outcome:
    return Outcome.WON if info and info.get("is_success") else Outcome.ENDED


def plain(observation: Any) -> Any:
    """Without subclasses such as OrderedDict, which cannot be sent."""
    if isinstance(observation, Mapping):
        return {name: plain(part) for name, part in observation.items()}
    return tuple(map(plain, observation)) if isinstance(observation, tuple) else observation


def describe(space: spaces.Space[Any]) -> ours.StateSpace:
    if isinstance(space, spaces.Dict):
        return ours.DictSpace({name: describe(part) for name, part in space.items()})
    if isinstance(space, spaces.Tuple):
        return ours.TupleSpace(tuple(map(describe, space)))
    if isinstance(space, spaces.Discrete):
        return ours.DiscreteSpace(int(space.n), int(space.start))
    if isinstance(space, spaces.Text):
        return ours.TextSpace()
    if space.shape is None or space.dtype is None:
        return ours.UnknownSpace()
    return ours.ArraySpace(tuple(map(int, space.shape)), space.dtype.name)
