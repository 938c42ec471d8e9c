"""Double deep Q-learning (van Hasselt et al. 2016), with n-step returns."""

import copy
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from multiagentrl.agents.batch import Decisions, Transitions
from multiagentrl.agents.choosing import anneal
from multiagentrl.agents.deep.heads import ActionHead, DiscreteHead, masked_argmax
from multiagentrl.agents.deep.learner import NeuralLearner, require_room
from multiagentrl.agents.deep.optimiser import flatten
from multiagentrl.agents.deep.replay import ReplayBuffer, Steps
from multiagentrl.common.errors import UsageError, require
from multiagentrl.common.terms import Array, Box, Parts

MAX_REPLAY, MAX_BATCH, MAX_LOOKAHEAD = 10**8, 2**16, 1000
_CLEAR_REGRET = 3.0  # in typical TD errors; an action that loses less may still be the best
_NUMBERS_AT_ONCE = 2**17  # small batches are sampled together, up to this many numbers of state


class Batch(NamedTuple):
    """`rewards` and `discounts` have a row for each step, and the rest a row for each of its agents."""

    states: Tensor  # normalised
    actions: Tensor
    active: Tensor  # whether the agent took part in the step
    rewards: Tensor  # the discounted sum over up to n steps, divided by a typical reward
    discounts: Tensor  # of the value after those steps; 0 after a termination
    next_states: Tensor
    next_mask: Tensor  # flags for the legal actions
    next_active: Tensor


class ActionValue(nn.Module):
    """Q(s, a) of each step."""

    def __init__(self, q: nn.Module) -> None:
        super().__init__()
        self.q = q

    def forward(self, states: Tensor, actions: Tensor, active: Tensor) -> Tensor:
        values: Tensor = self.q(states)
        return self.mix(values.gather(1, actions[:, None]).squeeze(1), states, active)

    def mix(self, values: Tensor, states: Tensor, active: Tensor) -> Tensor:
        """Each step's value from its agents' values. Here a step has one agent."""
        return values


@dataclass
class _Counts:
    steps: int = 0
    rounds: int = 0  # of `updates` gradients
    target_copies: int = 0
    normalised: int = 0  # the replay buffer's entries that the normaliser has seen
    reward_squares: float = 0.0


