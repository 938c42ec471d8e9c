"""A policy: all that is needed to act, and nothing that is needed only to learn."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from multiagentrl.agents.deep.heads import ActionHead
from multiagentrl.agents.deep.inputs import InputEncoder
from multiagentrl.agents.deep.networks import MLP, Network, WithLogStd
from multiagentrl.agents.deep.optimiser import diverged
from multiagentrl.agents.deep.scaling import InputNormaliser, Inputs, Sequences, States
from multiagentrl.agents.deep.states import split_rows
from multiagentrl.common.terms import Array


@dataclass(eq=False)
class NeuralPolicy:
    """States pass through its parts in order. It plays many seats at once, and has a memory for each."""

    encoder: InputEncoder
    normaliser: InputNormaliser
    network: nn.Module  # an actor or a Q network
    head: ActionHead
    familiar: Array | None = None  # the lowest and highest of a state's numbers that learning has covered
    advised: Array | None = None  # outputs that stand in for the network's, while a teacher plays

    def __post_init__(self) -> None:
        self.bind()

    def bind(self) -> None:
        """Take NumPy views of plain layers, for which PyTorch's calls cost more than acting does.

        Call it again if the parameters move in memory.
        """
        self._layers: list[tuple[Array, Array]] = []
        network: Any = self.network
        self._log_spread = np.zeros((1, 0), np.float32)
        if type(network) is WithLogStd:
            network, self._log_spread = network.means, network.log_spread.numpy(force=True)[None]
        layers: Any = network.layers if type(network) is MLP and self.normaliser.shift.is_cpu else ()
        if layers and all(type(layer) is nn.Linear and layer.bias is not None for layer in layers):
            self._layers = [(own.weight.numpy(force=True).T, own.bias.numpy(force=True)) for own in layers]
            self._shift, self._scale = self.normaliser.shift.numpy(), self.normaliser.scale.numpy()
            self._is_tanh = network.activation == "tanh"

    def snapshot(self, seat_count: int) -> "NeuralPolicy":
        """A copy that later learning does not change, with an empty memory for that many seats."""
        old, (normaliser, network) = self.encoder, copy.deepcopy((self.normaliser, self.network))
        states = copy.deepcopy(old.states)
        states.takes_new_words = False
        encoder = InputEncoder(states, old.agent_ids, bool(old.flag_count), seat_count, *old.remembered)
        return NeuralPolicy(encoder, normaliser, network, self.head)

    def observe(self, states: Array, seats: Array, members: Array) -> Array:
        """The inputs for `act`. `members` come from `encoder.members_of`."""
        return self.encoder.complete(self.encoder.states(states), seats, members)

    def act(self, inputs: Array, seats: Array, legal: Array, random: Callable[[], Array]) -> Array:
        """The actions of a test game. `random` gives a number in [0, 1) for each row, if it is needed."""
        return self.commit(seats, self.head.play(self.outputs(inputs, seats), self.head.mask(legal), random))

    def probabilities(self, inputs: Array, legal: Array) -> Array:
        """Of each discrete action under `act`. No memory changes."""
        return self.head.probabilities(self.outputs(inputs), self.head.mask(legal))[:, : legal.shape[1]]

    def commit(self, seats: Array, choices: Array) -> Array:
        """Remember the head's choices, and give them as actions."""
        if self.encoder.history:
            self.encoder.history.add_actions(seats, self.head.to_vectors(choices))
        return self.head.to_actions(choices)

    @np.errstate(all="ignore")  # an overflow is reported as divergence
    def outputs(self, inputs: Array, seats: Array | None = None) -> Array:
        """The network's outputs, without gradients. With `seats`, their recurrent memory moves on."""
        if self._layers:
            limit = self.normaliser.limit
            outputs: Array = np.minimum(np.maximum((inputs - self._shift) * self._scale, -limit), limit)
            for index, (weight, bias) in enumerate(self._layers):
                if index:
                    outputs = np.tanh(outputs) if self._is_tanh else np.maximum(outputs, 0)
                outputs = outputs.dot(weight) + bias
            if self._log_spread.size:
                outputs = np.concatenate([outputs, self._log_spread.repeat(len(outputs), 0)], 1)
        else:
            with torch.inference_mode():
                tensor, memory = self.step(self.states(inputs))
                outputs = tensor.cpu().numpy()
                if memory is not None and seats is not None:
                    self.encoder.memory[seats] = memory.cpu().numpy()
        if np.count_nonzero(np.isfinite(outputs)) < outputs.size:
            diverged("its network's outputs")
        return outputs if self.advised is None else self.advised

    def step(self, states: States) -> tuple[Tensor, Tensor | None]:
        """The outputs, and any next memory."""
        return (
            self.network.step(states) if isinstance(self.network, Network) else (self.network(states), None)
        )

    def states(self, inputs: Array, sequences: Sequences | None = None) -> States:
        """Rows as the network takes them. Within `sequences`, it works out the memory afresh."""
        (numbers, wholes), size = split_rows(inputs), self.encoder.memory_size
        if not size:
            return self.normaliser.read(numbers, wholes)
        states, tensor = self.normaliser.read(numbers[:, size:], wholes), self.normaliser.tensor
        states = Inputs(states) if isinstance(states, Tensor) else states
        if sequences is None:
            return states._replace(memory=tensor(numbers[:, :size]))
        memory = numbers[sequences.order[sequences.starts], :size]
        return states._replace(memory=tensor(memory), places=tensor(sequences.places()))

    def update_scaling(self, inputs: Array, pace: float) -> None:
        numbers, wholes = split_rows(inputs)
        self.normaliser.update_from(numbers[:, self.encoder.memory_size :], wholes, pace)

    def distribution(self, states: States, mask: Tensor) -> Distribution:
        """For a loss."""
        return self.head.distribution(self.network(states), mask)
