"""Plays every player against every other, and works out their scores and ratings."""

import itertools
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from multiagentrl.common.errors import require, unknown
from multiagentrl.common.options import check_options, parse_agent
from multiagentrl.common.statistics import (
    differences,
    fit_bradley_terry,
    mean_of_known,
    repeat_length,
    seeds_by_games_ci95,
    student_95,
)
from multiagentrl.common.terms import Array
from multiagentrl.compare.conditions import Planner
from multiagentrl.compare.entries import Entry, Setup
from multiagentrl.compare.experiments import Experiments
from multiagentrl.compare.ranking import GameResults, distinct_games
from multiagentrl.compare.tournament import Submission
from multiagentrl.controller.registry import unknown_agent
from multiagentrl.launch.policies import offers
from multiagentrl.storage.run_folder import RunFolder

Pair = tuple[str, str]  # the labels of the first side's player and of the second's
_ELO = 400 / math.log(10)  # points for one unit of log odds


@dataclass(frozen=True)
class Player:
    """An agent, a saved policy or a tournament's file."""

    label: str
    sides: tuple[str, ...]  # that it can play
    agent: str | None = None
    policy: str | None = None
    submission: Submission | None = None


@dataclass
class Rating:
    """One player of ranking.json."""

    agent: str
    plays: str  # its side, or "both"
    rank: int | None = None  # within its side, if no player takes both
    rating: float | None = None
    ci95: float | None = None
    score: float | None = None  # against all the others
    mean: float | None = None  # its return against them
    mean_ci95: float | None = None
    seeds: dict[str, float] = field(default_factory=dict)  # each one's score
    forfeit: str | None = None
    error: str | None = None
    failed_seed: int | None = None


@dataclass
class Cell:
    """How the row's player did against the column's."""

    row: str
    column: str
    runs: list[str] = field(default_factory=list)
    score: float | None = None
    score_ci95: float | None = None
    mean: float | None = None  # the return of one agent
    ci95: float | None = None
    error: str | None = None


class CrossPlay:
    def __init__(self, setup: Setup) -> None:
        """Checks every name and option, and plans the pairings."""
        asked = setup.asked
        require(asked.team is None, "cross-play rates the players of both sides, so it takes no --team")
        require(len(setup.variants) == 1, "cross-play takes one value for each --set")
        require(
            len(setup.sides) == 2,
            "cross-play needs a game of two teams, or of two agents whose ids are text. "
            f"This one's teams are: {', '.join(setup.sides):.200}",
        )
        self._setup, self.sides = setup, tuple(setup.sides)
        self._settings = setup.variants[0][1].replace(agents={}, policies={})
        if not (asked.settings.learn_games or asked.settings.learn_steps):
            self._settings = self._settings.without_learning_aids().replace(learn_games=0, learn_steps=None)

        players = [self._saved(name, folder) for name, folder in setup.policies]
        players += [self._agent(name, text) for name, text in setup.agents]
        players += [Player(own.label, self.sides, submission=own) for own in setup.submissions]
        self.players = _distinctly_named(list(dict.fromkeys(players)))
        require(
            len(self.players) > 1,
            "cross-play needs two players or more, from --policy, --agent or --agents-from",
        )
        first, second = by_side = [[one for one in self.players if side in one.sides] for side in self.sides]
        for side, own in zip(self.sides, by_side, strict=True):
            require(own, f"nobody plays {side}: add --agent {side}=NAME or --policy {side}=RUN")
        setup.require_few(len(first) * len(second))
        # A player of both sides meets itself too.
        self.pairings = {self._entry(*pair): pair for pair in itertools.product(first, second)}
        with Planner.of(self._settings) as planner:
            self._budget = planner.share_conditions(list(self.pairings), self.sides[0])

    def _named(self, name: str) -> list[str]:
        """The sides that a name before = stands for: one side, a team's two seats, or with none both."""
        teams = self._setup.sides
        sides = [side for side, team in teams.items() if name in ("", side, team)]
        require(sides, unknown("team", name, {*teams, *teams.values()}))
        return sides

    def _saved(self, name: str, folder: str) -> Player:
        sides = self._named(name)
        offered = offers(sides[0] if len(sides) == 1 else "", folder, self._setup.sides)
        return Player(
            self._setup.policy_labels[folder], tuple(offer.team for offer in offered), policy=folder
        )

    def _agent(self, name: str, text: str) -> Player:
        (agent, options), registry, game = parse_agent(text), self._setup.registry, self._setup.game
        choices = {side: registry.choices(game, side) for side in self._named(name)}
        sides = tuple(side for side, own in choices.items() if agent in own)
        require(sides, unknown_agent(agent, {known for own in choices.values() for known in own}))
        check_options(f"agent {agent}", registry.find(game, sides[0], agent), options)
        return Player(text, sides, agent=text)

    def _entry(self, first: Player, second: Player) -> Entry:
        entry = Entry(f"{first.label} v {second.label}", self._settings)
        for side, player in zip(self.sides, (first, second), strict=True):
            if player.policy:
                entry.add_policy(side, player.policy)
            elif player.submission:
                entry.add_submission(side, player.submission)
            else:
                entry.settings = entry.settings.replace(agents=entry.settings.agents | {side: player.agent})
        return entry

    def play(self, experiments: Experiments, out: Path) -> dict[str, Any]:
        """What ranking.json holds."""
        ratings = {
            player.label: Rating(player.label, "both" if player.sides[1:] else player.sides[0])
            for player in self.players
        }

        def is_wanted(entry: Entry) -> bool:
            return not (entry.faults or any(ratings[one.label].forfeit for one in self.pairings[entry]))

        # Each player meets itself first, so that one that hangs does so once, and not against everyone.
        alone = [entry for entry, (first, second) in self.pairings.items() if first is second]
        for entries in (alone, self.pairings):
            self._note_forfeits(ratings)
            experiments.play(list(filter(is_wanted, entries)))
        self._note_forfeits(ratings)

        cells = {}
        for entry, (first, second) in self.pairings.items():
            if not (ratings[first.label].forfeit or ratings[second.label].forfeit):
                error = next((fault.reason for _, fault in entry.failures()), None)
                cells[first.label, second.label] = Cell(
                    first.label, second.label, entry.run_folders(), error=error
                )
        finished = {pair: cell for pair, cell in cells.items() if not cell.error}
        table = _Table(finished, out, self.sides, bool(self._budget))
        played = {
            "sides": self.sides,
            "learning": self._budget,
            "repeats_after": table.repeats_after,
            "players": list(map(asdict, table.rate(ratings, sorted(self._setup.seeds)))),
            "pairings": list(map(asdict, cells.values())),
            "head_to_head": list(map(asdict, table.head_to_head())),
        }
        return {"rankings": [], "cross_play": played}

    def _note_forfeits(self, ratings: dict[str, Rating]) -> None:
        for entry, pair in self.pairings.items():
            players = dict(zip(self.sides, pair, strict=True))
            for seed, fault in entry.failures():
                if fault.team in players and not (own := ratings[players[fault.team].label]).forfeit:
                    own.forfeit, own.failed_seed = fault.reason, seed


