"""What the learners with a replay buffer share: storing steps, and sampling batches of n-step returns."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from multiagentrl.agents.batch import Transitions
from multiagentrl.agents.deep.learner import NeuralLearner, buffer_length
from multiagentrl.agents.deep.optimiser import SlowCopy
from multiagentrl.agents.deep.policy import NeuralPolicy
from multiagentrl.agents.deep.replay import NONE, ReplayBuffer, Returns, Steps, n_step
from multiagentrl.agents.deep.scaling import Inputs, Sequences, States
from multiagentrl.agents.deep.states import split_rows
from multiagentrl.common.errors import require
from multiagentrl.common.terms import Array

MAX_REPLAY, MAX_BATCH, MAX_LOOKAHEAD = 10**8, 2**16, 1000
_USUAL_REPLAY = 100_000
_ENTRIES_BETWEEN_SCALINGS = 256  # enough to tell an outlier
_MOST_SHARED_LUCK = 0.9  # so that the level of values is still learned


class Batch(NamedTuple):
    """`rewards` and `discounts` have a row for each step, and the rest a row for each of its agents."""

    states: Any  # normalised, as the learner's networks take them
    actions: Tensor
    active: Tensor  # whether the agent took part in the step
    rewards: Tensor  # the discounted sum over up to n steps, scaled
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


@dataclass
class OffPolicyLearner(NeuralLearner[Batch]):
    """A subclass makes `online`, the values that it learns. `target` is a copy that lags behind."""

    max_norm: float = 10.0
    width: int = 128
    replay: int | None = None  # entries that the buffer keeps; 100,000 if they fit
    warm_up: int = 1000  # steps before the first update
    update_every: int | None = None  # steps, over all games and agents
    updates: int | None = None  # gradients each time
    batch: int | None = None  # entries in one gradient
    lookahead: int = 5  # the n of n-step returns
    recency: float = 2.0  # how much replay favours later steps, which are where the policy now goes

    parallel = 4
    _learning_copies: ClassVar[tuple[str, ...]] = ("online", "target")
    _first_update_after = "warm_up"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_positive("warm_up", "update_every", "updates")
        self._require_between(0, 100, "recency")
        for name, most in (("replay", MAX_REPLAY), ("batch", MAX_BATCH), ("lookahead", MAX_LOOKAHEAD)):
            self._require_between(1, most, name)
        self.online: Any

    @abstractmethod
    def _usual_pace(self) -> Pace: ...

    # An entry of the buffer is one agent's step, unless a subclass overrides these.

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

    def _stream_count(self) -> int:
        return self.seat_count

    def _abandon(self, slots: Array) -> None:
        """An adapter may have left these games unfinished."""
        self._buffer.cut(self._seats[slots])

    def _store(self, transitions: Transitions) -> None:
        t = transitions
        starts = t.states[:, None], self._head.to_choices(t.actions)[:, None], np.ones((len(t), 1), bool)
        ends = t.next_states[:, None], self._head.mask(t.next_legal)[:, None], ~t.terminated[:, None]
        steps = Steps(*starts, t.rewards, *ends, np.full(len(t), t.durations), self._explored[t.seats])
        self._buffer.add(t.seats, steps, t.terminated | t.truncated, self._worlds(t))
        self._counts.steps += len(t)

    def start_games(self, slots: Array) -> None:
        super().start_games(slots)
        if self._is_learning:
            self._abandon(slots)

    # Updates

    def _train(self) -> None:
        """An update is spread over the steps until the next, so that a costly simulator need not wait."""
        counts, buffer, every = self._counts, self._buffer, self._pace.update_every
        while counts.steps >= self.warm_up + counts.rounds * every and len(buffer):
            self._go_on_updating()
            counts.rounds += 1
            if buffer.added - counts.normalised >= min(counts.normalised or 1, _ENTRIES_BETWEEN_SCALINGS):
                steps, counts.normalised = buffer.since(counts.normalised), buffer.added
                if self.normalise:
                    self._update_scaling(steps)
                if self._samples_twins:
                    buffer.find_twins()
                self._remember_states(steps.states)
            self._begin_update(self._pace.updates)
        self._go_on_updating((counts.steps + 1 - self.warm_up) / every - (counts.rounds - 1))

    @property
    def _samples_twins(self) -> bool:
        return self.games_per_world > 1 and not self.recurrent

    def td_loss(self, errors: Tensor) -> Tensor:
        """The mean square. Of the luck that twin rows share, less counts: generalised least squares."""
        square = errors.square().mean()
        if not self._samples_twins:
            return square
        product = 2 * (errors[:-1:2] * errors[1::2]).sum() / errors.numel()
        correlation = (product / (square + 1e-30)).detach().clamp(0, _MOST_SHARED_LUCK)
        return (square - correlation * product) / (1 - correlation.square())

    def _update_scaling(self, steps: Steps) -> None:
        for policy, rows, active in self._by_group(steps):
            if active.any() and not self._has_imitated:
                policy.update_scaling(rows[active], self._rate_share)

    def _sample_batches(self) -> Iterator[Batch]:
        """Those of one update. Their steps are copied first, since later ones may take their places."""
        buffer, (_, updates, size) = self._buffer, self._pace
        if self.recurrent:
            yield from (self._sample_sequences() for _ in range(updates))
            return
        indices = buffer.sample(self.rng, updates * size, self.recency).reshape(updates, size)
        if self._samples_twins:
            indices[:, 1::2] = buffer.twins[indices[:, :-1:2]]
        returns = n_step(buffer.steps, buffer.successors, indices.ravel(), self.lookahead, self.discount)
        steps = buffer.steps.spanning(indices.ravel(), returns.last)
        for rows in (slice(start, start + size) for start in range(0, indices.size, size)):
            own, own_returns = Steps(*(one[rows] for one in steps)), Returns(*(one[rows] for one in returns))
            yield self._batch(own, own_returns, self._read(own.states), self._read(own.next_states))

    def _sample_sequences(self) -> Batch:
        """Each starts from the memory that its agent had then, and the network works out the rest afresh."""
        indices, is_first = self._buffer.sample_sequences(self.rng, self._pace.batch, self.unroll)
        steps, own = self._buffer.steps.take(indices), np.arange(len(indices))
        successors = np.where(np.append(is_first[1:], True), NONE, own + 1)
        returns = n_step(steps, successors, own, self.lookahead, self.discount)
        now, following = [], []
        groups = zip(self._by_group(steps), self._blocks(steps.next_states), strict=True)
        for (policy, rows, active), next_rows in groups:
            sequences = _agents_sequences(policy, rows, active, is_first)
            now.append(policy.states(_by_agent(rows), sequences))
            following.append(
                _unrolled_next_states(policy, _by_agent(rows), sequences, next_rows, returns.last)
            )
        states = self._combine(now, steps.states), self._combine(following, steps.next_states[returns.last])
        return self._batch(steps.spanning(own, returns.last), returns, *states)

    def _batch(self, steps: Steps, returns: Returns, states: Any, next_states: Any) -> Batch:
        columns = steps.actions, steps.active, steps.next_mask, steps.next_active
        actions, active, next_mask, next_active = (self._tensor(_by_agent(own)) for own in columns)
        rewards, discounts = (self._tensor(own.astype(np.float32)) for own in returns[:2])
        if self._has_intrinsic_reward:  # that of the last step stands for those before it
            weights = self._tensor((returns.lengths * (returns.discounts > 0)).astype(np.float32))
            rewards += weights * self._bonus(states, actions, next_states)
        rewards /= self._value_unit
        return Batch(states, actions, active, rewards, discounts, next_states, next_mask, next_active)

    @property
    def _value_unit(self) -> float:
        """The size of a return whose rewards are unrelated, so that one `rate` suits any reward and game."""
        totals = self._monitor.totals
        horizon = 1 / max(1 - self.discount, (totals.games + 1) / (totals.steps + 1))
        return self._reward_size * math.sqrt(horizon)

    def _read(self, rows: Array) -> Any:
        pairs = zip(self._policies(), self._blocks(rows), strict=True)
        return self._combine([policy.states(_by_agent(own)) for (policy, _), own in pairs], rows)

    def _by_group(self, steps: Steps) -> Iterator[tuple[NeuralPolicy, Array, Array]]:
        """Each group's policy, states and flags for who was active."""
        policies, counts = zip(*self._policies(), strict=True)
        active = np.split(steps.active, np.cumsum(counts)[:-1], axis=1)
        return zip(policies, self._blocks(steps.states), active, strict=True)

    # Building and saving

    def prepare(self) -> None:
        super().prepare()
        self._explored = np.zeros(self.seat_count, bool)  # whether its last action was a deliberate detour

    def settled(self) -> Mapping[str, str | float]:
        own = {"replay": self._buffer.capacity, **self._pace._asdict()} if self._is_learning else {}
        return {**super().settled(), **own}

    @property
    def _has_flat_inputs(self) -> bool:
        return not (self.recurrent or any(own.encoder.states.whole_parts for own, _ in self._policies()))

    def _start_experience(self, checkpoint: dict[str, Any]) -> None:
        capacity = buffer_length("replay", self.replay, _USUAL_REPLAY, self._entry_bytes())
        streams = self._stream_count()
        require(
            self.replay is None or capacity >= streams, f"replay must be at least the {streams} in flight"
        )
        self._buffer, self._counts = ReplayBuffer(max(capacity, streams), streams), _Counts()
        usual = self._usual_pace()
        self._pace = Pace._make(getattr(self, name) or value for name, value in usual._asdict().items())
        self._target = SlowCopy(self.online)
        self.target: Any = self._target.network
        if checkpoint:
            self._buffer.set_checkpoint(checkpoint["replay"])
            self._counts = _Counts(**checkpoint["counts"])
            self._target.set_checkpoint(checkpoint["target"])

    def _get_experience(self) -> dict[str, Any]:
        target = self._target.get_checkpoint()
        return {"replay": self._buffer.get_checkpoint(), "counts": asdict(self._counts), "target": target}


