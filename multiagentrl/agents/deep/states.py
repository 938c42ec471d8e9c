"""How a network reads a state: the description of its parts, and their encoding as rows.

Most rows are just float32 numbers. A state with pictures or lists gives a record of its numbers and of
references to those whole parts, so a picture is stored once however many rows hold it.
"""

import math
import re
from collections.abc import Mapping
from typing import Any, Literal, Self, TypeAlias

import msgspec
import numpy as np
import torch
from msgspec import Struct
from torch.nn.functional import avg_pool2d

from multiagentrl.agents.vectors import check_keys, vectors
from multiagentrl.common.errors import UsageError
from multiagentrl.common.terms import Array

MAX_LIST_ITEMS = 4096
_MOST_SHOWN = 12  # parts
_SENTENCE_VOCABULARY = 512  # the least, where states hold sentences
_SHORT_VECTOR, _PLAIN, _LARGEST_FLOAT32 = 32, frozenset({float, int}), 3e38
_WORD = re.compile(r"\w+|[^\w\s]")
MIN_PICTURE_SIDE, MAX_PICTURE_SIDE, MAX_CHANNELS = 20, 96, 16

Space: TypeAlias = Mapping[str, Any]  # a `StateSpace` as plain values
UNKNOWN: Space = {"kind": "unknown"}


class Part(Struct, frozen=True):
    name: str  # its keys and indices, joined by dots, or "state" for a whole state
    kind: Literal["numbers", "picture", "list"]
    shape: tuple[int, ...]  # of the numbers, of a shrunk picture with its channels first, or of one item
    is_bytes: bool = False
    text: Literal["", "word", "sentence"] = ""  # what its numbers stand for, if they are flags of words

    def __str__(self) -> str:
        size = " x ".join(map(str, self.shape))
        meanings = {"numbers": f"{size} numbers", "picture": f"a {size} picture"}
        meaning = meanings.get(self.kind, f"a list, with {size} numbers an item")
        return f"{self.name}: a {self.text} of {size} flags" if self.text else f"{self.name}: {meaning}"


