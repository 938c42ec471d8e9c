"""The baseline: any legal action, each as likely as the next."""

import numpy as np

from multiagentrl.agents.batch import BatchAgent, Decisions
from multiagentrl.agents.choosing import draw
from multiagentrl.common import seeds
from multiagentrl.common.terms import Array, Box, Parts


class RandomAgent(BatchAgent):
    """Picks uniformly among the legal actions."""

    learns = False
    takes_parts = True

    def act(self, decisions: Decisions, explore: bool) -> Array:
        space = self.actions
        if not isinstance(space, Box | Parts):
            return draw(decisions.legal, decisions.random())
        row_keys = seeds.scramble(decisions.keys, decisions.steps)
        size = space.low.size if isinstance(space, Box) else space.size
        rows = seeds.to_unit(seeds.scramble(row_keys[:, None], np.arange(size)))
        if isinstance(space, Box):
            return _within(space, rows).reshape(len(rows), *space.low.shape)
        for part, own, flags in zip(space.parts, space.columns, space.flags, strict=True):
            if isinstance(part, Box):
                rows[:, own] = _within(part, rows[:, own])
            else:
                rows[:, own.start] = draw(decisions.legal[:, flags], rows[:, own.start])
        return rows


def _within(box: Box, uniform: Array) -> Array:
    """A side without a bound is cut off two units from the other, or one from zero."""
    low = np.where(np.isfinite(box.low), box.low, np.where(np.isfinite(box.high), box.high - 2, -1.0))
    high = np.where(np.isfinite(box.high), box.high, low + 2)
    return np.asarray(low.ravel() + uniform * (high - low).ravel())
