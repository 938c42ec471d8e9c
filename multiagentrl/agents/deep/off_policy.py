"""What the learners with a replay buffer share: storing steps, and sampling batches of n-step returns."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, cast

import numpy as np
from torch import Tensor, nn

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
    imitation_weight: float = 0.1  # of straying from a teacher's examples. It falls to zero with the rate

    parallel = 4
    _learning_copies, _first_update_after = ("online", "target"), "warm_up"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_positive("warm_up", "update_every", "updates")
        self._require_between(0, 100, "recency", "imitation_weight")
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
        self._buffer.add(t.seats, steps, t.terminated | t.truncated)
        self._counts.steps += len(t)

    def start_games(self, slots: Array) -> None:
        super().start_games(slots)
        if self._is_learning:
            self._abandon(slots)

    # Updates

    def _train(self) -> None:
        counts, buffer = self._counts, self._buffer
        while counts.steps >= self.warm_up + counts.rounds * self._pace.update_every and len(buffer):
            counts.rounds += 1
            if buffer.added - counts.normalised >= min(counts.normalised or 1, _ENTRIES_BETWEEN_SCALINGS):
                steps, counts.normalised = buffer.since(counts.normalised), buffer.added
                if self.normalise:
                    self._update_scaling(steps)
                self._remember_states(steps.states)
            self._updating = self._update()
            self._take_gradients()

    def _update_scaling(self, steps: Steps) -> None:
        for policy, rows, active in self._by_group(steps):
            if active.any() and not self._has_imitated:
                policy.update_scaling(rows[active], self._rate_share)

    def _total_loss(self, batch: Batch) -> Tensor:
        """Values that are still wrong would soon undo what it has copied."""
        loss, mates = self.loss(batch), cast(Sequence[OffPolicyLearner], self.team_agents)
        for mate in mates:
            if mate._imitation and mate._imitation.fitted_count and mate._learner() is self:
                loss = loss + self.imitation_weight * self._rate_share * mate._imitation.loss(self.rng)
        return loss

    def _sample_batches(self) -> Iterator[Batch]:
        """Those of one update."""
        buffer, (_, updates, size) = self._buffer, self._pace
        if self.recurrent:
            yield from (self._sample_sequences() for _ in range(updates))
            return
        steps, indices = buffer.steps, buffer.sample(self.rng, updates * size, self.recency)
        returns = n_step(steps, buffer.successors, indices, self.lookahead, self.discount)
        for own, *own_returns in zip(
            *(column.reshape(updates, size) for column in (indices, *returns)), strict=True
        ):
            chosen = Returns(*own_returns)
            states, next_states = steps.states.take(own, 0), steps.next_states.take(chosen.last, 0)
            yield self._batch(steps, own, chosen, self._read(states), self._read(next_states))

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
        return self._batch(steps, own, returns, *states)

    def _batch(self, steps: Steps, indices: Array, returns: Returns, states: Any, next_states: Any) -> Batch:
        def column(values: Array, rows: Array) -> Tensor:
            return self._tensor(_by_agent(values.take(rows, 0)))

        actions, rewards = column(steps.actions, indices), self._tensor(returns.rewards.astype(np.float32))
        if self._has_intrinsic_reward:  # that of the last step stands for those before it
            weights = self._tensor((returns.lengths * (returns.discounts > 0)).astype(np.float32))
            rewards += weights * self._bonus(states, actions, next_states)
        return Batch(
            states=states,
            actions=actions,
            active=column(steps.active, indices),
            rewards=rewards / self._value_unit,
            discounts=self._tensor(returns.discounts.astype(np.float32)),
            next_states=next_states,
            next_mask=column(steps.next_mask, returns.last),
            next_active=column(steps.next_active, returns.last),
        )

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
        self.target: nn.Module = self._target.network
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
