"""Rows of inputs as the scaled tensors that a network takes."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from multiagentrl.agents.deep.states import Part, split_rows
from multiagentrl.agents.monitor import fences, recent_share
from multiagentrl.common.terms import Array

_THUMBNAIL_SIDE = 8
_ROWS_FOR_EACH_OUTLIER = 100  # values that are any commoner count as usual
_SAMPLED_PICTURES = 32  # of those that an update of the scaling is given


class Inputs(NamedTuple):
    """States that are more than a row of numbers each."""

    numbers: Tensor
    wholes: tuple[Tensor, ...] = ()  # pictures, and lists padded with zeros
    memory: Tensor | None = None  # from before each sequence's first row
    places: Tensor | None = None  # each row's sequence and its time in it; without them, each row is alone
    wanted: Tensor | None = None  # the rows that need outputs, if not all do


States: TypeAlias = Tensor | Inputs


class Sequences(NamedTuple):
    """Says which rows follow each other in one agent's life."""

    order: Array  # of the rows, sequence by sequence
    starts: Array  # flags, in that order, for each sequence's first row

    def places(self) -> Array:
        sequences, places = np.cumsum(self.starts) - 1, np.empty((2, len(self.order)), np.int64)
        places[:, self.order] = sequences, np.arange(len(sequences)) - np.flatnonzero(self.starts)[sequences]
        return places


