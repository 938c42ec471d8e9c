"""Decides whom the learners meet in each block: each other, or frozen opponents from a pool."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from multiagentrl.common import seeds
from multiagentrl.common.errors import require
from multiagentrl.common.terms import Array, Outcome
from multiagentrl.controller.plan import Plan, TeamPlan
from multiagentrl.controller.records.block_rows import BlockRows
from multiagentrl.controller.stand_in import Lineup
from multiagentrl.messages.codec import decode, encode
from multiagentrl.storage.policies import SavedPolicy
from multiagentrl.storage.tables import as_text

LEAGUE_BLOCKS = 200  # that a learn phase should have at least, since a block has one lineup
POOL_SIZE = 20  # snapshots of each team
_SNAPSHOTS = 40  # of each team, over the learn phase
# In the other blocks the learners meet each other. More of the pool pulls a mixed strategy off balance.
_POOL_EVERY = 5  # blocks
_LEAST_WEIGHT = 0.02  # so that a beaten opponent is still met now and then
_GAMES_REMEMBERED = 50  # a block of this many games moves an estimate half way
_MOST_RATING_CHANGE = 200.0  # after one block


class Opponent(msgspec.Struct):
    team: str
    source: int | bytes  # a place among the plan's opponents, or an encoded snapshot
    rating: float = 0.0
    score: float = 0.5  # the learners' recent share of the points against it

    @property
    def weight(self) -> float:
        return (1 - self.score) ** 2 + _LEAST_WEIGHT


class Standings(msgspec.Struct):
    """They change only between blocks, so a resumed block gets the lineup that it had."""

    pool: list[Opponent]
    ratings: dict[str, float]  # Elo's, of the learning teams
    snapshots_taken: int = 0
    blocks: int = 0


class League:
    def __init__(self, plan: Plan, snapshot: Callable[[str], SavedPolicy]) -> None:
        self._plan, self._snapshot = plan, snapshot
        learners = [team for team in plan.teams.values() if team.learns]
        require(learners, "a league needs a team that learns")
        for team in learners:
            require(not team.is_unsaved, f"{team.label} has no get_policy, so a league cannot take snapshots")
        self._plays_itself = len(plan.teams) == 1
        pooled = {team.name for team in (*learners, *plan.opponents)}
        require(
            len(learners[0].choices) > 1 if self._plays_itself else pooled != {learners[0].name},
            f"in a league, {learners[0].name} needs someone to play against: "
            "let another team learn too, or add an --opponent for another team",
        )
        # A newborn has no side of its own, so in a team that plays itself it is the opponent's.
        vacancies = plan.vacancies
        self._declared_ids = [own for own in learners[0].choices if own not in vacancies]
        require(
            self._declared_ids or not self._plays_itself,
            "a league needs sides, but all agents are born into one team: use two teams",
        )
        pool = [Opponent(team.name, place) for place, team in enumerate(plan.opponents)]
        self.standings = Standings(pool, {team.name: 0.0 for team in learners})
        self._opponents: list[Opponent] = []

    def lineup(self, first_game: int) -> Lineup:
        """The sides take turns. A side is a team, or one agent where there is only one team."""
        rng, teams = seeds.generator(self._plan.settings.seed, "league", first_game), self._plan.teams
        pooled = {one.team for one in self.standings.pool}
        turn, place = divmod(self.standings.blocks, _POOL_EVERY)
        learners = [own for own in self.standings.ratings if self._plays_itself or pooled != {own}]
        self._side, self._opponents = learners[turn % len(learners)], []
        for name in teams if place == 1 else ():
            pool = [one for one in self.standings.pool if one.team == name]
            if pool and (self._plays_itself or name != self._side):
                weights = np.array([one.weight for one in pool])
                self._opponents.append(pool[rng.choice(len(pool), p=weights / weights.sum())])
        kept = self._declared_ids[turn % len(self._declared_ids)] if self._plays_itself else None
        self._lineup = Lineup({one.team: self._team_plan(one) for one in self._opponents}, kept)
        return self._lineup

    def _team_plan(self, opponent: Opponent) -> TeamPlan:
        if isinstance(opponent.source, int):
            return self._plan.opponents[opponent.source]
        policy = SavedPolicy.from_plain(decode(opponent.source))
        return replace(self._plan.teams[opponent.team], policy=policy, learns=False)

    def close_block(self, block: BlockRows, progress: float) -> bool:
        """Count the block's games, and take snapshots if they are due. True if it did take them."""
        self.standings.blocks += 1
        if self._opponents:
            stood_in = np.array([self._lineup.replaces(*agent) for agent in block.agents])
            is_own = np.array([team == self._side for _, team in block.agents]) & ~stood_in
            if len(points := _points(block.scores, is_own, stood_in)):
                self._rate(float(points.mean()), len(points) / (len(points) + _GAMES_REMEMBERED))
        due = int(progress * _SNAPSHOTS)
        if is_due := due > self.standings.snapshots_taken:
            self.standings.snapshots_taken = due
            for team in self.standings.ratings:
                self._add_snapshot(team)
        return is_due

    def _rate(self, score: float, trust: float) -> None:
        ratings = self.standings.ratings
        for opponent in self._opponents:
            opponent.score += trust * (score - opponent.score)
            expected = 1 / (1 + 10 ** ((opponent.rating - ratings[self._side]) / 400))
            change = _MOST_RATING_CHANGE * trust * (score - expected) / len(self._opponents)
            ratings[self._side] += change
            if isinstance(opponent.source, int):  # a snapshot keeps the rating that it was taken with
                opponent.rating -= change

    def _add_snapshot(self, team: str) -> None:
        pool = self.standings.pool
        own = [one for one in pool if one.team == team and isinstance(one.source, bytes)]
        if len(own) >= POOL_SIZE:
            pool.remove(min(own, key=lambda one: one.weight))
        # It is taken to be as hard as the last one, until it has been met.
        score = min(own[-1].score, 0.5) if own else 0.5
        pool.append(Opponent(team, encode(self._snapshot(team).plain()), self.standings.ratings[team], score))

    def get_checkpoint(self) -> Any:
        return msgspec.to_builtins(self.standings, builtin_types=(bytes,))

    def set_checkpoint(self, saved: Any, last_ratings: dict[str, float]) -> None:
        """A finished run has no checkpoint, and goes on from its last ratings with a new pool."""
        if saved is not None:
            self.standings = msgspec.convert(saved, Standings)
        for team in self.standings.ratings if saved is None else ():
            self.standings.ratings[team] = last_ratings.get(as_text(team), 0.0)


def _points(rows: Array, is_own: Array, is_opponent: Array) -> Array:
    """For each game that both sides played: 1, 0.5 or 0. Outcomes decide, or else mean returns."""
    _, games = np.unique(rows["game"], return_inverse=True)
    wins = (rows["outcome"] == Outcome.WON.code) * 1.0 - (rows["outcome"] == Outcome.LOST.code)

    def lead(values: Array) -> Array:
        with np.errstate(invalid="ignore"):
            own, theirs = (
                np.bincount(games, values * side[rows["agent"]]) / np.bincount(games, side[rows["agent"]])
                for side in (is_own, is_opponent)
            )
        return np.asarray(np.sign(own - theirs))

    leads = np.where((by_outcome := lead(wins)) != 0, by_outcome, lead(rows["returns"]))
    return np.asarray((leads[~np.isnan(leads)] + 1) / 2)
