"""All of a policy's acting as one PyTorch module, which is traced to give the model."""

import copy
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

from multiagentrl.agents.deep.heads import ActionHead, DiscreteHead, GaussianHead, PartsHead, SquashedHead
from multiagentrl.agents.deep.networks import Network, PerAgent, WithLogStd
from multiagentrl.agents.deep.policy import NeuralPolicy
from multiagentrl.agents.deep.scaling import Inputs
from multiagentrl.agents.deep.states import pooling_factors
from multiagentrl.common.errors import UsageError
from multiagentrl.shipping.onnx.layout import Field, StateLayout

_MASKED_LOGIT = -1e30
_HIGHEST_UNIFORM = 1 - 2**-22  # a caller's number may have been rounded up to 1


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
        self.choices = discrete_choices(policy.head, action_count)
        heads = (
            [own for own, *_ in policy.head.discrete] if isinstance(policy.head, PartsHead) else [policy.head]
        )
        samples = any(isinstance(head, DiscreteHead) and not head.deterministic for head in heads)
        shapes = {
            "state": layout.shape,
            "legal_actions": (action_count * has_mask,),
            "agent": () if encoder.flag_count else (0,),
            "memory": (sum(self._memory_sizes),),
            "random": (len(self.choices) * samples,),
        }
        self.inputs = {name: shape for name, shape in shapes.items() if 0 not in shape}  # a row's shape
        self.outputs = [
            "action",
            *["probabilities", "scores"] * bool(action_count),
            *["next_memory"] * ("memory" in self.inputs),
            *["familiar"] * (policy.familiar is not None),
        ]
        self._familiar = policy.familiar

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(self.inputs, tensors, strict=True))
        is_finite = given["state"].flatten(1).abs() < math.inf
        state = given["state"].flatten(1).where(is_finite, 0.0)
        numbers, pictures = self._encode(state)
        is_sound = is_finite.float().amin(1, keepdim=True) > 0
        familiar = is_sound[:, 0] if numbers is None else self._are_familiar(numbers)
        units, history, *frames = self._recall(given.get("memory"))
        numbers = _joined([numbers, history])
        stacks = [
            _joined([picture.flatten(1), earlier]) for picture, earlier in zip(pictures, frames, strict=True)
        ]
        flags = _one_hot(given["agent"][:, None], 0, self._encoder.flag_count) if "agent" in given else None
        outputs, units = self._run_network(state, _joined([numbers, flags]), stacks, units)

        action, probabilities, vector = self._choose(outputs, given.get("legal_actions"), given.get("random"))
        latest = [units, _joined([vector, numbers]), *stacks]
        kept = [own[:, :size] for own, size in zip(latest, self._memory_sizes, strict=True) if size]
        found = {"action": action, "probabilities": probabilities, "next_memory": _joined(kept)}
        found["scores"] = outputs[:, : self.action_count]
        found["familiar"] = familiar.float()
        refusals = {"action": self._no_action(action), "next_memory": given.get("memory")}
        refusals["familiar"] = torch.tensor(0.0)
        return tuple(
            _by_row(is_sound, found[name], refusals.get(name, torch.tensor(math.nan)))
            for name in self.outputs
        )

    def _are_familiar(self, numbers: Tensor) -> Tensor:
        bounds = torch.tensor([-math.inf, math.inf] if self._familiar is None else self._familiar)
        return ((numbers >= bounds[0]) & (numbers <= bounds[1])).float().amin(1)

    def _no_action(self, action: Tensor) -> Tensor:
        """-1 for each discrete choice, and NaN for each continuous number."""
        columns = range(math.prod(action.shape[1:]))
        return torch.tensor([-1 if column in self.choices else math.nan for column in columns])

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

    def _choose(self, outputs: Tensor, legal: Any, random: Any) -> tuple[Any, Any, Any]:
        """As `head.play` does. Gives the action, any probabilities, and the vector for a history."""
        head = self._head
        if type(head) is DiscreteHead:
            choice, probabilities = _pick(outputs[:, : self.action_count], legal, random)
            return choice, probabilities, _one_hot(choice[:, None], 0, head.size)
        if type(head) is GaussianHead or type(head) is SquashedHead:
            means = outputs[:, : head.size].tanh() if type(head) is SquashedHead else outputs[:, : head.size]
            return _within_bounds(head, means), None, means
        if type(head) is PartsHead:
            return _choose_parts(head, outputs, legal, random)
        raise UsageError(f"its actions come from {type(head).__name__}, which only Python can run")


def discrete_choices(head: ActionHead, action_count: int) -> dict[int, slice]:
    """Each discrete choice's column in an action, with its flags among the legal actions."""
    if not isinstance(head, PartsHead):
        return {0: slice(0, action_count)} if action_count else {}
    pairs = (pair for _, columns, flags in head.discrete for pair in zip(columns, flags, strict=True))
    return dict(sorted((int(column), slice(int(own[0]), int(own[-1]) + 1)) for column, own in pairs))


def _by_row(is_sound: Tensor, values: Tensor, otherwise: Any) -> Tensor:
    rows = values.float().reshape(-1, math.prod(values.shape[1:]))
    return rows.where(is_sound, otherwise).reshape(-1, *values.shape[1:]).to(values.dtype)


def _choose_parts(head: PartsHead, outputs: Tensor, legal: Any, random: Any) -> tuple[Any, Any, Any]:
    choices, shares, one_hots = [], [], []
    parts = discrete_choices(head, head.flag_count)
    for number, flags in enumerate(parts.values()):
        own_random = None if random is None else random[:, number : number + 1]
        choice, probabilities = _pick(
            outputs[:, flags], None if legal is None else legal[:, flags], own_random
        )
        choices.append(choice[:, None].float())
        shares.append(probabilities)
        one_hots.append(_one_hot(choice[:, None], 0, flags.stop - flags.start))
    means = outputs[:, head.flag_count : head.size] if head.continuous_size else None
    columns = np.array([*parts, *head.box_columns])
    action = _joined([*choices, None if means is None else _within_bounds(head.gaussian, means)])
    return (
        action.index_select(1, torch.tensor(columns.argsort())),
        _joined(shares),
        _joined([*one_hots, means]),
    )


def _pick(logits: Tensor, legal: Any, random: Any) -> tuple[Tensor, Tensor]:
    """A column, and each column's probability. Without a `random` number it is the best one."""
    if legal is not None:
        logits = logits.masked_fill(legal <= 0, _MASKED_LOGIT)
    if random is None:
        choice = logits.argmax(1)
        return choice, _one_hot(choice[:, None], 0, logits.shape[1])
    probabilities = logits.softmax(1)
    if legal is not None:  # a runtime's softmax may leave them a trace
        probabilities = probabilities.masked_fill(legal <= 0, 0.0)
    totals = probabilities.cumsum(1)
    is_past = totals > random.clamp(0.0, _HIGHEST_UNIFORM) * totals.amax(1, keepdim=True)
    return is_past.float().argmax(1), probabilities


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
    """As `states.shrink` does."""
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
    return (values.float() == torch.arange(start, start + count).float()).float()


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
    """Without the built-in modules that branch, or only explore."""
    for name, child in module.named_children():
        setattr(module, name, _traceable(child))
    if type(module) is WithLogStd:
        return module.means
    return _AllAgents(module.members) if type(module) is PerAgent else module
