"""Modules that go around a network: one for each agent, a learned deviation, and scaling of inputs."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn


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


class Normaliser(nn.Module):
    """Scales each column by its running mean and variance. A column of only 0s and 1s is left as it is."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    is_flag: Tensor
    shift: Tensor
    scale: Tensor

    def __init__(self, size: int, limit: float = 10.0) -> None:
        """Scaled values are clipped to `limit` on either side."""
        super().__init__()
        self.limit = limit
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("is_flag", torch.ones(size, dtype=torch.bool))
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.shift).mul_(self.scale).clamp_(-self.limit, self.limit)

    def invert(self, rows: Tensor) -> Tensor:
        return rows / self.scale + self.shift

    def update(self, rows: Tensor) -> None:
        rows = rows.double()
        self.count += len(rows)
        mean = rows.mean(0)
        share, gap = len(rows) / self.count, mean - self.mean
        self.variance.lerp_((rows - mean).square_().mean(0) + (1 - share) * gap.square(), share)
        self.mean += share * gap
        self.is_flag &= (rows.square() == rows).all(0)
        self.shift.copy_(self.mean.masked_fill(self.is_flag, 0))
        self.scale.copy_((self.variance + 1e-8).rsqrt().masked_fill(self.is_flag, 1))
