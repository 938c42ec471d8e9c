"""The head for actions of several parts, which are chosen independently given the state."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from multiagentrl.agents.deep.heads import ActionHead, DiscreteHead, GaussianHead
from multiagentrl.common import seeds
from multiagentrl.common.terms import Array, Box, Parts


class PartsHead(ActionHead):
    """The outputs are a logit for each of `Parts.flags`, and then a `GaussianHead`'s for all the Boxes.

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
        low, high = (
            np.hstack([[], *(getattr(box, end).ravel() for box in boxes)]) for end in ("low", "high")
        )
        self.gaussian, self.box_columns = GaussianHead(Box(low, high)), np.array(box_columns, np.int64)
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
