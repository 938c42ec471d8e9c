"""All of a policy's acting as one PyTorch module, which is traced to give the model."""

import copy
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

from multiagentrl.agents.deep.heads import ActionHead, DiscreteHead, GaussianHead, SquashedHead
from multiagentrl.agents.deep.mlp import MLP
from multiagentrl.agents.deep.networks import Network, PerAgent, WithLogStd
from multiagentrl.agents.deep.parts_head import PartsHead
from multiagentrl.agents.deep.policy import NeuralPolicy
from multiagentrl.agents.deep.state_parts import pooling_factors
from multiagentrl.agents.deep.tensors import Inputs
from multiagentrl.common.errors import UsageError
from multiagentrl.shipping.onnx.layout import Field, StateLayout

_MASKED_LOGIT = -1e30
_LEAST_UNIFORM = 1e-7


class PolicyGraph(nn.Module):
    def __init__(self, policy: NeuralPolicy, layout: StateLayout, action_count: int, has_mask: bool) -> None:
        """`action_count` is the number of legal-action flags."""
        super().__init__()
        self._encoder, self._head, self._layout = policy.encoder, policy.head, layout
        self.normaliser, self.network = policy.normaliser, _traceable(copy.deepcopy(policy.network))
        self.action_count, encoder = action_count, policy.encoder
        # A row of memory holds the recurrent units, the history's numbers, and each picture's earlier frames.
        self._memory_sizes = [
            encoder.memory_size,
            encoder.size - encoder.flag_count - encoder.states.size,
            *((encoder.ages - 1) * math.prod(part.shape) for part in encoder.states.whole_parts),
        ]
        shapes = {
            "state": layout.shape,
            "legal_actions": (action_count * has_mask,),
            "agent": () if encoder.flag_count else (0,),
            "memory": (sum(self._memory_sizes),),
        }
        self.inputs = {name: shape for name, shape in shapes.items() if 0 not in shape}  # a row's shape
        self.outputs = [
            "action",
            *["probabilities", "scores"] * bool(action_count),
            *["next_memory"] * ("memory" in self.inputs),
        ]

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(self.inputs, tensors, strict=True))
        numbers, pictures = self._encode(given["state"].flatten(1))
        units, history, *frames = self._recall(given.get("memory"))
        numbers = _joined([numbers, history])
        stacks = [
            _joined([picture.flatten(1), earlier]) for picture, earlier in zip(pictures, frames, strict=True)
        ]
        flags = _one_hot(given["agent"][:, None], 0, self._encoder.flag_count) if "agent" in given else None
        outputs, units = self._run_network(given["state"], _joined([numbers, flags]), stacks, units)

        action, probabilities, vector = self._choose(self._head, outputs, given.get("legal_actions"))
        latest = [units, _joined([vector, numbers]), *stacks]
        kept = [own[:, :size] for own, size in zip(latest, self._memory_sizes, strict=True) if size]
        found = {"action": action, "probabilities": probabilities, "next_memory": _joined(kept)}
        found["scores"] = outputs[:, : self.action_count]
        return tuple(found[name] for name in self.outputs)

    def _encode(self, rows: Tensor) -> tuple[Any, list[Tensor]]:
        """As `StateEncoder` does."""
        numbers, pictures = [], []
        for field, own in zip(self._layout.fields, self._layout.split(rows), strict=True):
            if field.kind == "picture":
                pictures.append(_shrink(own, field))
            else:
                numbers.append(_one_hot(own, field.start, field.count) if field.count else own)
        if self._layout.index_flags:
            numbers.append(_one_hot(rows, 0, self._layout.index_flags))
        return _joined(numbers), pictures

    def _recall(self, memory: Any) -> list[Any]:
        ends = np.cumsum(self._memory_sizes).tolist()
        return [
            memory[:, end - size : end] if size else None
            for size, end in zip(self._memory_sizes, ends, strict=True)
        ]

    def _run_network(
        self, state: Tensor, numbers: Any, stacks: list[Tensor], units: Any
    ) -> tuple[Tensor, Any]:
        scaled = state.flatten(1)[:, :0] if numbers is None else self.normaliser(numbers)
        if not isinstance(self.network, Network):
            return self.network(scaled), None
        pairs = zip(stacks, self._encoder.states.whole_parts, strict=True)
        wholes = [stack.reshape(-1, self._encoder.ages, *part.shape) for stack, part in pairs]
        return self.network.step(Inputs(scaled, self.normaliser.scale_wholes(wholes), units))

    def _choose(self, head: ActionHead, outputs: Tensor, legal: Any) -> tuple[Any, Any, Any]:
        """As `head.play` does. Gives the action, any probabilities, and the vector for a history."""
        if type(head) is DiscreteHead:
            choice, probabilities = _pick(outputs[:, : self.action_count], legal, head.deterministic)
            return choice, probabilities, _one_hot(choice[:, None], 0, head.size)
        if type(head) is GaussianHead or type(head) is SquashedHead:
            means = outputs[:, : head.size].tanh() if type(head) is SquashedHead else outputs[:, : head.size]
            return _within_bounds(head, means), None, means
        if type(head) is PartsHead:
            return _choose_parts(head, outputs, legal)
        raise UsageError(f"its actions come from {type(head).__name__}, which only Python can run")


