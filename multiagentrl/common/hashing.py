"""Any sendable value as a dictionary key."""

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
        return (value.shape, value.dtype.str, value.tobytes())
    if isinstance(value, np.generic):
        return hashable(value.item())
    if isinstance(value, Mapping):
        return frozenset([(hashable(name), hashable(item)) for name, item in value.items()])
    if isinstance(value, set | frozenset):
        return frozenset(map(hashable, value))
    return value  # type: ignore[no-any-return]
