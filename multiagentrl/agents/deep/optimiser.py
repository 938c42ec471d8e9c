"""Adam on one flat buffer. With small networks, a call for each tensor would be most of the cost."""

import math
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from multiagentrl.common.errors import AgentError

_MEAN_DECAY, _SQUARE_DECAY, _EPSILON = 0.9, 0.999, 1e-5
_STEPS_BETWEEN_SWEEPS = 128


def diverged(what: str) -> NoReturn:
    raise AgentError(
        f"learning has diverged, since {what} are not finite: lower `rate`, or scale down rewards and states"
    )


def flatten(module: nn.Module) -> Tensor:
    """Move the module's trainable parameters into one buffer, of which they become views."""
    parameters = _trainable(module)
    flat = torch.cat([parameter.detach().reshape(-1) for parameter in parameters])
    for parameter, view in zip(parameters, _views(flat, parameters), strict=True):
        parameter.data = view
    return flat


def _trainable(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def _views(flat: Tensor, parameters: list[nn.Parameter]) -> list[Tensor]:
    pieces = flat.split_with_sizes([parameter.numel() for parameter in parameters])
    return [piece.view_as(parameter) for piece, parameter in zip(pieces, parameters, strict=True)]


class Adam:
    def __init__(self, module: nn.Module, max_norm: float) -> None:
        """A gradient longer than `max_norm` is shortened to it."""
        self.weights, self._max_norm = flatten(module), max_norm
        self._gradient, self._mean, self._square, self._root = (
            torch.zeros_like(self.weights) for _ in range(4)
        )
        self._steps = 0
        parameters = _trainable(module)
        for parameter, view in zip(parameters, _views(self._gradient, parameters), strict=True):
            parameter.grad = view

    def descend(self, rate: float) -> None:
        """Follow the gradient that has been gathered, and clear it."""
        gradient = self._gradient
        norm = math.sqrt(gradient.dot(gradient).item())
        if not math.isfinite(norm):
            diverged("its gradients")
        if norm > self._max_norm:
            gradient.mul_(self._max_norm / norm)
        self._steps += 1
        self._mean.lerp_(gradient, 1 - _MEAN_DECAY)
        self._square.lerp_(gradient.mul_(gradient), 1 - _SQUARE_DECAY)
        gradient.zero_()
        correction = math.sqrt(1 - _SQUARE_DECAY**self._steps)
        torch.sqrt(self._square, out=self._root).add_(_EPSILON * correction)
        self.weights.addcdiv_(
            self._mean, self._root, value=-rate * correction / (1 - _MEAN_DECAY**self._steps)
        )
        if self._steps % _STEPS_BETWEEN_SWEEPS == 0:
            # An idle unit's moments decay into subnormal numbers, which are slow to compute with.
            for moment in (self._mean, self._square):
                moment.masked_fill_(moment.abs() < 1e-30, 0)

    def get_checkpoint(self) -> dict[str, Any]:
        return {
            "steps": self._steps,
            "mean": self._mean.numpy(force=True),
            "square": self._square.numpy(force=True),
        }

    def set_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._steps = checkpoint["steps"]
        self._mean.copy_(torch.from_numpy(checkpoint["mean"]))
        self._square.copy_(torch.from_numpy(checkpoint["square"]))
