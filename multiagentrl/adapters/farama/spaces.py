"""Gymnasium's spaces in our terms."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from multiagentrl.common import limits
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


def _parts_of(space: spaces.Space[Any]) -> list[Any]:
    """The values of each part of an action that has several discrete ones."""
    if isinstance(space, spaces.MultiDiscrete):
        return [range(start, start + n) for start, n in zip(space.start.flat, space.nvec.flat, strict=True)]
    if isinstance(space, spaces.MultiBinary):
        return [range(2)] * math.prod(space.shape)
    parts = (
        space.values() if isinstance(space, spaces.Dict) else space if isinstance(space, spaces.Tuple) else ()
    )
    return list(map(actions_in, parts)) if all(isinstance(part, spaces.Discrete) for part in parts) else []


def converter(space: spaces.Space[Any]) -> Callable[[Any], Any]:
    """Turns one of `actions_in(space)` into what the environment takes."""
    if isinstance(space, spaces.Box):
        whole = np.issubdtype(space.dtype, np.integer)
        return lambda action: (np.rint(action) if whole else np.asarray(action)).astype(space.dtype)
    is_array = isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary)
    names = list(space) if isinstance(space, spaces.Dict) else []
    known = {action: action for action in actions_in(space)}  # type: ignore[union-attr]

    def convert(action: Any) -> Any:
        try:
            action = known[action]
        except (KeyError, TypeError):
            raise AgentError(f"{action!r:.100} is not an action of {space}") from None
        if names:
            return dict(zip(names, action, strict=True))
        return np.array(action, space.dtype).reshape(space.shape) if is_array else action

    return convert


def mask_reader(space: spaces.Space[Any]) -> Callable[[Any, Any], list[Any] | None]:
    """From an observation and its info to the actions that an `action_mask` in either allows."""
    actions, parts = actions_in(space), _parts_of(space)
    ends = list(itertools.accumulate(map(len, parts)))

    def legal_in(observation: Any, info: Any) -> list[Any] | None:
        mask = observation.get("action_mask") if type(observation) is dict else None
        if mask is None and type(info) is dict:
            mask = info.get("action_mask")
        if mask is None or isinstance(actions, Box):
            return None
        if parts and isinstance(mask, Mapping):
            mask = [mask[name] for name in space]  # type: ignore[attr-defined]
        flags = np.hstack(mask) if parts and np.ndim(mask[0]) else np.asarray(mask)
        if parts and flags.shape == (ends[-1],):  # a mask for each part, apart or end to end
            return list(itertools.product(*map(itertools.compress, parts, np.split(flags, ends[:-1]))))
        if flags.shape != (len(actions),):
            raise SimulatorError(f"an action_mask of shape {flags.shape} does not fit the actions {space}")
        return list(itertools.compress(actions, flags.tolist()))

    return legal_in


def outcome_in(info: Mapping[str, Any] | None) -> Outcome:
    return Outcome.WON if info and info.get("is_success") else Outcome.ENDED


def plain(observation: Any) -> Any:
    """Without subclasses such as OrderedDict, which cannot be sent."""
    if isinstance(observation, Mapping):
        return {name: plain(part) for name, part in observation.items()}
    return tuple(map(plain, observation)) if isinstance(observation, tuple) else observation


def describe(space: spaces.Space[Any]) -> Any:
    """An observation space as plain values in the observation's own structure; None where unknown."""
    if isinstance(space, spaces.Dict):
        return {"kind": "dict", "parts": {name: describe(part) for name, part in space.items()}}
    if isinstance(space, spaces.Tuple):
        return {"kind": "tuple", "parts": list(map(describe, space))}
    if isinstance(space, spaces.Discrete):
        return {"kind": "discrete", "start": int(space.start), "count": int(space.n)}
    return {"kind": "array", "shape": list(space.shape)} if space.shape is not None else None
