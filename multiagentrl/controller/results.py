"""Finished games: the present block's as rows of numbers and of text, and each phase's as totals."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from multiagentrl.common.self_play import MAX_SEATS, count_opposed, plays_itself
from multiagentrl.common.statistics import Mean
from multiagentrl.common.terms import OUTCOMES, AgentId, Array, Outcome
from multiagentrl.controller.declarations import Group
from multiagentrl.controller.games import Finished
from multiagentrl.controller.plan import Plan
from multiagentrl.controller.seats import SCORE
from multiagentrl.storage.tables import cell

# `agent` is a place in `BlockRows.agents`, and `figure` is one in its list of names.
_SCORES = ("returns", "steps", "illegal", "outcome", "player")
GAME_ROW = np.dtype(
    [("game", "<i8"), ("agent", "<i8"), ("returns", "<f8"), *((name, "<i8") for name in _SCORES[1:])]
)
_FIGURE_ROW = np.dtype([("game", "<i8"), ("agent", "<i8"), ("figure", "<i8"), ("value", "<f8")])
_OUTCOME_NAMES = np.array([outcome.value for outcome in OUTCOMES], object)
_SIMULATOR = ("", "")  # in place of an agent and its team, for the simulator's own figures

_Added = tuple[Array, Sequence[Finished], Mapping[str, Array]]


class BlockRows:
    def __init__(self, plan: Plan, groups: Sequence[Group]) -> None:
        self.agents: list[tuple[AgentId, str]] = [_SIMULATOR]  # the declared ones, and then each life
        self.agents += [(agent_id, name) for name, team in plan.teams.items() for agent_id in team.choices]
        has_births = {group.team for group in groups if group.vacancies}
        self.seats: dict[str, dict[int, str]] = {team: {} for team in plan.teams}  # declared agents' names
        for number, (agent_id, team) in enumerate(self.agents):
            if team and team not in has_births:
                self.seats[team][number] = str(agent_id)
        numbers = {agent: number for number, agent in enumerate(self.agents)}
        self._groups = [
            (own.team, np.array([numbers[one, own.team] for one in own.agent_ids])) for own in groups
        ]
        self._declared_count = len(self.agents)
        self._figure_names: dict[str, int] = {}
        self._added: list[_Added] = []
        self.clear()

    def clear(self) -> None:
        del self.agents[self._declared_count :]
        self.games, self.count = np.empty(0, np.intp), 0  # which counts those not yet gathered too
        self.worlds: list[tuple[int, str]] = []  # the games whose worlds have names
        self.scores, self.figures = np.empty(0, GAME_ROW), np.empty(0, _FIGURE_ROW)

    def add(self, games: Array, groups: Sequence[Finished], figures: Mapping[str, Array]) -> None:
        """They become rows only at `gather`, since that costs as much for one game as for a thousand."""
        self._added.append((games, groups, figures))
        self.count += len(games)

    def gather(self) -> None:
        if not (added := self._added):
            return
        games, scores = np.concatenate([own for own, _, _ in added]), [self.scores]
        figures = [
            self.figures,
            *self._figure_rows([(own, found) for own, _, found in added], np.zeros(1, int)),
        ]
        for index, (team, numbers) in enumerate(self._groups):
            parts = [(own, groups[index]) for own, groups, _ in added]
            table = np.frombuffer(b"".join([part.scores.tobytes() for _, part in parts]), SCORE)
            rows, members = np.divmod(places := table["took_part"].nonzero()[0], len(numbers))
            scores.append(
                _records(GAME_ROW, games[rows], numbers[members], *(table[name][places] for name in _SCORES))
            )
            scores.append(np.array(list(self._life_rows(team, parts)), GAME_ROW))
            figures += self._figure_rows([(own, part.figures) for own, part in parts], numbers)
        gathered = np.concatenate([self.games, games]), np.concatenate(scores), np.concatenate(figures)
        self.games, self.scores, self.figures, self._added = *gathered, []

    def _life_rows(self, team: str, parts: list[tuple[Array, Finished]]) -> Iterator[tuple[Any, ...]]:
        for games, part in parts:
            for game, lives in zip(games, part.lives, strict=False):
                for agent_id, score in lives:
                    self.agents.append((agent_id, team))
                    yield game, len(self.agents) - 1, *score[: len(_SCORES)]

    def _figure_rows(
        self, tables: list[tuple[Array, Mapping[str, Array]]], numbers: Array
    ) -> Iterator[Array]:
        for name in dict.fromkeys(name for _, figures in tables for name in figures):
            having = [(games, figures[name]) for games, figures in tables if name in figures]
            games, values = map(np.concatenate, zip(*having, strict=True))
            rows, members = np.nonzero(~np.isnan(values))
            figure = self._figure_names.setdefault(name, len(self._figure_names))
            yield _records(_FIGURE_ROW, games[rows], numbers[members], figure, values[rows, members])

    def by_team(self, rows: Array) -> dict[str, Array]:
        """The simulator's own rows are under ""."""
        teams = {team: number for number, team in enumerate(("", *self.seats))}
        team_of_row = np.array([teams[team] for _, team in self.agents])[rows["agent"]]
        order = np.argsort(team_of_row, kind="stable")
        parts = np.split(order, np.searchsorted(team_of_row[order], range(1, len(teams))))
        return {team: rows.take(places) for team, places in zip(teams, parts, strict=True)}

    def means(self, scores: Array, figures: Array) -> dict[str, float]:
        """Under the names return/TEAM, figures/NAME and figures/TEAM/NAME."""
        teams, names = self.by_team(own_rows(scores)).items(), list(self._figure_names)
        means = {f"return/{team}": float(rows["returns"].mean()) for team, rows in teams if len(rows)}
        for team, rows in self.by_team(figures).items():
            for figure in np.unique(rows["figure"]).tolist():
                name = "/".join(filter(None, ("figures", team, names[figure])))
                means[name] = float(rows["value"][rows["figure"] == figure].mean())
        return means

    def score_lines(self, phase: str, start: int = 0) -> list[str]:
        rows = in_order(own_rows(self.scores[start:]))
        numbers = (_as_text(rows[name]) for name in _SCORES[:3])
        columns = zip(*self._addresses(rows), *numbers, _OUTCOME_NAMES[rows["outcome"]].tolist(), strict=True)
        return [
            f"{phase},{game},{agent},{total},{steps},{illegal},{end}\n"
            for game, agent, total, steps, illegal, end in columns
        ]

    def figure_lines(self, phase: str, start: int = 0) -> list[str]:
        rows, names = in_order(self.figures[start:]), list(map(cell, self._figure_names))
        columns = zip(*self._addresses(rows), rows["figure"].tolist(), _as_text(rows["value"]), strict=True)
        return [f"{phase},{game},{agent},{names[figure]},{value}\n" for game, agent, figure, value in columns]

    def world_lines(self, phase: str, start: int = 0) -> list[str]:
        return [f"{phase},{game},{cell(name)}\n" for game, name in sorted(self.worlds[start:])]

    def simulator_figures(self) -> Iterator[tuple[str, Array]]:
        rows = self.figures[self.figures["agent"] == 0]
        named = ((name, rows["value"][rows["figure"] == at]) for name, at in self._figure_names.items())
        return (own for own in named if len(own[1]))

    def _addresses(self, rows: Array) -> tuple[list[int], list[str]]:
        labels = np.array([f"{cell(agent_id)},{cell(team)}" for agent_id, team in self.agents], object)
        return rows["game"].tolist(), labels[rows["agent"]].tolist()

    def get_checkpoint(self) -> dict[str, Any]:
        names = {"lives": self.agents[self._declared_count :], "figure_names": list(self._figure_names)}
        return names | {
            "games": self.games,
            "worlds": self.worlds,
            "scores": self.scores.tobytes(),
            "figures": self.figures.tobytes(),
        }

    def set_checkpoint(self, saved: dict[str, Any]) -> None:
        self.agents += saved["lives"]
        self.worlds = list(map(tuple, saved.get("worlds", ())))
        self._figure_names = {name: number for number, name in enumerate(saved["figure_names"])}
        self.games, self.scores = saved["games"], np.frombuffer(saved["scores"], GAME_ROW)
        self.figures, self.count = np.frombuffer(saved["figures"], _FIGURE_ROW), len(self.games)


