"""Gymnasium's spaces in our terms."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from multiagentrl.common import limits
from multiagentrl.common.errors import AgentError, require
from multiagentrl.common.terms import Actions, Box, Outcome


def actions_in(space: spaces.Space[Any]) -> Actions:
    """A Box, or every discrete action; one with several parts is a tuple."""
    if isinstance(space, spaces.Box):
        return Box(space.low, space.high)
    if isinstance(space, spaces.Discrete):
        return list(range(space.start, space.start + space.n))
    parts: list[Any] = []
    if isinstance(space, spaces.MultiDiscrete):
        parts = [range(start, start + n) for start, n in zip(space.start.flat, space.nvec.flat, strict=True)]
    elif isinstance(space, spaces.MultiBinary):
        parts = [range(2)] * math.prod(space.shape)
    elif isinstance(space, spaces.Tuple) and all(isinstance(part, spaces.Discrete) for part in space):
        parts = list(map(actions_in, space))
    require(
        parts and math.prod(map(len, parts)) <= limits.ACTIONS,
        f"the action space {space} is not a Box, nor up to {limits.ACTIONS:,} discrete actions",
    )
    return list(itertools.product(*parts))


def converter(space: spaces.Space[Any]) -> Callable[[Any], Any]:
    """Turns one of `actions_in(space)` into what the environment takes."""
    if isinstance(space, spaces.Box):
        whole = np.issubdtype(space.dtype, np.integer)
        return lambda action: (np.rint(action) if whole else np.asarray(action)).astype(space.dtype)
    is_array = isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary)
    known = {action: action for action in actions_in(space)}  # type: ignore[union-attr]

    def convert(action: Any) -> Any:
        try:
            action = known[action]
        except (KeyError, TypeError):
            raise AgentError(f"{action!r:.100} is not an action of {space}") from None
        return np.array(action, space.dtype).reshape(space.shape) if is_array else action

    return convert


def legal_in(actions: Actions, observation: Any, info: Any) -> list[Any] | None:
    """The actions that an `action_mask` allows, if the observation or the info has one."""
    for holder in (observation, info):
        mask = holder.get("action_mask") if type(holder) is dict else None
        if mask is not None and isinstance(actions, list) and len(mask) == len(actions):
            return list(itertools.compress(actions, np.asarray(mask).tolist()))
    return None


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
