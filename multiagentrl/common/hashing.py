"""Any sendable value as a dictionary key."""

import functools
import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

_AS_THEY_ARE = frozenset({int, str, bool, bytes, type(None)})


def hashable(value: Any) -> Hashable:
    """A key that is equal for equal values, the same in every process, and itself sendable."""
    if type(value) in _AS_THEY_ARE:
        return value  # type: ignore[no-any-return]
    if isinstance(value, tuple | list):
        return tuple([item if type(item) in _AS_THEY_ARE else hashable(item) for item in value])
    if isinstance(value, float):
        return value if value == value else b"NaN"  # no NaN equals another
    if isinstance(value, np.ndarray | np.void):
        data = value.tobytes()
        return (value.shape, value.dtype.str, zero_padding(data, value.dtype) if value.dtype.names else data)
    if isinstance(value, np.generic):
        return hashable(value.item())
    if isinstance(value, Mapping):
        return frozenset([(hashable(name), hashable(item)) for name, item in value.items()])
    if isinstance(value, set | frozenset):
        return frozenset(map(hashable, value))
    return value  # type: ignore[no-any-return]


def zero_padding(data: bytes, dtype: np.dtype[Any]) -> bytes:
    """The bytes of records, with zeros between their fields, where memory may hold anything."""
    mask = _padding_mask(dtype)
    return data if mask is None else (np.frombuffer(data, np.uint8).reshape(-1, len(mask)) & mask).tobytes()


@functools.lru_cache(maxsize=64)
def _padding_mask(dtype: np.dtype[Any]) -> Any:
    """0 for each byte of padding and 255 for the others, or None if there is no padding."""
    is_field = _field_bytes(dtype)
    return None if is_field.all() else is_field * np.uint8(255)


def _field_bytes(dtype: np.dtype[Any]) -> Any:
    if dtype.subdtype is not None:
        return np.tile(_field_bytes(dtype.base), math.prod(dtype.shape))
    is_field = np.full(dtype.itemsize, dtype.fields is None)
    for field, offset, *_ in (dtype.fields or {}).values():
        is_field[offset : offset + field.itemsize] |= _field_bytes(field)
    return is_field
