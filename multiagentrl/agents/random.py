"""The baseline: any legal action, each as likely as the next."""

import numpy as np

from multiagentrl.agents.batch import BatchAgent, Decisions
from multiagentrl.agents.choosing import draw
from multiagentrl.common import seeds
from multiagentrl.common.terms import Array, Box


class RandomAgent(BatchAgent):
    """Picks uniformly among the legal actions."""

    learns = False

    def act(self, decisions: Decisions, explore: bool) -> Array:
        box = self.actions
        if not isinstance(box, Box):
            return draw(decisions.legal, decisions.random())
        row_keys = seeds.scramble(decisions.keys, decisions.steps)
        bits = seeds.scramble(row_keys[:, None], np.arange(box.low.size))
        uniform = seeds.to_unit(bits).reshape(-1, *box.low.shape)
        # A side without a bound is cut off two units from the other, or one from zero.
        low = np.where(np.isfinite(box.low), box.low, np.where(np.isfinite(box.high), box.high - 2, -1.0))
        high = np.where(np.isfinite(box.high), box.high, low + 2)
        return np.asarray(low + uniform * (high - low))
