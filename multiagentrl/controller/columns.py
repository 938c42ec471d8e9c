"""Columns are the one form of data inside the controller: an array with a row for each agent or game."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from multiagentrl.common.errors import ProtocolError, UsageError
from multiagentrl.common.terms import Array

_KINDS = {np.intp: ("integers", "iu"), np.bool_: ("booleans", "b"), np.float64: ("numbers", "")}


def column(label: str, given: Any, dtype: type, shape: tuple[int, ...] | None = None) -> Array:
    """An array or a list from a message, as `dtype` if that changes no value.

    By default, of any length but 0.
    """
    noun, safe_kinds = _KINDS[dtype]
    try:
        array = np.asarray(given)
    except ValueError:  # its rows differ in length
        array = np.array(None)
    shape = shape or (max(1, array.size),)
    if array.shape == shape and array.dtype.kind in "biuf":
        if not safe_kinds or array.dtype.kind in safe_kinds:
            return array.astype(dtype, copy=False)
        if all_set(np.abs(array) < 2**62) and np.array_equal(array.astype(dtype), array):
            return array.astype(dtype)
    raise ProtocolError(f"{label} must be an array of {noun} of shape {shape}, not {given!r:.100}")


def objects(label: str, given: Any, count: int) -> Array:
    """A column of any values."""
    if (
        not isinstance(given, list | tuple | np.ndarray)
        or getattr(given, "ndim", 1) == 0
        or len(given) != count
    ):
        raise ProtocolError(f"{label} must have a row for each of the {count} games")
    return np.fromiter(given, object, count)


def lone(value: Any) -> Array:
    """A column of one value."""
    rows = np.empty(1, object)
    rows[0] = value
    return rows


def all_set(flags: Any) -> bool:
    return not flags.size or bool(
        flags.item(flags.argmin())
    )  # several times quicker than `all` on short arrays


def all_below(places: Array, limit: int) -> bool:
    if places.size == 1:
        return bool(0 <= places.item() < limit)
    return all_set(places.view(np.uintp) < limit)  # as unsigned numbers, negative ones are huge


def has_repeats(places: Array) -> bool:
    return len(places) > 1 and int(np.count_nonzero(np.bincount(places))) < len(places)


def whole_rows(table: Array) -> Array:
    """A view with one opaque item for each row, which NumPy moves at once instead of field by field."""
    row_bytes = table.nbytes // len(table)
    if table.dtype.hasobject or not row_bytes or (table.ndim == 1 and table.dtype.names is None):
        return table
    return np.frombuffer(table, f"V{row_bytes}")


class SeatTable:
    """A row for each seat. It takes its dtype and shape from the first rows."""

    def __init__(self, seat_count: int) -> None:
        self._seat_count = seat_count
        self.array: Array = np.zeros(0)
        self._rows = self.array

    def __getitem__(self, seats: Array) -> Array:
        return self.array.take(seats, axis=0)

    def __setitem__(self, seats: Array, rows: Array) -> None:
        if not len(self.array):
            self.array = np.zeros((self._seat_count, *rows.shape[1:]), rows.dtype)
            self._rows = whole_rows(self.array)
        elif rows.dtype != self.array.dtype or rows.shape[1:] != self.array.shape[1:]:
            raise ValueError(
                f"rows were {self.array.dtype} of shape {self.array.shape[1:]}, "
                f"and are now {rows.dtype} of shape {rows.shape[1:]}"
            )
        if self._rows is self.array or len(rows) == 1:
            self.array[seats] = rows
        else:
            self._rows[seats] = whole_rows(np.ascontiguousarray(rows))

    def widen(self, width: int) -> None:
        """For rows of flags, which gain a column with each action that was not declared."""
        if self.array.ndim == 2:
            self.array = np.pad(self.array, ((0, 0), (0, width - self.array.shape[1])))
            self._rows = whole_rows(self.array)


def record(state: Any, dtype: np.dtype[Any]) -> Array:
    """A BatchSimulator's state, from a record, an array, its bytes, or a mapping of its fields."""
    rows = np.zeros(1, dtype)
    try:
        if isinstance(state, bytes):
            return np.frombuffer(state, dtype).reshape(rows.shape)
        if dtype.names and not isinstance(state, Mapping | np.void | np.ndarray):
            state = dict(zip(dtype.names, state, strict=True))
        pairs = [(rows[name], state[name]) for name in dtype.names] if dtype.names else [(rows, state)]
        for field, value in pairs:
            field[:] = np.reshape(value, field.shape)
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise UsageError(f"a state must fit {dtype!s:.500}, unlike {reprlib.repr(state)}: {error}") from None
    return rows
