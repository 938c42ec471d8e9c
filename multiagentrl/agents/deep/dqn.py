"""Double deep Q-learning (van Hasselt et al. 2016), with n-step returns."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from multiagentrl.agents.batch import Decisions
from multiagentrl.agents.choosing import anneal
from multiagentrl.agents.deep.exploration import RepeatingExplorer
from multiagentrl.agents.deep.heads import ActionHead, DiscreteHead
from multiagentrl.agents.deep.off_policy import Batch, OffPolicyLearner, Pace
from multiagentrl.common.errors import UsageError
from multiagentrl.common.terms import Array, Box, Parts

_CLEAR_REGRET = 3.0  # in typical TD errors; an action that loses less may still be the best
_USUAL_MAX_REPEAT = 100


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

    target_every: int = 512  # steps between copies to the target network
    epsilon: float = 1.0  # the share of random actions, which falls to `final_epsilon`
    final_epsilon: float = 0.02
    explore_span: float = 0.15  # over this share of the learn phase
    max_repeat: int | None = None  # the most steps for which a random action is kept up; 100

    _network_name = "q"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_between(0, 1, "epsilon", "final_epsilon", "explore_span")
        self._require_between(1, 10_000, "max_repeat")
        self._require_positive("target_every")

    def loss(self, batch: Batch) -> Tensor:
        """The squared TD error. The online network picks the next action, and the target values it."""
        with torch.no_grad():
            next_actions = self.online.q(batch.next_states).where(batch.next_mask, -math.inf).argmax(1)
            next_values = self.target(batch.next_states, next_actions, batch.next_active)
            td_targets = batch.rewards + batch.discounts * next_values
        loss = mse_loss(self.online(batch.states, batch.actions, batch.active), td_targets)
        self.log_figures(value_loss=loss)
        return loss

    def _make_head(self) -> ActionHead:
        if isinstance(self.actions, Box):
            raise UsageError("action values need discrete actions; try ppo, mappo or sac")
        assert not isinstance(self.actions, Parts)
        return DiscreteHead(len(self.actions or ()) or self.vocabulary, deterministic=True)

    def _usual_pace(self) -> Pace:
        """Convolutions and memories cost far more than small layers, so they replay each step less often."""
        if self._has_flat_inputs:
            return Pace(64, 16, 128)
        return Pace(64, 2, 256) if self.recurrent else Pace(64, 8, 32)

    def _make_learning_modules(self) -> dict[str, nn.Module]:
        self.online = ActionValue(self.policy.network)
        return {}

    def _trained_modules(self) -> nn.Module:
        return self.online  # type: ignore[no-any-return]

    def prepare(self) -> None:
        super().prepare()
        self._explorer = RepeatingExplorer(self.seat_count, self.max_repeat or _USUAL_MAX_REPEAT)

    def start_lives(self, seats: Array) -> None:
        super().start_lives(seats)
        self._explorer.reset(seats)

    @property
    def _epsilon(self) -> float:
        return anneal(self.epsilon, self.final_epsilon, self.progress, self.explore_span)

    def act(self, decisions: Decisions, explore: bool) -> Array:
        seats = decisions.seats
        if not explore:
            return self.policy.act(decisions.states, seats, decisions.legal, decisions.random)
        values, mask = self.policy.outputs(decisions.states, seats), self._head.mask(decisions.legal)
        return self.policy.commit(seats, self._explorer.choose(seats, values, mask, self._epsilon, self.rng))

    def _update(self) -> None:
        counts = self._counts
        if counts.target_copies <= counts.steps // self.target_every:
            counts.target_copies = counts.steps // self.target_every + 1
            self._target_weights.copy_(self._optimiser.weights)
        self._optimise(self._sample_batches())
        self._figures["epsilon"] = self._epsilon

    @torch.no_grad()
    def _is_greedy(self, states: Any, actions: Array, active: Array, mask: Array) -> Array:
        """Whether each step's actions are the best, as far as the network can tell.

        Values within a few TD errors of each other count as equal. Their order changes with every
        update, and cutting returns there would leave little more than one-step learning.
        """
        chosen, took_part, legal = (self._tensor(column).flatten(0, 1) for column in (actions, active, mask))
        values = self.online.q(states)
        taken = values.gather(1, chosen[:, None]).squeeze(1)
        best = values.where(legal, -math.inf).amax(1).maximum(taken)
        regret: Tensor = self.online.mix(best, states, took_part) - self.online.mix(taken, states, took_part)
        return regret.numpy(force=True) <= _CLEAR_REGRET * math.sqrt(self._figures.get("value_loss", 0.0))

    def get_checkpoint(self) -> dict[str, Any] | None:
        checkpoint = super().get_checkpoint()
        return checkpoint and checkpoint | {"max_repeat": self._explorer.max_repeat}

    def set_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Format 1 never repeated an action."""
        super().set_checkpoint(checkpoint)
        self._explorer = RepeatingExplorer(
            self.seat_count, self.max_repeat or checkpoint.get("max_repeat", 1)
        )
