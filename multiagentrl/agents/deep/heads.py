"""Action heads: how a network's outputs become actions, in NumPy, and a distribution for losses, in PyTorch.

A choice is an action in the network's terms: an index, or a row of numbers.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution, Independent, Normal
from torch.nn.functional import smooth_l1_loss, softplus

from multiagentrl.agents.choosing import draw, draw_one, row_maxima
from multiagentrl.common import seeds
from multiagentrl.common.errors import UsageError
from multiagentrl.common.terms import Array, Box, Parts

_WIDEST_RANGE = 1e6  # wider bounds stand for none, and say nothing about the size of a good action
_MASKED_LOGIT = -1e30  # finite, so that a masked action's share of the entropy is 0 and not NaN
_FEW_ACTIONS = 32
_LOG_STD_RANGE = -10.0, 2.0
_ADVISED_LOGIT = 20.0
_WITHIN_BOUNDS = 0.995  # tanh never reaches them


class ActionHead(ABC):
    size: int  # how many actions there are, or how many numbers are in one
    output_size: int
    continuous_size = 0  # how many of the last outputs are log standard deviations

    def blank_choices(self, count: int) -> Array:
        return np.zeros((count, self.size), np.float32)

    def mask(self, legal: Array) -> Array:
        """The controller's flags for legal actions, in the form that the other methods take."""
        return legal

    @abstractmethod
    def explore(self, outputs: Array, mask: Array, rng: np.random.Generator) -> Array:
        """Sample choices to learn from."""

    @abstractmethod
    def play(self, outputs: Array, mask: Array, random: Callable[[], Array]) -> Array:
        """The choices of the finished policy. `random` gives a number in [0, 1) for each row."""

    @abstractmethod
    def probabilities(self, outputs: Array, mask: Array) -> Array:
        """Of each action under `play`."""

    @abstractmethod
    def distribution(self, outputs: Tensor, mask: Tensor) -> Distribution:
        """Of the choices under `explore`."""

    def to_actions(self, choices: Array) -> Array:
        return choices

    def to_vectors(self, choices: Array) -> Array:
        """Rows of `size` numbers, for a history."""
        return choices

    # For imitation

    def to_choices(self, actions: Array) -> Array:
        return actions

    def continuous_part(self, choices: Array) -> Array:
        return self.to_vectors(choices)[:, self.size - self.continuous_size :]

    def to_outputs(self, choices: Array, spread: Array) -> Array:
        """Those under which it makes these choices, and explores by `spread` if they are continuous."""
        vectors = self.to_vectors(choices).astype(np.float32)
        vectors[:, : self.size - self.continuous_size] *= _ADVISED_LOGIT
        return np.hstack([vectors, np.tile(np.log(spread), (len(choices), 1))])

    @abstractmethod
    def imitation_loss(
        self, outputs: Tensor, mask: Tensor, choices: Tensor, spread: Tensor, sharpness: float
    ) -> Tensor:
        """How far the outputs are from making these choices."""

    def detour_share(self, logits: Array, mask: Array) -> float:
        """How often a discrete choice that has an alternative is not the likeliest."""
        return 1.0


class _Categorical(Categorical):
    """The same distribution in a third of the operations, which cost more than a small network does."""

    def __init__(self, logits: Tensor) -> None:
        self._param = self.logits = logits.log_softmax(-1)
        self._num_events = logits.shape[-1]
        Distribution.__init__(self, logits.shape[:-1], validate_args=False)

    def log_prob(self, value: Tensor) -> Tensor:
        if value.shape != self.batch_shape:
            return super().log_prob(value)  # type: ignore[no-any-return,no-untyped-call]
        return self.logits.gather(-1, value.long().unsqueeze(-1)).squeeze(-1)