class StateEncoder:
    """Numbers stay numbers. Words, and the values of a discrete space, become one-hot flags."""

    def __init__(self, space: Space, vocabulary: int) -> None:
        self.vocabulary, self.splits_text = vocabulary, True
        self.words: dict[str | None, int] = {}
        self.takes_new_words = False  # only while learning
        self.keys: list[str] | None = None  # as `check_keys` knows them
        self.size = 0  # how many numbers a state gives, once that is known
        self._set_layout(space, [])
        self._candidates: list[Space] = []  # for a saved description that does not say which space it had

    def _set_layout(self, space: Space, parts: list[Part]) -> None:
        self.space, self.parts = space, parts
        self.whole_parts = [part for part in parts if part.kind != "numbers"]
        self._takes_arrays = not (self.whole_parts or mentions(space, "discrete"))

    def fit(self, states: Array, finds_pictures: bool = True) -> None:
        """Settle the description: by the space, and by the first of these where that declares nothing."""
        if mentions(self.space, "text") or _has_sentence(states[0]):
            self.vocabulary = max(self.vocabulary, _SENTENCE_VOCABULARY)
        parts: list[Part] = []
        marked = self._survey(states[0], self.space, "", parts, finds_pictures)
        self._set_layout(marked if any(part.kind != "numbers" for part in parts) else self.space, parts)
        self.size = sum(math.prod(part.shape) for part in parts if part.kind == "numbers")
        if self.size == 1 and self.space["kind"] == "unknown":
            self.size += self.vocabulary

    def __str__(self) -> str:
        named = "; ".join(map(str, self.parts[:_MOST_SHOWN])) + "; ..." * (len(self.parts) > _MOST_SHOWN)
        return f"{self.size} inputs" + " beside pictures or lists" * bool(self.whole_parts) + f" ({named})"

    def _survey(self, value: Any, space: Space, name: str, parts: list[Part], finds_pictures: bool) -> Space:
        """Add the value's parts to `parts`, and give its space with the pictures and lists marked."""
        own_name = name.removeprefix(".") or "state"
        if space["kind"] == "sequence":
            size = self._items(value, space["item"]).shape[1]
            parts.append(Part(own_name, "list", (size,)))
            return {"kind": "list", "item": space["item"], "size": size}
        if space["kind"] in ("array", "discrete"):
            value = example(space)
        if finds_pictures and is_picture(value):
            picture = shrink(value)
            parts.append(Part(own_name, "picture", picture.shape, picture.dtype == np.uint8))
            return {"kind": "picture", "shape": list(value.shape), "dtype": picture.dtype.name}
        own = None if space["kind"] == "one_of" else children(value, space)
        is_vector = isinstance(value, tuple | list) and all(isinstance(item, int | float) for item in value)
        if own is None or (is_vector and space["kind"] != "tuple"):
            numbers = self._numeric(value, space, [])
            vectors(_column([numbers]))  # refuses what is no number
            text: Any = "sentence" if _has_sentence(value) else "word" * isinstance(value, str | None)
            parts.append(Part(own_name, "numbers", np.shape(numbers) or (1,), text=text))
            return space
        marked = {key: self._survey(*rest, f"{name}.{key}", parts, finds_pictures) for key, *rest in own}  # type: ignore[call-arg,arg-type]
        if isinstance(value, dict | np.void):
            return {"kind": "dict", "parts": marked}
        return {"kind": "tuple", "parts": list(marked.values())}

    def __call__(self, states: Array) -> Array:
        """Rows as `make_rows` gives them."""
        if self._candidates:
            self._choose_space(states)
        self.keys = check_keys(self.keys, states, self.takes_new_words)
        if (
            len(states) == 1
            and self._takes_arrays
            and (row := _short_vector(states[0], self.size)) is not None
        ):
            return row
        numbers, wholes = self._encode(states)
        if numbers.shape[1] != self.size:
            raise UsageError(
                f"its network takes states of {self.size} numbers, but this one has {numbers.shape[1]}. "
                "The first state sets that size, unless a space is declared. Look in both for a word or "
                "a None in place of a number, since each counts as many flags. "
                "For a list that varies in length, declare a sequence in the state's space"
            )
        return make_rows(numbers, wholes)

    def _encode(self, states: Array) -> tuple[Array, Array | None]:
        are_objects, found = states.dtype == object and states.ndim == 1, list[Array]()
        if are_objects and self._takes_arrays and (stacked := _stacked(states.tolist())) is not None:
            states, are_objects = stacked, False
        if self.space["kind"] == "discrete":
            return _one_hot(states.tolist() if are_objects else states, self.space), None
        if are_objects or not self._takes_arrays:
            states = _column([self._numeric(value, self.space, found) for value in states])
        rows = vectors(states).astype(np.float32)
        if self.whole_parts:
            if len(found) != len(rows) * len(self.whole_parts):
                raise UsageError(f"a state lacks one of {[part.name for part in self.whole_parts]}")
            return rows, _column(found).reshape(len(rows), 1, -1)
        if rows.shape[1] == 1 and self.space["kind"] == "unknown":
            # A lone number is often a state's index, and near indices need not be alike.
            return np.hstack([rows, rows == np.arange(self.vocabulary)]), None
        return rows, None

    def _numeric(self, value: Any, space: Space, found: list[Array]) -> Any:
        """The value as nested numbers, without its pictures and lists, which are added to `found`."""
        kind = space["kind"]
        if kind == "discrete":
            return _one_hot([value], space)[0]
        if kind == "picture":
            found.append(_picture(value, space))
            return ()
        if kind == "list":
            found.append(self._items(value, space["item"], space["size"]))
            return ()
        if kind == "sequence":  # within another list's item, where it is only averaged
            items = self._items(value, space["item"])
            return items.sum(axis=0) / max(1, len(items))
        if kind == "one_of":
            return self._one_of(value, space["parts"])
        if type(value) is float or type(value) is int:
            return value
        if value is None or isinstance(value, str):
            return self._text(value)
        own = children(value, space)
        return value if own is None else [self._numeric(part, within, found) for _, part, within in own]

    def _one_of(self, value: Any, spaces: list[Space]) -> Array:
        """A flag for the space that the value is of, and then columns for each space."""
        flags = _one_hot([value[0]], {"start": 0, "count": len(spaces)})[0]
        pairs = zip(flags, spaces, strict=True)
        rows = [flag * self._items([value[1] if flag else example(space)], space)[0] for flag, space in pairs]
        return np.hstack([flags, *rows])

    def _items(self, items: Any, space: Space, size: int | None = None) -> Array:
        """A row for each item of a list. None counts as an empty list."""
        items = () if items is None else items
        if not isinstance(items, tuple | list | np.ndarray) or len(items) > MAX_LIST_ITEMS:
            raise UsageError(
                f"a state holds {items!r:.100}, where its space has a list of up to {MAX_LIST_ITEMS:,} items"
            )
        if not len(items):
            size = self._items([example(space)], space).shape[1] if size is None else size
            return np.zeros((0, size), np.float32)
        if not (isinstance(items, np.ndarray) and items.dtype != object and space["kind"] == "array"):
            items = _column([self._numeric(item, space, []) for item in items])
        rows = vectors(items).astype(np.float32)
        if size not in (None, rows.shape[1]):
            raise UsageError(f"its network takes list items of {size} numbers, but one has {rows.shape[1]}")
        return rows

    def _text(self, text: str | None) -> Array:
        """A flag for each word. In a sentence it falls from 1 to a half, so that order counts too."""
        flags = np.zeros(self.vocabulary + 1, np.float32)
        if self.splits_text and text and _has_sentence(text):
            for word in _WORD.finditer(text):
                flags[self._index(word[0])] += 1 - word.start() / (2 * len(text))
        else:
            flags[self._index(text)] = 1
        return flags[:-1]

    def _index(self, word: str | None) -> int:
        """A word first met after learning has no index, and sets no flag."""
        if word not in self.words and self.takes_new_words:
            if len(self.words) == self.vocabulary:
                raise UsageError(
                    f"the states hold more than vocabulary={self.vocabulary} different words, "
                    f"such as {word!r:.60}: raise it, or send numbers"
                )
            self.words[word] = len(self.words)
        return self.words.get(word, -1)

    def save(self) -> dict[str, Any]:
        return {
            "state_size": self.size,
            "words": list(self.words),
            "keys": self.keys,
            "space": self.space,
            "candidates": self._candidates,
            "parts": msgspec.to_builtins(self.parts),
            "room": self.vocabulary,
            "splits_text": self.splits_text,
        }

    @classmethod
    def load(cls, saved: dict[str, Any], declared: Space = UNKNOWN) -> Self:
        """Each candidate is a change to the declared space."""
        encoder = cls(UNKNOWN, saved["room"])
        encoder._set_layout(saved["space"] or declared, msgspec.convert(saved["parts"], list[Part]))
        encoder._candidates = [{**declared, **change} for change in saved["candidates"]]
        encoder.size, encoder.keys = saved["state_size"], saved["keys"]
        encoder.splits_text = saved["splits_text"]
        encoder.words = {word: index for index, word in enumerate(saved["words"])}
        return encoder

    def _choose_space(self, states: Array) -> None:
        """The first that gives the size that the policy was learned with."""
        spaces, self._candidates = self._candidates, []
        for space in [*spaces, spaces[0]]:
            self._set_layout(space, [])
            if self._encode(states[:1])[0].shape[1] == self.size:
                return


