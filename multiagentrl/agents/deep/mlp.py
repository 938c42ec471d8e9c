"""The built-in network. On the CPU it runs in NumPy, since PyTorch's calls cost more than small layers do."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from multiagentrl.common.terms import Array

_MANY_NUMBERS = 8192


class MLP(nn.Module):
    """Fully connected layers, whose outputs start near zero."""

    def __init__(self, sizes: Sequence[int], activation: str) -> None:
        super().__init__()
        layers = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(sizes)]
        for layer in layers:
            nn.init.orthogonal_(layer.weight, 0.01 if layer is layers[-1] else 2**0.5)
            nn.init.zeros_(layer.bias)
        self.layers, self.activation = nn.ModuleList(layers), activation
        self.weights_and_biases = list(self.parameters())  # looking them up each time is slow

    def forward(self, rows: Tensor) -> Tensor:
        parameters = self.weights_and_biases
        if rows.is_cpu and rows.ndim == 2 and not torch.is_inference_mode_enabled():
            if torch.is_grad_enabled():
                return NumpyMLP.apply(rows, self.activation, *parameters)  # type: ignore[no-any-return,no-untyped-call]
            return torch.from_numpy(forward_pass(rows.numpy(), _arrays(parameters), self.activation)[-1])
        for index in range(0, len(parameters), 2):
            if index:
                rows = rows.tanh() if self.activation == "tanh" else rows.relu()
            rows = functional.linear(rows, parameters[index], parameters[index + 1])
        return rows


def forward_pass(rows: Array, parameters: Sequence[Array], activation: str) -> list[Array]:
    """Each layer's inputs, and then the outputs. `parameters` is a weight and a bias for each layer."""
    activations = [rows]
    for index in range(0, len(parameters), 2):
        if index:
            _activate(rows, activation)
        rows = rows.dot(parameters[index].T)
        rows += parameters[index + 1]
        activations.append(rows)
    return activations


def _activate(rows: Array, activation: str) -> None:
    """In place. For many numbers, PyTorch's sigmoid and relu take half the time of NumPy's functions."""
    if rows.size < _MANY_NUMBERS:
        np.tanh(rows, out=rows) if activation == "tanh" else np.maximum(rows, 0, out=rows)
    elif activation == "tanh":  # which is 2 * sigmoid(2 * x) - 1
        rows += rows
        torch.from_numpy(rows).sigmoid_()
        rows += rows
        rows -= 1
    else:
        torch.from_numpy(rows).relu_()


class NumpyMLP(torch.autograd.Function):
    """The whole network as one autograd operation."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, activation: str, *parameters: Tensor) -> Tensor:
        ctx.activation, ctx.parameters = activation, _arrays(parameters)
        *ctx.layer_inputs, outputs = forward_pass(rows.numpy(), ctx.parameters, activation)
        return torch.from_numpy(outputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        grad, parameter_grads = grad_outputs.numpy(), list[Array]()
        ones = np.ones(len(grad), grad.dtype)  # a product with them is quicker than a sum
        for layer in reversed(range(len(ctx.layer_inputs))):
            inputs = ctx.layer_inputs[layer]
            if any(ctx.needs_input_grad[2:]):
                parameter_grads[:0] = grad.T.dot(inputs), ones.dot(grad)
            if layer or ctx.needs_input_grad[0]:
                grad = grad.dot(ctx.parameters[2 * layer])
            if layer:
                grad *= 1 - np.square(inputs) if ctx.activation == "tanh" else inputs > 0
        grad_rows = torch.from_numpy(grad) if ctx.needs_input_grad[0] else None
        grads: list[Any] = list(map(torch.from_numpy, parameter_grads)) or [None] * len(ctx.parameters)
        return grad_rows, None, *grads


def _arrays(tensors: Sequence[Tensor]) -> list[Array]:
    return [tensor.numpy() for tensor in tensors]
