"""The parts of a state. Pictures and lists of varying length are kept whole, and the rest become numbers."""

import math
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import numpy as np
import torch
from msgspec import Struct
from torch.nn.functional import avg_pool2d

from multiagentrl.common.errors import UsageError
from multiagentrl.common.terms import Array

MIN_PICTURE_SIDE, MAX_PICTURE_SIDE, MAX_CHANNELS = 20, 96, 16

Space: TypeAlias = Mapping[str, Any]  # a `StateSpace` as plain values
UNKNOWN: Space = {"kind": "unknown"}


class Part(Struct, frozen=True):
    name: str  # its keys and indices, joined by dots, or "state" for a whole state
    kind: Literal["numbers", "picture", "list"]
    shape: tuple[int, ...]  # of the numbers, of a shrunk picture with its channels first, or of one item
    is_bytes: bool = False
    text: Literal["", "word", "sentence"] = ""  # what its numbers stand for, if they are flags of words


def children(value: Any, space: Space) -> list[tuple[Any, Any, Space]] | None:
    """The key, value and space of each part of a dict, record or tuple, in the order of a row of numbers."""
    keys: Any
    if isinstance(value, dict):
        keys = sorted(value, key=repr)
    elif isinstance(value, tuple | list) or (space["kind"] == "tuple" and isinstance(value, np.ndarray)):
        if space["kind"] != "tuple":
            return [(index, item, UNKNOWN) for index, item in enumerate(value)]
        if len(value) != len(space["parts"]):
            raise UsageError(f"a state holds {value!r:.100}, but its space has {len(space['parts'])} parts")
        return list(zip(range(len(value)), value, space["parts"], strict=True))
    elif isinstance(value, np.void):
        keys = value.dtype.names
    else:
        return None
    spaces = space["parts"] if space["kind"] == "dict" else {}
    return [(key, value[key], spaces.get(key, UNKNOWN)) for key in keys]


def example(space: Space) -> Any:
    """Any value of the space, to learn how many numbers one holds."""
    match space["kind"]:
        case "discrete":
            return space["start"]
        case "array":
            return np.zeros(space["shape"])
        case "text":
            return ""
        case "sequence":
            return []
        case "dict":
            return {key: example(part) for key, part in space["parts"].items()}
        case "one_of":
            return 0, example(space["parts"][0])
        case "tuple":
            return list(map(example, space["parts"]))
    raise UsageError("a state holds an empty list, whose items' size is unknown: declare their space")


def mentions(space: Space, kind: str) -> bool:
    parts = space.get("parts", [space["item"]] if "item" in space else [])
    return space["kind"] == kind or any(
        mentions(part, kind) for part in (parts.values() if isinstance(parts, dict) else parts)
    )


def is_picture(value: Any) -> bool:
    """Bytes in a plane, or bytes or floats in a few planes. A stack of frames counts as more planes."""
    if not isinstance(value, np.ndarray) or not 2 <= value.ndim <= 4:
        return False
    if value.dtype != np.uint8 and (value.dtype.kind != "f" or value.ndim == 2):
        return False
    channels, *sides = _channels_first(value).shape
    return bool(min(sides) >= MIN_PICTURE_SIDE and 0 < channels <= MAX_CHANNELS)


def _channels_first(picture: Array) -> Array:
    if picture.ndim > 2 and picture.shape[-1] < picture.shape[-3]:
        picture = np.moveaxis(picture, -1, -3)
    return picture.reshape(math.prod(picture.shape[:-2]), *picture.shape[-2:])


def pooling_factors(sides: tuple[int, ...]) -> list[int]:
    return [math.ceil(side / MAX_PICTURE_SIDE) for side in sides]


def shrink(picture: Array) -> Array:
    """A copy with its channels first. A side over the limit is divided by a whole number, by averaging."""
    planes = np.array(_channels_first(picture), np.uint8 if picture.dtype == np.uint8 else "f", order="C")
    factors = pooling_factors(planes.shape[1:])
    if max(factors) == 1:
        return planes
    return avg_pool2d(torch.from_numpy(planes).float(), factors).numpy().astype(planes.dtype)
