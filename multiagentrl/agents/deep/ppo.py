"""Proximal policy optimisation (Schulman et al. 2017)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from multiagentrl.agents.batch import Decisions, Transitions
from multiagentrl.agents.choosing import anneal
from multiagentrl.agents.deep.heads import ActionHead, DiscreteHead, GaussianHead
from multiagentrl.agents.deep.learner import NeuralLearner, require_room
from multiagentrl.agents.deep.networks import Normaliser, WithLogStd
from multiagentrl.agents.deep.rollout import Rollout
from multiagentrl.common.errors import require
from multiagentrl.common.terms import Array, Box, Parts


class Batch(NamedTuple):
    """A row for each step. States, advantages and returns are normalised."""

    states: Tensor
    critic_states: Tensor
    mask: Tensor  # flags for the legal actions
    actions: Tensor  # continuous ones as they were sampled, before any bounds
    old_log_prob: Tensor
    advantages: Tensor
    returns: Tensor


@dataclass
class PPO(NeuralLearner[Batch]):
    """Proximal policy optimisation, for discrete or continuous actions."""

    rollout: int = 1024  # steps between updates, over all games and agents
    epochs: int = 8  # passes over a rollout
    batch: int = 256  # steps in one gradient
    trace: float = 0.95  # GAE's lambda
    clip: float = 0.2  # the clip range of the probability ratio
    clip_falls: bool = False  # to zero over the learn phase
    value_weight: float = 0.5
    entropy_weight: float = 0.0
    spread: float = 0.5  # the first standard deviation of continuous actions, where the bounds are -1 and 1

    parallel = 32
    _network_name = "actor"
    _first_update_after = "rollout"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_between(0, 1, "trace")
        self._require_positive("rollout", "epochs", "batch", "clip", "value_weight", "spread")
        require(self.entropy_weight >= 0, f"entropy_weight must be 0 or more, not {self.entropy_weight}")

    def loss(self, batch: Batch) -> Tensor:
        """The clipped surrogate objective, the critic's squared error and an entropy bonus."""
        clip = anneal(self.clip, 0.0, self.progress) if self.clip_falls else self.clip
        distribution = self.policy.distribution(batch.states, batch.mask)
        ratio = torch.exp(distribution.log_prob(batch.actions) - batch.old_log_prob)
        clipped_ratio = ratio.clamp(1 - clip, 1 + clip)
        policy_loss = -torch.min(ratio * batch.advantages, clipped_ratio * batch.advantages).mean()
        value_loss = mse_loss(self.critic(batch.critic_states).squeeze(1), batch.returns)
        self.log_figures(policy_loss=policy_loss, value_loss=value_loss)
        loss = policy_loss + self.value_weight * value_loss
        return loss - self.entropy_weight * distribution.entropy().mean() if self.entropy_weight else loss

    def make_critic(self, inputs: int) -> nn.Module:
        """Override this for a critic, from (rows, inputs) to (rows, 1), that is unlike the actor."""
        return self.make_network(inputs, 1)

    def _make_head(self) -> ActionHead:
        if isinstance(self.actions, Box):
            return GaussianHead(self.actions)
        assert not isinstance(self.actions, Parts)
        return DiscreteHead(len(self.actions or ()) or self.vocabulary, self.deterministic)

    def _make_policy_network(self, inputs: int) -> nn.Module:
        network = super()._make_policy_network(inputs)
        is_continuous = isinstance(self._head, GaussianHead)
        return WithLogStd(network, self._head.size, self.spread) if is_continuous else network

    @property
    def _critic_only_size(self) -> int:
        """How many columns `perceive` puts before the policy's inputs, for the critic alone."""
        return 0

    def _make_learning_modules(self) -> dict[str, nn.Module]:
        inputs = self._critic_only_size + self.policy.encoder.size
        require_room("rollout", self.rollout, inputs)
        self.critic = self._for_team(self.make_critic, inputs, 1)
        self._return_normaliser = Normaliser(1, torch.inf)  # so that the size of rewards does not matter
        self._critic_normaliser = self.policy.normaliser
        modules = {"critic": self.critic, "returns": self._return_normaliser}
        if self._critic_only_size:
            modules["critic_states"] = self._critic_normaliser = self._make_normaliser(inputs)
        return modules

    def prepare(self) -> None:
        super().prepare()
        head, seats = self._head, self.seat_count
        shape, dtype = ((seats, head.size), "f") if isinstance(head, GaussianHead) else ((seats,), "q")
        self._last_outputs = np.zeros((seats, head.output_size), np.float32)
        self._last_choices: Array = np.zeros(shape, dtype)
        self._pieces: list[Rollout] = []
        self._steps_gathered = 0

    def act(self, decisions: Decisions, explore: bool) -> Array:
        head, seats = self._head, decisions.seats
        outputs = self.policy.outputs(decisions.states[:, self._critic_only_size :])
        mask = head.mask(decisions.legal)
        choices = (
            head.explore(outputs, mask, self.rng) if explore else head.play(outputs, mask, decisions.random)
        )
        self._last_outputs[seats], self._last_choices[seats] = outputs, choices
        return self.policy.commit(seats, choices)

    def _learn(self, transitions: Transitions) -> None:
        # The gradient is right only for what was sampled. A bound or rule that changed it is the game's.
        t, seats = transitions, transitions.seats
        choice = (
            self._head.mask(t.legal),
            self._last_outputs.take(seats, 0),
            self._last_choices.take(seats, 0),
        )
        outcome = t.rewards, t.next_states, t.terminated, t.truncated
        self._gather(Rollout(seats, t.steps, t.states, *choice, *outcome))
        if self._steps_gathered >= self.rollout:
            self._update(self._to_batch(Rollout.join(self._pieces)))
            self._pieces, self._steps_gathered = [], 0

    def _gather(self, piece: Rollout) -> None:
        self._pieces.append(piece)
        self._steps_gathered += len(piece.seats)

    @torch.no_grad()
    @np.errstate(all="ignore")  # the optimiser reports an overflow
    def _to_batch(self, rollout: Rollout) -> Batch:
        """Estimate the advantages, and then let the normalisers see the rollout."""
        values, next_values = self._values(rollout.states), self._values(rollout.next_states)
        advantages = rollout.advantages(values, next_values, self.discount, self.trace)
        returns = self._tensor(advantages + values)[:, None]
        self._return_normaliser.update(returns)

        critic_states = self._tensor(rollout.states)
        states = critic_states[:, self._critic_only_size :]
        if self.normalise:
            self.policy.normaliser.update(states)
            if self._critic_only_size:
                self._critic_normaliser.update(critic_states)
        mask, actions = self._tensor(rollout.mask), self._tensor(rollout.choices)
        return Batch(
            states=self.policy.normaliser(states),
            critic_states=self._critic_normaliser(critic_states),
            mask=mask,
            actions=actions,
            old_log_prob=self._head.distribution(self._tensor(rollout.outputs), mask).log_prob(actions),
            advantages=self._tensor((advantages - advantages.mean()) / (advantages.std() + 1e-8)),
            returns=self._return_normaliser(returns)[:, 0],
        )

    def _values(self, states: Array) -> Array:
        scaled = self.critic(self._critic_normaliser(self._tensor(states)))
        return self._return_normaliser.invert(scaled).numpy(force=True)[:, 0]

    def _update(self, steps: Batch) -> None:
        self._optimise(self._minibatches(steps))
        with torch.no_grad(), np.errstate(all="ignore"):
            latest = self.policy.distribution(steps.states[-self.batch :], steps.mask[-self.batch :])
            self._figures.setdefault("entropy", latest.entropy().mean().item())

    def _minibatches(self, steps: Batch) -> Iterator[Batch]:
        """Of even size, since a rollout may run a few steps over."""
        size = len(steps.actions)
        count = round(size / self.batch)
        for _ in range(self.epochs):
            if count < 2:
                yield steps
            else:
                order = self._tensor(self.rng.permutation(size))
                yield from map(
                    Batch, *(column.index_select(0, order).tensor_split(count) for column in steps)
                )

    def _get_experience(self) -> dict[str, Any]:
        return {"rollout": [tuple(Rollout.join(self._pieces))] if self._pieces else []}

    def _set_experience(self, checkpoint: dict[str, Any]) -> None:
        self._pieces = [Rollout(*columns) for columns in checkpoint["rollout"]]
        if isinstance(self._head, GaussianHead):  # format 1 gave continuous actions a mask, which was unused
            self._pieces = [piece._replace(mask=piece.mask[:, :0]) for piece in self._pieces]
        self._steps_gathered = sum(len(piece.seats) for piece in self._pieces)
