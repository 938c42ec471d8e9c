"""QMIX's networks: every agent's action values, and the mixer that makes one value of them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import elu, pad

from multiagentrl.agents.deep.dqn import ActionValue
from multiagentrl.agents.deep.tensors import States, summarise


class TeamStates(NamedTuple):
    groups: Sequence[States]  # each with a row for each of its agents in each step
    global_states: Tensor  # a row for each step

    def chunk(self, count: int) -> Iterator["TeamStates"]:
        """Only for flat rows."""
        groups = zip(*(summarise(group).chunk(count) for group in self.groups), strict=True)
        return map(TeamStates, groups, self.global_states.chunk(count))


class TeamQ(nn.Module):
    """A row of action values for each agent in each step, padded to the most actions that a group has."""

    def __init__(self, networks: Sequence[nn.Module]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)

    def forward(self, states: TeamStates) -> Tensor:
        values: list[Tensor] = [q(own) for q, own in zip(self.networks, states.groups, strict=True)]
        if len(values) == 1:
            return values[0]
        steps, width = len(states.global_states), max(own.shape[1] for own in values)
        padded = [pad(own, (0, width - own.shape[1])).view(steps, -1, width) for own in values]
        return torch.cat(padded, 1).view(-1, width)


class Mixer(nn.Module):
    """The team's value, which rises with each agent's. A hypernetwork makes its weights from the state."""

    def __init__(self, agents: int, inputs: int, width: int) -> None:
        super().__init__()
        self._agents, self._sizes = agents, [agents * width, width, width, 1]
        self.hidden = nn.Linear(inputs, 2 * width)
        self.weights = nn.Linear(2 * width, sum(self._sizes))

    def forward(self, values: Tensor, states: Tensor) -> Tensor:
        """From a value for each agent and a row of `states` for each step, to each step's value."""
        steps = len(states)
        w1, b1, w2, b2 = self.weights(self.hidden(states).relu_()).split_with_sizes(self._sizes, 1)
        hidden = elu((values.view(steps, -1, 1) * w1.abs().view(steps, self._agents, -1)).sum(1) + b1)
        mixed: Tensor = (hidden * w2.abs()).sum(1) + b2.squeeze(1)
        return mixed


class TeamValue(ActionValue):
    """The paper's Q_tot of each step. An agent that took no part in it counts as zeros."""

    def __init__(self, q: TeamQ, mixer: Mixer, group_sizes: list[int]) -> None:
        super().__init__(q)
        self.mixer, self._group_sizes = mixer, group_sizes

    def mix(self, values: Tensor, states: TeamStates, active: Tensor) -> Tensor:
        steps = len(states.global_states)
        pairs = zip(states.groups, active.view(steps, -1).split_with_sizes(self._group_sizes, 1), strict=True)
        groups = [(summarise(own) * flags.reshape(-1, 1)).view(steps, -1) for own, flags in pairs]
        mixed: Tensor = self.mixer(values * active, torch.cat([*groups, states.global_states], 1))
        return mixed
