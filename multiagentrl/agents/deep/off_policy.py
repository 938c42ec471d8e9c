"""What the learners with a replay buffer share: storing steps, and sampling batches of n-step returns."""

import copy
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from torch import Tensor, nn

from multiagentrl.agents.batch import Transitions
from multiagentrl.agents.deep.entries import agents_sequences, by_agent, unrolled_next_states
from multiagentrl.agents.deep.learner import NeuralLearner, buffer_length
from multiagentrl.agents.deep.optimiser import flatten
from multiagentrl.agents.deep.policy import NeuralPolicy
from multiagentrl.agents.deep.replay import NONE, ReplayBuffer, Returns, Steps, n_step
from multiagentrl.agents.deep.tensors import States
from multiagentrl.common.errors import require
from multiagentrl.common.terms import Array

MAX_REPLAY, MAX_BATCH, MAX_LOOKAHEAD = 10**8, 2**16, 1000
_USUAL_REPLAY = 100_000
_NUMBERS_AT_ONCE = 2**17  # small batches are sampled together, up to this many numbers of state


class Batch(NamedTuple):
    """`rewards` and `discounts` have a row for each step, and the rest a row for each of its agents."""

    states: Any  # normalised, as the learner's networks take them
    actions: Tensor
    active: Tensor  # whether the agent took part in the step
    rewards: Tensor  # the discounted sum over up to n steps, divided by a typical reward
    discounts: Tensor  # of the value after those steps; 0 after a termination
    next_states: Any
    next_mask: Tensor  # flags for the legal actions
    next_active: Tensor


class Pace(NamedTuple):
    """The options of these names, with their defaults filled in."""

    update_every: int
    updates: int
    batch: int


@dataclass
class _Counts:
    steps: int = 0
    rounds: int = 0  # of `updates` gradients
    target_copies: int = 0
    normalised: int = 0  # the replay buffer's entries that the normaliser has seen
    reward_squares: float = 0.0
    first_reward: float = 0.0
    events: int | None = None  # steps that terminated or paid another reward; format 1 did not count them


