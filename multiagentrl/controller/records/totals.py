"""What summary.json says of a phase, kept in constant memory."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from multiagentrl.common.self_play import MAX_SEATS, count_opposed, plays_itself
from multiagentrl.common.statistics import Mean
from multiagentrl.common.terms import Array, Outcome
from multiagentrl.controller.records.block_rows import BlockRows, in_order


@dataclass
class Scores:
    """Of a team, or of one agent."""

    returns: Mean = field(default_factory=Mean)
    wins: int = 0
    illegal: int = 0
    was_paid: bool = False
    losses: int = 0
    opposed_games: int = 0  # in which its agents' returns cancelled, or one won and another lost

    def add(self, rows: Array) -> None:
        """`rows` are in the order of their games."""
        games = rows["game"] - (rows["game"][0] if len(rows) else 0)
        won, lost = (rows["outcome"] == outcome.code for outcome in (Outcome.WON, Outcome.LOST))
        self.returns.add(np.bincount(games, rows["returns"]), np.bincount(games))
        self.wins, self.losses = self.wins + int(won.sum()), self.losses + int(lost.sum())
        self.illegal += int(rows["illegal"].sum())
        self.opposed_games += count_opposed(games, rows["returns"], won, lost)

    def summary(self) -> dict[str, Any]:
        return {
            "mean": self.returns.value if self.was_paid else None,
            "ci95": self.returns.ci95 if self.was_paid else None,
            "win_rate": self.wins / self.returns.count if self.returns.count else None,
            "illegal": self.illegal,
        }


@dataclass
class PhaseTotals:
    games: int = 0
    steps: int = 0
    seconds: float = 0.0
    teams: dict[str, Scores] = field(default_factory=dict)
    seats: dict[str, dict[str, Scores]] = field(default_factory=dict)  # by team and agent

    def add_games(self, block: BlockRows, rows: Array, games: int) -> None:
        self.games, self.steps = self.games + games, self.steps + int(rows["steps"].sum())
        by_team = block.by_team(in_order(block.own(rows)))
        for team, agents in block.seats.items():
            self.teams.setdefault(team, Scores()).add(own := by_team[team])
            for number, name in agents.items() if 1 < len(agents) <= MAX_SEATS else ():
                seats = self.seats.setdefault(team, {})
                seats.setdefault(name, Scores(was_paid=True)).add(own[own["agent"] == number])

    def take_games(self, block: BlockRows, paid: Collection[str]) -> None:
        """Count the block's games and empty it, for games that get no rows in the run folder."""
        block.gather()
        self.mark_paid(block.seats, paid)
        self.add_games(block, block.scores, len(block.games))
        block.clear()

    @property
    def rows(self) -> int:
        return round(sum(scores.returns.count for scores in self.teams.values()))

    @property
    def unpaid(self) -> list[str]:
        return [team for team, scores in self.teams.items() if not scores.was_paid]

    def mark_paid(self, teams: Iterable[str], paid: Collection[str]) -> None:
        for team in teams:
            self.teams.setdefault(team, Scores()).was_paid |= team in paid

    def summary(self) -> dict[str, Any]:
        opposed = [team for team, own in self.teams.items() if plays_itself(own.returns, own.opposed_games)]
        seats = {team: own for team, own in self.seats.items() if team in opposed}
        return {
            "games": self.games,
            "steps": self.steps,
            "seconds": self.seconds,
            "teams": {team: scores.summary() for team, scores in self.teams.items()},
            "seats": {
                team: {name: scores.summary() for name, scores in own.items()} for team, own in seats.items()
            },
            "has_winners": any(scores.wins or scores.losses for scores in self.teams.values()),
        }
