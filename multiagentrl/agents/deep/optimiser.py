"""How weights change: by gradient steps, or by following other weights."""

import copy
import math
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.optim.adam import adam

from multiagentrl.common.errors import AgentError

_FUSED: dict[str, Any] = {
    "beta1": 0.9,
    "weight_decay": 0.0,
    "fused": True,
    "amsgrad": False,
    "maximize": False,
}
_ADAM: dict[str, Any] = {"beta2": 0.999, "eps": 1e-5}
_SOAP: dict[str, Any] = {"beta2": 0.99, "eps": 1e-7}
_LONGEST_SIDE = 256  # that is preconditioned; the cost grows with its cube
_COVARIANCE_DECAY, _STEPS_BETWEEN_COVARIANCES, _STEPS_BETWEEN_BASES = 0.97, 2, 32
_LONGEST_STEP = 3.0  # in rates; Adam by itself hardly ever goes so far
_STEPS_BETWEEN_FLUSHES = 128
_LARGEST_WEIGHT = 1e8


def diverged(what: str) -> NoReturn:
    raise AgentError(f"learning has diverged, since {what} are out of range: lower `rate`")


def trainable(module: nn.Module) -> list[nn.Parameter]:
    return [own for own in module.parameters() if own.requires_grad and not is_lazy(own)]