def _by_agent(column: Array) -> Array:
    """A row for each agent of each entry."""
    return column.reshape(column.shape[0] * column.shape[1], *column.shape[2:])


def _agents_sequences(policy: NeuralPolicy, rows: Array, active: Array, is_first: Array) -> Sequences:
    """An agent's sequence starts with its entries', and where it joins, leaves or has an empty memory."""
    remembers = split_rows(rows)[0][..., : policy.encoder.memory_size].any(axis=-1)
    starts = is_first[:, None] | (active & ~remembers) | (active != np.roll(active, 1, axis=0))
    return Sequences(np.arange(active.size).reshape(active.shape).T.ravel(), starts.T.ravel())


def _unrolled_next_states(
    policy: NeuralPolicy, rows: Array, sequences: Sequences, next_rows: Array, last: Array
) -> Inputs:
    """The next states of the entries `last`. Each sequence begins a step earlier, with its first state."""
    (order, starts), agent_count = sequences, next_rows.shape[1]
    firsts = np.flatnonzero(starts)
    longer = Sequences(
        np.insert(order, firsts, len(order) + np.arange(len(firsts))), np.insert(starts & False, firsts, True)
    )
    states = policy.states(np.concatenate([_by_agent(next_rows), rows[order[firsts]]]), longer)
    assert isinstance(states, Inputs)
    wanted = (last[:, None] * agent_count + np.arange(agent_count)).ravel()
    return states._replace(wanted=policy.normaliser.tensor(wanted))
