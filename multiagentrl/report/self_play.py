"""Tells from a team's rows of games.csv whether its agents play against each other."""

import numpy as np

from multiagentrl.common.terms import Array, Outcome, Phase
from multiagentrl.report.table_reader import Chunk

MAX_SEATS = 12  # a larger team is shown only as a whole


class SelfPlayDetector:
    """A team plays itself if one of its agents wins a game that another loses, or if its returns cancel."""

    def __init__(self) -> None:
        self._seats: set[str] = set()
        self._has_split_game = False
        self._sums: dict[str, Array] = {}  # of the returns and of their sizes, by phase

    def add(self, chunk: Chunk) -> None:
        """`chunk` holds one team's rows from one phase."""
        if not self.has_few_seats:
            return
        games, returns = chunk.rows["game"], np.nan_to_num(chunk.rows["return"])
        codes = np.flatnonzero(np.bincount(chunk.rows["agent_id"]))
        self._seats.update(chunk.labels["agent_id"][code] for code in codes)
        phase = chunk.labels["phase"][chunk.rows["phase"][0]]
        self._sums[phase] = self._sums.get(phase, 0) + np.array([returns.sum(), abs(returns).sum()])
        if len(codes) > 1 and not self._has_split_game:
            won, lost = (games[chunk.matches("outcome", outcome)] for outcome in (Outcome.WON, Outcome.LOST))
            self._has_split_game = bool(np.isin(won, lost).any())

    @property
    def has_few_seats(self) -> bool:
        return len(self._seats) <= MAX_SEATS

    @property
    def returns_cancel(self) -> bool:
        """The test decides, since a league's opponents have no rows in the learn phase."""
        total, size = self._sums.get(Phase.TEST, self._sums.get(Phase.LEARN, (0, 0)))
        return bool(abs(total) < 1e-6 * size)

    @property
    def is_self_play(self) -> bool:
        return 1 < len(self._seats) <= MAX_SEATS and (self._has_split_game or self.returns_cancel)
