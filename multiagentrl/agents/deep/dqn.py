"""Double deep Q-learning (van Hasselt et al. 2016), with n-step returns."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from multiagentrl.agents.batch import Decisions, Transitions
from multiagentrl.agents.choosing import anneal
from multiagentrl.agents.deep.distributions import penalties
from multiagentrl.agents.deep.learner import NeuralLearner, require_room
from multiagentrl.agents.deep.optimiser import flatten
from multiagentrl.agents.deep.passes import passes_of
from multiagentrl.agents.deep.replay import Replay, Steps
from multiagentrl.common.errors import require
from multiagentrl.common.terms import Array, Box

MAX_REPLAY, MAX_BATCH, MAX_LOOKAHEAD = 10**8, 2**16, 1000
_NUMBERS_AT_ONCE = 2**17  # small batches are sampled together, up to this many numbers of state

Combined = tuple[Array, Callable[[Array], Array]]


class _Batch(NamedTuple):
    """`rewards` and `discounts` have a row for each step, and the rest for each of its agents."""

    states: Tensor
    actions: Array
    acting: Array
    rewards: Array
    discounts: Array
    next_states: Tensor
    next_penalties: Array
    next_acting: Array


@dataclass
class _Counts:
    steps: int = 0
    rounds: int = 0  # of `updates` gradients
    target_copies: int = 0
    normalised: int = 0  # of the replay buffer's entries
    reward_squares: float = 0.0


@dataclass
class DQN(NeuralLearner):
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
    _first_update_after = "warm_up"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_shares("epsilon", "final_epsilon", "explore_span")
        self._require_positive("warm_up", "update_every", "updates", "target_every")
        for name, most in (("replay", MAX_REPLAY), ("batch", MAX_BATCH), ("lookahead", MAX_LOOKAHEAD)):
            require(
                1 <= getattr(self, name) <= most, f"{name} must be 1 to {most:,}, not {getattr(self, name)}"
            )

    def prepare(self) -> None:
        require(not isinstance(self.actions, Box), "action values need discrete actions; try ppo or mappo")
        require(
            self.replay >= self.seat_count, f"replay must be at least the {self.seat_count} agents in flight"
        )
        super().prepare()
        self._replay, self._counts = Replay(self.replay, self.seat_count), _Counts()

    def _make_networks(self, inputs: int) -> dict[str, nn.Module]:
        self._entry_size = inputs * self._valued_together
        require_room("replay", self.replay, self._entry_size)
        size = self._action_size
        self._values = self._for_team(lambda: self.make_network(inputs, size), inputs, size)
        return {"q": self._values, "states": self._make_normaliser(inputs)}

    def _build(self, state_size: int) -> None:
        super()._build(state_size)
        self._passes = passes_of(self._values, self._normaliser)
        self._target = copy.deepcopy(self._networks)
        self._target_weights = flatten(self._target)
        self._target_passes = passes_of(self._target["q"], self._normaliser)

    @property
    def _valued_together(self) -> int:
        return 1

    def _combine(self, networks: nn.ModuleDict, values: Array, states: Tensor, acting: Array) -> Combined:
        """A step's value from those of its agents' actions, and the way to share its slope among them."""
        return values, np.asarray

    def start_games(self, slots: Array) -> None:
        super().start_games(slots)
        self._replay.cut(self._seats[slots])

    @property
    def _epsilon(self) -> float:
        return anneal(self.epsilon, self.final_epsilon, self.progress, self.explore_span)

    def act(self, decisions: Decisions, explore: bool) -> Array:
        scores = self._outputs(self._passes, decisions.states)
        if explore:
            luck = self.rng.random((len(scores), 1 + scores.shape[1]))
            scores = np.where(luck[:, :1] < self._epsilon, luck[:, 1:], scores)
        actions: Array = np.where(self._all_flags(decisions.legal), scores, -np.inf).argmax(axis=1)
        self._remember_actions(decisions.seats, actions)
        return actions

    def learn(self, transitions: Transitions) -> None:
        self._store(transitions)
        counts = self._counts
        counts.steps += len(transitions)
        while counts.steps >= self.warm_up + counts.rounds * self.update_every and len(self._replay):
            counts.rounds += 1
            if counts.target_copies <= counts.steps // self.target_every:
                counts.target_copies = counts.steps // self.target_every + 1
                self._target_weights.copy_(self._optimiser.weights)
            if self.normalise and counts.normalised < self._replay.added:
                self._normaliser.show(self._tensor(self._replay.states_since(counts.normalised)))
                counts.normalised = self._replay.added
            with torch.enable_grad(), np.errstate(all="ignore"):  # the optimiser reports divergence
                losses = [self._update(batch) for batch in self._batches()]
            self._figures = {"value_loss": sum(losses) / len(losses), "epsilon": self._epsilon}

    def _store(self, t: Transitions) -> None:
        starts = t.states[:, None], t.actions[:, None], np.ones((len(t), 1), bool)
        ends = t.next_states[:, None], self._all_flags(t.next_legal)[:, None], ~t.terminated[:, None]
        self._add(t.seats, Steps(*starts, t.rewards, *ends), t.terminated | t.truncated)

    def _add(self, streams: Array, steps: Steps, ends: Array) -> None:
        self._replay.add(streams, steps, ends)
        self._counts.reward_squares += float(steps.rewards @ steps.rewards)

    def _update(self, batch: _Batch) -> float:
        """The network picks the best legal next action, and the target network says what it is worth."""
        rows = np.arange(len(batch.actions))
        best = (self._passes.there(batch.next_states) + batch.next_penalties).argmax(1)
        future = self._target_passes.there(batch.next_states)[rows, best]
        future, _ = self._combine(self._target, future, batch.next_states, batch.next_acting)
        outputs, back = self._passes.there_and_back(batch.states)
        values, share = self._combine(
            self._networks, outputs[rows, batch.actions], batch.states, batch.acting
        )
        errors = values - (batch.rewards + batch.discounts * future)
        slopes = np.zeros_like(outputs)
        slopes[rows, batch.actions] = share(errors * (2 / len(errors)))  # of their mean square
        back(slopes)
        self._descend()
        return float(errors.dot(errors)) / len(errors)

    def _batches(self) -> Iterator[_Batch]:
        # Values are learned in units of a typical reward, so that one `rate` suits rewards of any size.
        unit = math.sqrt(self._counts.reward_squares / self._replay.added) or 1.0
        at_once = max(1, _NUMBERS_AT_ONCE // (self.batch * self._entry_size))
        for done in range(0, self.updates, at_once):
            count = min(at_once, self.updates - done)
            places = self.rng.integers(len(self._replay), size=count * self.batch)
            steps, discounts = self._replay.look_ahead(places, self.lookahead, self.discount)
            rows = steps.actions.size
            columns = _Batch(
                self._normaliser(self._tensor(steps.states.reshape(rows, -1))),
                steps.actions.ravel(),
                steps.acting.ravel(),
                (steps.rewards / unit).astype(np.float32),
                discounts.astype(np.float32),
                self._normaliser(self._tensor(steps.next_states.reshape(rows, -1))),
                penalties(steps.next_legal.reshape(rows, -1)),
                steps.next_acting.ravel(),
            )
            yield from map(_Batch, *(column.reshape(count, -1, *column.shape[1:]) for column in columns))

    def set_policy(self, policy: dict[str, Any]) -> None:
        super().set_policy(policy)
        # Later copies leave out what is not trained.
        self._target.load_state_dict(self._networks.state_dict())

    def _get_experience(self) -> dict[str, Any]:
        target = self._target_weights.numpy(force=True)
        return {"replay": self._replay.get_checkpoint(), "counts": asdict(self._counts), "target": target}

    def _set_experience(self, checkpoint: dict[str, Any]) -> None:
        self._replay.set_checkpoint(checkpoint["replay"])
        self._counts = _Counts(**checkpoint["counts"])
        self._target_weights.copy_(torch.from_numpy(checkpoint["target"]))
