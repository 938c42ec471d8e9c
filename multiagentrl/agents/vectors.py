"""Numeric states as rows of numbers, for the learners that work on any simulator."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from multiagentrl.common.errors import UsageError
from multiagentrl.common.terms import Array


def vectors(states: Array) -> Array:
    """A row of floats for each state in a column of array rows, records or ordinary values."""
    rows = _from_objects(states) if states.dtype == object and states.ndim == 1 else _from_array(states)
    if np.count_nonzero(np.isfinite(rows)) < rows.size:
        raise UsageError(f"this agent needs finite numbers, but a state holds {rows[~np.isfinite(rows)][0]}")
    return rows


def check_keys(known: list[str] | None, states: Array, is_learning: bool) -> list[str] | None:
    """A dict's columns follow its sorted keys, so a misspelt key would silently move them.

    Returns the new `known`: the keys that every state had while learning, which later states must have too.
    It is None before any learning, and empty if they differed or there were none.
    """
    if known == [] or (known is None and not is_learning):
        return known
    for keys in map(_keys, states):
        if is_learning:
            known = keys if known in (None, keys) else []
        elif known and keys != known:
            raise UsageError(
                f"its policy was learned from states with the keys {', '.join(known):.300}, "
                f"but this one has {', '.join(keys) or 'none':.300}"
            )
    return known


def _keys(state: Any) -> list[str]:
    """Those of a dict within a dict are joined by dots."""
    if type(state) is not dict:
        return []
    keys = []
    for key, value in state.items():
        keys += [f"{key}.{own}" for own in _keys(value)] if type(value) is dict else [str(key)]
    return sorted(keys)


def _from_array(states: Array) -> Array:
    if states.dtype.names:
        return np.hstack([_from_array(states[name]) for name in states.dtype.names])
    if states.dtype.kind not in "biuf":
        raise UsageError(f"this agent needs states made of numbers, not of {states.dtype}")
    return states.reshape(len(states), math.prod(states.shape[1:])).astype(float)


def _from_objects(states: Array) -> Array:
    rows = [_numbers(state) for state in states]
    sizes = sorted({len(row) for row in rows})
    if len(sizes) > 1:
        raise UsageError(f"this agent needs states of one size, but they hold {sizes} numbers")
    return np.array(rows, float).reshape(len(rows), *sizes or [0])


def _numbers(value: Any) -> list[Any]:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return list(value.ravel().tolist())
    if isinstance(value, Real | np.bool_):
        return [value]
    if isinstance(value, Mapping):  # by key, since equal mappings can differ in order
        return [number for key in sorted(value, key=repr) for number in _numbers(value[key])]
    if isinstance(value, tuple | list):
        return [number for item in value for number in _numbers(item)]
    raise UsageError(f"this agent needs states made of numbers, but one holds {value!r:.100}")
