"""Actions, legal actions and the layouts of records as plain values, and the ids of vacancies."""

from typing import Any

import numpy as np

from multiagentrl.common.errors import ProtocolError
from multiagentrl.common.terms import Actions, Box, Parts
from multiagentrl.messages.codec import plain_dtype
from multiagentrl.messages.schema import as_list


def write_actions(actions: Any) -> Any:
    """A list, or a map for a Box or for Parts. Legal actions take the same form."""
    if actions is None or type(actions) is list:
        return actions
    if isinstance(actions, Parts):
        return {"parts": list(map(write_actions, actions.parts))}
    return vars(actions) if isinstance(actions, Box) else as_list(actions)


def read_actions(plain: Any) -> Actions | None:
    if type(plain) is not dict:
        return plain  # type: ignore[no-any-return]
    if plain.keys() == {"parts"}:
        return Parts(*(Box(**part) if type(part) is dict else part for part in plain["parts"]))
    return Box(**plain)


def vacancy_id(team: str, number: int) -> str:
    """Stands for whichever agent has been born into this place of the team."""
    return f"{team[:200]}#{number}"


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
