"""Rows of inputs, as learners keep them.

Most rows are just float32 numbers. A state with pictures or lists gives a record of its numbers and of
references to those whole parts, so a picture is stored once however many rows hold it.
"""

from collections import defaultdict
from typing import Any

import numpy as np

from multiagentrl.common.terms import Array


def make_rows(numbers: Array, wholes: Array | None) -> Array:
    """`wholes` holds arrays, by row, age and part. Age 0 is the present state, and others its history."""
    if wholes is None:
        return numbers
    rows = np.empty(len(numbers), [("numbers", "f", numbers.shape[1:]), ("wholes", object, wholes.shape[1:])])
    rows["numbers"], rows["wholes"] = numbers, wholes
    return rows


def split_rows(rows: Array) -> tuple[Array, Array | None]:
    return (rows, None) if rows.dtype.names is None else (rows["numbers"].copy(), rows["wholes"])


def pack(columns: list[Array]) -> dict[str, Any]:
    """Columns for a checkpoint. Numbers are views, and the whole parts are copied once, stacked by shape."""
    by_shape: dict[Any, list[Array]] = defaultdict(list)
    places: dict[int, tuple[int, int]] = {}
    stack_numbers: dict[Any, int] = {}

    def place(whole: Any) -> tuple[int, int]:
        if not isinstance(whole, np.ndarray):
            return -1, -1
        if id(whole) not in places:
            key = whole.shape, whole.dtype
            places[id(whole)] = stack_numbers.setdefault(key, len(stack_numbers)), len(by_shape[key])
            by_shape[key].append(whole)
        return places[id(whole)]

    def plain(column: Array) -> Any:
        if column.dtype.names:
            return {
                "rows": column.shape,
                "fields": {name: plain(column[name]) for name in column.dtype.names},
            }
        if column.dtype != object:
            return column
        return {"places": np.array(list(map(place, column.flat)), np.int32).reshape(*column.shape, 2)}

    plain_columns = list(map(plain, columns))
    return {"columns": plain_columns, "stacks": list(map(np.stack, by_shape.values()))}


def unpack(packed: dict[str, Any]) -> list[Array]:
    stacks = [list(stack) for stack in packed.get("stacks", ())]

    def restore(column: Any) -> Array:
        if isinstance(column, np.ndarray):
            return column
        if "places" in column:
            pairs = column["places"].reshape(-1, 2).tolist()
            wholes = (None if stack < 0 else stacks[stack][row] for stack, row in pairs)
            return np.fromiter(wholes, object, len(pairs)).reshape(column["places"].shape[:-1])
        fields, shape = {name: restore(own) for name, own in column["fields"].items()}, tuple(column["rows"])
        records = np.empty(
            shape, [(name, own.dtype, own.shape[len(shape) :]) for name, own in fields.items()]
        )
        for name, own in fields.items():
            records[name] = own
        return records

    return list(map(restore, packed["columns"]))