@dataclass
class Scores:
    """Of a team, or of one agent."""

    returns: Mean = field(default_factory=Mean)
    wins: int = 0
    illegal: int = 0
    was_paid: bool = False
    losses: int = 0
    steps: int = 0
    opposed_games: int = 0  # in which its agents' returns cancelled, or one won and another lost

    def add(self, rows: Array) -> None:
        """`rows` are in the order of their games."""
        games = rows["game"] - (rows["game"][0] if len(rows) else 0)
        won, lost = (rows["outcome"] == outcome.code for outcome in (Outcome.WON, Outcome.LOST))
        self.returns.add(np.bincount(games, rows["returns"]), np.bincount(games))
        self.wins, self.losses = self.wins + int(won.sum()), self.losses + int(lost.sum())
        self.steps, self.illegal = (
            self.steps + int(rows["steps"].sum()),
            self.illegal + int(rows["illegal"].sum()),
        )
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
    restarts: int = 0  # of simulators
    left_out: list[int] = field(default_factory=list)  # the games whose worlds kept killing the simulator
    figures: dict[str, Mean] = field(default_factory=dict)  # the simulator's, except in the learn phase

    def add_games(self, block: BlockRows, rows: Array, games: int) -> None:
        self.games, self.steps = self.games + games, self.steps + int(rows["steps"].sum())
        by_team = block.by_team(in_order(own_rows(rows)))
        for team, agents in block.seats.items():
            self.teams.setdefault(team, Scores()).add(own := by_team[team])
            for number, name in agents.items() if 1 < len(agents) <= MAX_SEATS else ():
                seats = self.seats.setdefault(team, {})
                seats.setdefault(name, Scores(was_paid=True)).add(own[own["agent"] == number])

    def add_figures(self, block: BlockRows) -> None:
        for name, values in block.simulator_figures():
            self.figures.setdefault(name, Mean()).add(values, np.ones(len(values)))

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
            "restarts": self.restarts,
            "left_out": self.left_out,
            "has_winners": any(scores.wins or scores.losses for scores in self.teams.values()),
        }


def own_rows(rows: Array) -> Array:
    """Without the rows of substitutes, which say nothing of the team's own agent."""
    return rows[rows["player"] == 0] if rows["player"].any() else rows


def in_order(rows: Array) -> Array:
    return rows.take(np.lexsort((rows["agent"], rows["game"])))


def _records(dtype: np.dtype[Any], *columns: Any) -> Array:
    records = np.empty(len(columns[0]), dtype)
    for name, values in zip(dtype.names or (), columns, strict=True):
        records[name] = values
    return records


def _as_text(numbers: Array) -> list[str]:
    """Scores repeat, and formatting is the slow part, so each distinct one is formatted once."""
    distinct, places = np.unique(numbers + 0, return_inverse=True)  # adding 0 turns -0.0 into 0.0
    return list(np.array(list(map(repr, distinct.tolist())), object)[places].tolist())