@dataclass
class DQN(NeuralLearner[Batch]):
    """Double deep Q-learning with a replay buffer, for discrete actions."""

    max_norm: float = 10.0
    width: int = 128
    activation: Literal["tanh", "relu"] = "relu"
    replay: int = 100_000  # entries that the buffer keeps
    warm_up: int = 1000  # steps before the first update
    update_every: int = 64  # steps, over all games and agents
    updates: int = 16  # gradients each time
    batch: int = 128  # entries in one gradient
    lookahead: int = 5  # the n of n-step returns
    target_every: int = 512  # steps between copies to the target network
    epsilon: float = 1.0  # the share of random actions, which falls to `final_epsilon`
    final_epsilon: float = 0.02
    explore_span: float = 0.15  # over this share of the learn phase

    parallel = 16
    _network_name = "q"
    _first_update_after = "warm_up"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_between(0, 1, "epsilon", "final_epsilon", "explore_span")
        self._require_positive("warm_up", "update_every", "updates", "target_every")
        for name, most in (("replay", MAX_REPLAY), ("batch", MAX_BATCH), ("lookahead", MAX_LOOKAHEAD)):
            self._require_between(1, most, name)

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
            raise UsageError("action values need discrete actions; try ppo or mappo")
        assert not isinstance(self.actions, Parts)
        return DiscreteHead(len(self.actions or ()) or self.vocabulary, deterministic=True)

    @property
    def _agents_per_step(self) -> int:
        return 1

    def _make_learning_modules(self) -> dict[str, nn.Module]:
        self.online = ActionValue(self.policy.network)
        return {}

    def _start_learning(self) -> None:
        require(
            self.replay >= self.seat_count, f"replay must be at least the {self.seat_count} agents in flight"
        )
        self._entry_size = self.policy.encoder.size * self._agents_per_step
        require_room("replay", self.replay, self._entry_size)
        super()._start_learning()
        self.target = copy.deepcopy(self.online)
        self._target_weights = flatten(self.target)
        self._buffer, self._counts = ReplayBuffer(self.replay, self.seat_count), _Counts()

    def start_games(self, slots: Array) -> None:
        super().start_games(slots)
        if self._is_learning:
            self._buffer.cut(self._seats[slots])

    @property
    def _epsilon(self) -> float:
        return anneal(self.epsilon, self.final_epsilon, self.progress, self.explore_span)

    def act(self, decisions: Decisions, explore: bool) -> Array:
        if not explore:
            return self.policy.act(decisions.states, decisions.seats, decisions.legal, decisions.random)
        values = self.policy.outputs(decisions.states)
        noise = self.rng.random((len(values), 1 + values.shape[1]))
        scores = np.where(noise[:, :1] < self._epsilon, noise[:, 1:], values)
        return self.policy.commit(decisions.seats, masked_argmax(scores, self._head.mask(decisions.legal)))

    def _learn(self, transitions: Transitions) -> None:
        self._store(transitions)
        counts = self._counts
        counts.steps += len(transitions)
        while counts.steps >= self.warm_up + counts.rounds * self.update_every and len(self._buffer):
            counts.rounds += 1
            if counts.target_copies <= counts.steps // self.target_every:
                counts.target_copies = counts.steps // self.target_every + 1
                self._target_weights.copy_(self._optimiser.weights)
            if self.normalise and counts.normalised < self._buffer.added:
                self.policy.normaliser.update(self._tensor(self._buffer.states_since(counts.normalised)))
                counts.normalised = self._buffer.added
            self._optimise(self._sample_batches())
            self._figures["epsilon"] = self._epsilon

    def _store(self, t: Transitions) -> None:
        starts = t.states[:, None], t.actions[:, None], np.ones((len(t), 1), bool)
        ends = t.next_states[:, None], self._head.mask(t.next_legal)[:, None], ~t.terminated[:, None]
        self._add(t.seats, Steps(*starts, t.rewards, *ends), t.terminated | t.truncated)

    def _add(self, streams: Array, steps: Steps, done: Array) -> None:
        self._buffer.add(streams, steps, done)
        self._counts.reward_squares += float(steps.rewards @ steps.rewards)

    def _sample_batches(self) -> Iterator[Batch]:
        # Values are learned in units of a typical reward, so that one `rate` suits rewards of any size.
        reward_scale = math.sqrt(self._counts.reward_squares / self._buffer.added) or 1.0
        at_once = max(1, _NUMBERS_AT_ONCE // (self.batch * self._entry_size))
        for done in range(0, self.updates, at_once):
            count = min(at_once, self.updates - done)
            indices = self.rng.integers(len(self._buffer), size=count * self.batch)
            steps, discounts = self._buffer.n_step(indices, self.lookahead, self.discount, self._is_greedy)
            tensor, normaliser, rows = self._tensor, self.policy.normaliser, steps.actions.size
            columns = Batch(
                states=normaliser(tensor(steps.states.reshape(rows, -1))),
                actions=tensor(steps.actions.ravel()),
                active=tensor(steps.active.ravel()),
                rewards=tensor((steps.rewards / reward_scale).astype(np.float32)),
                discounts=tensor(discounts.astype(np.float32)),
                next_states=normaliser(tensor(steps.next_states.reshape(rows, -1))),
                next_mask=tensor(steps.next_mask.reshape(rows, -1)),
                next_active=tensor(steps.next_active.ravel()),
            )
            yield from map(Batch, *(column.chunk(count) for column in columns))

    @torch.no_grad()
    def _is_greedy(self, *columns: Array) -> Array:
        """Whether each step's actions are the best, as far as the network can tell.

        Values within a few TD errors of each other count as equal. Their order changes with every
        update, and cutting returns there would leave little more than one-step learning.
        """
        states, actions, active, mask = (self._tensor(column).flatten(0, 1) for column in columns)
        states = self.policy.normaliser(states)
        values = self.online.q(states)
        taken = values.gather(1, actions[:, None]).squeeze(1)
        best = values.where(mask, -math.inf).amax(1).maximum(taken)
        regret = self.online.mix(best, states, active) - self.online.mix(taken, states, active)
        return regret.numpy(force=True) <= _CLEAR_REGRET * math.sqrt(self._figures.get("value_loss", 0.0))

    def _get_experience(self) -> dict[str, Any]:
        target = self._target_weights.numpy(force=True)
        return {"replay": self._buffer.get_checkpoint(), "counts": asdict(self._counts), "target": target}

    def _set_experience(self, checkpoint: dict[str, Any]) -> None:
        self._buffer.set_checkpoint(checkpoint["replay"])
        self._counts = _Counts(**checkpoint["counts"])
        self._target_weights.copy_(torch.from_numpy(checkpoint["target"]))
