"""QMIX (Rashid et al. 2018): DQN on the team's steps, with the agents' values mixed into one."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import elu, pad

from multiagentrl.agents.batch import Decisions, Transitions
from multiagentrl.agents.deep.dqn import DQN, ActionValue
from multiagentrl.agents.deep.off_policy import Pace
from multiagentrl.agents.deep.policy import NeuralPolicy
from multiagentrl.agents.deep.replay import Steps
from multiagentrl.agents.deep.scaling import States, summarise, summary_size
from multiagentrl.agents.deep.team import TeamLearner
from multiagentrl.common.errors import UsageError
from multiagentrl.common.self_play import ROUNDING
from multiagentrl.common.terms import Array

_LEAST_WEIGHT = 0.1  # of an agent's value in its team's
_MOST_ROWS = 8192  # agents' steps in one gradient, by default
MAX_MIXER_WIDTH = 1024
MAX_ZERO_SUM_STEPS = 30  # paid steps whose rewards cancel, before any whose rewards do not
_OPPONENTS = (
    "qmix learns from the sum of the team's rewards, but they have always cancelled. "
    "Its agents are opponents: give each side a team of its own, or use ppo or dqn"
)


class TeamStates(NamedTuple):
    groups: Sequence[States]  # each with a row for each of its agents in each step
    global_states: Tensor  # a row for each step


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
        # An agent that starts out wrong would get no weight, and then no gradient to put it right.
        return mixed + _LEAST_WEIGHT * values.view(steps, -1).sum(1)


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


@dataclass
class QMIX(DQN, TeamLearner):
    """Q-learning for cooperation: each agent acts on its own values, which are mixed to learn the team's.

    The first of a team's groups has the buffer and the mixer, and trains the networks of all.
    """

    recency: float = 0.0  # only the early, random steps show what else the team could do together
    curiosity: float = 0.0
    mixer_width: int = 32

    parallel = 16

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_between(1, MAX_MIXER_WIDTH, "mixer_width")

    def prepare(self) -> None:
        super().prepare()
        self._is_awaited = np.zeros(self._seats.shape, bool)  # it has acted, and its transition is to come
        self._is_early = np.zeros(self._seats.shape, bool)  # it has acted for the team's next step
        self._zero_sum_steps, self._has_been_paid = 0, False
        self._field, self._columns = "", self._seats[0]  # where its agents are in the learner's entries

    def _learner(self) -> Self:
        self._follow_team()
        self._groups[0]._follow_team()
        return cast(Self, self._groups[0])

    def _policies(self) -> Sequence[tuple[NeuralPolicy, int]]:
        return [(mate.policy, mate._team_size) for mate in self._groups]

    def _blocks(self, states: Array) -> list[Array]:
        return [states[str(number)] for number in range(len(self._groups))]

    def _combine(self, groups: Sequence[States], states: Array) -> TeamStates:
        rows = self._tensor(states["global"].copy())
        return TeamStates(groups, self._global_normaliser(rows) if self._global_size else rows)

    def _summarise(self, states: TeamStates) -> Tensor:
        return torch.cat([summarise(own).view(len(states.global_states), -1) for own in states.groups], 1)

    @property
    def _reward_size(self) -> float:
        """That of the team's sum, if all its agents are paid alike."""
        return (
            sum(mate._team_size * mate._monitor.reward_size for mate in self._groups) or super()._reward_size
        )

    def _entry_bytes(self) -> int:
        return super()._entry_bytes() + 8 * self._global_size

    def _stream_count(self) -> int:
        return self.slot_count

    def _usual_pace(self) -> Pace:
        """An entry grows with the team, so a large team's updates are spaced by its own steps."""
        usual, agents = super()._usual_pace(), sum(count for _, count in self._policies())
        batch = min(usual.batch, max(8, _MOST_ROWS // agents))
        return Pace(max(usual.update_every, 16 * agents), usual.updates, batch)

    def _make_learning_modules(self) -> dict[str, nn.Module]:
        sizes, inputs = [count for _, count in self._policies()], self._global_size
        for policy, count in self._policies():
            encoder = policy.encoder
            inputs += count * summary_size(encoder.size, encoder.states.whole_parts, encoder.ages)
        mixer = Mixer(sum(sizes), inputs, self.mixer_width)
        self.online = TeamValue(TeamQ([mate.policy.network for mate in self._groups]), mixer, sizes)
        self._global_normaliser = self._make_normaliser(self._global_size)
        return {"mixer": mixer} | ({"global_states": self._global_normaliser} if self._global_size else {})

    def _update_scaling(self, steps: Steps) -> None:
        super()._update_scaling(steps)
        if self._global_size:
            self._global_normaliser.update(steps.states["global"], self._rate_share)

    def _start_experience(self, checkpoint: dict[str, Any]) -> None:
        super()._start_experience(checkpoint)
        self._has_been_paid |= bool(len(self._buffer) and self._buffer.steps.rewards.any())
        *firsts, agents = accumulate((mate._team_size for mate in self._groups), initial=0)
        for number, (mate, first) in enumerate(zip(self._groups, firsts, strict=True)):
            mate._field, mate._columns = str(number), first + mate._team_index  # by member

        def by_agent(dtype: type, *shape: int) -> Array:
            return np.zeros((self.slot_count, agents, *shape), dtype)

        # Each game's step is gathered here, until the transitions of all who acted in it have come.
        rows = [(mate._field, mate._encoder.row_dtype, mate._team_size) for mate in self._groups]
        fields = [(name, row.base, (count, *row.shape)) for name, row, count in rows]
        dtype = np.dtype([*fields, ("global", "f", (self._global_size,))])
        states, next_states = (np.zeros(self.slot_count, dtype) for _ in range(2))
        ends = by_agent(bool, max(mate._head.size for mate in self._groups)), by_agent(bool), by_agent(float)
        starts = states, by_agent(np.int64), by_agent(bool), by_agent(float)
        self._pending = Steps(*starts, next_states, *ends, by_agent(bool))
        self._goes_on_acting, self._slot_worlds = by_agent(bool), np.zeros(self.slot_count, np.int64)

    def start_games(self, slots: Array) -> None:
        super().start_games(slots)
        self._is_awaited[slots] = False

    def _abandon(self, slots: Array) -> None:
        self._buffer.cut(slots)
        self._clear_pending(slots)

    def _clear_pending(self, slots: Array) -> None:
        for name in ("active", "next_active", "rewards", "durations", "explored"):
            getattr(self._pending, name)[slots] = 0
        self._goes_on_acting[slots] = False
        for mate in self._groups:
            mate._is_early[slots] = False

    def act(self, decisions: Decisions, explore: bool) -> Array:
        self._is_awaited[decisions.slots, decisions.members] = True
        if explore and self._groups and (learner := self._groups[0])._is_learning:
            has_step_ended = learner._pending.active[decisions.slots].any(axis=1)
            self._is_early[decisions.slots, decisions.members] = has_step_ended
        self._global.note_actions(decisions.slots)
        return super().act(decisions, explore)

    def _store(self, transitions: Transitions) -> None:
        learner = self._groups[0]
        learner._gather(self, transitions)
        learner._add_complete_steps()
        learner._counts.steps += len(transitions)

    def _gather(self, group: Self, t: Transitions) -> None:
        pending, places = self._pending, (t.slots, group._columns[t.members])
        if pending.active[places].any():
            raise UsageError(
                "qmix needs each agent in a game to act once in each of the team's steps, "
                "but one acted twice while another waited; try mappo"
            )
        if self._global_size:  # before anyone acts again, since a later one could reveal that action
            new = np.intersect1d(t.slots, np.flatnonzero(~pending.active.any(axis=1)))
            pending.states["global"][new], pending.next_states["global"][new] = self._global.end_steps(new)
        own = t.slots, group._team_index[t.members]
        pending.states[group._field][own], pending.next_states[group._field][own] = t.states, t.next_states
        pending.actions[places], pending.active[places], pending.rewards[places] = t.actions, True, t.rewards
        pending.next_mask[(*places, slice(group._head.size))] = group._head.mask(t.next_legal)
        pending.next_active[places], pending.durations[places] = ~t.terminated, t.durations
        pending.explored[places] = group._explored[t.seats]
        self._goes_on_acting[places] = ~(t.terminated | t.truncated)
        self._slot_worlds[t.slots] = t.games // self.games_per_world
        group._is_awaited[t.slots, t.members] = False

    def _add_complete_steps(self) -> None:
        active = self._pending.active
        is_complete = active.any(axis=1)
        for mate in self._groups:
            is_complete &= ~(mate._is_awaited & ~mate._is_early).any(axis=1)
        if len(slots := np.flatnonzero(is_complete)):
            steps = self._pending.take(slots)
            steps = steps._replace(
                rewards=self._team_rewards(steps.rewards),
                durations=steps.durations.max(1),
                explored=steps.explored.max(1),
            )
            are_over = self._goes_on_acting[slots].sum(axis=1) == 0
            self._buffer.add(slots, steps, are_over, self._slot_worlds[slots])
            self._clear_pending(slots)

    def _team_rewards(self, rewards: Array) -> Array:
        """Each step's sum. Until one is not zero, the agents may turn out to be opponents."""
        sums: Array = rewards.sum(axis=1)
        sizes = np.abs(rewards).sum(axis=1)
        if self._has_been_paid or (np.abs(sums) > ROUNDING * sizes).any():
            self._has_been_paid = True
            return sums
        self._zero_sum_steps += int(np.count_nonzero(sizes))
        if self._zero_sum_steps >= MAX_ZERO_SUM_STEPS:
            raise UsageError(_OPPONENTS)
        return np.zeros_like(sums)

    def catch_up(self) -> None:
        DQN.catch_up(self._groups[0] if self._groups else self)

    def learning_notice(self) -> str:
        if self._zero_sum_steps and not self._has_been_paid:
            return f"learned nothing: {_OPPONENTS}."
        return super().learning_notice()
