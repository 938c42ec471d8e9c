"""Gymnasium's observations, and their spaces, in our terms."""

from collections.abc import Mapping
from typing import Any

from gymnasium import spaces

from multiagentrl.adapters.farama.actions import Space
from multiagentrl.common import spaces as ours

FLAT_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Text)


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
