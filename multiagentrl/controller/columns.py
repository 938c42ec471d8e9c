"""Checks and copies for columns, in the forms that NumPy does quickest."""

from typing import Any

import numpy as np

from multiagentrl.common.errors import ProtocolError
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


def all_set(flags: Any) -> bool:
    return bool(np.count_nonzero(flags) == flags.size)  # several times quicker than `all` on short arrays


def all_below(places: Array, limit: int) -> bool:
    if places.size == 1:
        return bool(0 <= places.item() < limit)
    return all_set(places.view(np.uintp) < limit)  # as unsigned numbers, negative ones are huge


def whole_rows(table: Array) -> Array:
    """A view with one opaque item for each row, which NumPy moves at once instead of field by field."""
    row_bytes = table.nbytes // len(table)
    if table.dtype.hasobject or not row_bytes or (table.ndim == 1 and table.dtype.names is None):
        return table
    return np.frombuffer(table, f"V{row_bytes}")


class SeatTable:
    """A row for each seat. Unless it is given them, it takes its dtype and shape from the first rows."""

    def __init__(self, seat_count: int, dtype: Any = None) -> None:
        self.array: Array = np.zeros(0 if dtype is None else seat_count, dtype)
        self._seat_count, self._rows = seat_count, self.array if dtype is None else whole_rows(self.array)

    def __getitem__(self, seats: Any) -> Any:
        return self.array.take(seats, axis=0)

    def __setitem__(self, seats: Any, rows: Array) -> None:
        if not len(self.array):
            self.array = np.zeros((self._seat_count, *rows.shape[1:]), rows.dtype)
            self._rows = whole_rows(self.array)
        elif rows.dtype != self.array.dtype or rows.shape[1:] != self.array.shape[1:]:
            raise ValueError(
                f"rows were {self.array.dtype} of shape {self.array.shape[1:]}, "
                f"and are now {rows.dtype} of shape {rows.shape[1:]}"
            )
        self._rows[seats] = rows if self._rows is self.array else whole_rows(np.ascontiguousarray(rows))

    def resize(self, width: int) -> None:
        kept = self.array[:, :width]
        self.array = np.pad(kept, ((0, 0), (0, width - kept.shape[1])))
        self._rows = whole_rows(self.array)
