"""The built-in networks, and the running statistics that scale their inputs."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"tanh": torch.tanh_, "relu": torch.relu_}


class Perceptron(nn.Module):
    """Fully connected layers, whose outputs start near zero."""

    def __init__(self, sizes: Sequence[int], activation: str) -> None:
        super().__init__()
        layers = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(sizes)]
        for layer in layers:
            nn.init.orthogonal_(layer.weight, 0.01 if layer is layers[-1] else 2**0.5)
            nn.init.zeros_(layer.bias)
        self.layers = nn.ModuleList(layers)
        self.activation, self._activate = activation, ACTIVATIONS[activation]
        # Calling a layer as a module costs more than a small layer's arithmetic.
        *self._hidden, self._last = [(layer.weight, layer.bias) for layer in layers]

    def forward(self, rows: Tensor) -> Tensor:
        for weight, bias in self._hidden:
            rows = self._activate(functional.linear(rows, weight, bias))
        return functional.linear(rows, *self._last)


class PerMember(nn.Module):
    """A network for each agent of a team. A row ends with the flags that say whose it is."""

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


class Normaliser(nn.Module):
    """Scales each column by the mean and variance of all that it was shown. Flags are left as they are."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    is_flag: Tensor
    shift: Tensor
    scale: Tensor

    def __init__(self, size: int, limit: float = 10.0) -> None:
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

    def undo(self, rows: Tensor) -> Tensor:
        return rows / self.scale + self.shift

    def show(self, rows: Tensor) -> None:
        rows = rows.double()
        self.count += len(rows)
        mean = rows.mean(0)
        share, gap = len(rows) / self.count, mean - self.mean
        self.variance.lerp_((rows - mean).square_().mean(0) + (1 - share) * gap.square(), share)
        self.mean += share * gap
        self.is_flag &= (rows.square() == rows).all(0)
        self.shift.copy_(self.mean.masked_fill(self.is_flag, 0))
        self.scale.copy_((self.variance + 1e-8).rsqrt().masked_fill(self.is_flag, 1))
