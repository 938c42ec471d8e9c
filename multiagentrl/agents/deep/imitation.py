"""Behavioural cloning: fits a policy to the actions that a teacher advised, and leaves it room to explore."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from multiagentrl.agents.batch import Decisions
from multiagentrl.agents.deep.inputs import pack, unpack
from multiagentrl.agents.deep.optimiser import Optimiser, trainable
from multiagentrl.agents.deep.policy import NeuralPolicy
from multiagentrl.agents.deep.scaling import Sequences, States
from multiagentrl.common.terms import Array

_MOST_BYTES = 2**30  # of examples. Later ones are not kept
_PIECES_TO_JOIN = 256  # since a small array takes many times the room of its numbers
_BATCH, _RATE, _EPOCHS, _STEPS = 256, 0.005, 40, (600, 6000)
_SOFTENING_STEPS, _SAMPLED_BATCHES = 200, 8
_SPREAD, _LEAST_SPREAD = 0.1, 0.005  # of exploring: as a share of the teacher's, and where the bounds are ±1


class Imitation:
    """An example is a row of inputs, its mask, and the teacher's choice."""

    def __init__(self, policy: NeuralPolicy, unroll: int, sharpness: float) -> None:
        """`sharpness` turns the network's outputs for discrete actions into logits."""
        self._policy, self._unroll, self._sharpness = policy, unroll, sharpness
        self._pieces: list[list[Array]] = []  # of columns: seats, steps, inputs, masks and choices
        self._joined: list[list[Array]] = []
        self.count = self.fitted_count = 0
        self.is_on = True  # until the last lesson is over
        self.spread = np.full(policy.head.continuous_size, _LEAST_SPREAD, np.float32)

    def add(self, now: Decisions, choices: Array) -> None:
        if self.count * self._policy.encoder.step_bytes < 2 * _MOST_BYTES:  # a step is two rows
            self._pieces.append(
                [now.seats, now.steps, now.states, self._policy.head.mask(now.legal), choices]
            )
            self.count += len(now)
        if len(self._pieces) == _PIECES_TO_JOIN:
            self._joined.append(_join(self._pieces))
            self._pieces = []

    @property
    def columns(self) -> list[Array]:
        if self._pieces or len(self._joined) > 1:
            self._joined, self._pieces = [_join(self._joined + self._pieces)], []
        return self._joined[0]

    def fit(self, rng: np.random.Generator) -> None:
        """Afterwards the parameters have moved in memory."""
        self.fitted_count = self.count
        seats, *_, choices = self.columns
        if self._policy.encoder.memory_size:
            order = np.argsort(seats, kind="stable")
            self._joined = [[column[order] for column in self.columns]]
        numbers = self._policy.head.continuous_part(choices)
        self.spread = np.maximum(_SPREAD * numbers.std(axis=0), _LEAST_SPREAD).astype(np.float32)
        steps = int(np.clip(_EPOCHS * self.count / _BATCH, *_STEPS))
        self._descend(lambda: self.loss(rng), steps, precondition=True)

    def loss(self, rng: np.random.Generator) -> Tensor:
        """On a sample of the examples."""
        policy, (states, mask, choices) = self._policy, self._sample(rng)
        spread = policy.normaliser.tensor(self.spread)
        return policy.head.imitation_loss(policy.network(states), mask, choices, spread, self._sharpness)

    def soften(self, rng: np.random.Generator, detours: float, precondition: bool) -> None:
        """Scale the logits down until this share of its choices are not its likeliest.

        Those are then the actions that it is least sure to reject, rather than any at random.
        """
        policy, head = self._policy, self._policy.head
        if not (flags := head.size - head.continuous_size):
            return
        fitted = policy.snapshot(seat_count=1).network
        with torch.no_grad():
            samples = [self._sample(rng) for _ in range(_SAMPLED_BATCHES)]
            outputs = torch.cat([fitted(states) for states, _, _ in samples]).numpy(force=True)
            masks = torch.cat([mask for _, mask, _ in samples]).numpy(force=True)
        factors = np.ones(head.output_size, np.float32)
        while factors[0] > 1e-3 and head.detour_share(outputs * factors, masks) < detours:
            factors[:flags] *= 0.9

        def loss() -> Tensor:
            states = self._sample(rng)[0]
            return mse_loss(
                policy.network(states), fitted(states).detach() * policy.normaliser.tensor(factors)
            )

        self._descend(loss, _SOFTENING_STEPS, precondition)

    def _descend(self, loss: Callable[[], Tensor], steps: int, precondition: bool) -> None:
        optimiser = Optimiser(trainable(self._policy.network), 1.0, precondition)
        with torch.enable_grad():
            for step in range(steps):
                loss().backward()  # type: ignore[no-untyped-call]
                optimiser.step(_RATE * (1 - step / steps))
        self._policy.bind()

    def _sample(self, rng: np.random.Generator) -> tuple[States, Tensor, Tensor]:
        (seats, steps, inputs, masks, choices), policy, sequences = self.columns, self._policy, None
        length = self._unroll if policy.encoder.memory_size else 1
        starts = rng.integers(1 - length, len(seats), max(1, _BATCH // length))
        rows = (starts[:, None] + np.arange(length)).ravel()
        rows = rows[(rows >= 0) & (rows < len(seats))]
        if policy.encoder.memory_size:
            follows = (np.diff(rows) == 1) & (np.diff(seats[rows]) == 0) & (np.diff(steps[rows]) == 1)
            sequences = Sequences(np.arange(len(rows)), np.append(True, ~follows))
        tensor = policy.normaliser.tensor
        return policy.states(inputs[rows], sequences), tensor(masks[rows]), tensor(choices[rows])

    def forget(self) -> None:
        self._pieces, self._joined, self.count, self.fitted_count = [], [], 0, 0

    def get_checkpoint(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("count", "fitted_count", "is_on", "spread")}
        return own | {"examples": [pack(self.columns)] if self.count else []}

    def set_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        vars(self).update({name: own for name, own in checkpoint.items() if name != "examples"})
        self._joined = list(map(unpack, checkpoint["examples"]))


def _join(pieces: list[list[Array]]) -> list[Array]:
    return list(map(np.concatenate, zip(*pieces, strict=True)))
