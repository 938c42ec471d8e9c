"""Proximal policy optimisation (Schulman et al. 2017)."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from multiagentrl.agents.batch import Decisions, Transitions
from multiagentrl.agents.choosing import anneal
from multiagentrl.agents.deep.anchor import Anchor
from multiagentrl.agents.deep.heads import ActionHead, DiscreteHead, GaussianHead
from multiagentrl.agents.deep.learner import NeuralLearner, buffer_length
from multiagentrl.agents.deep.networks import WithLogStd
from multiagentrl.agents.deep.parts_head import PartsHead
from multiagentrl.agents.deep.rollout import Rollout
from multiagentrl.agents.deep.rows import pack, split_rows, unpack
from multiagentrl.agents.deep.tensors import Normaliser, Sequences, States
from multiagentrl.common.errors import require
from multiagentrl.common.terms import Array, Box, Parts, Phase

_USUAL_ROLLOUT = 1024


class Batch(NamedTuple):
    """A row for each step. States, advantages and returns are normalised."""

    states: States
    critic_states: States
    mask: Tensor  # flags for the legal actions
    actions: Tensor  # continuous ones as they were sampled, before any bounds
    old_log_prob: Tensor
    advantages: Tensor
    returns: Tensor


@dataclass
class _Update:
    """One that has begun."""

    rollout: Rollout
    batches: Iterator[Batch]
    length: int  # in gradient steps, like the next
    done: int = 0

    def batches_until(self, share: float) -> Iterator[Batch]:
        before, self.done = self.done, int(share * self.length)
        return islice(self.batches, self.done - before)


@dataclass
class PPO(NeuralLearner[Batch]):
    """Proximal policy optimisation, for discrete or continuous actions, or actions of several parts."""

    discount: float = 0.995
    rollout: int | None = None  # steps between updates, over all games and agents; 1024 if they fit
    epochs: int = 8  # passes over a rollout
    batch: int = 256  # steps in one gradient
    trace: float = 0.95  # GAE's lambda
    clip: float = 0.2  # the clip range of the probability ratio
    clip_falls: bool = False  # to zero over the learn phase
    value_weight: float = 0.5
    entropy_weight: float = 0.0
    cooldown: float | None = None  # this last share of learning takes the rate and the entropy bonus to zero
    kl_weight: float = 0.0  # of a penalty for straying from a slow copy of the policy
    overlap: bool = False  # spread each update over the next rollout, so that the simulator need not wait
    spread: float = 0.5  # the first standard deviation of continuous actions, where the bounds are -1 and 1

    parallel = 32
    takes_parts = True
    _network_name = "actor"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_between(0, 1, "trace", "cooldown")
        self._require_between(0, 1000, "kl_weight")
        self._require_positive("rollout", "epochs", "batch", "clip", "value_weight", "spread", "cooldown")
        require(self.entropy_weight >= 0, f"entropy_weight must be 0 or more, not {self.entropy_weight}")

    @classmethod
    def league_options(cls, has_continuous_actions: bool) -> dict[str, Any]:
        """Entropy keeps self-play's games varied. A Gaussian's has no maximum, so it would only add noise."""
        if has_continuous_actions:
            return {}
        updates = {"discount": 0.99, "trace": 0.1, "rate": 0.004, "epochs": 2, "batch": 512, "cooldown": 0.4}
        return updates | {"activation": "relu", "filters": 128, "entropy_weight": 0.3, "kl_weight": 0.3}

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
        return loss - weight * distribution.entropy().mean() if (weight := self._entropy_weight) else loss

    @property
    def _decay_progress(self) -> float:
        progress = super()._decay_progress
        return max(0.0, 1 - (1 - progress) / self.cooldown) if self.cooldown else progress

    @property
    def _entropy_weight(self) -> float:
        """It is gone half way through a cooldown, while the rate can still sharpen the policy."""
        return anneal(self.entropy_weight, 0.0, self._decay_progress if self.cooldown else 0.0, 0.5)

    def make_critic(self, inputs: int) -> nn.Module:
        """Override this for a critic, from (rows, inputs) to (rows, 1), that is unlike the actor."""
        return self.make_network(inputs, 1)

    def _make_head(self) -> ActionHead:
        if isinstance(self.actions, Box):
            return GaussianHead(self.actions)
        if isinstance(self.actions, Parts):
            return PartsHead(self.actions, self.deterministic)
        return DiscreteHead(len(self.actions or ()) or self.vocabulary, self.deterministic)

    def _make_policy_network(self, inputs: int) -> nn.Module:
        network, size = super()._make_policy_network(inputs), self._head.continuous_size
        return WithLogStd(network, size, self.spread) if size else network

    @property
    def _first_update_after(self) -> str:
        return f"rollout={self._rollout}"

    def _context(self, seats: Array) -> Array:
        """What only the critic sees beside these agents' states."""
        return np.empty((len(seats), 0), np.float32)

    def _make_learning_modules(self) -> dict[str, nn.Module]:
        """A recurrent actor's memory is more numbers to the critic, which needs none of its own."""
        encoder, context_size = self._encoder, self._last_context.shape[1]
        step_bytes = encoder.step_bytes + 8 * context_size
        self._rollout = buffer_length("rollout", self.rollout, _USUAL_ROLLOUT, step_bytes)
        extra = context_size + encoder.memory_size
        self.critic = self._assemble(self.make_critic, 1, extra)
        self._return_normaliser = Normaliser(1, torch.inf)  # so that the size of rewards does not matter
        self._critic_normaliser = self.policy.normaliser
        modules = {"critic": self.critic, "returns": self._return_normaliser}
        if extra:
            self._critic_normaliser = self._make_normaliser(extra + encoder.size, encoder.states.whole_parts)
            modules["critic_states"] = self._critic_normaliser
        return modules

    def prepare(self) -> None:
        super().prepare()
        self._rollout = self.rollout or _USUAL_ROLLOUT
        self._last_outputs = np.zeros((self.seat_count, self._head.output_size), np.float32)
        self._last_choices = self._head.blank_choices(self.seat_count)
        self._last_context: Array = np.zeros((self.seat_count, 0), np.float32)
        self._update: _Update | None = None

    def _start_experience(self) -> None:
        self._anchor = Anchor(self.policy.network, self.progress) if self.kl_weight else None
        self._update = None
        self._start_rollout()

    def _start_rollout(self) -> None:
        self._pieces: list[Rollout] = []
        self._steps_gathered = 0

    def finish_block(self) -> None:
        self._finish_update()

    def act(self, decisions: Decisions, explore: bool) -> Array:
        head, seats = self._head, decisions.seats
        outputs, mask = self.policy.outputs(decisions.states, seats), head.mask(decisions.legal)
        choices = (
            head.explore(outputs, mask, self.rng) if explore else head.play(outputs, mask, decisions.random)
        )
        if self.group_info.phase is Phase.LEARN:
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
        outcome = t.rewards, t.next_states, t.terminated, t.truncated, np.full(len(t), t.durations)
        contexts = self._last_context.take(seats, 0), self._context(seats)
        self._gather(Rollout(seats, t.steps, t.states, *choice, *outcome, *contexts))
        if self._steps_gathered >= self._rollout:
            self._finish_update()
            self._begin_update(Rollout.join(self._pieces))
            self._start_rollout()
        if (update := self._update) is None:
            return
        # While these games wait for their answer, the adapter steps the others, if there are any.
        if self.overlap and self.slot_count > 1:
            self._take_gradient_steps(update.batches_until(self._steps_gathered / self._rollout))
        else:
            self._finish_update()

    def _gather(self, piece: Rollout) -> None:
        self._pieces.append(piece)
        self._steps_gathered += len(piece.seats)

    def _begin_update(self, rollout: Rollout) -> None:
        count = max(1, round(len(rollout.seats) / self.batch))  # a rollout may run a few steps over
        batches = self._minibatches(rollout, self._targets(rollout), count)
        self._update = _Update(rollout, batches, self.epochs * count)

    def _finish_update(self) -> None:
        if self._update is None:
            return
        rollout, batches, self._update = self._update.rollout, self._update.batches, None
        self._optimise(batches)
        with torch.no_grad(), np.errstate(all="ignore"):
            states, mask = self.policy.states(rollout.states[-self.batch :]), rollout.mask[-self.batch :]
            entropy = self.policy.distribution(states, self._tensor(mask)).entropy()
            self._figures.setdefault("entropy", entropy.mean().item())

    @torch.no_grad()
    @np.errstate(all="ignore")  # the optimiser reports an overflow
    def _targets(self, rollout: Rollout) -> tuple[Tensor, ...]:
        """The columns of `Batch` after the states. Once the values are known, the normalisers are updated."""
        values = self._values(rollout.states, rollout.context)
        next_values, unknown = np.zeros_like(values), np.arange(len(values))
        if not rollout.context.size:  # most next states are then just the states of later rows
            order, is_followed = rollout.trajectories()
            next_values[order[:-1]], unknown = values[order[1:]], np.sort(order[~is_followed])
        next_values[unknown] = self._values(rollout.next_states[unknown], rollout.next_context[unknown])
        estimates = rollout.advantages(values, next_values, self.discount, self.trace)
        returns = self._tensor(estimates + values)[:, None]
        self._return_normaliser.update(returns)
        if self.normalise:
            self.policy.update_scaling(rollout.states)
            if self._critic_normaliser is not self.policy.normaliser:
                self._critic_normaliser.update_from(*_with_context(rollout.states, rollout.context))
        mask, actions = self._tensor(rollout.mask), self._tensor(rollout.choices)
        old_log_prob = self._head.distribution(self._tensor(rollout.outputs), mask).log_prob(actions)
        advantages = self._tensor((estimates - estimates.mean()) / (estimates.std() + 1e-8))
        if self._anchor is not None:  # in expectation, this adds the gradient of the KL divergence from it
            self._anchor.follow(self.progress)
            chunks = (self.policy.states(rollout.states[own]) for own in self._chunks(values))
            outputs = torch.cat(list(map(self._anchor.network, chunks)))
            anchor_log_prob = self._head.distribution(outputs, mask).log_prob(actions)
            advantages -= self.kl_weight * (old_log_prob - anchor_log_prob)
        return mask, actions, old_log_prob, advantages, self._return_normaliser(returns)[:, 0]

    def _chunks(self, rows: Array) -> list[slice]:
        """As floats, pictures are too large to take all at once."""
        size = self.batch if self._encoder.states.whole_parts else len(rows)
        return [slice(start, start + size) for start in range(0, len(rows), size)]

    def _values(self, states: Array, context: Array) -> Array:
        scaled = [self.critic(self._critic_states(states[own], context[own])) for own in self._chunks(states)]
        return self._return_normaliser.invert(torch.cat(scaled)).numpy(force=True)[:, 0]

    def _critic_states(self, states: Array, context: Array) -> States:
        return self._critic_normaliser.read(*_with_context(states, context))

    def _both_states(
        self, rows: Array, context: Array, sequences: Sequences | None = None
    ) -> tuple[Any, Any]:
        states = self.policy.states(rows, sequences)
        is_same = self._critic_normaliser is self.policy.normaliser
        return states, states if is_same else self._critic_states(rows, context)

    def _minibatches(self, rollout: Rollout, targets: tuple[Tensor, ...], count: int) -> Iterator[Batch]:
        """`count` of even size for each epoch."""
        if self.recurrent or self._encoder.states.whole_parts:
            for rows, sequences in self._shuffled_rows(rollout, count):
                states = self._both_states(rollout.states[rows], rollout.context[rows], sequences)
                own = self._tensor(rows)
                yield Batch(*states, *(column[own] for column in targets))
            return
        columns = *self._both_states(rollout.states, rollout.context), *targets  # quicker scaled all at once
        for _ in range(self.epochs):
            if count == 1:
                yield Batch(*columns)
            else:
                order = self._tensor(self.rng.permutation(len(rollout.seats)))
                yield from map(
                    Batch, *(column.index_select(0, order).tensor_split(count) for column in columns)
                )

    def _shuffled_rows(self, rollout: Rollout, count: int) -> Iterator[tuple[Array, Sequences]]:
        """`count` minibatches for each epoch, of whole sequences."""
        sequences = rollout.sequences(self.unroll if self.recurrent else 1)
        for _ in range(self.epochs):
            for chosen in np.array_split(self.rng.permutation(len(sequences)), min(count, len(sequences))):
                own = [sequences[index] for index in chosen]
                rows = np.concatenate(own)
                yield rows, Sequences(np.arange(len(rows)), np.isin(rows, [first for first, *_ in own]))

    def _get_experience(self) -> dict[str, Any]:
        """An update that has begun is made again."""
        unlearned = [self._update.rollout, *self._pieces] if self._update else self._pieces
        pieces = [pack(list(Rollout.join(unlearned)))] if unlearned else []
        return {"pieces": pieces, "anchor": self._anchor and self._anchor.get_checkpoint()}

    def _set_experience(self, checkpoint: dict[str, Any]) -> None:
        self._pieces = [Rollout(*unpack(piece)) for piece in checkpoint.get("pieces", ())]
        self._pieces += map(self._upgrade_rollout, checkpoint.get("rollout", ()))
        self._steps_gathered = sum(len(piece.seats) for piece in self._pieces)
        if self._anchor is not None:
            self._anchor.set_checkpoint(checkpoint["anchor"])

    def _upgrade_rollout(self, columns: list[Array]) -> Rollout:
        """Format 1 had no durations, began each state with its context, and masked continuous actions."""
        size, old = self._last_context.shape[1], Rollout._make([*columns, *columns[:3]])
        return old._replace(
            states=old.states[:, size:],
            next_states=old.next_states[:, size:],
            mask=old.mask[:, :0] if self._head.continuous_size else old.mask,
            durations=np.ones(len(old.seats)),
            context=old.states[:, :size],
            next_context=old.next_states[:, :size],
        )


def _with_context(rows: Array, context: Array) -> tuple[Array, Array | None]:
    numbers, wholes = split_rows(rows)
    return np.hstack([context, numbers]) if context.size else numbers, wholes
