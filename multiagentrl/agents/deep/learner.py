"""The half of a neural agent that learns: it improves the policy by gradient descent on a loss."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from multiagentrl.agents.batch import Transitions
from multiagentrl.agents.choosing import anneal
from multiagentrl.agents.deep.agent import NeuralAgent
from multiagentrl.agents.deep.optimiser import FlatAdam
from multiagentrl.common.errors import require
from multiagentrl.common.terms import Array, Phase

MAX_BUFFER_BYTES = 8 * 2**30  # of a rollout or a replay buffer
USUAL_BUFFER_BYTES = 2**29  # with pictures, the process peaks at several times this

BatchT = TypeVar("BatchT")


@dataclass
class NeuralLearner(NeuralAgent, Generic[BatchT]):
    """Critics, buffers and the optimiser are built at the first transition, so only if it learns."""

    discount: float = 0.99
    rate: float = 1e-3  # Adam's learning rate, which falls to zero over the learn phase if `rate_falls`
    rate_falls: bool = True
    max_norm: float = 0.5  # of the gradient
    unroll: int = 32  # if recurrent: through how many steps a gradient flows back

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_between(0, 1, "discount")
        self._require_positive("rate", "max_norm")
        self._require_between(1, 4096, "unroll")

    @abstractmethod
    def loss(self, batch: BatchT) -> Tensor:
        """The number that one gradient step lowers. Override this to change what is learned."""

    def log_figures(self, **figures: Tensor) -> None:
        """For `loss` to call. Each figure's mean over an update goes into `figures.csv`."""
        for name, value in figures.items():
            self._logged[name].append(value.item())

    @abstractmethod
    def _make_learning_modules(self) -> dict[str, nn.Module]:
        """What is trained or saved besides the policy, by name."""

    @abstractmethod
    def _learn(self, transitions: Transitions) -> None:
        """Store them, and call `_optimise` when an update is due."""

    @property
    @abstractmethod
    def _first_update_after(self) -> str:
        """The option that counts the steps, with its value."""

    def prepare(self) -> None:
        super().prepare()
        self._is_learning = self._was_taught = False
        self._checkpoint: dict[str, Any] = {}  # restored at the first game, when teammates are ready
        self._figures: dict[str, float] = {}
        self._logged: dict[str, list[float]] = defaultdict(list)

    def _trained_modules(self) -> nn.Module:
        return self._saved_modules

    def _ensure_learning(self) -> None:
        """A saved critic or mixer that was made for another team or global state starts afresh."""
        if self._is_learning:
            return
        with self._seeded("learner's weights"):
            modules = nn.ModuleDict(self._make_learning_modules()).to(self._device).eval()
        saved, self._unused_weights = self._take_weights(modules), {}
        if _shapes(saved) == _shapes(modules.state_dict()):
            modules.load_state_dict(saved)
        else:
            self._checkpoint = {}
        self._saved_modules.update(dict(modules.items()))
        self._optimiser = FlatAdam(self._trained_modules(), self.max_norm)
        self.policy.bind()
        self._start_experience()
        if self._checkpoint:
            self._optimiser.set_checkpoint(self._checkpoint["optimiser"])
            self._set_experience(self._checkpoint)
        self._is_learning, self._checkpoint = True, {}

    def start_games(self, slots: Array) -> None:
        super().start_games(slots)
        if self._checkpoint:
            self._learner()._ensure_learning()
            self._checkpoint = {}
        if self._was_taught:
            self._encoder.states.takes_new_words = self.phase is Phase.LEARN

    def learn(self, transitions: Transitions) -> None:
        self._was_taught = self._encoder.states.takes_new_words = True
        self._learner()._ensure_learning()
        self._learn(transitions)

    def _learner(self) -> "NeuralLearner[BatchT]":
        """Whose optimiser trains this agent's network."""
        return self

    @property
    def _decay_progress(self) -> float:
        """How far the rate has fallen. Unlike exploring, it starts afresh from a saved policy."""
        first = self.group_info.first_progress
        return (self.progress - first) / (1 - first)

    def _optimise(self, batches: Iterable[BatchT]) -> None:
        """One update, or the rest of one."""
        self._take_gradient_steps(batches)
        self._figures = {name: sum(values) / len(values) for name, values in self._logged.items()}
        self._logged.clear()

    def _take_gradient_steps(self, batches: Iterable[BatchT]) -> None:
        learning_rate = anneal(self.rate, 0.0, self._decay_progress) if self.rate_falls else self.rate
        with torch.enable_grad(), np.errstate(all="ignore"):  # the optimiser reports an overflow
            for batch in batches:
                self.loss(batch).backward()  # type: ignore[no-untyped-call]
                self._optimiser.step(learning_rate)

    def _tensor(self, array: Array) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor if self._device is None else tensor.to(self._device)

    def finish_games(self, slots: Array) -> Mapping[str, Any] | None:
        """The figures of the latest update."""
        return self._figures if self.phase is Phase.LEARN else None

    def learning_notice(self) -> str:
        option = self._first_update_after
        reason = f"learned nothing, since it took fewer steps than {option}: lower that, or learn for longer."
        return "" if self._figures else reason

    def set_policy(self, policy: dict[str, Any]) -> None:
        super().set_policy(policy)
        # What was built for learning belongs to the policy before.
        self._is_learning, self._was_taught, self._checkpoint = False, False, {}

    def get_checkpoint(self) -> dict[str, Any] | None:
        """May be taken during games, and changes nothing. Its arrays hold until the next `learn`."""
        if (policy := self.get_policy()) is None:
            return None
        if not self._is_learning:
            return self._checkpoint | {"policy": policy}
        common = {"policy": policy, "optimiser": self._optimiser.get_checkpoint(), "figures": self._figures}
        return common | self._get_experience()

    def set_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.set_policy(checkpoint["policy"])
        if "optimiser" in checkpoint:
            self._checkpoint, self._figures = checkpoint, checkpoint["figures"]
            self._was_taught = True

    @abstractmethod
    def _start_experience(self) -> None:
        """Make an empty buffer, and whatever else `_set_experience` fills."""

    @abstractmethod
    def _get_experience(self) -> dict[str, Any]:
        """The algorithm's own part of a checkpoint."""

    @abstractmethod
    def _set_experience(self, checkpoint: dict[str, Any]) -> None: ...


def _shapes(weights: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in weights.items()}


def buffer_length(option: str, asked: int | None, usual: int, entry_bytes: int) -> int:
    """The length that was asked for, or the usual one, shortened if states are large."""
    if asked is None:
        return max(1, min(usual, USUAL_BUFFER_BYTES // entry_bytes))
    needed = asked * entry_bytes
    require(
        needed <= MAX_BUFFER_BYTES,
        f"{option}={asked} would take {needed / 2**30:,.0f} GiB with states of this size: lower it",
    )
    return asked
