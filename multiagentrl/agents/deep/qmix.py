"""QMIX (Rashid et al. 2018): DQN on the team's steps, with the agents' values mixed into one."""

from dataclasses import dataclass
from typing import cast

import numpy as np
from torch import Tensor, nn
from torch.nn.functional import elu

from multiagentrl.agents.batch import Decisions, Transitions
from multiagentrl.agents.deep.dqn import DQN, Combined
from multiagentrl.agents.deep.replay import Steps
from multiagentrl.common.errors import UsageError, require
from multiagentrl.common.terms import Array

MAX_MIXER_WIDTH = 1024


class Mixer(nn.Module):
    """The team's value, which rises with each agent's. Its weights come from all their states."""

    def __init__(self, agents: int, inputs: int, width: int) -> None:
        super().__init__()
        self._agents, self._sizes = agents, [agents * width, width, width, 1]
        self.hidden = nn.Linear(agents * inputs, 2 * width)
        self.weights = nn.Linear(2 * width, sum(self._sizes))

    def forward(self, values: Tensor, states: Tensor) -> Tensor:
        """Takes a row for each agent, and gives one for each step."""
        steps = len(values) // self._agents
        weights = self.weights(self.hidden(states.view(steps, -1)).relu_())
        first, first_bias, second, second_bias = weights.split_with_sizes(self._sizes, 1)
        weighted = values.view(steps, -1, 1) * first.abs().view(steps, self._agents, -1)
        mixed: Tensor = (elu(weighted.sum(1) + first_bias) * second.abs()).sum(1, keepdim=True) + second_bias
        return mixed


@dataclass
class QMIX(DQN):
    """Q-learning for cooperation: each agent acts on its own values, which are mixed to learn the team's."""

    mixer_width: int = 32

    def __post_init__(self) -> None:
        super().__post_init__()
        width = self.mixer_width
        require(1 <= width <= MAX_MIXER_WIDTH, f"mixer_width must be 1 to {MAX_MIXER_WIDTH:,}, not {width}")

    @property
    def _valued_together(self) -> int:
        return len(self._whole_team)

    def _make_networks(self, inputs: int) -> dict[str, nn.Module]:
        def by_seat(dtype: type, *shape: int) -> Array:
            return np.zeros((self.slot_count, len(self._whole_team), *shape), dtype)

        # Each game's step is gathered here, until all who acted in it have reported.
        starts = by_seat(np.float32, inputs), by_seat(np.int64), by_seat(bool)
        ends = by_seat(np.float32, inputs), by_seat(bool, self._action_size), by_seat(bool)
        self._gathered = Steps(*starts, by_seat(float), *ends)
        self._goes_on, self._is_awaited = by_seat(bool), by_seat(bool)
        mixer = Mixer(len(self._whole_team), inputs, self.mixer_width)
        return super()._make_networks(inputs) | {"mixer": mixer}

    def _combine(self, networks: nn.ModuleDict, values: Array, states: Tensor, acting: Array) -> Combined:
        own, flags = self._tensor(values[:, None]).requires_grad_(), self._tensor(acting[:, None])
        mixed = networks["mixer"](own * flags, states * flags)[:, 0]

        def share(slopes: Array) -> Array:
            mixed.dot(self._tensor(slopes)).backward()
            return cast(Tensor, own.grad).numpy(force=True)[:, 0]

        return mixed.numpy(force=True), share

    def start_games(self, slots: Array) -> None:
        super().start_games(slots)
        if self._state_size:
            self._is_awaited[slots] = False
            self._clear(slots)

    def _clear(self, slots: Array) -> None:
        for column in (
            self._gathered.acting,
            self._gathered.next_acting,
            self._gathered.rewards,
            self._goes_on,
        ):
            column[slots] = 0

    def act(self, decisions: Decisions, explore: bool) -> Array:
        self._is_awaited[decisions.slots, self._places[decisions.members]] = True
        return super().act(decisions, explore)

    def _store(self, t: Transitions) -> None:
        gathered, places = self._gathered, (t.slots, self._places[t.members])
        if gathered.acting[places].any():
            raise UsageError(
                "qmix needs each agent in a game to act once in each of the team's steps, "
                "but one acted twice while another waited; try mappo"
            )
        ends = t.next_states, self._all_flags(t.next_legal), ~t.terminated
        for column, new in zip(gathered, (t.states, t.actions, True, t.rewards, *ends), strict=True):
            column[places] = new
        self._goes_on[places], self._is_awaited[places] = ~(t.terminated | t.truncated), False

        is_missing = self._is_awaited & ~gathered.acting
        slots = np.flatnonzero(gathered.acting.any(axis=1) & ~is_missing.any(axis=1))
        steps = Steps._make(column[slots] for column in gathered)
        team_steps = steps._replace(rewards=steps.rewards.sum(axis=1))
        self._add(self._seats[slots, 0], team_steps, self._goes_on[slots].sum(axis=1) == 0)
        self._clear(slots)
