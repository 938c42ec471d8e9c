"""Checks and copies for columns, in the forms that NumPy does quickest."""

from typing import Any

import numpy as np

from multiagentrl.common.errors import ProtocolError
from multiagentrl.common.terms import Array

_KINDS = {"iu": "integers", "b": "booleans", "iuf": "numbers"}


def checked(label: str, column: Any, kinds: str, shape: tuple[int, ...]) -> Array:
    if type(column) is not np.ndarray or column.dtype.kind not in kinds or column.shape != shape:
        found = (
            f"{column.dtype} of shape {column.shape}" if type(column) is np.ndarray else type(column).__name__
        )
        raise ProtocolError(f"{label} must be an array of {_KINDS[kinds]} of shape {shape}, not {found}")
    return column.astype(np.intp, copy=False) if kinds == "iu" else column


def all_set(flags: Array) -> bool:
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
    """A row for each seat. It takes its dtype and shape from the first rows put into it."""

    def __init__(self, seats: int) -> None:
        self._seats = seats
        self._table: Array = np.empty(0)
        self._rows = self._table

    def put(self, seats: Array, rows: Array) -> None:
        if not len(self._table):
            self._table = np.zeros((self._seats, *rows.shape[1:]), rows.dtype)
            self._rows = whole_rows(self._table)
        elif rows.dtype != self._table.dtype or rows.shape[1:] != self._table.shape[1:]:
            raise ValueError(
                f"rows were {self._table.dtype} of shape {self._table.shape[1:]}, "
                f"and are now {rows.dtype} of shape {rows.shape[1:]}"
            )
        self._rows[seats] = rows if self._rows is self._table else whole_rows(np.ascontiguousarray(rows))

    def take(self, seats: Array) -> Array:
        return self._table.take(seats, axis=0)
