"""Reads the boards in a state: grids that are too small to be pictures, as in board games and gridworlds."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn

from multiagentrl.agents.deep.state_parts import MIN_PICTURE_SIDE, Part
from multiagentrl.common.terms import Array

_WINDOW = 4  # the side of a filter, and so the least side of a board


def find_boards(parts: Sequence[Part], start: int) -> list[Array]:
    """Each board's columns, with its channels first. The state's numbers begin at column `start`."""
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