def _views(flat: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    pieces = flat.split_with_sizes([parameter.numel() for parameter in parameters])
    return [piece.view_as(parameter) for piece, parameter in zip(pieces, parameters, strict=True)]


class Optimiser:
    """Adam on one flat tensor. With small networks, a call for each parameter would be most of the cost.

    With `precondition` it is SOAP (Vyas et al. 2024): Adam runs in the eigenbasis of each weight matrix's
    gradients. Correlated inputs and outputs then slow no direction down, so a step teaches more.
    """

    def __init__(self, parameters: list[nn.Parameter], max_norm: float, precondition: bool) -> None:
        """The parameters and their gradients become views of flat tensors."""
        self.parameters, self._max_norm = parameters, max_norm
        self._settings = _FUSED | (_SOAP if precondition else _ADAM)
        self._weights = torch.cat([parameter.detach().reshape(-1) for parameter in parameters])
        self._grad, self._mean, self._square, self._change = self._weights.new_zeros(4, len(self._weights))
        self._steps = self._weights.new_zeros(())
        self._matrices: list[_Eigenbasis] = []
        self._changes = dict(zip(map(id, parameters), _views(self._change, parameters), strict=True))
        views = (_views(flat, parameters) for flat in (self._weights, self._grad, self._mean, self._change))
        for parameter, weights, grad, mean, change in zip(parameters, *views, strict=True):
            parameter.data, parameter.grad = weights, grad
            if precondition and grad.ndim > 1:
                self._matrices.append(_Eigenbasis(grad.flatten(1), mean.flatten(1), change.flatten(1)))

    def step(self, rate: float, slowed: Sequence[Tensor] = (), share: float = 1.0) -> None:
        """Clip the gradient's norm, apply it, and zero it. `slowed` parameters get a share of the rate."""
        grad, steps = self._grad, int(self._steps.item())
        norm = math.sqrt(grad.dot(grad).item())
        if not math.isfinite(norm):
            diverged("its gradients")
        if norm > self._max_norm:
            grad.mul_(self._max_norm / norm)
        for matrix in self._matrices:
            matrix.rotate_gradient(steps)
        # The functional form, since the class takes a second to import PyTorch's compiler.
        adam(
            [self._change], [grad], [self._mean], [self._square], [], [self._steps], lr=rate, **self._settings
        )
        # In a new basis, a sudden large gradient may meet second moments that are far too small.
        if self._matrices:
            self._change.clamp_(-_LONGEST_STEP * rate, _LONGEST_STEP * rate)
        for matrix in self._matrices:
            matrix.rotate_change_back()
        for parameter in slowed:
            self._changes[id(parameter)].mul_(share)
        self._weights.add_(self._change)
        self._change.zero_()
        grad.zero_()
        if steps % _STEPS_BETWEEN_FLUSHES == 0:
            # An idle unit's moments decay into subnormal numbers, which are slow to compute with.
            for moment in self._moments():
                moment.masked_fill_(moment.abs() < 1e-30, 0)

    def require_sound_weights(self) -> None:
        if not self._weights.abs().max() < _LARGEST_WEIGHT:
            diverged("its weights")

    def _moments(self) -> list[Tensor]:
        """All that it remembers."""
        return [self._mean, self._square, *(own for matrix in self._matrices for own in matrix.moments())]

    def get_checkpoint(self) -> dict[str, Any]:
        return {
            "steps": int(self._steps.item()),
            "moments": [own.numpy(force=True) for own in self._moments()],
        }

    def set_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Parameters that have been added since then start afresh."""
        self._steps.fill_(checkpoint["steps"])
        for own, saved in zip(self._moments(), checkpoint["moments"], strict=False):
            if own.shape[1:] == saved.shape[1:]:
                own[: len(saved)] = torch.from_numpy(saved[: len(own)])


class _Eigenbasis:
    """Of one matrix's gradients: for its rows, and for its columns."""

    def __init__(self, grad: Tensor, mean: Tensor, change: Tensor) -> None:
        self._grad, self._mean, self._change = grad, mean, change
        sides = [(axis, size) for axis, size in enumerate(grad.shape) if 1 < size <= _LONGEST_SIDE]
        self._covariances = {axis: grad.new_zeros(size, size) for axis, size in sides}
        self._bases = {axis: torch.eye(size, device=grad.device) for axis, size in sides}
        self._interval = max(_STEPS_BETWEEN_BASES, *(size // 2 for _, size in sides), 0)

    def moments(self) -> list[Tensor]:
        return [own for axis in self._bases for own in (self._covariances[axis], self._bases[axis])]

    def rotate_gradient(self, steps: int) -> None:
        grad = self._grad
        if steps % _STEPS_BETWEEN_COVARIANCES == 0:
            for axis, covariance in self._covariances.items():
                covariance.addmm_(*((grad.T, grad) if axis else (grad, grad.T)), beta=_COVARIANCE_DECAY)
        if steps % self._interval == 0 or steps == self._interval // 4:  # the first basis is a poor one
            self._rotate(self._mean, back=True)
            for axis, covariance in self._covariances.items():
                ridge = 1e-6 * torch.eye(len(covariance), device=grad.device)
                self._bases[axis].copy_(
                    torch.linalg.eigh(covariance / (covariance.trace() + 1e-30) + ridge)[1]
                )
            self._rotate(self._mean)
        self._rotate(grad)

    def rotate_change_back(self) -> None:
        self._rotate(self._change, back=True)

    def _rotate(self, matrix: Tensor, back: bool = False) -> None:
        rotated = matrix
        for axis, basis in self._bases.items():
            rotated = (
                rotated.mm(basis.T if back else basis) if axis else (basis if back else basis.T).mm(rotated)
            )
        matrix.copy_(rotated)


class SlowCopy:
    """A network whose weights lag behind those of another, such as a target network."""

    def __init__(self, followed: nn.Module) -> None:
        self.network = copy.deepcopy(followed)
        self._followed, self._own = trainable(followed), trainable(self.network)
        self.network.requires_grad_(False).zero_grad()

    @torch.no_grad()
    def follow(self, share: float) -> None:
        """Move this share of the way."""
        for own, followed in zip(self._own, self._followed, strict=True):
            own.lerp_(followed, share)

    def get_checkpoint(self) -> Any:
        return torch.cat([own.reshape(-1) for own in self._own]).numpy(force=True)

    def set_checkpoint(self, weights: Any) -> None:
        for own, saved in zip(self._own, _views(torch.from_numpy(weights), self._own), strict=True):
            own.copy_(saved)
