"""Double deep Q-learning (van Hasselt et al. 2016), with n-step returns."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from multiagentrl.agents.batch import Decisions
from multiagentrl.agents.choosing import anneal
from multiagentrl.agents.deep.entries import by_agent
from multiagentrl.agents.deep.heads import ActionHead, DiscreteHead, masked_argmax
from multiagentrl.agents.deep.off_policy import Batch, OffPolicyLearner, Pace
from multiagentrl.agents.deep.replay import Steps
from multiagentrl.agents.deep.tensors import summarise
from multiagentrl.common.errors import UsageError
from multiagentrl.common.terms import Array, Box, Parts

_CLEAR_REGRET = 3.0  # in typical TD errors; an action that loses less may still be the best
_CURIOUS_EVENTS = 50  # terminations and unusual rewards, over which curiosity fades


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
    curiosity: float = 1.0  # the weight of a bonus for unusual states, while all steps pay the same

    _network_name = "q"

    is_epsilon_greedy = True
    _earlier_events = 0  # of the policy that it began from

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_between(0, 1, "epsilon", "final_epsilon", "explore_span")
        self._require_between(0, 1000, "curiosity")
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

    @property
    def _epsilon(self) -> float:
        return anneal(self.epsilon, self.final_epsilon, self.progress, self.explore_span)

    def act(self, decisions: Decisions, explore: bool) -> Array:
        seats = decisions.seats
        if not explore:
            return self.policy.act(decisions.states, seats, decisions.legal, decisions.random)
        values = self.policy.outputs(decisions.states, seats)
        noise = self.rng.random((len(values), 1 + values.shape[1]))
        scores = np.where(noise[:, :1] < self._epsilon, noise[:, 1:], values)
        return self.policy.commit(seats, masked_argmax(scores, self._head.mask(decisions.legal)))

    def _add(self, streams: Array, steps: Steps, done: Array) -> None:
        counts = self._counts
        if not self._buffer.added:
            counts.first_reward, counts.events = float(steps.rewards[0]), self._earlier_events
        if counts.events is not None and counts.events < _CURIOUS_EVENTS:
            is_event = (steps.rewards != counts.first_reward) | ~steps.next_active.any(axis=1)
            counts.events += int(np.count_nonzero(is_event))
        super()._add(streams, steps, done)

    def _with_bonus(self, batch: Batch) -> Batch:
        """While every step pays the same there is nothing to learn, and random actions only jitter.

        So a state is paid for its distance from those seen so far, which the normaliser has measured.
        """
        events = self._counts.events
        if events is None or events >= _CURIOUS_EVENTS or not (self.curiosity and self.normalise):
            return batch
        bonus = self.curiosity * (1 - events / _CURIOUS_EVENTS) * self._distances(batch.next_states).log1p()
        return batch._replace(rewards=batch.rewards + bonus * (batch.discounts > 0))

    def get_policy(self) -> dict[str, Any] | None:
        """With its count of events, or a policy that no longer fails would be curious all over again."""
        has_counted = self._is_learning and len(self._buffer)
        policy, events = super().get_policy(), self._counts.events if has_counted else self._earlier_events
        return policy and policy | {"events": _CURIOUS_EVENTS if events is None else events}

    def set_policy(self, policy: dict[str, Any]) -> None:
        super().set_policy(policy)
        self._earlier_events = policy.get("events", _CURIOUS_EVENTS)

    def _distances(self, states: Any) -> Tensor:
        return summarise(states).square().mean(1)

    def _update(self) -> None:
        counts = self._counts
        if counts.target_copies <= counts.steps // self.target_every:
            counts.target_copies = counts.steps // self.target_every + 1
            self._target_weights.copy_(self._optimiser.weights)
        self._optimise(map(self._with_bonus, self._sample_batches()))
        self._figures["epsilon"] = self._epsilon

    @torch.no_grad()
    def _goes_on(self, steps: Steps, before: Array, after: Array, states: Any = None) -> Array:
        """Whether each step's actions are the best, as far as the network can tell.

        Values within a few TD errors of each other count as equal. Their order changes with every
        update, and cutting returns there would leave little more than one-step learning.
        """
        # No mask was kept for an agent that has just joined.
        mask = steps.next_mask.take(before, 0) | ~steps.next_active.take(before, 0)[..., None]
        columns = steps.actions.take(after, 0), steps.active.take(after, 0), mask
        chosen, took_part, legal = (self._tensor(by_agent(column)) for column in columns)
        states = self._states(steps.states.take(after, 0)) if states is None else states
        values = self.online.q(states)
        taken = values.gather(1, chosen[:, None]).squeeze(1)
        best = values.where(legal, -math.inf).amax(1).maximum(taken)
        regret: Tensor = self.online.mix(best, states, took_part) - self.online.mix(taken, states, took_part)
        return regret.numpy(force=True) <= _CLEAR_REGRET * math.sqrt(self._figures.get("value_loss", 0.0))