class DiscreteHead(ActionHead):
    """The outputs are logits or action values. A deterministic head plays the highest."""

    def __init__(self, size: int, deterministic: bool) -> None:
        self.size = self.output_size = size
        self.deterministic = deterministic

    def blank_choices(self, count: int) -> Array:
        return np.zeros(count, np.int64)

    def mask(self, legal: Array) -> Array:
        """Actions that were not declared appear one by one, so some outputs may have no flag yet."""
        spare = self.size - legal.shape[1]
        if spare < 0:
            raise UsageError(
                f"the team has more than vocabulary={self.size} different actions: "
                "raise it, or declare the actions"
            )
        return np.hstack([legal, np.zeros((len(legal), spare), bool)]) if spare else legal

    def explore(self, outputs: Array, mask: Array, rng: np.random.Generator) -> Array:
        return masked_argmax(outputs + rng.gumbel(size=outputs.shape), mask)  # the Gumbel-max trick

    def play(self, outputs: Array, mask: Array, random: Callable[[], Array]) -> Array:
        if len(outputs) == 1 and self.size <= _FEW_ACTIONS:  # several times quicker without arrays
            [logits], [flags] = outputs.tolist(), mask.tolist()
            if not all(flags):
                logits = [own if is_legal else -math.inf for own, is_legal in zip(logits, flags, strict=True)]
            highest = max(logits)
            if self.deterministic:
                return np.array([logits.index(highest)])
            return draw_one([math.exp(own - highest) for own in logits], random())
        if self.deterministic:
            return masked_argmax(outputs, mask)
        return draw(_softmax_numerators(outputs, mask), random())

    def probabilities(self, outputs: Array, mask: Array) -> Array:
        if self.deterministic:
            return self.to_vectors(masked_argmax(outputs, mask)).astype(outputs.dtype)
        weights = _softmax_numerators(outputs, mask)
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    def distribution(self, outputs: Tensor, mask: Tensor) -> Distribution:
        return _Categorical(outputs.where(mask, _MASKED_LOGIT))

    def to_vectors(self, choices: Array) -> Array:
        return np.asarray(choices[:, None] == np.arange(self.size))

    def continuous_part(self, choices: Array) -> Array:
        return np.empty((len(choices), 0))

    def imitation_loss(
        self, outputs: Tensor, mask: Tensor, choices: Tensor, spread: Tensor, sharpness: float
    ) -> Tensor:
        return -self.distribution(sharpness * outputs, mask).log_prob(choices).mean()

    def detour_share(self, logits: Array, mask: Array) -> float:
        shares = 1 - 1 / _softmax_numerators(logits, mask).sum(axis=1)
        return float(shares.sum() / max(1, np.count_nonzero(mask.sum(axis=1) > 1)))


def masked_argmax(scores: Array, mask: Array) -> Array:
    return np.asarray(np.where(mask, scores, -math.inf).argmax(axis=-1))


def _softmax_numerators(logits: Array, mask: Array) -> Array:
    logits = np.where(mask, logits, -math.inf)
    return np.asarray(np.exp(logits - row_maxima(logits)))


class GaussianHead(ActionHead):
    """The outputs are means and then log standard deviations, in units where the bounds are -1 and 1."""

    def __init__(self, box: Box) -> None:
        self.size, self.output_size, self.box = box.low.size, 2 * box.low.size, box
        self.continuous_size = self.size
        is_bounded = (box.low > -_WIDEST_RANGE) & (box.high < _WIDEST_RANGE)
        self.is_bounded = bool(is_bounded.all())
        low, high = np.where(is_bounded, box.low, -1), np.where(is_bounded, box.high, 1)
        self.middle, self.half_range = (low + high) / 2, (high - low) / 2

    def explore(self, outputs: Array, mask: Array, rng: np.random.Generator) -> Array:
        mean, log_std = outputs[:, : self.size], outputs[:, self.size :]
        return np.asarray(mean + np.exp(log_std) * rng.standard_normal(mean.shape, "f"))

    def play(self, outputs: Array, mask: Array, random: Callable[[], Array]) -> Array:
        return outputs[:, : self.size]

    def probabilities(self, outputs: Array, mask: Array) -> Array:
        raise UsageError("continuous actions have no probabilities: the policy plays their mean")

    def distribution(self, outputs: Tensor, mask: Tensor) -> Distribution:
        mean, log_std = outputs.chunk(2, dim=1)
        return Independent(Normal(mean, log_std.exp(), validate_args=False), 1, validate_args=False)

    def to_actions(self, choices: Array) -> Array:
        unbounded = self.middle + self.half_range * choices.reshape(len(choices), *self.middle.shape)
        return np.asarray(np.minimum(np.maximum(unbounded, self.box.low), self.box.high))

    def to_choices(self, actions: Array) -> Array:
        choices = (actions - self.middle) / np.where(self.half_range, self.half_range, 1)
        return np.asarray(choices.reshape(len(actions), -1), np.float32)

    def imitation_loss(
        self, outputs: Tensor, mask: Tensor, choices: Tensor, spread: Tensor, sharpness: float
    ) -> Tensor:
        """Far errors count only linearly, since a rule may jump."""
        means, log_std = outputs.chunk(2, dim=1)
        errors = smooth_l1_loss(self._played(means) / spread, choices / spread)
        return errors + smooth_l1_loss(log_std, spread.log().expand_as(log_std))

    def _played(self, means: Tensor) -> Tensor:
        return means