class Normaliser(nn.Module):
    """Scales each column by its recent mean and variance. A column of only 0s and 1s is left as it is."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    is_flag: Tensor
    shift: Tensor
    scale: Tensor

    def __init__(self, size: int, limit: float = 10.0, first_scale: float = 1.0, copies: int = 1) -> None:
        """Scaled values are clipped to `limit` on either side. One reading may be in `copies` rows."""
        super().__init__()
        self.limit, self._copies = limit, copies
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("is_flag", torch.ones(size, dtype=torch.bool))
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.full((size,), first_scale))

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.shift).mul_(self.scale).clamp_(-self.limit, self.limit)

    def invert(self, rows: Tensor) -> Tensor:
        return rows / self.scale + self.shift

    def update(self, numbers: Array, pace: float) -> None:
        """`pace` falls with the learning rate, since a change harms a network that cannot follow it."""
        if not numbers.size:
            return
        are_flags = ((numbers == 0) | (numbers == 1)).all(axis=0)
        rows = numbers.astype(float)
        rows[:, ~are_flags] = _without_outliers(rows[:, ~are_flags], self._copies)
        mean, variance = (torch.from_numpy(own).to(self.mean) for own in (rows.mean(0), rows.var(0)))
        before = self.count.item()
        share, gap = pace * recent_share(len(rows), before + len(rows)) if before else 1.0, mean - self.mean
        self.count += len(rows)
        self.variance.lerp_(variance + (1 - share) * gap.square(), share)
        self.mean += share * gap
        self.is_flag &= torch.from_numpy(are_flags).to(self.is_flag)
        self.shift.copy_(self.mean.masked_fill(self.is_flag, 0))
        self.scale.copy_((self.variance + 1e-8).rsqrt().masked_fill(self.is_flag, 1))


def _without_outliers(rows: Array, copies: int) -> Array:
    """Each becomes the nearest usual value of its column."""
    spared = min(copies + len(rows) // _ROWS_FOR_EACH_OUTLIER, len(rows) * 2 // 5)
    low, high = np.sort(rows, axis=0)[[spared, -1 - spared]]
    lowest, highest = fences(low, high)
    return np.where(rows < lowest, low, np.where(rows > highest, high, rows))


class InputNormaliser(Normaliser):
    """Also scales each channel of a picture, and each column of a list's items."""

    def __init__(self, size: int, parts: Sequence[Part], limit: float, copies: int) -> None:
        super().__init__(size, limit, copies=copies)
        self.whole_parts = parts
        self.parts = nn.ModuleList(
            Normaliser(part.shape[0], limit, 1 / 255 if part.is_bytes else 1.0, copies) for part in parts
        )

    def tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.shift.device)

    def read(self, numbers: Array, wholes: Array | None) -> States:
        scaled = self.forward(self.tensor(numbers))
        if wholes is None:
            return scaled
        return Inputs(scaled, self.scale_wholes([*map(self.tensor, stack_wholes(wholes, self.whole_parts))]))

    def scale_wholes(self, wholes: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Takes what `stack_wholes` gives. A picture's earlier frames become further channels."""
        scaled = []
        for part, normaliser, whole in zip(self.whole_parts, self.parts, wholes, strict=True):
            if part.kind == "picture":
                scaled.append(normaliser(whole.movedim(2, 4)).movedim(4, 2).flatten(1, 2))
            else:
                marks = whole[..., -1:]
                scaled.append(torch.cat([normaliser(whole[..., :-1]) * (marks > 0), marks], -1))
        return tuple(scaled)

    def update_from(self, numbers: Array, wholes: Array | None, pace: float) -> None:
        self.update(numbers, pace)
        for index, part in enumerate(self.whole_parts):
            assert wholes is not None
            latest = wholes[:, 0, index]
            if part.kind == "picture":
                sample = np.stack(list(latest[:: 1 + len(latest) // _SAMPLED_PICTURES]))
                rows = np.moveaxis(sample, 1, -1).reshape(-1, part.shape[0])
            else:
                rows = np.concatenate(list(latest))
            self.parts[index].update(rows, pace)  # type: ignore[operator]


def stack_wholes(wholes: Array, parts: Sequence[Part]) -> list[Array]:
    """Pictures by row and age, and lists by row and item. An item's last number is 1 / (1 + its age)."""
    return [
        (_stack_pictures if part.kind == "picture" else _pad_lists)(wholes[:, :, index], part)
        for index, part in enumerate(parts)
    ]


def _stack_pictures(pictures: Array, part: Part) -> Array:
    blank = np.zeros(part.shape, np.uint8 if part.is_bytes else np.float32)
    stacked = np.array([own if isinstance(own, np.ndarray) else blank for own in pictures.flat])
    return stacked.reshape(*pictures.shape, *part.shape)


def _pad_lists(lists: Array, part: Part) -> Array:
    blank = np.zeros((0, *part.shape), np.float32)
    items = [own if isinstance(own, np.ndarray) else blank for own in lists.flat]
    counts = np.array(list(map(len, items)))
    marks = np.repeat(np.tile(1 / np.arange(1, lists.shape[1] + 1), len(lists)), counts)
    totals = counts.reshape(lists.shape).sum(axis=1)
    padded = np.zeros((len(lists), max(1, totals.max()), part.shape[0] + 1), np.float32)
    padded[np.arange(padded.shape[1]) < totals[:, None]] = np.column_stack([np.concatenate(items), marks])
    return padded


def summarise(states: States) -> Tensor:
    """A flat row for a team's critic or mixer: the numbers, with thumbnails of pictures and sums of lists."""
    if isinstance(states, Tensor):
        return states
    wholes = (
        adaptive_avg_pool2d(whole, _THUMBNAIL_SIDE).flatten(1) if whole.ndim == 4 else _pool_items(whole)
        for whole in states.wholes
    )
    rows = torch.cat([*wholes, states.numbers], 1)
    return rows if states.wanted is None else rows[states.wanted]


def _pool_items(items: Tensor) -> Tensor:
    """Their mean, and the log of how many there are."""
    count = items[..., -1:].sum(1)
    return torch.cat([items[..., :-1].sum(1) / count.clamp(min=1), count.log1p()], 1)


def summary_size(size: int, parts: Sequence[Part], ages: int = 1) -> int:
    return size + sum(
        ages * part.shape[0] * _THUMBNAIL_SIDE**2 if part.kind == "picture" else part.shape[0] + 1
        for part in parts
    )


def summarise_rows(rows: Array, parts: Sequence[Part]) -> Array:
    """`summarise`, without scaling, for the rows that a `StateEncoder` gives."""
    numbers, wholes = split_rows(rows)
    if wholes is None:
        return numbers
    stacks = [torch.from_numpy(stack).float() for stack in stack_wholes(wholes, parts)]
    flat = tuple(stack.flatten(1, 2) if stack.ndim == 5 else stack for stack in stacks)
    return summarise(Inputs(torch.from_numpy(numbers), flat)).numpy()
