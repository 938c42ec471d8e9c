"""The built-in networks: layers for a flat row, and the encoders and memory that may come before them."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn

from multiagentrl.agents.deep.scaling import Inputs, States
from multiagentrl.agents.deep.states import MIN_PICTURE_SIDE, Part
from multiagentrl.common.terms import Array

MEMORY_UNITS = 64
MEMORY_SIZE = 2 * MEMORY_UNITS  # an LSTM's outputs and cells
_PICTURE_FEATURES, _ITEM_FEATURES = 128, 64
_WINDOW = 4  # the side of a filter, and so the least side of a board


class MLP(nn.Module):
    """Fully connected layers, whose outputs start near zero."""

    def __init__(self, sizes: Sequence[int], activation: str) -> None:
        super().__init__()
        layers = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(sizes)]
        for layer in layers:
            nn.init.orthogonal_(layer.weight, 0.01 if layer is layers[-1] else 2**0.5)
            nn.init.zeros_(layer.bias)
        self.layers, self.activation = nn.ModuleList(layers), activation

    def forward(self, rows: Tensor) -> Tensor:
        for index, layer in enumerate(self.layers):
            rows = layer(getattr(rows, self.activation)() if index else rows)
        return rows


def find_boards(parts: Sequence[Part], start: int) -> list[Array]:
    """The columns of each grid that is too small to be a picture. The state's begin at column `start`."""
    boards = []
    for part in parts:
        if part.kind == "numbers":
            columns, start = start + np.arange(math.prod(part.shape)), start + math.prod(part.shape)
            if len(part.shape) in (2, 3):
                boards.append(_channels_first(columns.reshape(part.shape)))
    return [own for own in boards if all(_WINDOW <= side < MIN_PICTURE_SIDE for side in own.shape[1:])]


def _channels_first(board: Array) -> Array:
    """They are its last axis, unless the first is too short for a side, or only the others form a square."""
    if board.ndim == 2:
        return board[None]
    first, middle, last = board.shape
    return board if first < _WINDOW or first != middle == last else np.moveaxis(board, -1, 0)


class Convolution(nn.Module):
    """From a row, through filters at every place on one board, straight to the outputs."""

    windows: Tensor

    def __init__(self, board: Array, filters: int, outputs: int) -> None:
        super().__init__()
        # Gathering so few numbers for a linear layer is several times quicker than a Conv2d.
        shape = (len(board), _WINDOW, _WINDOW)
        windows = sliding_window_view(board, shape).reshape(-1, math.prod(shape))
        self.register_buffer("windows", torch.tensor(windows), persistent=False)
        self.filters = nn.Linear(windows.shape[1], filters)
        self.head = nn.Linear(len(windows) * filters, outputs)
        nn.init.orthogonal_(self.filters.weight, 2**0.5)
        for parameter in (self.filters.bias, self.head.weight, self.head.bias):
            nn.init.zeros_(parameter)

    def forward(self, rows: Tensor) -> Tensor:
        cells = rows.index_select(1, self.windows.flatten()).reshape(-1, self.windows.shape[1])
        outputs: Tensor = self.head(self.filters(cells).relu_().reshape(-1, self.head.in_features))
        return outputs


class WithBoards(nn.Module):
    """Adds each board's outputs to a network's. As its inputs, they would cost more and teach no more."""

    def __init__(self, network: nn.Module, boards: Sequence[Array], filters: int, outputs: int) -> None:
        super().__init__()
        self.network = network
        self.boards = nn.ModuleList(Convolution(board, filters, outputs) for board in boards)

    def forward(self, rows: Tensor) -> Tensor:
        outputs: Tensor = sum((board(rows) for board in self.boards), self.network(rows))
        return outputs


class Convolutions(nn.Module):
    """Where things are in a picture, and the strongest response of each filter anywhere in it."""

    def __init__(self, channels: int, height: int, width: int) -> None:
        super().__init__()
        stride = 4 if min(height, width) >= 40 else 2
        first, second = nn.Conv2d(channels, 16, 2 * stride, stride), nn.Conv2d(16, 32, 4, 2)
        self.layers = nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True))
        self.places = nn.Linear(
            self.layers(torch.zeros(1, channels, height, width)).numel(), _PICTURE_FEATURES
        )

    def forward(self, pictures: Tensor) -> Tensor:
        maps = self.layers(pictures)
        return torch.cat([self.places(maps.flatten(1)).relu(), maps.amax((2, 3))], 1)


class Pool(nn.Module):
    """The mean and the maximum of a list's items' features, and its length. Their order does not matter."""

    def __init__(self, item_size: int) -> None:
        super().__init__()
        first, second = nn.Linear(item_size + 1, _ITEM_FEATURES), nn.Linear(_ITEM_FEATURES, _ITEM_FEATURES)
        self.layers = nn.Sequential(first, nn.ReLU(), second, nn.ReLU())

    def forward(self, items: Tensor) -> Tensor:
        is_item = (items[..., -1:] > 0).float()
        features, count = self.layers(items) * is_item, is_item.sum(1)
        return torch.cat([features.sum(1) / count.clamp(min=1), features.amax(1), count.log1p()], 1)


