"""A policy: all that is needed to act, and nothing that is needed only to learn."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from multiagentrl.agents.deep.encoding import InputEncoder
from multiagentrl.agents.deep.heads import ActionHead
from multiagentrl.agents.deep.mlp import MLP, forward_pass
from multiagentrl.agents.deep.networks import Normaliser
from multiagentrl.agents.deep.optimiser import diverged
from multiagentrl.common.terms import Array


@dataclass(eq=False)
class NeuralPolicy:
    """States pass through its parts in order. It plays many seats at once, and has a memory for each."""

    encoder: InputEncoder
    normaliser: Normaliser
    network: nn.Module  # an actor or a Q network
    head: ActionHead

    def __post_init__(self) -> None:
        self.bind()

    def bind(self) -> None:
        """Take NumPy views of the built-in network. Call it again if the parameters move in memory."""
        self._views: tuple[Array, Array, list[Array], str] | None = None
        if type(network := self.network) is MLP and self.normaliser.shift.is_cpu:
            parameters = [parameter.numpy(force=True) for parameter in network.weights_and_biases]
            shift, scale = self.normaliser.shift.numpy(), self.normaliser.scale.numpy()
            self._views = shift, scale, parameters, network.activation

    def snapshot(self, seat_count: int) -> "NeuralPolicy":
        """A copy that later learning does not change, with an empty memory for that many seats."""
        normaliser, network = copy.deepcopy((self.normaliser, self.network))
        return replace(self, encoder=self.encoder.copy(seat_count), normaliser=normaliser, network=network)

    def reset(self, seats: Array) -> None:
        """Forget the games that were played in these seats."""
        self.encoder.reset(seats)

    def observe(self, states: Array, seats: Array, members: Array) -> Array:
        """The inputs for `act`. `members` are places in `encoder.agent_ids`."""
        return self.encoder(states, seats, members)

    def act(self, inputs: Array, seats: Array, legal: Array, random: Callable[[], Array]) -> Array:
        """The actions of a test game. `random` gives a number in [0, 1) for each row, if it is needed."""
        return self.commit(seats, self.head.play(self.outputs(inputs), self.head.mask(legal), random))

    def probabilities(self, inputs: Array, legal: Array) -> Array:
        """Of each discrete action under `act`."""
        return self.head.probabilities(self.outputs(inputs), self.head.mask(legal))[:, : legal.shape[1]]

    def commit(self, seats: Array, choices: Array) -> Array:
        """Remember the head's choices, and give them as actions."""
        if self.encoder.history:
            self.encoder.history.add_actions(seats, self.head.to_vectors(choices))
        return self.head.to_actions(choices)

    @np.errstate(all="ignore")  # an overflow is reported as divergence
    def outputs(self, inputs: Array) -> Array:
        """The network's outputs, without gradients."""
        if self._views:
            (shift, scale, parameters, activation), limit = self._views, self.normaliser.limit
            scaled = np.minimum(np.maximum((inputs - shift) * scale, -limit), limit)
            outputs = forward_pass(scaled, parameters, activation)[-1]
        else:
            with torch.inference_mode():
                rows = torch.from_numpy(inputs).to(self.normaliser.shift.device)
                outputs = self.network(self.normaliser(rows)).cpu().numpy()
        if np.count_nonzero(np.isfinite(outputs)) < outputs.size:
            diverged("its network's outputs")
        return outputs

    def distribution(self, states: Tensor, mask: Tensor) -> Distribution:
        """For a loss. `states` are inputs that the normaliser has already scaled."""
        return self.head.distribution(self.network(states), mask)
