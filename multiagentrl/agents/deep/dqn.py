"""Double deep Q-learning (van Hasselt et al. 2016), with n-step returns."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from multiagentrl.agents.batch import Decisions
from multiagentrl.agents.choosing import anneal
from multiagentrl.agents.deep.heads import ActionHead, DiscreteHead, masked_argmax
from multiagentrl.agents.deep.off_policy import Batch, OffPolicyLearner, Pace
from multiagentrl.common.errors import UsageError
from multiagentrl.common.terms import Array, Box, Parts

_IMITATION_WEIGHT, _IMITATION_SPAN = 0.1, 0.3  # it falls to zero over this share of learning


class ActionValue(nn.Module):
    """Q(s, a) of each step."""

    def __init__(self, q: nn.Module) -> None:
        super().__init__()
        self.q = q

    def forward(self, states: Any, actions: Tensor, active: Tensor) -> Tensor:
        values: Tensor = self.q(states)
        return self.mix(values.gather(1, actions[:, None]).squeeze(1), states, active)

    def mix(self, values: Tensor, states: Any, active: Tensor) -> Tensor:
        """Each step's value from its agents' values. Here a step has one agent."""
        return values


@dataclass
class DQN(OffPolicyLearner):
    """Double deep Q-learning with a replay buffer, for discrete actions."""

    rate: float = 0.001
    precondition: bool = False
    target_every: int = 512  # steps between copies to the target network
    epsilon: float = 1.0  # the share of random actions, which falls to `final_epsilon`
    final_epsilon: float = 0.02
    explore_span: float = 0.15  # over this share of the learn phase

    imitation_options: ClassVar[Mapping[str, Any]] = {
        **OffPolicyLearner.imitation_options,
        "rate": 0.0005,
        "epsilon": 0.5,
        "explore_span": 0.5,
    }
    is_epsilon_greedy = True
    _imitation_sharpness = 100.0  # so that copying a teacher needs only small gaps between values
    _network_name = "q"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_between(0, 1, "epsilon", "final_epsilon", "explore_span")
        self._require_positive("target_every")

    def act(self, decisions: Decisions, explore: bool) -> Array:
        seats = decisions.seats
        if not explore:
            return self.policy.act(decisions.states, seats, decisions.legal, decisions.random)
        values, mask = self.policy.outputs(decisions.states, seats), self._head.mask(decisions.legal)
        best, noise = masked_argmax(values, mask), self.rng.random((len(values), 1 + values.shape[1]))
        choices = np.where(
            noise[:, 0] < self._epsilon(self.progress), masked_argmax(noise[:, 1:], mask), best
        )
        self._explored[seats] = choices != best
        return self.policy.commit(seats, choices)

    def loss(self, batch: Batch) -> Tensor:
        """The squared TD error. The online network picks the next action, and the target values it."""
        with torch.no_grad():
            next_actions = self.online.q(batch.next_states).where(batch.next_mask, -math.inf).argmax(1)
            next_values = self.target(batch.next_states, next_actions, batch.next_active)
            td_targets = batch.rewards + batch.discounts * next_values
        loss = self.td_loss(self.online(batch.states, batch.actions, batch.active) - td_targets)
        self.log_figures(value_loss=loss)
        return loss

    def _total_loss(self, batch: Batch) -> Tensor:
        """Values that are still wrong would soon undo what it has copied from a teacher."""
        loss, weight = self.loss(batch), anneal(_IMITATION_WEIGHT, 0.0, self._run_progress, _IMITATION_SPAN)
        for mate in cast(Sequence[DQN], self.team_agents) if weight else ():
            if mate._imitation and mate._imitation.fitted_count and mate._learner() is self:
                loss = loss + weight * mate._imitation.loss(self.rng)
        return loss

    def _update(self) -> Iterator[Batch]:
        counts = self._counts
        if counts.target_copies <= counts.steps // self.target_every:
            counts.target_copies = counts.steps // self.target_every + 1
            self._target.follow(1.0)
        yield from self._sample_batches()
        self.log_figures(epsilon=self._epsilon(self._progress))

    @property
    def _actor_share(self) -> float:
        """Its one network is its critic too."""
        return 1.0

    def _epsilon(self, progress: float) -> float:
        return anneal(self.epsilon, self.final_epsilon, progress, self.explore_span)

    def _usual_pace(self) -> Pace:
        """Convolutions and memories cost far more than small layers, so they replay each step less often."""
        if self._has_flat_inputs:
            return Pace(64, 16, 128)
        return Pace(64, 2, 256) if self.recurrent else Pace(64, 8, 32)

    def _make_head(self) -> ActionHead:
        if isinstance(self.actions, Box):
            raise UsageError("action values need discrete actions; try ppo, mappo or sac")
        assert not isinstance(self.actions, Parts)
        return DiscreteHead(len(self.actions or ()) or self.vocabulary, deterministic=True)

    def _make_learning_modules(self) -> dict[str, nn.Module]:
        self.online = ActionValue(self.policy.network)
        return {}

    def _trained_modules(self) -> list[nn.Module]:
        return [self.online]