@dataclass
class OffPolicyLearner(NeuralLearner[Batch]):
    """A subclass makes `online`, the values that it learns. `target` is a copy that lags behind."""

    max_norm: float = 10.0
    width: int = 128
    activation: Literal["tanh", "relu"] = "relu"
    replay: int | None = None  # entries that the buffer keeps; 100,000 if they fit
    warm_up: int = 1000  # steps before the first update
    update_every: int | None = None  # steps, over all games and agents
    updates: int | None = None  # gradients each time
    batch: int | None = None  # entries in one gradient
    lookahead: int = 5  # the n of n-step returns

    parallel = 16

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_positive("warm_up", "update_every", "updates")
        for name, most in (("replay", MAX_REPLAY), ("batch", MAX_BATCH), ("lookahead", MAX_LOOKAHEAD)):
            self._require_between(1, most, name)
        self.online: Any

    @abstractmethod
    def _usual_pace(self) -> Pace: ...

    @abstractmethod
    def _update(self) -> None:
        """Call `_optimise` with `_sample_batches`, and move the target."""

    @property
    def _first_update_after(self) -> str:
        return f"warm_up={self.warm_up}"

    def _policies(self) -> Sequence[tuple[NeuralPolicy, int]]:
        """The policy of each group that an entry holds, and how many agents of it."""
        return [(self.policy, 1)]

    def _blocks(self, states: Array) -> list[Array]:
        """From entries' states, each group's rows by entry and agent."""
        return [states]

    def _combine(self, groups: Sequence[States], states: Array) -> Any:
        """What `online` takes, from each group's part of these entries' states."""
        return groups[0]

    def _entry_bytes(self) -> int:
        return sum(policy.encoder.step_bytes * count for policy, count in self._policies())

    @property
    def _has_flat_inputs(self) -> bool:
        return not (self.recurrent or any(own.encoder.states.whole_parts for own, _ in self._policies()))

    def _start_experience(self) -> None:
        capacity = buffer_length("replay", self.replay, _USUAL_REPLAY, self._entry_bytes())
        streams = self._stream_count()
        require(
            self.replay is None or capacity >= streams, f"replay must be at least the {streams} in flight"
        )
        self._buffer, self._counts = ReplayBuffer(max(capacity, streams), streams), _Counts()
        usual = self._usual_pace()
        self._pace = Pace._make(getattr(self, name) or value for name, value in usual._asdict().items())
        self.target: nn.Module = copy.deepcopy(self.online)
        self._target_weights = flatten(self.target)

    def _stream_count(self) -> int:
        return self.seat_count

    def start_games(self, slots: Array) -> None:
        super().start_games(slots)
        if self._is_learning:
            self._abandon(slots)

    def _abandon(self, slots: Array) -> None:
        """An adapter may have left these games unfinished."""
        self._buffer.cut(self._seats[slots])

    def _learn(self, transitions: Transitions) -> None:
        t = transitions
        starts = t.states[:, None], self._choices(t.actions)[:, None], np.ones((len(t), 1), bool)
        ends = t.next_states[:, None], self._head.mask(t.next_legal)[:, None], ~t.terminated[:, None]
        steps = Steps(*starts, t.rewards, *ends, np.full(len(t), t.durations))
        self._add(t.seats, steps, t.terminated | t.truncated)
        self._train(len(t))

    def _choices(self, actions: Array) -> Array:
        return actions

    def _add(self, streams: Array, steps: Steps, done: Array) -> None:
        self._buffer.add(streams, steps, done)
        self._counts.reward_squares += float(steps.rewards @ steps.rewards)

    def _train(self, new_steps: int) -> None:
        counts = self._counts
        counts.steps += new_steps
        while counts.steps >= self.warm_up + counts.rounds * self._pace.update_every and len(self._buffer):
            counts.rounds += 1
            if self.normalise and counts.normalised < self._buffer.added:
                self._update_scaling(self._buffer.since(counts.normalised))
                counts.normalised = self._buffer.added
            self._update()

    def _update_scaling(self, steps: Steps) -> None:
        for (policy, _), rows, active in self._by_group(steps.states, steps.active):
            if active.any():
                policy.update_scaling(rows[active])

    def _by_group(
        self, states: Array, active: Array
    ) -> Iterator[tuple[tuple[NeuralPolicy, int], Array, Array]]:
        ends = np.cumsum([count for _, count in self._policies()])
        return zip(self._policies(), self._blocks(states), np.split(active, ends[:-1], axis=1), strict=True)

    def _states(self, states: Array) -> Any:
        pairs = zip(self._policies(), self._blocks(states), strict=True)
        return self._combine([policy.states(by_agent(rows)) for (policy, _), rows in pairs], states)

    @abstractmethod
    def _goes_on(self, steps: Steps, before: Array, after: Array, states: Any = None) -> Array:
        """Whether n-step returns may pass from `before` to `after`, whose states may be at hand."""

    def _sample_batches(self) -> Iterator[Batch]:
        buffer, (_, updates, size) = self._buffer, self._pace
        steps = buffer.steps
        at_once = max(1, 8 * _NUMBERS_AT_ONCE // (size * self._entry_bytes())) if self._has_flat_inputs else 1
        for done in range(0, updates, at_once):
            if self.recurrent:
                yield self._sample_sequences()
                continue
            count = min(at_once, updates - done)
            indices = self.rng.integers(len(buffer), size=count * size)
            returns = n_step(
                steps,
                buffer.successors,
                indices,
                self.lookahead,
                self.discount,
                lambda *pair: self._goes_on(steps, *pair),
            )
            states, next_states = steps.states.take(indices, 0), steps.next_states.take(returns.last, 0)
            batch = self._batch(steps, indices, returns, self._states(states), self._states(next_states))
            yield from [batch] if count == 1 else map(Batch, *(column.chunk(count) for column in batch))

    def _sample_sequences(self) -> Batch:
        """Each starts from the memory that its agent had then, and the network works out the rest afresh."""
        indices, is_first = self._buffer.sample_sequences(self.rng, self._pace.batch, self.unroll)
        steps, own = self._buffer.steps.take(indices), np.arange(len(indices))
        groups = [
            (policy, by_agent(rows), agents_sequences(policy, rows, active, is_first))
            for (policy, _), rows, active in self._by_group(steps.states, steps.active)
        ]
        states = self._combine([policy.states(*rest) for policy, *rest in groups], steps.states)  # type: ignore[arg-type]
        successors = np.where(np.append(is_first[1:], True), NONE, own + 1)
        goes_on = self._goes_on(steps, own - 1, own, states) if self.lookahead > 1 else is_first
        returns = n_step(
            steps, successors, own, self.lookahead, self.discount, lambda _, after: goes_on[after]
        )
        pairs = zip(groups, self._blocks(steps.next_states), strict=True)
        following = [unrolled_next_states(*group, next_rows, returns.last) for group, next_rows in pairs]
        return self._batch(
            steps, own, returns, states, self._combine(following, steps.next_states[returns.last])
        )

    def _batch(self, steps: Steps, indices: Array, returns: Returns, states: Any, next_states: Any) -> Batch:
        # Values are learned in units of a typical reward, so that one `rate` suits rewards of any size.
        reward_scale = math.sqrt(self._counts.reward_squares / self._buffer.added) or 1.0
        tensor = self._tensor
        return Batch(
            states=states,
            actions=tensor(by_agent(steps.actions.take(indices, 0))),
            active=tensor(by_agent(steps.active.take(indices, 0))),
            rewards=tensor((returns.rewards / reward_scale).astype(np.float32)),
            discounts=tensor(returns.discounts.astype(np.float32)),
            next_states=next_states,
            next_mask=tensor(by_agent(steps.next_mask.take(returns.last, 0))),
            next_active=tensor(by_agent(steps.next_active.take(returns.last, 0))),
        )

    def _get_experience(self) -> dict[str, Any]:
        target = self._target_weights.numpy(force=True)
        return {"replay": self._buffer.get_checkpoint(), "counts": asdict(self._counts), "target": target}

    def _set_experience(self, checkpoint: dict[str, Any]) -> None:
        self._buffer.set_checkpoint(checkpoint["replay"], self._upgrade_states)
        self._counts = _Counts(**checkpoint["counts"])
        self._target_weights.copy_(self._tensor(checkpoint["target"]))

    def _upgrade_states(self, states: Array) -> Array:
        return states
