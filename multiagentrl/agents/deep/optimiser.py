"""Adam on one flat tensor. With small networks, a call for each parameter would be most of the cost."""

import math
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from multiagentrl.common.errors import AgentError

_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-5, "weight_decay": 0.0}
_ADAM |= {"fused": True, "amsgrad": False, "maximize": False}
_STEPS_BETWEEN_FLUSHES = 128


def diverged(what: str) -> NoReturn:
    raise AgentError(
        f"learning has diverged, since {what} are not finite: lower `rate`, or scale down rewards and states"
    )


def flatten(module: nn.Module) -> Tensor:
    """Move the module's trainable parameters into one tensor, of which they become views."""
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


class FlatAdam:
    """PyTorch's fused Adam in its functional form: the class takes a second to import the compiler."""

    def __init__(self, module: nn.Module, max_grad_norm: float) -> None:
        self.weights, self._max_grad_norm = flatten(module), max_grad_norm
        self._grad, self._exp_avg, self._exp_avg_sq = (torch.zeros_like(self.weights) for _ in range(3))
        self._steps = self.weights.new_zeros(())
        parameters = _trainable(module)
        for parameter, view in zip(parameters, _views(self._grad, parameters), strict=True):
            parameter.grad = view

    def step(self, learning_rate: float) -> None:
        """Clip the gradient's norm, apply it, and zero it."""
        grad, moments = self._grad, (self._exp_avg, self._exp_avg_sq)
        norm = math.sqrt(grad.dot(grad).item())
        if not math.isfinite(norm):
            diverged("its gradients")
        if norm > self._max_grad_norm:
            grad.mul_(self._max_grad_norm / norm)
        adam([self.weights], [grad], [moments[0]], [moments[1]], [], [self._steps], lr=learning_rate, **_ADAM)
        grad.zero_()
        if self._steps.item() % _STEPS_BETWEEN_FLUSHES == 0:
            # An idle unit's moments decay into subnormal numbers, which are slow to compute with.
            for moment in moments:
                moment.masked_fill_(moment.abs() < 1e-30, 0)

    def get_checkpoint(self) -> dict[str, Any]:
        return {
            "steps": int(self._steps.item()),
            "mean": self._exp_avg.numpy(force=True),
            "square": self._exp_avg_sq.numpy(force=True),
        }

    def set_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._steps.fill_(checkpoint["steps"])
        self._exp_avg.copy_(torch.from_numpy(checkpoint["mean"]))
        self._exp_avg_sq.copy_(torch.from_numpy(checkpoint["square"]))