def _distinctly_named(players: list[Player]) -> list[Player]:
    """Players of one name are told apart by their side, or else by their folders."""

    def lengthened(players: list[Player], longer: Callable[[Player], str]) -> list[Player]:
        counts = Counter(player.label for player in players)
        return [replace(one, label=longer(one)) if counts[one.label] > 1 else one for one in players]

    players = lengthened(players, lambda one: one.label + f" as {one.sides[0]}" * (len(one.sides) == 1))
    return lengthened(
        players,
        lambda one: f"{one.label} ({one.policy or (one.submission.path if one.submission else 'agent')})",
    )


class _Table:
    """Fills in the cells. Its arrays are by side, seed and game."""

    def __init__(self, cells: dict[Pair, Cell], out: Path, sides: tuple[str, ...], has_learned: bool) -> None:
        self._has_learned = has_learned
        results = {
            pair: [GameResults([RunFolder(out / run) for run in cell.runs], side) for side in sides]
            for pair, cell in cells.items()
        }
        has_winners = any(both[0].has_winners for both in results.values())
        self._returns = {pair: np.array([one.team.returns for one in both]) for pair, both in results.items()}
        self._distinct = {pair: distinct_games(*both) for pair, both in results.items()}
        self._scores: dict[Pair, Array] = {}
        for pair, both in results.items():
            first, second = (one.team.net_wins for one in both) if has_winners else self._returns[pair]
            lead = np.sign(np.nan_to_num(differences(first, second)))
            self._scores[pair] = np.array([1 + lead, 1 - lead]) / 2
            self._distinct[pair] = max(self._distinct[pair], repeat_length(lead.T))
            self._fill_in(cells[pair], self._scores[pair][0], self._returns[pair][0], self._distinct[pair])
        games = max((own.shape[-1] for own in self._scores.values()), default=0)
        longest = max(self._distinct.values(), default=0)
        self.repeats_after = longest if longest < games else None

    def _fill_in(self, cell: Cell, scores: Array, returns: Array, distinct: int) -> Cell:
        cell.score = float(scores.mean())
        cell.score_ci95 = seeds_by_games_ci95(scores[:, :distinct], self._has_learned)
        if not np.isnan(returns).all():
            cell.mean = float(np.nanmean(returns))
            cell.ci95 = seeds_by_games_ci95(returns[:, :distinct], self._has_learned)
        return cell

    def head_to_head(self) -> list[Cell]:
        """For two players that have swapped seats, each world's two games are one observation."""
        cells = []
        for pair in self._scores:
            if pair[0] != pair[1] and (swapped := (pair[1], pair[0])) in self._scores:
                scores, returns = (
                    (own[pair][0] + own[swapped][1]) / 2 for own in (self._scores, self._returns)
                )
                distinct = max(self._distinct[pair], self._distinct[swapped])
                cells.append(self._fill_in(Cell(*pair), scores, returns, distinct))
        return cells

    def rate(self, ratings: dict[str, Rating], seeds: list[int]) -> list[Rating]:
        """Fill in and sort. Games against oneself say nothing of strength, and are left out."""
        pairs = [pair for pair in self._scores if pair[0] != pair[1]]
        names = dict.fromkeys(name for pair in pairs for name in pair)
        numbers = {name: number for number, name in enumerate(names)}
        if pairs:
            distinct = max(self._distinct[pair] for pair in pairs)
            scores = np.array([self._scores[pair][0, :, :distinct] for pair in pairs])
            found = elo_ratings([(numbers[a], numbers[b]) for a, b in pairs], scores, self._has_learned)
            for name, (rating, ci95) in zip(numbers, found, strict=True):
                own = [self._scores[pair][pair.index(name)] for pair in pairs if name in pair]
                ratings[name].rating, ratings[name].ci95 = round(rating, 6) + 0.0, ci95
                ratings[name].score = float(np.mean(own))
                returns = np.array([self._returns[pair][pair.index(name)] for pair in pairs if name in pair])
                ratings[name].seeds = dict(zip(map(str, seeds), np.mean(own, (0, 2)).tolist(), strict=True))
                if not np.isnan(returns).all():
                    ratings[name].mean = float(np.nanmean(returns))
                    by_world = mean_of_known(returns, 0)[:, :distinct]
                    ratings[name].mean_ci95 = seeds_by_games_ci95(by_world, self._has_learned)
        # Sides that cooperate draw every game, and only their returns tell the players apart.
        rated = {
            name: (one.rating, round(one.mean or 0.0, 9))
            for name, one in ratings.items()
            if one.rating is not None
        }
        is_one_list = any(ratings[name].plays == "both" for name in rated)
        for name, one in ratings.items():
            if name in rated:
                rivals = (other for other in rated if is_one_list or ratings[other].plays == one.plays)
                one.rank = 1 + sum(rated[other] > rated[name] for other in rivals)
            elif not one.forfeit:
                one.error = "it has finished no game against another player"
        return sorted(ratings.values(), key=lambda one: one.rank or np.inf)