class SquashedHead(GaussianHead):
    """A Gaussian whose samples pass through tanh, so that choices lie within the bounds."""

    def explore(self, outputs: Array, mask: Array, rng: np.random.Generator) -> Array:
        mean, log_std = outputs[:, : self.size], outputs[:, self.size :].clip(*_LOG_STD_RANGE)
        return np.asarray(np.tanh(mean + np.exp(log_std) * rng.standard_normal(mean.shape, "f")))

    def play(self, outputs: Array, mask: Array, random: Callable[[], Array]) -> Array:
        return np.asarray(np.tanh(outputs[:, : self.size]))

    def sample(self, outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Choices and their log probabilities, with gradients. `noise` is standard normal."""
        mean, log_std = outputs.chunk(2, dim=1)
        log_std = log_std.clamp(*_LOG_STD_RANGE)
        unbounded = torch.addcmul(mean, log_std.exp(), noise)
        log_slope = 2 * (math.log(2) - unbounded - softplus(-2 * unbounded))  # of tanh
        log_density = -0.5 * (noise.square() + math.log(2 * math.pi)) - log_std
        return unbounded.tanh(), (log_density - log_slope).sum(1)

    def distribution(self, outputs: Tensor, mask: Tensor) -> Distribution:
        raise UsageError("a loss for sac takes its actions from `sample`")

    def to_outputs(self, choices: Array, spread: Array) -> Array:
        return super().to_outputs(np.arctanh(choices.clip(-_WITHIN_BOUNDS, _WITHIN_BOUNDS)), spread)

    def _played(self, means: Tensor) -> Tensor:
        return means.tanh() / _WITHIN_BOUNDS


class PartsHead(ActionHead):
    """For actions of several parts, which are chosen independently given the state.

    The outputs are a logit for each of `Parts.flags`, and then a `GaussianHead`'s for all the Boxes.
    A choice has the columns of `Parts.columns`.
    """

    def __init__(self, space: Parts, deterministic: bool) -> None:
        by_size: dict[int, dict[int, Array]] = {}
        boxes, box_columns = [], list[int]()
        for part, columns, flags in zip(space.parts, space.columns, space.flags, strict=True):
            if isinstance(part, Box):
                boxes.append(part)
                box_columns += range(columns.start, columns.stop)
            else:
                by_size.setdefault(len(part), {})[columns.start] = np.arange(flags.start, flags.stop)
        # Discrete parts of one size go together: their head, their columns and a table of their flags.
        self.discrete = [
            (DiscreteHead(size, deterministic), np.array(list(parts)), np.array(list(parts.values())))
            for size, parts in by_size.items()
        ]
        self.gaussian, self.box_columns = GaussianHead(join_boxes(boxes)), np.array(box_columns, np.int64)
        self.flag_count, self._column_count = space.flags[-1].stop, space.size
        self.continuous_size = self.gaussian.size
        self.size = self.flag_count + self.continuous_size
        self.output_size = self.size + self.continuous_size

    def blank_choices(self, count: int) -> Array:
        return np.zeros((count, self._column_count), np.float32)

    def _by_part(self, outputs: Array, mask: Array) -> Iterator[tuple[DiscreteHead, Array, Array, Array]]:
        """A head, its columns, and its logits and masks with a row for each part of each row."""
        for head, columns, flags in self.discrete:
            yield (
                head,
                columns,
                outputs[:, flags].reshape(-1, head.size),
                mask[:, flags].reshape(-1, head.size),
            )

    def explore(self, outputs: Array, mask: Array, rng: np.random.Generator) -> Array:
        choices = self.blank_choices(len(outputs))
        for head, columns, logits, own_mask in self._by_part(outputs, mask):
            choices[:, columns] = head.explore(logits, own_mask, rng).reshape(len(outputs), -1)
        choices[:, self.box_columns] = self.gaussian.explore(outputs[:, self.flag_count :], mask, rng)
        return choices

    def play(self, outputs: Array, mask: Array, random: Callable[[], Array]) -> Array:
        choices = self.blank_choices(len(outputs))
        for head, columns, logits, own_mask in self._by_part(outputs, mask):

            def for_each_part(columns: Array = columns) -> Array:
                keys = (random() * 2.0**53).astype(np.uint64)
                return seeds.to_unit(seeds.scramble(keys[:, None], columns)).ravel()

            choices[:, columns] = head.play(logits, own_mask, for_each_part).reshape(len(outputs), -1)
        choices[:, self.box_columns] = outputs[:, self.flag_count : self.size]
        return choices

    def probabilities(self, outputs: Array, mask: Array) -> Array:
        """Of each value of each discrete part, in the order of the flags."""
        shares = np.zeros((len(outputs), self.flag_count), outputs.dtype)
        for (head, _, logits, own_mask), (*_, flags) in zip(
            self._by_part(outputs, mask), self.discrete, strict=True
        ):
            shares[:, flags] = head.probabilities(logits, own_mask).reshape(-1, *flags.shape)
        return shares

    def distribution(self, outputs: Tensor, mask: Tensor) -> Distribution:
        parts = [
            (columns, head.distribution(outputs[:, flags], mask[:, flags]))
            for head, columns, flags in self.discrete
        ]
        if self.continuous_size:
            parts.append((self.box_columns, self.gaussian.distribution(outputs[:, self.flag_count :], mask)))
        return _Product(parts)

    def to_actions(self, choices: Array) -> Array:
        actions = choices.astype(float)
        actions[:, self.box_columns] = self.gaussian.to_actions(choices[:, self.box_columns])
        return actions

    def to_vectors(self, choices: Array) -> Array:
        vectors = np.zeros((len(choices), self.size), np.float32)
        for head, columns, flags in self.discrete:
            vectors[:, flags] = choices[:, columns, None] == np.arange(head.size)
        vectors[:, self.flag_count :] = choices[:, self.box_columns]
        return vectors

    def to_choices(self, actions: Array) -> Array:
        choices = actions.astype(np.float32)
        if self.continuous_size:
            choices[:, self.box_columns] = self.gaussian.to_choices(actions[:, self.box_columns])
        return choices

    def imitation_loss(
        self, outputs: Tensor, mask: Tensor, choices: Tensor, spread: Tensor, sharpness: float
    ) -> Tensor:
        parts: list[tuple[ActionHead, Array, Tensor, Tensor]] = [
            (head, columns, outputs[:, flags], mask[:, flags]) for head, columns, flags in self.discrete
        ]
        if self.continuous_size:
            parts.append((self.gaussian, self.box_columns, outputs[:, self.flag_count :], mask))
        losses = [
            head.imitation_loss(own, flags, choices[:, at], spread, sharpness)
            for head, at, own, flags in parts
        ]
        return torch.stack(losses).sum()

    def detour_share(self, logits: Array, mask: Array) -> float:
        return max(head.detour_share(own, flags) for head, _, own, flags in self._by_part(logits, mask))


def join_boxes(boxes: list[Box]) -> Box:
    return Box(*(np.hstack([[], *(getattr(box, end).ravel() for box in boxes)]) for end in ("low", "high")))


class _Product(Distribution):
    """Of independent distributions, each over some columns."""

    def __init__(self, parts: list[tuple[Array, Distribution]]) -> None:
        super().__init__(validate_args=False)
        self._parts = parts

    def log_prob(self, value: Tensor) -> Tensor:
        return _total([part.log_prob(value[:, columns]) for columns, part in self._parts])

    def entropy(self) -> Tensor:
        return _total([part.entropy() for _, part in self._parts])


def _total(terms: list[Tensor]) -> Tensor:
    return torch.column_stack(terms).sum(1)
