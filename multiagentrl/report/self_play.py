"""Tells from a team's rows of games.csv whether its agents play against each other."""

import numpy as np

from multiagentrl.common.terms import Outcome
from multiagentrl.report.table_reader import Chunk

MAX_SEATS = 12  # a larger team is shown only as a whole


class SelfPlayDetector:
    """A team plays itself if one of its agents wins a game that another loses, or if its returns cancel."""

    def __init__(self) -> None:
        self._seats: set[str] = set()
        self._has_split_game = False
        self._sum = self._absolute_sum = 0.0

    def add(self, chunk: Chunk) -> None:
        """`chunk` holds one team's rows from one phase."""
        if not self.has_few_seats:
            return
        games, returns = chunk.rows["game"], np.nan_to_num(chunk.rows["return"])
        codes = np.flatnonzero(np.bincount(chunk.rows["agent_id"]))
        self._seats.update(chunk.labels["agent_id"][code] for code in codes)
        self._sum += float(returns.sum())
        self._absolute_sum += float(abs(returns).sum())
        if len(codes) > 1 and not self._has_split_game:
            won, lost = (games[chunk.matches("outcome", outcome)] for outcome in (Outcome.WON, Outcome.LOST))
            self._has_split_game = bool(np.isin(won, lost).any())

    @property
    def has_few_seats(self) -> bool:
        return len(self._seats) <= MAX_SEATS

    @property
    def returns_cancel(self) -> bool:
        return abs(self._sum) < 1e-6 * self._absolute_sum

    @property
    def is_self_play(self) -> bool:
        return 1 < len(self._seats) <= MAX_SEATS and (self._has_split_game or self.returns_cancel)
