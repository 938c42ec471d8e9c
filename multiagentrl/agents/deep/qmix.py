"""QMIX (Rashid et al. 2018): DQN on the team's steps, with the agents' values mixed into one."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn
from torch.nn.functional import elu

from multiagentrl.agents.batch import Decisions, Transitions
from multiagentrl.agents.deep.dqn import DQN, ActionValue
from multiagentrl.agents.deep.replay import Steps
from multiagentrl.common.errors import UsageError
from multiagentrl.common.terms import Array

MAX_MIXER_WIDTH = 1024
MAX_ZERO_SUM_STEPS = 30  # paid steps whose rewards cancel, before any whose rewards do not
_ROUNDING = 1e-6  # rewards cancel if their sum is below this share of their size
_OPPONENTS = (
    "qmix learns from the sum of the team's rewards, but they have always cancelled. "
    "Its agents are opponents: give each side a team of its own, or use ppo or dqn"
)


class Mixer(nn.Module):
    """The team's value, which rises with each agent's. A hypernetwork makes its weights from their states."""

    def __init__(self, agents: int, inputs: int, width: int) -> None:
        super().__init__()
        self._agents, self._sizes = agents, [agents * width, width, width, 1]
        self.hidden = nn.Linear(agents * inputs, 2 * width)
        self.weights = nn.Linear(2 * width, sum(self._sizes))

    def forward(self, values: Tensor, states: Tensor) -> Tensor:
        """Takes a row for each agent, and gives one value for each step."""
        steps = len(values) // self._agents
        weights = self.weights(self.hidden(states.view(steps, -1)).relu_())
        w1, b1, w2, b2 = weights.split_with_sizes(self._sizes, 1)
        hidden = elu((values.view(steps, -1, 1) * w1.abs().view(steps, self._agents, -1)).sum(1) + b1)
        mixed: Tensor = (hidden * w2.abs()).sum(1) + b2.squeeze(1)
        return mixed


class TeamValue(ActionValue):
    """The paper's Q_tot of each step. An agent that took no part in it counts as zeros."""

    def __init__(self, q: nn.Module, mixer: Mixer) -> None:
        super().__init__(q)
        self.mixer = mixer

    def mix(self, values: Tensor, states: Tensor, active: Tensor) -> Tensor:
        mixed: Tensor = self.mixer(values * active, states * active[:, None])
        return mixed


@dataclass
class QMIX(DQN):
    """Q-learning for cooperation: each agent acts on its own values, which are mixed to learn the team's."""

    mixer_width: int = 32

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_between(1, MAX_MIXER_WIDTH, "mixer_width")

    @property
    def _agents_per_step(self) -> int:
        return self._team_size

    def _make_learning_modules(self) -> dict[str, nn.Module]:
        mixer = Mixer(self._team_size, self.policy.encoder.size, self.mixer_width)
        self.online = TeamValue(self.policy.network, mixer)
        return {"mixer": mixer}

    def prepare(self) -> None:
        super().prepare()
        self._is_awaited = np.zeros(self._seats.shape, bool)  # it has acted, and its transition is to come
        self._zero_sum_steps = 0

    def _start_learning(self) -> None:
        super()._start_learning()

        def by_agent(dtype: type, *shape: int) -> Array:
            return np.zeros((self.slot_count, self._team_size, *shape), dtype)

        # Each game's step is gathered here, until the transitions of all who acted in it have come.
        inputs = self.policy.encoder.size
        starts = by_agent(np.float32, inputs), by_agent(np.int64), by_agent(bool)
        ends = by_agent(np.float32, inputs), by_agent(bool, self._head.size), by_agent(bool)
        self._pending, self._goes_on = Steps(*starts, by_agent(float), *ends), by_agent(bool)

    def start_games(self, slots: Array) -> None:
        super().start_games(slots)
        self._is_awaited[slots] = False
        if self._is_learning:
            self._clear_pending(slots)

    def _clear_pending(self, slots: Array) -> None:
        for column in (self._pending.active, self._pending.next_active, self._pending.rewards, self._goes_on):
            column[slots] = 0

    def act(self, decisions: Decisions, explore: bool) -> Array:
        self._is_awaited[decisions.slots, decisions.members] = True
        return super().act(decisions, explore)

    def _store(self, t: Transitions) -> None:
        pending, places = self._pending, (t.slots, self._team_index[t.members])
        if pending.active[places].any():
            raise UsageError(
                "qmix needs each agent in a game to act once in each of the team's steps, "
                "but one acted twice while another waited; try mappo"
            )
        ends = t.next_states, self._head.mask(t.next_legal), ~t.terminated
        for column, new in zip(pending, (t.states, t.actions, True, t.rewards, *ends), strict=True):
            column[places] = new
        self._goes_on[places], self._is_awaited[t.slots, t.members] = ~(t.terminated | t.truncated), False

        is_missing = self._is_awaited & ~pending.active[:, self._team_index]
        slots = np.flatnonzero(pending.active.any(axis=1) & ~is_missing.any(axis=1))
        steps = Steps._make(column[slots] for column in pending)
        team_steps = steps._replace(rewards=self._team_rewards(steps.rewards))
        self._add(self._seats[slots, 0], team_steps, self._goes_on[slots].sum(axis=1) == 0)
        self._clear_pending(slots)

    def _team_rewards(self, rewards: Array) -> Array:
        """Each step's sum. Until one is not zero, the agents may turn out to be opponents."""
        sums: Array = rewards.sum(axis=1)
        if self._counts.reward_squares:
            return sums
        sizes = np.abs(rewards).sum(axis=1)
        if (np.abs(sums) > _ROUNDING * sizes).any():
            return sums
        self._zero_sum_steps += int(np.count_nonzero(sizes))
        if self._zero_sum_steps >= MAX_ZERO_SUM_STEPS:
            raise UsageError(_OPPONENTS)
        return np.zeros_like(sums)

    def learning_notice(self) -> str:
        if self._zero_sum_steps and not self._counts.reward_squares:
            return f"learned nothing: {_OPPONENTS}."
        return super().learning_notice()
