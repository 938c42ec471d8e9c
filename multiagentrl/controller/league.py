"""Decides whom the learners meet in each game: each other, or frozen opponents from a pool. Rates them too.

The learn phase has 40 periods, and each ends with a snapshot of every learner. For the ratings, a learner
in one period and the snapshot that ends it are the same contestant. Period 0 is the learner as it began.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from multiagentrl.common import seeds
from multiagentrl.common.errors import require
from multiagentrl.common.statistics import fit_bradley_terry
from multiagentrl.common.terms import AgentId, Array, Outcome
from multiagentrl.controller.declarations import Group
from multiagentrl.controller.games import Substitute, Substitutions
from multiagentrl.controller.plan import Plan
from multiagentrl.controller.results import BlockRows
from multiagentrl.messages.codec import decode, encode
from multiagentrl.storage.policies import SavedPolicy

PERIODS = 40
POOL_SIZE = 20  # snapshots of each team
_POOL_SHARE = 0.2  # of the games. More of the pool pulls a mixed strategy off balance
_LEAST_WEIGHT = 0.02  # so that a beaten opponent is still met now and then
_GAMES_REMEMBERED = 50  # this many games move an opponent's score half way
_GOLDEN_RATIO = (
    5**0.5 - 1
) / 2  # its multiples spread evenly, and follow no period that a simulator may have
_ELO = 400 / math.log(10)  # points for odds of e to 1
_PERIOD_SPREAD, _START_SPREAD = 100 / _ELO, 1000 / _ELO  # of strength: in one period, and of a newcomer

Contestant = tuple[str, int]  # a team, and a period. The plan's opponents count down from -1


class Opponent(msgspec.Struct):
    contestant: Contestant
    snapshot: bytes = b""  # encoded. The plan's opponents have none
    progress: float = 1.0  # of learning, when it was taken
    score: float = 0.5  # the learners' recent share of the points against it

    @property
    def weight(self) -> float:
        return (1 - self.score) ** 2 + _LEAST_WEIGHT


class Standings(msgspec.Struct):
    """They change only between blocks, so a resumed block gets the opponents that it had."""

    pool: list[Opponent]
    periods_over: int  # of the 40
    first_ratings: dict[str, float]  # of the learning teams, in `first_period`
    first_period: int = 0
    period: int = 1
    results: list[tuple[Contestant, Contestant, float, int]] = []  # the first one's points, and the games


class Rating(msgspec.Struct):
    team: str
    rating: float
    games: int  # that it played in the period
    against: list[tuple[str, float, int]]  # each named opponent that it met: its points, and the games


class League:
    def __init__(self, plan: Plan, snapshot: Callable[[str], SavedPolicy]) -> None:
        self._plan, self._snapshot = plan, snapshot
        self._learners = [name for name, team in plan.teams.items() if team.learns]
        require(self._learners, "a league needs a team that learns")
        for team in map(plan.teams.__getitem__, self._learners):
            require(not team.is_unsaved, f"{team.label} has no get_policy, so a league cannot take snapshots")
        # A side meets the pool. It is a team, or where there is only one team, one of its declared agents.
        self._has_one_team, first = len(plan.teams) == 1, plan.teams[self._learners[0]]
        pooled = {*self._learners, *(team.name for team in plan.opponents)}
        require(
            len(first.choices) > 1 if self._has_one_team else pooled != {first.name},
            f"in a league, {first.name} needs someone to play against: "
            "let another team learn too, or add an --opponent for another team",
        )
        vacancies = plan.vacancies
        agent_ids = [own for own in first.choices if own not in vacancies]
        self._sides: Sequence[AgentId] = agent_ids if self._has_one_team else self._learners
        require(self._sides, "a league needs sides, but all agents are born into one team: use two teams")
        self._opponents: list[Opponent] = []

    def begin(self, saved: Standings | None, games: int, steps: int, ratings: dict[str, float]) -> Standings:
        """A finished run has no standings, and goes on from its last `ratings` with a new pool."""
        over = self._periods_over(games, steps)
        pool = [Opponent((team.name, -1 - place)) for place, team in enumerate(self._plan.opponents)]
        first_ratings = {team: ratings.get(team, 0.0) for team in self._learners}
        self._standings = saved or Standings(pool, over, first_ratings)
        self._standings.periods_over = min(over, self._standings.periods_over)  # the budget may have risen
        if saved is None:
            self._take_snapshots(period=0)
        return self._standings

    def _periods_over(self, games: int, steps: int) -> int:
        settings = self._plan.settings
        budgets = (games, settings.learn_games), (steps, settings.learn_steps)
        return min(PERIODS, max(done * PERIODS // budget for done, budget in budgets if budget))

    def period_end(self, budget: int) -> int:
        """For a budget of games, in games; for one of steps, in steps."""
        return -(-(self._standings.periods_over + 1) * budget // PERIODS)

    def substitutions(self, first_game: int) -> Substitutions:
        """Draws one opponent from each team's pool, for this block."""
        rng, self._opponents = seeds.generator(self._plan.settings.seed, "league", first_game), []
        for team in self._plan.teams:
            pool = [one for one in self._standings.pool if one.contestant[0] == team]
            if pool and self._sides != [team]:
                weights = np.array([one.weight for one in pool])
                self._opponents.append(pool[rng.choice(len(pool), p=weights / weights.sum())])
        return Substitutions(list(map(self._substitute, self._opponents)), self._seating)

    def _substitute(self, opponent: Opponent) -> Substitute:
        name, period = opponent.contestant
        if period < 0:
            return Substitute(self._plan.opponents[-1 - period])
        team, policy = self._plan.teams[name], SavedPolicy.from_plain(decode(opponent.snapshot))
        # Without its random actions, a Q-learner's snapshot would beat the learner that it was taken from.
        explores = any(choice.agent_class.is_epsilon_greedy for choice in team.distinct)
        frozen = replace(team, policy=policy, learns=False, is_checkpoint=False)
        return Substitute(frozen, opponent.progress if explores else None)

    def _seating(self, games: Array, group: Group) -> Array:
        """In one game of five a side meets the pool. The sides take turns."""
        [number] = (at for at, one in enumerate(self._opponents, 1) if one.contestant[0] == group.team)
        turns = ((games + 1) * _GOLDEN_RATIO % 1 / _POOL_SHARE * len(self._sides)).astype(int)[:, None]
        names = group.agent_ids if self._has_one_team else [group.team]
        own_turns = [self._sides.index(name) if name in self._sides else -1 for name in names]
        return np.asarray(number * ((turns < len(self._sides)) & (turns != own_turns)))

    def close_block(self, block: BlockRows, games: int, steps: int) -> list[Rating]:
        """Count the block's games. If that ends a period, take snapshots and return the ratings."""
        self._count(block)
        standings = self._standings
        if (over := self._periods_over(games, steps)) <= standings.periods_over:
            return []
        standings.periods_over, ratings = over, self._ratings()
        self._take_snapshots(standings.period)
        standings.period += 1
        return ratings

    def _count(self, block: BlockRows) -> None:
        rows, teams = block.scores, list(self._plan.teams)
        team_of_row = np.array([teams.index(team) if team else 0 for _, team in block.agents])[rows["agent"]]
        sides, side_of_row = np.unique(rows["player"] * len(teams) + team_of_row, return_inverse=True)
        cells = np.unique(rows["game"], return_inverse=True)[1] * len(sides) + side_of_row
        wins = (rows["outcome"] == Outcome.WON.code) * 1.0 - (rows["outcome"] == Outcome.LOST.code)
        size = len(block.games) * len(sides)
        with np.errstate(invalid="ignore"):  # a side that was not in a game has NaN
            by_outcome, by_return = (
                (np.bincount(cells, values, size) / np.bincount(cells, None, size)).reshape(
                    -1, len(sides) or 1
                )
                for values in (wins, rows["returns"])
            )
        players = [divmod(side, len(teams)) for side in sides.tolist()]  # the teams' own come first
        for (one, (number, team)), (other, (other_number, other_team)) in itertools.combinations(
            enumerate(players), 2
        ):
            leads = by_outcome[:, one] - by_outcome[:, other]
            leads = np.sign(np.where(leads != 0, leads, by_return[:, one] - by_return[:, other]))
            if number or not len(points := (leads[~np.isnan(leads)] + 1) / 2):
                continue
            rival = self._contestant(teams[other_team])
            if other_number:
                rival = (opponent := self._opponents[other_number - 1]).contestant
                trust = len(points) / (len(points) + _GAMES_REMEMBERED) * (teams[team] in self._learners)
                opponent.score += trust * (float(points.mean()) - opponent.score)
            self._add_result(self._contestant(teams[team]), rival, float(points.sum()), len(points))

    def _contestant(self, team: str) -> Contestant:
        return team, self._standings.period if team in self._learners else 0

    def _add_result(self, one: Contestant, other: Contestant, points: float, games: int) -> None:
        results = self._standings.results
        for place, (first, second, earlier_points, earlier_games) in enumerate(results):
            if (first, second) == (one, other):
                results[place] = one, other, earlier_points + points, earlier_games + games
                return
        results.append((one, other, points, games))

    def _ratings(self) -> list[Rating]:
        standings = self._standings
        lines = [[(team, period) for period in range(standings.period + 1)] for team in self._learners]
        strengths, ratings = fit_strengths(standings.results, lines), []
        for team in self._learners:
            gain = strengths[team, standings.period] - strengths[team, standings.first_period]
            played = (games for *pair, _, games in standings.results if (team, standings.period) in pair)
            against = [
                (self._plan.opponent_names[-1 - place], points, games)
                for one, (_, place), points, games in standings.results
                if one == (team, standings.period) and place < 0
            ]
            ratings.append(Rating(team, standings.first_ratings[team] + _ELO * gain, sum(played), against))
        return [rating for rating in ratings if rating.games]

    def _take_snapshots(self, period: int) -> None:
        pool = self._standings.pool
        for team in self._learners:
            own = [one for one in pool if one.contestant[0] == team and one.snapshot]
            if len(own) >= POOL_SIZE:
                pool.remove(min(own, key=lambda one: one.weight))
            first, share = self._plan.teams[team].first_progress, self._standings.periods_over / PERIODS
            score = min(own[-1].score, 0.5) if own else 0.5  # as hard as the last one, until it has been met
            snapshot = encode(self._snapshot(team).plain())
            pool.append(Opponent((team, period), snapshot, first + (1 - first) * share, score))