def elo_ratings(
    pairs: list[tuple[int, int]], scores: Array, seeds_differ: bool
) -> list[tuple[float, float | None]]:
    """Each player's rating, and half the width of its 95% interval. Players are numbered from 0.

    `scores` are the first player's of each pair, from 0 to 1, by pair, seed and distinct game.
    """
    players, (_, seeds, games) = 1 + max(map(max, pairs)), scores.shape
    design = np.zeros((len(pairs), players + 1))
    for row, (first, second) in enumerate(pairs):
        design[row, [first, second]] = 1, -1
    # The last parameter is the first side's advantage. It can be told from skill only if seats were swapped.
    design[:, -1] = bool({(second, first) for first, second in pairs} & set(pairs))
    # One imagined draw in each pairing keeps the rating of an unbeaten player finite.
    targets = (scores.mean(axis=(1, 2)) * games + 0.5) / (games + 1)
    no_prior = np.zeros((players + 1, players + 1))
    strengths, inverse, expected = fit_bradley_terry(design, targets, np.ones(len(pairs)), no_prior)

    # All pairings meet the same worlds, so a world's effect on a rating is summed over them.
    influences = np.tensordot(inverse @ design.T, scores - expected[:, None, None], 1)
    ratings: list[tuple[float, float | None]] = []
    for player in range(players):
        ci95 = seeds_by_games_ci95(influences[player], seeds_differ)
        if ci95 is not None and games > 1:
            # A clean sweep has no spread, but proves little if it is short: the model's own interval says so.
            ci95 = max(ci95, student_95(games - 1) * math.sqrt(inverse[player, player] / (games * seeds)))
        ratings.append((_ELO * float(strengths[player]), ci95 and _ELO * ci95))
    return ratings