def _short_vector(state: Any, size: int) -> Array | None:
    """The row of the commonest state, a few finite numbers, in a fifth of the time. Else None."""
    if not 1 < size <= _SHORT_VECTOR:
        return None
    numbers = state.tolist() if type(state) is np.ndarray and state.ndim == 1 else state
    if (
        type(numbers) not in (list, tuple)
        or len(numbers) != size
        or not _PLAIN.issuperset(map(type, numbers))
    ):
        return None
    return np.array([state], np.float32) if sum(map(abs, numbers)) < _LARGEST_FLOAT32 else None


def _stacked(states: list[Any]) -> Array | None:
    """Arrays of one shape, or dicts of such, as rows. That is far quicker than walking each. Else None."""
    kinds = set(map(type, states))
    if kinds == {np.ndarray}:
        is_alike = states[0].ndim and len({state.shape for state in states}) == 1
        return np.array(states) if is_alike else None
    if kinds != {dict} or not states[0] or any(state.keys() != states[0].keys() for state in states):
        return None
    parts = [_stacked([state[key] for state in states]) for key in sorted(states[0], key=repr)]
    numbers = [own.reshape(len(own), -1) for own in parts if own is not None and own.dtype.kind in "biuf"]
    return np.concatenate(numbers, 1) if len(numbers) == len(parts) else None


def _column(values: list[Any]) -> Array:
    return np.fromiter(values, object, len(values))


def _has_sentence(value: Any) -> bool:
    if isinstance(value, str):
        return len(value.split(maxsplit=1)) > 1
    return any(_has_sentence(part) for _, part, _ in children(value, UNKNOWN) or ())


def _one_hot(values: Any, space: Space) -> Array:
    try:
        flags = np.reshape(values, (len(values), 1)) == np.arange(space["count"]) + space["start"]
        if np.count_nonzero(flags) == len(flags):
            return np.asarray(flags, np.float32)
        values = values[flags.any(axis=1).argmin()]
    except (TypeError, ValueError):
        pass
    raise UsageError(f"a state holds {values!r:.100}, which is outside its discrete space")


def _picture(value: Any, space: Space) -> Array:
    if np.shape(value) != tuple(space["shape"]):
        raise UsageError(
            f"its network takes pictures of shape {tuple(space['shape'])}, not {np.shape(value)}"
        )
    picture = shrink(np.asarray(value, space["dtype"]))
    if picture.dtype != np.uint8 and not np.isfinite(picture).all():
        raise UsageError("this agent needs finite numbers, but a picture holds others")
    return picture


def make_rows(numbers: Array, wholes: Array | None) -> Array:
    """`wholes` holds arrays, by row, age and part. Age 0 is the present state, and others its history."""
    if wholes is None:
        return numbers
    rows = np.empty(len(numbers), [("numbers", "f", numbers.shape[1:]), ("wholes", object, wholes.shape[1:])])
    rows["numbers"], rows["wholes"] = numbers, wholes
    return rows


def split_rows(rows: Array) -> tuple[Array, Array | None]:
    return (rows, None) if rows.dtype.names is None else (rows["numbers"].copy(), rows["wholes"])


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
            name = space.get("dtype", "float")
            return np.zeros(
                space["shape"], np.uint8 if name == "uint8" else float if "float" in name else int
            )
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