def fit_strengths(
    results: list[tuple[Contestant, Contestant, float, int]], lines: list[list[Contestant]]
) -> dict[Contestant, float]:
    """Bradley and Terry's model of all the games, in log odds.

    As in Coulom's whole-history rating, each contestant in one of the `lines` is probably about as strong
    as the one before. That keeps a strength finite even if every game was won.
    """
    everyone = dict.fromkeys([*itertools.chain(*lines), *(one for *pair, _, _ in results for one in pair)])
    places = {one: place for place, one in enumerate(everyone)}
    prior = np.eye(len(places)) / _START_SPREAD**2
    for pair in (pair for line in lines for pair in itertools.pairwise(map(places.__getitem__, line))):
        prior[pair[1], pair[1]] -= 1 / _START_SPREAD**2
        prior[np.ix_(pair, pair)] += np.array([[1, -1], [-1, 1]]) / _PERIOD_SPREAD**2
    signs = np.zeros((len(results), len(places)))
    for row, (one, other, _, _) in enumerate(results):
        signs[row, [places[one], places[other]]] = 1, -1
    points, games = np.array([result[2:] for result in results], float).reshape(-1, 2).T
    strengths, _, _ = fit_bradley_terry(signs, points, games, prior)
    return dict(zip(places, strengths.tolist(), strict=True))