def _choose_parts(head: PartsHead, outputs: Tensor, legal: Any) -> tuple[Tensor, Tensor | None, Tensor]:
    choices, shares, one_hots = [], [], []
    for own, _, flags in head.discrete:
        index = torch.from_numpy(flags)
        choice, probabilities = _pick(
            outputs[:, index], None if legal is None else legal[:, index], own.deterministic
        )
        choices.append(choice.float())
        shares.append(probabilities.flatten(1))
        one_hots.append(_one_hot(choice[:, :, None], 0, own.size).flatten(1))
    means = outputs[:, head.flag_count : head.size] if head.continuous_size else None
    columns = np.hstack([*(own for _, own, _ in head.discrete), head.box_columns])
    action = _joined([*choices, None if means is None else _within_bounds(head.gaussian, means)])
    action = action[:, torch.from_numpy(columns.argsort())]
    if not head.discrete:
        return action, None, _joined([means])
    order = torch.from_numpy(np.hstack([flags.ravel() for *_, flags in head.discrete]).argsort())
    return action, _joined(shares)[:, order], _joined([_joined(one_hots)[:, order], means])


def _pick(logits: Tensor, legal: Any, deterministic: bool) -> tuple[Tensor, Tensor]:
    """A place along the last axis, and each place's probability."""
    count, axis = logits.shape[-1], logits.ndim - 1
    if legal is not None:
        logits = logits.masked_fill(legal <= 0, _MASKED_LOGIT)
    if deterministic:
        choice = logits.argmax(axis)
        return choice, _one_hot(choice.unsqueeze(axis), 0, int(count))
    probabilities = logits.softmax(axis)
    uniform = torch.rand_like(logits).clamp(_LEAST_UNIFORM, 1 - _LEAST_UNIFORM)
    # The Gumbel-max trick, which unlike a running sum never rounds its way to an illegal action.
    return (probabilities / -uniform.log()).argmax(axis), probabilities


def _within_bounds(head: GaussianHead, means: Tensor) -> Tensor:
    middle, half_range, low, high = (
        torch.tensor(own, dtype=torch.float32) for own in (head.middle, head.half_range, *_inner_bounds(head))
    )
    return torch.minimum(torch.maximum(middle + half_range * means.reshape(-1, *middle.shape), low), high)


def _inner_bounds(head: GaussianHead) -> tuple[Any, Any]:
    """In 32 bits, and rounded inwards."""
    low, high = (bound.clip(-3e38, 3e38).astype(np.float32) for bound in (head.box.low, head.box.high))
    inner_low = np.where(low < head.box.low, np.nextafter(low, high), low)
    return inner_low, np.where(high > head.box.high, np.nextafter(high, low), high)


def _shrink(columns: Tensor, field: Field) -> Tensor:
    """As `state_parts.shrink` does."""
    picture = columns.reshape(-1, *field.shape)
    shape = field.shape
    if len(shape) > 2 and shape[-1] < shape[-3]:
        picture, shape = picture.movedim(len(shape), len(shape) - 2), (*shape[:-3], shape[-1], *shape[-3:-1])
    planes, factors = picture.reshape(-1, math.prod(shape[:-2]), *shape[-2:]), pooling_factors(shape[-2:])
    if max(factors) == 1:
        return planes
    means = avg_pool2d(planes, factors)
    return (means + 0.5 / math.prod(factors)).floor() if field.is_bytes else means


def _one_hot(values: Tensor, start: int, count: int) -> Tensor:
    return (values == torch.from_numpy(np.arange(start, start + count)).to(values.dtype)).float()


def _joined(columns: list[Any]) -> Any:
    """Side by side, without those that are None. Some runtimes take no empty tensors."""
    present = [own for own in columns if own is not None]
    return torch.cat(present, 1) if len(present) > 1 else next(iter(present), None)


class _AllAgents(nn.Module):
    """As `PerAgent`, without the branches that a trace cannot follow."""

    def __init__(self, members: nn.ModuleList) -> None:
        super().__init__()
        self.members = members

    def forward(self, rows: Tensor) -> Tensor:
        outputs = torch.stack([network(rows) for network in self.members], 1)
        owners = rows[:, -len(self.members) :].argmax(1, keepdim=True)
        return (outputs * _one_hot(owners, 0, len(self.members))[:, :, None]).sum(1)


def _traceable(module: nn.Module) -> nn.Module:
    """With plain layers in place of the built-in modules that run in NumPy, branch, or only explore."""
    if type(module) is MLP:
        activation = nn.Tanh() if module.activation == "tanh" else nn.ReLU()
        return nn.Sequential(*[own for layer in module.layers for own in (layer, activation)][:-1])
    for name, child in module.named_children():
        setattr(module, name, _traceable(child))
    if type(module) is WithLogStd:
        return module.means
    return _AllAgents(module.members) if type(module) is PerAgent else module
