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
