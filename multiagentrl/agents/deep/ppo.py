"""Proximal policy optimisation (Schulman et al. 2017)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from multiagentrl.agents.batch import Decisions, Transitions
from multiagentrl.agents.choosing import anneal
from multiagentrl.agents.deep.distributions import Categorical, Gaussian, WithSpread, penalties
from multiagentrl.agents.deep.learner import NeuralLearner, require_room
from multiagentrl.agents.deep.networks import Normaliser
from multiagentrl.agents.deep.passes import passes_of
from multiagentrl.agents.deep.rollout import Rollout
from multiagentrl.common.errors import require
from multiagentrl.common.terms import Array, Box


class _Batch(NamedTuple):
    states: Tensor
    penalties: Array
    drawn: Array
    log_chances: Array  # of what was drawn, at the time
    advantages: Array
    returns: Array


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
    _first_update_after = "rollout"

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

        seen = self._critic_columns + inputs
        require_room("rollout", self.rollout, seen)
        self._actor = self._for_team(make_actor, inputs, self._last_outputs.shape[1])
        self._critic = self._for_team(lambda: self.make_critic(seen), seen, 1)
        # The critic learns scaled returns, whatever the rewards' size.
        self._returns = Normaliser(1, torch.inf)
        normaliser = self._make_normaliser(seen)
        return {"actor": self._actor, "critic": self._critic, "states": normaliser, "returns": self._returns}

    def _build(self, state_size: int) -> None:
        super()._build(state_size)
        self._actor_passes = passes_of(self._actor, self._normaliser, self._critic_columns)
        self._critic_passes = passes_of(self._critic, self._normaliser)

    @property
    def _critic_columns(self) -> int:
        """How many of a state's first columns only the critic sees."""
        return 0

    def act(self, decisions: Decisions, explore: bool) -> Array:
        outputs = self._outputs(self._actor_passes, decisions.states)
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
            with torch.enable_grad(), np.errstate(all="ignore"):  # the optimiser reports divergence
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
        penalty = penalties(rollout.legal)
        return _Batch(
            self._normaliser(states),
            penalty,
            rollout.drawn,
            self._distribution.log_chance(rollout.outputs, penalty, rollout.drawn)[0],
            (advantages - advantages.mean()) / (advantages.std() + 1e-8),
            self._returns(returns).numpy(force=True),
        )

    def _update(self, steps: _Batch) -> None:
        """The loss is the mean of: value_weight * error² - min(gain, clipped) - entropy_weight * entropy."""
        clip = anneal(self.clip, 0.0, self.progress) if self.clip_falls else self.clip
        distribution = self._distribution
        for _ in range(self.epochs):
            parts = []
            for batch in self._shuffled(steps):
                outputs, actor_back = self._actor_passes.there_and_back(batch.states)
                log_chances, slopes = distribution.log_chance(outputs, batch.penalties, batch.drawn)
                ratios = np.exp(log_chances - batch.log_chances)
                gains = ratios * batch.advantages
                clipped = ratios.clip(1 - clip, 1 + clip) * batch.advantages
                # A gain is its own slope by the log chance, and a clipped one has none.
                slopes *= np.where(gains <= clipped, gains, 0)[:, None]
                if self.entropy_weight:
                    slopes += self.entropy_weight * distribution.entropy(outputs, batch.penalties)[1]
                actor_back(slopes / -len(slopes))

                values, critic_back = self._critic_passes.there_and_back(batch.states)
                errors = values - batch.returns
                critic_back(errors * (2 * self.value_weight / len(errors)))
                self._descend()
                parts.append((gains, clipped, errors))
        gains, clipped, errors = map(np.concatenate, zip(*parts, strict=True))
        self._figures = {
            "policy_loss": -float(np.minimum(gains, clipped).mean()),
            "value_loss": float(np.square(errors).mean()),
            "entropy": float(distribution.entropy(outputs, batch.penalties)[0].mean()),
        }

    def _shuffled(self, steps: _Batch) -> list[_Batch]:
        """Batches of even size, since a rollout may run a few steps over."""
        count = round(len(steps.drawn) / self.batch)
        if count < 2:
            return [steps]
        states, *arrays = steps
        return [
            _Batch(states.index_select(0, self._tensor(rows)), *(own.take(rows, 0) for own in arrays))
            for rows in np.array_split(self.rng.permutation(len(steps.drawn)), count)
        ]

    def _get_experience(self) -> dict[str, Any]:
        return {"rollout": [tuple(Rollout.join(self._pieces))] if self._pieces else []}

    def _set_experience(self, checkpoint: dict[str, Any]) -> None:
        self._pieces = [Rollout(*columns) for columns in checkpoint["rollout"]]
        self._gathered = sum(len(piece.seats) for piece in self._pieces)
