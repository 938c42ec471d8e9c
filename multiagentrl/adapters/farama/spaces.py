"""Gymnasium's spaces in our terms: actions, masks and observations.

However an action is nested, its parts form one flat list.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from multiagentrl.common import limits
from multiagentrl.common import spaces as ours
from multiagentrl.common.errors import AgentError, SimulatorError, UsageError, require
from multiagentrl.common.terms import Actions, AgentId, Box, Parts

Space: TypeAlias = spaces.Space[Any]
# Older versions of Gymnasium keep a set's order, which differs between processes.
_SORTS_CHARACTERS = spaces.Text(1).character_list == tuple(sorted(spaces.Text(1).character_list))
FLAT_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Text)


def actions_in(space: Space) -> Actions:
    parts = parts_of(space)
    require(
        0 < len(parts) <= limits.ACTION_PARTS,
        f"an action has 1 to {limits.ACTION_PARTS:,} parts, and {space!s:.200} has {len(parts):,}",
    )
    require(
        all(isinstance(part, Box) or len(part) <= limits.ACTIONS for part in parts),
        f"{space!s:.200} has a choice among more than the limit of {limits.ACTIONS:,} values",
    )
    actions = Parts(*parts)
    return actions.parts[0] if isinstance(space, spaces.Discrete | spaces.Box) else actions


def children(space: Space) -> list[Space]:
    if isinstance(space, spaces.Dict):
        return list(space.values())
    return list(space.spaces) if isinstance(space, spaces.Tuple | spaces.OneOf) else []


def parts_of(space: Space) -> list[range | Box]:
    if isinstance(space, spaces.Box):
        return [Box(space.low, space.high)]
    if isinstance(space, spaces.Discrete):
        return [range(space.start, int(space.start) + int(space.n))]
    if isinstance(space, spaces.MultiDiscrete):
        pairs = zip(space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True)
        return [range(start, start + count) for start, count in pairs]
    if isinstance(space, spaces.MultiBinary):
        return [range(2)] * math.prod(space.shape)
    if isinstance(space, spaces.Text):  # its length, and then each character
        length = range(space.min_length, space.max_length + 1)
        return [length, *[range(len(space.character_list))] * space.max_length]
    if type(space).__module__.startswith("gym."):
        raise UsageError(f"{space!s:.200} is a space of the old Gym: take it from gymnasium.spaces")
    if not isinstance(space, spaces.Dict | spaces.Tuple | spaces.OneOf):
        raise UsageError(f"cannot choose actions from {space!s:.200}, which has no fixed number of parts")
    choice = [range(len(space))] if isinstance(space, spaces.OneOf) else []
    return [*choice, *itertools.chain.from_iterable(map(parts_of, children(space)))]


class _SavedText(spaces.Text):
    """Its characters are in the order in which a policy learned them."""


def characters_of(space: spaces.Text) -> Sequence[str]:
    return (
        space.character_list
        if _SORTS_CHARACTERS or type(space) is _SavedText
        else sorted(space.character_list)
    )


def converter(space: Space) -> Callable[[Any], Any]:
    """Turns one of `actions_in(space)` into what the environment takes."""
    if isinstance(space, spaces.Box):
        return lambda action: _cast(space, action)
    has_parts = not isinstance(space, spaces.Discrete)
    parts = parts_of(space)

    def convert(action: Any) -> Any:
        try:
            if not has_parts:
                return _value_in(parts[0], action)
            values = [_value_in(part, value) for part, value in zip(parts, action, strict=True)]
        except (TypeError, ValueError):
            raise AgentError(f"{action!r:.100} is not an action of {space}") from None
        return _assemble(space, iter(values))

    return convert


def _value_in(part: range | Box, value: Any) -> Any:
    if type(part) is not range or (type(value) is int and value in part):
        return value
    return part[part.index(value)]


def _cast(space: spaces.Box, action: Any) -> Any:
    return np.asarray(action if space.dtype.kind == "f" else np.rint(action)).astype(space.dtype)


def _assemble(space: Space, values: Iterator[Any]) -> Any:
    """The action of `space` whose parts are the next of `values`."""
    if isinstance(space, spaces.Box):
        return _cast(space, next(values))
    if isinstance(space, spaces.Discrete):
        return next(values)
    if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        return np.fromiter(values, space.dtype, math.prod(space.shape)).reshape(space.shape)
    if isinstance(space, spaces.Text):
        length, *places = itertools.islice(values, space.max_length + 1)
        return "".join(map(characters_of(space).__getitem__, places[:length]))
    chosen = next(values) if isinstance(space, spaces.OneOf) else None
    nested = tuple(_assemble(child, values) for child in children(space))
    if chosen is not None:
        return chosen, nested[chosen]
    return dict(zip(space, nested, strict=True)) if isinstance(space, spaces.Dict) else nested


class MaskReader:
    def __init__(self, space: Space) -> None:
        self._space, self._parts = space, parts_of(space)
        self._has_parts = not isinstance(space, spaces.Discrete | spaces.Box)
        count = math.prod(math.inf if isinstance(part, Box) else float(len(part)) for part in self._parts)
        self._action_count = int(count) if count <= limits.ACTIONS else None

    @property
    def has_combinations(self) -> bool:
        """Whether an action has parts whose combinations are few enough to list."""
        return self._has_parts and self._action_count is not None

    @cached_property
    def every_action(self) -> list[Any]:
        parts: Any = self._parts
        return list(itertools.product(*parts) if self._has_parts else parts[0])

    def __call__(self, observation: Any, info: Any) -> list[Any] | Parts | None:
        """The legal actions under a mask in either. None is all."""
        mask = observation.get("action_mask") if type(observation) is dict else None
        if mask is None and type(info) is dict:
            mask = info.get("action_mask")
        return None if mask is None else self.read(mask)

    def read(self, mask: Any, is_by_part: bool = False) -> list[Any] | Parts | None:
        """`is_by_part` says that flags are those of each part, even if there are as many combinations."""
        if mask is None or isinstance(self._space, spaces.Box):
            return None
        if _is_flat(mask, self._action_count) and not (is_by_part and self._has_parts):
            legal = list(itertools.compress(self.every_action, np.asarray(mask).tolist()))
            return legal or self.every_action[:1]  # where nothing is allowed, `sample` takes the first
        try:
            if self._has_parts:
                return Parts(*_allowed_parts(self._space, mask))
        except (KeyError, TypeError, ValueError):
            pass
        raise SimulatorError(f"the action_mask {mask!r:.200} does not fit the actions {self._space}")


def _is_flat(mask: Any, length: int | None) -> bool:
    if isinstance(mask, np.ndarray):
        return bool(mask.shape == (length,) and mask.dtype != object)
    return isinstance(mask, Sequence) and len(mask) == length and all(map(np.isscalar, mask))


def _allowed_parts(space: Space, mask: Any) -> list[Sequence[int] | Box]:
    """The values that each part may take, under a mask for `space.sample`, or its flags end to end."""
    parts = parts_of(space)
    if mask is None:
        return list(parts)
    if _is_flat(mask, sum(len(part) for part in parts if isinstance(part, range))):
        flags = iter(mask)
        return [  # where nothing is allowed, `sample` takes the first value
            ([value for value in part if next(flags)] or [part[0]]) if isinstance(part, range) else part
            for part in parts
        ]
    if isinstance(space, spaces.MultiBinary) and np.shape(mask) == space.shape:
        codes = np.ravel(mask)
        if codes.dtype == bool:  # True would seem to allow a press, yet 1 forces it
            raise TypeError("a MultiBinary's mask holds 0, 1 and 2")
        return [{0: [0], 1: [1], 2: [0, 1]}[code] for code in codes.tolist()]
    if isinstance(space, spaces.Text):
        return _allowed_text(space, *mask)
    if isinstance(space, spaces.Dict) and isinstance(mask, Mapping):
        mask = [mask[name] for name in space]
    pairs = zip(children(space) or _rows(space), mask, strict=True)
    allowed = [values for child, child_mask in pairs for values in _allowed_parts(child, child_mask)]
    return [parts[0], *allowed] if isinstance(space, spaces.OneOf) else allowed


def _allowed_text(space: spaces.Text, length: int | None, flags: Any) -> list[Sequence[int] | Box]:
    lengths: Sequence[int] = range(space.min_length, space.max_length + 1)
    places: Sequence[int] = range(len(space.character_list))
    if flags is not None:
        is_allowed = dict(zip(space.character_list, flags, strict=True))
        places = [place for place, character in enumerate(characters_of(space)) if is_allowed[character]]
    if length is not None or not places:
        lengths = [lengths[lengths.index(length if places else 0)]]
    return [lengths, *[places or [0]] * space.max_length]


def _rows(space: Space) -> list[Space]:
    """An array of discrete parts, split along its first axis."""
    if isinstance(space, spaces.MultiBinary):
        space = spaces.MultiDiscrete(np.full(space.shape, 2))
    return [space[row] for row in range(len(space.nvec))] if isinstance(space, spaces.MultiDiscrete) else []


def plain(observation: Any) -> Any:
    """Without subclasses such as OrderedDict, which cannot be sent."""
    if isinstance(observation, Mapping):
        return {name: plain(part) for name, part in observation.items()}
    if isinstance(observation, spaces.GraphInstance):
        return tuple(() if part is None else plain(part) for part in observation)
    return tuple(map(plain, observation)) if isinstance(observation, tuple) else observation


def describe(space: Space) -> ours.StateSpace:
    if isinstance(space, spaces.Dict):
        return ours.DictSpace({name: describe(part) for name, part in space.items()})
    if isinstance(space, spaces.Tuple):
        return ours.TupleSpace(tuple(map(describe, space)))
    if isinstance(space, spaces.OneOf):
        return ours.OneOfSpace(tuple(map(describe, space.spaces)))
    if isinstance(space, spaces.Sequence):
        item = describe(space.feature_space)
        return _stacked(item) if space.stack else ours.SequenceSpace(item)
    if isinstance(space, spaces.Graph):
        edge = ours.ArraySpace(()) if space.edge_space is None else describe(space.edge_space)
        link = ours.ArraySpace((2,), "int32")
        return ours.TupleSpace(tuple(map(_stacked, (describe(space.node_space), edge, link))))
    if isinstance(space, spaces.Discrete):
        return ours.DiscreteSpace(int(space.n), int(space.start))
    if isinstance(space, spaces.Text):
        return ours.TextSpace()
    if space.shape is None or space.dtype is None:
        return ours.UnknownSpace()
    return ours.ArraySpace(tuple(map(int, space.shape)), space.dtype.name)


def _stacked(item: ours.StateSpace) -> ours.StateSpace:
    """Gymnasium stacks items that have parts as one sequence for each part."""
    if isinstance(item, ours.DictSpace):
        return ours.DictSpace({name: _stacked(part) for name, part in item.parts.items()})
    if isinstance(item, ours.TupleSpace):
        return ours.TupleSpace(tuple(map(_stacked, item.parts)))
    return ours.SequenceSpace(item)


def as_constants(action_spaces: Mapping[AgentId, Space]) -> dict[str, Any]:
    """Each distinct space once, with the agents that have it."""
    distinct: list[tuple[Space, list[AgentId]]] = []
    for agent_id, space in action_spaces.items():
        if (own := next((ids for known, ids in distinct if known is space or known == space), None)) is None:
            distinct.append((space, own := []))
        own.append(agent_id)
    return {"gymnasium_actions": [{"agent_ids": ids, "space": to_plain(space)} for space, ids in distinct]}


def to_plain(space: Space) -> dict[str, Any]:
    if isinstance(space, spaces.Discrete):
        return {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.Box):
        return {"kind": "Box", "low": space.low, "high": space.high}
    if isinstance(space, spaces.MultiDiscrete):
        return {"kind": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "MultiBinary", "n": np.array(space.n).tolist()}
    if isinstance(space, spaces.Text):
        lengths = {"min_length": space.min_length, "max_length": space.max_length}
        return {"kind": "Text", "characters": "".join(characters_of(space)), **lengths}
    nested = list(map(to_plain, children(space)))
    if isinstance(space, spaces.Dict):
        return {"kind": "Dict", "names": list(space), "spaces": nested}
    return {"kind": "OneOf" if isinstance(space, spaces.OneOf) else "Tuple", "spaces": nested}


def from_plain(plain: Mapping[str, Any]) -> Space:
    kind, nested = plain["kind"], list(map(from_plain, plain.get("spaces", ())))
    if kind == "Discrete":
        return spaces.Discrete(plain["n"], start=plain["start"])
    if kind == "Box":
        return spaces.Box(plain["low"], plain["high"], dtype=plain["low"].dtype)
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(plain["nvec"], np.asarray(plain["nvec"]).dtype, start=plain["start"])
    if kind == "MultiBinary":
        return spaces.MultiBinary(plain["n"])
    if kind == "Text":
        return _SavedText(plain["max_length"], min_length=plain["min_length"], charset=plain["characters"])
    if kind == "Dict":
        return spaces.Dict(list(zip(plain["names"], nested, strict=True)))
    return spaces.OneOf(nested) if kind == "OneOf" else spaces.Tuple(nested)
