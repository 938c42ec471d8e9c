"""Follows a team's rows of games.csv, to see whether its agents play against each other."""

from collections import Counter, defaultdict

import numpy as np

from multiagentrl.common import self_play
from multiagentrl.common.statistics import Mean
from multiagentrl.common.terms import Outcome, Phase
from multiagentrl.report.table_reader import Chunk


class SelfPlayDetector:
    def __init__(self) -> None:
        self._seats: set[str] = set()
        self._returns: dict[str, Mean] = defaultdict(Mean)  # by phase, like the next
        self._opposed_games: Counter[str] = Counter()

    def add(self, chunk: Chunk) -> None:
        """`chunk` holds one team's rows from one phase."""
        if not self.has_few_seats:
            return
        codes = np.flatnonzero(np.bincount(chunk.rows["agent_id"]))
        self._seats.update(chunk.labels["agent_id"][code] for code in codes)
        games = np.unique(chunk.rows["game"], return_inverse=True)[1]
        returns = np.nan_to_num(chunk.rows["return"])
        won, lost = (chunk.matches("outcome", outcome) for outcome in (Outcome.WON, Outcome.LOST))
        phase = chunk.labels["phase"][chunk.rows["phase"][0]]
        self._returns[phase].add(np.bincount(games, returns), np.bincount(games))
        self._opposed_games[phase] += self_play.count_opposed(games, returns, won, lost)

    @property
    def _deciding(self) -> tuple[Mean, int]:
        """The test decides, since a league's opponents have no rows in the learn phase."""
        phase = Phase.TEST if Phase.TEST in self._returns else Phase.LEARN
        return self._returns[phase], self._opposed_games[phase]

    @property
    def has_few_seats(self) -> bool:
        return len(self._seats) <= self_play.MAX_SEATS

    @property
    def returns_cancel(self) -> bool:
        return self_play.returns_cancel(*self._deciding)

    @property
    def is_self_play(self) -> bool:
        return len(self._seats) > 1 and self.has_few_seats and self_play.plays_itself(*self._deciding)
