"""Proximal policy optimisation (Schulman et al. 2017)."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from multiagentrl.agents.batch import Decisions, Transitions
from multiagentrl.agents.choosing import anneal
from multiagentrl.agents.deep.heads import ActionHead, DiscreteHead, GaussianHead, PartsHead
from multiagentrl.agents.deep.imitation import Imitation
from multiagentrl.agents.deep.inputs import pack, unpack
from multiagentrl.agents.deep.learner import NeuralLearner, buffer_length
from multiagentrl.agents.deep.networks import WithLogStd
from multiagentrl.agents.deep.optimiser import SlowCopy
from multiagentrl.agents.deep.rollout import Rollout
from multiagentrl.agents.deep.scaling import Normaliser, Sequences, States
from multiagentrl.agents.deep.states import split_rows
from multiagentrl.common.terms import Array, Box, Parts, Phase

_USUAL_ROLLOUT, _USUAL_ENTROPY_WEIGHT = 512, 0.12
_DISCRETE_RATE, _CONTINUOUS_RATE = 0.008, 0.005
_FEWEST_UPDATES = 40
_MOST_STRETCH = 32  # of a rollout, so that it holds all the games on a world
_FIRST_ACTOR_SHARE = 0.02  # of the rate, after imitating
_LAST_SPREAD = 0.2  # of exploring after imitating, as a share of the first
_ADVANTAGE_FLOOR = 0.01
_ANCHOR_LAG = 0.05  # as a share of the learn phase


@dataclass
class Batch:
    """A row for each step. States, advantages and returns are normalised."""

    states: States
    critic_states: States
    mask: Tensor  # flags for the legal actions
    actions: Tensor  # continuous ones as they were sampled, before any bounds
    old_log_prob: Tensor
    advantages: Tensor
    returns: Tensor
    read_next_states: Callable[[], States]

    @cached_property
    def next_states(self) -> States:
        return self.read_next_states()


@dataclass
class PPO(NeuralLearner[Batch]):
    """Proximal policy optimisation, for discrete or continuous actions, or actions of several parts."""

    discount: float = 0.995
    rate: float | None = None  # type: ignore[assignment]  # 0.008, or 0.005 if any action is continuous
    rollout: int | None = None  # steps between updates, over all games and agents; 512 if they fit
    epochs: int = 4  # passes over a rollout
    batch: int = 256  # steps in one gradient
    trace: float = 0.9  # GAE's lambda
    clip: float = 0.2  # the clip range of the probability ratio
    clip_falls: bool = False  # to zero over the learn phase
    value_weight: float = 0.5
    entropy_weight: float | None = None  # by default 0.12, or 0 if any action is continuous
    cooldown: float | None = 1.0  # this last share of learning takes the rate and the entropy bonus to zero
    kl_weight: float = 0.0  # of a penalty for straying from a slow copy of the policy
    max_kl: float | None = 0.02  # a narrow policy's rate slows if updates move it further
    overlap: bool = False  # spread each update over the next rollout, so that the simulator need not wait
    spread: float = 0.5  # the first standard deviation of continuous actions, where the bounds are -1 and 1
    detours: float = 0.2  # after imitating: the share of discrete choices in which it tries another action

    imitation_options: ClassVar[Mapping[str, Any]] = {
        **NeuralLearner.imitation_options,
        "rate": 0.005,
        "deterministic": True,
        "max_kl": 0.06,
        "clip": 0.35,
    }
    parallel = 8
    takes_parts = True
    _network_name, _first_update_after = "actor", "rollout"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_between(0, 1, "trace", "cooldown", "detours")
        self._require_between(0, 1000, "entropy_weight", "kl_weight")
        self._require_positive("rollout", "epochs", "batch", "clip", "value_weight", "spread", "cooldown")
        self._require_positive("max_kl")
        self._pieces: list[Rollout] = []
        self._is_world_open = False
        self._widest_advantages = 0.0
        self._steps_gathered, self._anchor_progress, self._slowing = 0, 0.0, 1.0

    @classmethod
    def league_options(cls, has_continuous_actions: bool) -> dict[str, Any]:
        """Entropy keeps self-play's games varied, and the anchor damps its cycles.

        A short trace takes credit from the critic, rather than from the luck of the moves that follow.
        Steps of self-play are cheap and noisy, so each is used only twice, among many.
        """
        if has_continuous_actions:
            return {}
        damping = {"rate": 0.005, "entropy_weight": 0.3, "kl_weight": 0.3, "cooldown": 0.4}
        return damping | {"trace": 0.1, "filters": 128, "epochs": 2, "rollout": 1024, "batch": 512}

    def make_critic(self, inputs: int) -> nn.Module:
        """Override this for a critic, from (rows, inputs) to (rows, 1), that is unlike the actor."""
        return self.make_network(inputs, 1)

    def act(self, decisions: Decisions, explore: bool) -> Array:
        head, seats = self._head, decisions.seats
        outputs, mask = self.policy.outputs(decisions.states, seats), head.mask(decisions.legal)
        choices = (
            head.explore(outputs, mask, self.rng) if explore else head.play(outputs, mask, decisions.random)
        )
        if self.group_info.phase is Phase.LEARN:
            self._last_outputs[seats], self._last_choices[seats] = outputs, choices
        return self.policy.commit(seats, choices)

    def loss(self, batch: Batch) -> Tensor:
        """The clipped surrogate objective, the critic's squared error and an entropy bonus."""
        distribution = self.policy.distribution(batch.states, batch.mask)
        ratio = torch.exp(distribution.log_prob(batch.actions) - batch.old_log_prob)
        clipped_ratio = ratio.clamp(1 - self._clip, 1 + self._clip)
        policy_loss = -torch.min(ratio * batch.advantages, clipped_ratio * batch.advantages).mean()
        value_loss = mse_loss(self.critic(batch.critic_states).squeeze(1), batch.returns)
        self.log_figures(policy_loss=policy_loss, value_loss=value_loss)
        loss = policy_loss + self.value_weight * value_loss
        return loss - weight * distribution.entropy().mean() if (weight := self._entropy_weight) else loss

    def _update(self) -> Iterator[Batch]:
        rollout, tensor = self._learning_from, self._tensor
        is_first = not self._critic_normaliser.count
        if is_first:
            self._update_scaling(rollout)
        self._remember_states(rollout.states)

        with torch.no_grad():
            mask, actions = tensor(rollout.mask), tensor(rollout.choices)
            old_log_prob = self._head.distribution(tensor(rollout.outputs), mask).log_prob(actions)
            values, next_values = self._values(rollout)
            rewarded = rollout._replace(rewards=self._rewards(rollout))
            estimates = rewarded.advantages(values, next_values, self.discount, self.trace)
            own_doing = rollout.without_luck(estimates) if self.games_per_world > 1 else estimates
            advantages = tensor(self._standardise(own_doing))
            if self._anchor is not None:
                advantages -= self.kl_weight * (old_log_prob - self._anchor_log_prob(self._anchor, rollout))
            returns = (estimates + values)[:, None]
            self._return_normaliser.update(returns, self._rate_share)
            columns = mask, actions, old_log_prob, advantages, self._return_normaliser(tensor(returns))[:, 0]

        for rows, sequences in self._minibatches(rollout):
            states, own = self.policy.states(rollout.states[rows], sequences), tensor(rows)
            is_same = self._critic_normaliser is self.policy.normaliser
            critic_states = (
                states if is_same else self._critic_states(rollout.states[rows], rollout.context[rows])
            )
            targets: Any = (column.index_select(0, own) for column in columns)
            next_states = partial(lambda rows: self.policy.states(rollout.next_states[rows]), rows)
            batch = Batch(states, critic_states, *targets, read_next_states=next_states)  # type: ignore[misc]
            yield batch

        self._limit_step_size(self._measure_change(batch))
        self._narrow_exploring()
        self.log_figures(explained_variance=1 - float(estimates.var() / (returns.var() + 1e-12)))
        if not is_first:  # only now, so that the ratios start from 1
            self._update_scaling(rollout)

    # The steps of an update

    def _values(self, rollout: Rollout) -> tuple[Array, Array]:
        """Of each state, and of each next state."""

        def value(states: Array, context: Array) -> Array:
            scaled = [
                self.critic(self._critic_states(states[own], context[own])) for own in self._chunks(states)
            ]
            return self._return_normaliser.invert(torch.cat(scaled)).numpy(force=True)[:, 0]

        values = value(rollout.states, rollout.context)
        next_values, unknown = np.zeros_like(values), np.arange(len(values))
        if not rollout.context.size:  # most next states are then just the states of later rows
            order, is_followed = rollout.trajectories()
            next_values[order[:-1]], unknown = values[order[1:]], np.sort(order[~is_followed])
        next_values[unknown] = value(rollout.next_states[unknown], rollout.next_context[unknown])
        return values, next_values

    def _rewards(self, rollout: Rollout) -> Array:
        if not self._has_intrinsic_reward:
            return rollout.rewards
        read, actions = self.policy.states, self._tensor(rollout.choices)
        bonuses = [
            self._bonus(read(rollout.states[own]), actions[own], read(rollout.next_states[own]))
            for own in self._chunks(rollout.states)
        ]
        return np.asarray(rollout.rewards + torch.cat(bonuses).numpy(force=True) * ~rollout.terminated)

    def _standardise(self, advantages: Array) -> Array:
        """Once a task is mastered they are the critic's rounding errors, which must not be blown up."""
        deviation = float(advantages.std())
        self._widest_advantages = max(self._widest_advantages, deviation)
        floor = _ADVANTAGE_FLOOR * min(self._reward_size, self._widest_advantages)
        return np.asarray((advantages - advantages.mean()) / (max(deviation, floor) + 1e-8))

    def _anchor_log_prob(self, anchor: SlowCopy, rollout: Rollout) -> Tensor:
        """The anchor is a slow copy of the policy. Holding the policy near it damps the cycles of self-play.

        An entropy bonus damps them too, but it also shifts the equilibrium. This penalty vanishes there,
        since the copy catches up (as in Perolat et al. 2021, and Sokota et al. 2023).
        """
        anchor.follow(min(1.0, abs(self._progress - self._anchor_progress) / _ANCHOR_LAG))
        self._anchor_progress = self._progress
        chunks = (self.policy.states(rollout.states[own]) for own in self._chunks(rollout.states))
        distribution = self._head.distribution(
            torch.cat([*map(anchor.network, chunks)]), self._tensor(rollout.mask)
        )
        return distribution.log_prob(self._tensor(rollout.choices))

    def _minibatches(self, rollout: Rollout) -> Iterator[tuple[Array, Sequences | None]]:
        """Rows of even number, in a new order for each epoch. A recurrent network gets whole sequences."""
        count, sequences = self._minibatch_count, rollout.sequences(self.unroll) if self.recurrent else []
        for _ in range(self.epochs):
            order = self.rng.permutation(len(sequences) or len(rollout.seats))
            for chosen in np.array_split(order, min(count, len(order))):
                if not sequences:
                    yield chosen, None
                    continue
                own = [sequences[index] for index in chosen]
                rows = np.concatenate(own)
                yield rows, Sequences(np.arange(len(rows)), np.isin(rows, [first for first, *_ in own]))

    @torch.no_grad()
    def _measure_change(self, batch: Batch) -> float:
        """The KL divergence by which the update has moved the policy."""
        distribution = self.policy.distribution(batch.states, batch.mask)
        log_ratio = distribution.log_prob(batch.actions) - batch.old_log_prob
        kl, is_clipped = (log_ratio.expm1() - log_ratio).mean(), log_ratio.expm1().abs() > self._clip
        self.log_figures(
            entropy=distribution.entropy().mean(), kl=kl, clipped_share=is_clipped.float().mean()
        )
        return float(kl)

    def _limit_step_size(self, kl: float) -> None:
        """The narrower a policy, the further one step moves it."""
        if self.max_kl and (self._actor_share if self._has_imitated else self._head.continuous_size):
            # A divergence grows with the square of the step. A fixed limit would undo the cooldown.
            limit = self.max_kl * (max(self._rate_share, 1e-3) ** 2 if self._has_imitated else 1.0)
            self._slowing = min(1.0, self._slowing * float(np.clip(limit / (kl + 1e-9), 0.1, 2)) ** 0.25)

    @torch.no_grad()
    def _narrow_exploring(self) -> None:
        """After imitating. A test plays the mean, and the mean that is best under noise is too cautious."""
        for module in self.policy.network.modules():
            if isinstance(module, WithLogStd) and self._imitation and self._actor_share:
                spread = self._imitation.spread * anneal(1.0, _LAST_SPREAD, self._run_progress)
                module.log_spread.copy_(self._tensor(np.log(spread)))

    def _update_scaling(self, rollout: Rollout) -> None:
        if self.normalise:
            if not self._has_imitated:
                self.policy.update_scaling(rollout.states, self._rate_share)
            if self._critic_normaliser is not self.policy.normaliser:
                self._critic_normaliser.update_from(
                    *_with_context(rollout.states, rollout.context), self._rate_share
                )

    def _critic_states(self, states: Array, context: Array) -> States:
        return self._critic_normaliser.read(*_with_context(states, context))

    def _chunks(self, rows: Array) -> list[slice]:
        """As floats, pictures are too large to take all at once."""
        size = self.batch if self._encoder.states.whole_parts else len(rows)
        return [slice(start, start + size) for start in range(0, len(rows), size)]

    def _leave_teacher(self, imitation: Imitation, is_last: bool) -> None:
        imitation.soften(self.rng, self.detours, self.precondition)
        self._pieces, self._steps_gathered = [], 0  # another policy chose these
        self._slowing = _FIRST_ACTOR_SHARE
        if is_last:
            imitation.forget()

    # Schedules

    @property
    def _rate(self) -> float:
        return self._first_rate * self._rate_share * (1.0 if self._has_imitated else self._slowing)

    @property
    def _actor_share(self) -> float:
        """A policy that has imitated is so narrow that its rate would be of no use to a critic."""
        return super()._actor_share * (self._slowing if self._has_imitated else 1.0)

    @property
    def _clip(self) -> float:
        return anneal(self.clip, 0.0, self._progress) if self.clip_falls else self.clip

    @property
    def _run_progress(self) -> float:
        progress = super()._run_progress
        return max(0.0, 1 - (1 - progress) / self.cooldown) if self.cooldown else progress

    @property
    def _entropy_weight(self) -> float:
        """It is gone half way through a cooldown, while the rate can still sharpen the policy."""
        return anneal(self._first_entropy_weight, 0.0, self._run_progress if self.cooldown else 0.0, 0.5)

    # Gathering a rollout

    def _store(self, transitions: Transitions) -> None:
        # The gradient is right only for what was sampled. A bound or rule that changed it is the game's.
        t, seats = transitions, transitions.seats
        choice = (
            self._head.mask(t.legal),
            self._last_outputs.take(seats, 0),
            self._last_choices.take(seats, 0),
        )
        outcome = t.rewards, t.next_states, t.terminated, t.truncated, np.full(len(t), t.durations)
        contexts = self._last_context.take(seats, 0), self._context(seats)
        # An update waits for all of a world's games, unless the budget would then have too few updates.
        if self.slot_count < self.games_per_world:
            are_last = (t.terminated | t.truncated) & ((t.games + 1) % self.games_per_world == 0)
            worlds = (t.games.max() + 1) / self.games_per_world
            self._is_world_open = not are_last.any() and worlds > _FEWEST_UPDATES * super()._run_progress
        self._gather(Rollout(seats, t.steps, t.states, *choice, *outcome, *contexts, self._worlds(t)))

    def _context(self, seats: Array) -> Array:
        """What only the critic sees beside these agents' states."""
        return np.empty((len(seats), 0), np.float32)

    def _gather(self, piece: Rollout) -> None:
        self._pieces.append(piece)
        self._steps_gathered += len(piece.seats)

    def _train(self) -> None:
        if self._steps_gathered >= self._rollout * (_MOST_STRETCH if self._is_world_open else 1):
            self._go_on_updating()
            self._learning_from = Rollout.join(self._pieces)
            self._minibatch_count = max(1, round(self._steps_gathered / self.batch))
            self._pieces, self._steps_gathered = [], 0
            self._begin_update(self.epochs * self._minibatch_count)
        self._go_on_updating(self._steps_gathered / self._rollout if self.overlap else 1.0)

    # Building and saving

    def prepare(self) -> None:
        super().prepare()
        self._rollout = self.rollout or _USUAL_ROLLOUT
        self._first_rate = self.rate or (_CONTINUOUS_RATE if self._head.continuous_size else _DISCRETE_RATE)
        # A Gaussian's entropy has no maximum, so a bonus for it would only add noise.
        usual = 0.0 if self._head.continuous_size else _USUAL_ENTROPY_WEIGHT
        self._first_entropy_weight = usual if self.entropy_weight is None else self.entropy_weight
        self._last_outputs = np.zeros((self.seat_count, self._head.output_size), np.float32)
        self._last_choices = self._head.blank_choices(self.seat_count)
        self._last_context: Array = np.zeros((self.seat_count, 0), np.float32)

    def settled(self) -> Mapping[str, str | float]:
        own = {
            "rate": self._first_rate,
            "rollout": self._rollout,
            "entropy_weight": self._first_entropy_weight,
        }
        return {**super().settled(), **own}

    def _make_head(self) -> ActionHead:
        if isinstance(self.actions, Box):
            return GaussianHead(self.actions)
        if isinstance(self.actions, Parts):
            return PartsHead(self.actions, self.deterministic)
        return DiscreteHead(len(self.actions or ()) or self.vocabulary, self.deterministic)

    def _make_policy_network(self, inputs: int) -> nn.Module:
        network, size = super()._make_policy_network(inputs), self._head.continuous_size
        return WithLogStd(network, size, self.spread) if size else network

    def _make_learning_modules(self) -> dict[str, nn.Module]:
        """A recurrent actor's memory is more numbers to the critic, which needs none of its own."""
        encoder = self._encoder
        extra = self._last_context.shape[1] + encoder.memory_size
        self.critic = self._assemble(self.make_critic, 1, extra)
        self._return_normaliser = Normaliser(1, torch.inf)  # so that the size of rewards does not matter
        self._critic_normaliser = self.policy.normaliser
        modules = {"critic": self.critic, "returns": self._return_normaliser}
        if extra:
            self._critic_normaliser = self._make_normaliser(extra + encoder.size, encoder.states.whole_parts)
            modules["critic_states"] = self._critic_normaliser
        return modules

    def _start_experience(self, checkpoint: dict[str, Any]) -> None:
        step_bytes = self._encoder.step_bytes + 8 * self._last_context.shape[1]
        self._rollout = buffer_length("rollout", self.rollout, _USUAL_ROLLOUT, step_bytes)
        self._pieces = [Rollout(*unpack(piece)) for piece in checkpoint.get("pieces", ())]
        self._steps_gathered = sum(len(piece.seats) for piece in self._pieces)
        self._slowing = checkpoint.get("slowing", _FIRST_ACTOR_SHARE if self._has_imitated else 1.0)
        self._widest_advantages = checkpoint.get("widest_advantages", 0.0)
        self._anchor = SlowCopy(self.policy.network) if self.kl_weight else None
        self._anchor_progress = self.progress
        if self._anchor is not None and (saved := checkpoint.get("anchor")):
            self._anchor.set_checkpoint(saved["weights"])
            self._anchor_progress = saved["progress"]

    def _get_experience(self) -> dict[str, Any]:
        """An update that has begun is made again."""
        unlearned = [self._learning_from, *self._pieces] if self._updating else self._pieces
        anchor = self._anchor and {
            "weights": self._anchor.get_checkpoint(),
            "progress": self._anchor_progress,
        }
        pieces = [pack(list(Rollout.join(unlearned)))] if unlearned else []
        return {
            "pieces": pieces,
            "anchor": anchor,
            "slowing": self._slowing,
            "widest_advantages": self._widest_advantages,
        }


def _with_context(rows: Array, context: Array) -> tuple[Array, Array | None]:
    numbers, wholes = split_rows(rows)
    return np.hstack([context, numbers]) if context.size else numbers, wholes
