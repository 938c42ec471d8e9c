"""Proximal policy optimisation (Schulman et al. 2017)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from multiagentrl.agents.batch import Decisions, Transitions
from multiagentrl.agents.choosing import anneal
from multiagentrl.agents.deep.distributions import Categorical, Gaussian, WithSpread, penalties
from multiagentrl.agents.deep.learner import NeuralLearner, require_room
from multiagentrl.agents.deep.networks import Normaliser
from multiagentrl.agents.deep.rollout import Rollout
from multiagentrl.common.errors import require
from multiagentrl.common.terms import Array, Box


class _Batch(NamedTuple):
    states: Tensor
    penalties: Tensor
    drawn: Tensor
    log_chances: Tensor  # of what was drawn, at the time
    advantages: Tensor
    returns: Tensor


@dataclass
class PPO(NeuralLearner):
    """Proximal policy optimisation, for discrete or continuous actions."""

    rollout: int = 1024  # steps between updates, over all games and agents
    epochs: int = 8  # passes over a rollout
    batch: int = 256  # steps in one gradient
    trace: float = 0.95  # GAE's lambda
    clip: float = 0.2  # how far from 1 the ratio of an action's new and old chances is rewarded
    clip_falls: bool = False  # to zero over the learn phase
    value_weight: float = 0.5
    entropy_weight: float = 0.0
    spread: float = 0.5  # of continuous actions at first, as a share of the way from the middle to a bound

    parallel = 32

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_shares("trace")
        self._require_positive("rollout", "epochs", "batch", "clip", "value_weight", "spread")
        require(self.entropy_weight >= 0, f"entropy_weight must be 0 or more, not {self.entropy_weight}")

    def make_critic(self, inputs: int) -> nn.Module:
        """Override this for a critic, from (rows, inputs) to (rows, 1), that is unlike the actor."""
        return self.make_network(inputs, 1)

    def prepare(self) -> None:
        super().prepare()
        size, seats = self._action_size, self.seat_count
        self._distribution = Gaussian(self.actions) if isinstance(self.actions, Box) else Categorical()
        is_box = isinstance(self.actions, Box)
        self._last_outputs = np.zeros((seats, 2 * size if is_box else size), np.float32)
        self._last_drawn: Array = np.zeros((seats, size), np.float32) if is_box else np.zeros(seats, np.int64)
        self._pieces: list[Rollout] = []
        self._gathered = 0

    def _make_networks(self, inputs: int) -> dict[str, nn.Module]:
        def make_actor() -> nn.Module:
            network = self.make_network(inputs, self._action_size)
            is_box = isinstance(self.actions, Box)
            return WithSpread(network, self._action_size, self.spread) if is_box else network

        seen = self._critic_inputs(inputs)
        require_room("rollout", self.rollout, seen)
        self._actor = self._for_team(make_actor, inputs, self._last_outputs.shape[1])
        self._critic = self._for_team(lambda: self.make_critic(seen), seen, 1)
        self._returns = Normaliser(
            1, torch.inf
        )  # the critic learns scaled returns, whatever the rewards' size
        normaliser = self._make_normaliser(seen)
        return {"actor": self._actor, "critic": self._critic, "states": normaliser, "returns": self._returns}

    def _critic_inputs(self, actor_inputs: int) -> int:
        return actor_inputs

    def _run_actor(self, states: Tensor) -> Tensor:
        return self._actor(states)  # type: ignore[no-any-return]

    def act(self, decisions: Decisions, explore: bool) -> Array:
        outputs = self._outputs(self._run_actor, decisions.states)
        legal = self._all_flags(decisions.legal)
        drawn = self._distribution.draw(outputs, legal, self.rng if explore else None)
        self._last_outputs[decisions.seats], self._last_drawn[decisions.seats] = outputs, drawn
        self._remember_actions(decisions.seats, drawn)
        return self._distribution.action(drawn)

    def learn(self, transitions: Transitions) -> None:
        # The gradient is right only for what was drawn; bounds or rules that changed it belong to the game.
        t, seats = transitions, transitions.seats
        choice = self._all_flags(t.legal), self._last_outputs.take(seats, 0), self._last_drawn.take(seats, 0)
        outcome = t.rewards, t.next_states, t.terminated, t.truncated
        self._pieces.append(Rollout(seats, t.steps, t.states, *choice, *outcome))
        self._gathered += len(seats)
        if self._gathered >= self.rollout:
            with torch.no_grad():
                steps = self._assess(Rollout.join(self._pieces))
            self._pieces, self._gathered = [], 0
            with torch.enable_grad():
                self._update(steps)

    def _assess(self, rollout: Rollout) -> _Batch:
        states = self._tensor(rollout.states)
        values, next_values = (
            self._returns.undo(self._critic(self._normaliser(rows))).numpy(force=True)[:, 0]
            for rows in (states, self._tensor(rollout.next_states))
        )
        advantages = rollout.advantages(values, next_values, self.discount, self.trace)
        returns = self._tensor(advantages + values)[:, None]
        self._returns.show(returns)
        if self.normalise:
            self._normaliser.show(states)
        penalty = self._tensor(penalties(rollout.legal))
        drawn = self._tensor(rollout.drawn).view(len(states), -1)
        return _Batch(
            self._normaliser(states),
            penalty,
            drawn,
            self._distribution.log_chance(self._tensor(rollout.outputs), penalty, drawn),
            self._tensor((advantages - advantages.mean()) / (advantages.std() + 1e-8))[:, None],
            self._returns(returns),
        )

    def _update(self, steps: _Batch) -> None:
        clip = anneal(self.clip, 0.0, self.progress) if self.clip_falls else self.clip
        distribution = self._distribution
        for _ in range(self.epochs):
            losses = []
            for batch in self._shuffled(steps):
                outputs = self._run_actor(batch.states)
                ratios = (
                    distribution.log_chance(outputs, batch.penalties, batch.drawn) - batch.log_chances
                ).exp()
                gains = torch.min(
                    ratios * batch.advantages, ratios.clamp(1 - clip, 1 + clip) * batch.advantages
                )
                gain, value_loss = gains.mean(), mse_loss(self._critic(batch.states), batch.returns)
                loss = self.value_weight * value_loss - gain
                if self.entropy_weight:
                    loss = loss - self.entropy_weight * distribution.entropy(outputs, batch.penalties)
                self._descend(loss)
                losses.append((-gain.item(), value_loss.item()))
        self._figures = dict(zip(("policy_loss", "value_loss"), np.mean(losses, 0).tolist(), strict=True))
        self._figures["entropy"] = distribution.entropy(outputs.detach(), batch.penalties).item()

    def _shuffled(self, steps: _Batch) -> list[_Batch]:
        """Batches of even size, since a rollout may run a few steps over."""
        count = round(len(steps.states) / self.batch)
        if count < 2:
            return [steps]
        order = self._tensor(self.rng.permutation(len(steps.states)))
        return list(map(_Batch, *(column.index_select(0, order).tensor_split(count) for column in steps)))

    def _get_experience(self) -> dict[str, Any]:
        return {"rollout": [tuple(Rollout.join(self._pieces))] if self._pieces else []}

    def _set_experience(self, checkpoint: dict[str, Any]) -> None:
        self._pieces = [Rollout(*columns) for columns in checkpoint["rollout"]]
        self._gathered = sum(len(piece.seats) for piece in self._pieces)