class PartsEncoder(nn.Module):
    """The built-in encoder: features of each picture and list, followed by the numbers as they are."""

    def __init__(self, parts: Sequence[Part], ages: int) -> None:
        super().__init__()
        self.parts = nn.ModuleList(
            Convolutions(ages * part.shape[0], *part.shape[1:])
            if part.kind == "picture"
            else Pool(*part.shape)
            for part in parts
        )

    def forward(self, inputs: Inputs) -> Tensor:
        features = [module(whole) for module, whole in zip(self.parts, inputs.wholes, strict=True)]
        return torch.cat([*features, inputs.numbers], 1)


class OwnEncoder(nn.Module):
    """Gives a user's module the state's parts by name. The other numbers follow its features."""

    def __init__(self, module: nn.Module, parts: Sequence[Part], extra: int) -> None:
        """The state's numbers come after `extra` others, which only a critic has."""
        super().__init__()
        self.module, self._parts, self._extra = module, parts, extra

    def forward(self, inputs: Inputs) -> Tensor:
        named, wholes, numbers, end = {}, iter(inputs.wholes), inputs.numbers, self._extra
        for part in self._parts:
            if part.kind == "numbers":
                start, end = end, end + math.prod(part.shape)
                named[part.name] = numbers[:, start:end].reshape(-1, *part.shape)
            else:
                named[part.name] = next(wholes)
        return torch.cat([self.module(named).flatten(1), numbers[:, : self._extra], numbers[:, end:]], 1)


class Memory(nn.Module):
    """An LSTM, which on the CPU learns three times as fast as PyTorch's GRU."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.embed, self.lstm = nn.Linear(inputs, MEMORY_UNITS), nn.LSTM(MEMORY_UNITS, MEMORY_UNITS)
        for name, parameter in self.lstm.named_parameters():
            nn.init.orthogonal_(parameter) if name.startswith("weight") else nn.init.zeros_(parameter)
        self.norm = nn.LayerNorm(MEMORY_UNITS)

    def forward(self, rows: Tensor, memory: Tensor, places: Tensor | None) -> tuple[Tensor, Tensor]:
        """Each row's features, and the memory after rows that are alone."""
        rows = self.norm(self.embed(rows)).relu()
        if places is None:
            steps = rows[None]
        else:
            flat, length = places[1] * len(memory) + places[0], int(places[1].max()) + 1
            steps = rows.new_zeros(length * len(memory), MEMORY_UNITS).index_copy(0, flat, rows)
            steps = steps.view(length, -1, MEMORY_UNITS)
        start = memory[None, :, :MEMORY_UNITS].contiguous(), memory[None, :, MEMORY_UNITS:].contiguous()
        if rows.is_cuda:  # cuDNN has no gradient in evaluation mode, and wants the weights in its own order
            with torch.backends.cudnn.flags(enabled=False):
                outputs, end = self.lstm(steps, start)
        else:
            outputs, end = self.lstm(steps, start)
        features = outputs[0] if places is None else outputs.flatten(0, 1).index_select(0, flat)
        return features, torch.cat(end, 2)[0]


class Network(nn.Module):
    """An encoder, then a memory if it is recurrent, and a body that takes the features of both."""

    def __init__(self, encoder: nn.Module, memory: Memory | None, body: nn.Module) -> None:
        super().__init__()
        self.encoder, self.memory, self.body = encoder, memory, body

    def forward(self, states: States) -> Tensor:
        return self.step(states)[0]

    def step(self, states: States) -> tuple[Tensor, Tensor | None]:
        """The outputs, and the next memory."""
        inputs = Inputs(states) if isinstance(states, Tensor) else states
        features, memory = self.encoder(inputs), None
        if self.memory is not None:
            recalled, memory = self.memory(features, inputs.memory, inputs.places)
            features = torch.cat([recalled, features], 1)
        return self.body(features if inputs.wanted is None else features[inputs.wanted]), memory


class PerAgent(nn.Module):
    """A network for each agent of a team. A row ends with the one-hot flags that say whose it is."""

    def __init__(self, networks: Sequence[nn.Module], outputs: int) -> None:
        super().__init__()
        self.members, self._outputs = nn.ModuleList(networks), outputs

    def forward(self, rows: Tensor) -> Tensor:
        owners = rows[:, -len(self.members) :].argmax(1)
        outputs = rows.new_zeros(len(rows), self._outputs)
        for member, network in enumerate(self.members):
            if len(own := (owners == member).nonzero()[:, 0]):
                outputs[own] = network(rows[own])
        return outputs


class WithLogStd(nn.Module):
    """Appends to a network's means a learned log standard deviation, which is the same in every state."""

    def __init__(self, means: nn.Module, size: int, std: float) -> None:
        super().__init__()
        self.means = means
        self.log_spread = nn.Parameter(torch.full((size,), math.log(std)))  # saved under this name

    def forward(self, rows: Tensor) -> Tensor:
        return torch.cat([self.means(rows), self.log_spread.expand(len(rows), -1)], 1)
