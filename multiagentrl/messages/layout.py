"""A record's dtype as plain values, so that column names travel once and states as bare bytes."""

from typing import Any

import numpy as np

from multiagentrl.common.errors import ProtocolError
from multiagentrl.messages.codec import plain_dtype


def describe_layout(dtype: np.dtype[Any]) -> dict[str, Any]:
    if dtype.fields is None:
        return {"dtype": dtype.base.str, "shape": list(dtype.shape)}
    fields = [
        {"name": name, "offset": offset} | describe_layout(field_dtype)
        for name, (field_dtype, offset, *_) in dtype.fields.items()
    ]
    return {"fields": fields, "size": dtype.itemsize, "aligned": dtype.isalignedstruct}


def read_layout(layout: dict[str, Any]) -> np.dtype[Any]:
    try:
        dtype = _record(layout) if "fields" in layout else _plain(layout)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise ProtocolError(f"StartExperiment.state_layout is not valid: {error!r:.200}") from None
    if dtype.itemsize == 0:
        raise ProtocolError("StartExperiment.state_layout describes a state of no bytes")
    return dtype


def _plain(layout: dict[str, Any]) -> np.dtype[Any]:
    return np.dtype((plain_dtype(layout["dtype"]), tuple(layout["shape"])))


def _record(layout: dict[str, Any]) -> np.dtype[Any]:
    fields = layout["fields"]
    description: Any = {
        "names": [field["name"] for field in fields],
        "formats": [_plain(field) for field in fields],
        "offsets": [field["offset"] for field in fields],
        "itemsize": layout["size"],
        "aligned": layout.get("aligned", False),
    }
    dtype: np.dtype[Any] = np.dtype(description)
    return dtype
