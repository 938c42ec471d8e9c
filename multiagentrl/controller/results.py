"""Gathers each block's scores, and writes them in the order of their games."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from multiagentrl.common.statistics import Mean
from multiagentrl.common.terms import OUTCOMES, Array, Outcome, Phase
from multiagentrl.controller.columns import whole_rows
from multiagentrl.controller.team import ACCOUNT, Team
from multiagentrl.storage.files import replacing
from multiagentrl.storage.run_folder import RunFolder
from multiagentrl.storage.tables import FIGURES_HEADER, GAMES_HEADER, GrowingTable, cell

_OUTCOME_NAMES = np.array([outcome.value for outcome in OUTCOMES], object)


@dataclass
class TeamTotals:
    returns: Mean = field(default_factory=Mean)
    wins: int = 0
    illegal: int = 0
    was_paid: bool = False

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
    teams: dict[str, TeamTotals] = field(default_factory=dict)


class Results:
    def __init__(self, folder: RunFolder, teams: Sequence[Team], checkpoint: dict[str, Any] | None) -> None:
        self._folder, self._teams = folder, teams
        self._labels = np.array(
            [f"{cell(name)},{cell(t.name)}" for t in teams for name in t.agent_ids], object
        )
        ends = np.cumsum([team.size for team in teams]).tolist()
        self._columns = {team: slice(end - team.size, end) for team, end in zip(teams, ends, strict=True)}
        self._totals = {phase: PhaseTotals() for phase in Phase}
        lengths = checkpoint["lengths"] if checkpoint else (0, 0)
        self._games_table = GrowingTable(folder.games, GAMES_HEADER, lengths[0])
        self._figures_table = GrowingTable(folder.figures, FIGURES_HEADER, lengths[1])
        for phase, saved in checkpoint["totals"].items() if checkpoint else ():
            teams_totals = {
                name: TeamTotals(**totals | {"returns": Mean(**totals["returns"])})
                for name, totals in saved["teams"].items()
            }
            self._totals[Phase(phase)] = PhaseTotals(**saved | {"teams": teams_totals})

    def open_block(self, phase: Phase, first: int, size: int) -> None:
        self._phase, self._first, self._size = phase, first, size
        self._accounts = {team: np.zeros((size, team.size), ACCOUNT) for team in self._teams}
        self._account_rows = {team: whole_rows(accounts) for team, accounts in self._accounts.items()}
        self._figures: dict[str, Array] = {}

    def add(self, team: Team, games: Array, slots: Array, figures: Mapping[str, Array]) -> None:
        rows = games - self._first
        self._account_rows[team][rows] = team.accounts_by_slot[slots]
        for name, values in figures.items():
            if name not in self._figures:
                self._figures[name] = np.full((self._size, len(self._labels)), np.nan)
            self._figures[name][rows, self._columns[team]] = values

    def close_block(self, games: int, seconds: float) -> None:
        totals = self._totals[self._phase]
        totals.games += games
        totals.seconds += seconds
        for team, accounts in self._accounts.items():
            totals.steps += int(accounts["steps"].sum())
            own = totals.teams.setdefault(team.name, TeamTotals())
            own.returns.add(accounts["returns"].sum(axis=1), accounts["took_part"].sum(axis=1))
            own.wins += int(np.count_nonzero(accounts["outcome"] == Outcome.WON.code))
            own.illegal += int(accounts["illegal"].sum())
            own.was_paid, team.was_paid = own.was_paid or team.was_paid, False
        self._write_games()
        self._write_figures()

    def _write_games(self) -> None:
        def column(name: str) -> Array:
            return np.concatenate([accounts[name] for accounts in self._accounts.values()], axis=1)

        took_part = column("took_part")
        rows, agents = np.nonzero(took_part)
        columns = (
            rows + self._first,
            self._labels[agents],
            _as_text(column("returns")[took_part]),
            _as_text(column("steps")[took_part]),
            _as_text(column("illegal")[took_part]),
            _OUTCOME_NAMES[column("outcome")[took_part]],
        )
        phase = self._phase.value
        self._games_table.append(
            [
                f"{phase},{game},{label},{total},{steps},{illegal},{outcome}\n"
                for game, label, total, steps, illegal, outcome in zip(
                    *(c.tolist() for c in columns), strict=True
                )
            ]
        )

    def _write_figures(self) -> None:
        phase = self._phase.value
        for name, values in self._figures.items():
            rows, agents = np.nonzero(known := ~np.isnan(values))
            columns = (rows + self._first, self._labels[agents], _as_text(values[known]))
            entries, figure = zip(*(column.tolist() for column in columns), strict=True), cell(name)
            self._figures_table.append(
                [f"{phase},{game},{label},{figure},{v}\n" for game, label, v in entries]
            )

    def summary(self) -> dict[str, Any]:
        return {
            phase.value: vars(totals) | {"teams": {name: own.summary() for name, own in totals.teams.items()}}
            for phase, totals in self._totals.items()
        }

    def get_checkpoint(self) -> dict[str, Any]:
        return {
            "lengths": (self._games_table.sync(), self._figures_table.sync()),
            "totals": {phase.value: asdict(totals) for phase, totals in self._totals.items()},
        }

    def finish(self) -> None:
        self._games_table.append([])  # an experiment of no games still has the file
        self._games_table.sync()
        self._folder.write_summary(self.summary())
        self._blank_unpaid()

    def _blank_unpaid(self) -> None:
        """A team that got no Reward in a whole phase has unknown returns, not zero ones."""
        unpaid = {
            (phase.value, next(csv.reader([cell(name)]))[0])
            for phase, totals in self._totals.items()
            for name, own in totals.teams.items()
            if not own.was_paid
        }
        if unpaid:
            with replacing(self._folder.games) as draft, self._folder.games.open("rb") as written:
                for line in io.TextIOWrapper(written, "utf-8"):
                    phase, _, _, team, *_ = next(csv.reader([line]))
                    start, total, *rest = line.rsplit(",", 4)
                    draft.write(",".join([start, "" if (phase, team) in unpaid else total, *rest]).encode())


def _as_text(numbers: Array) -> Array:
    """Scores repeat, and formatting is the slow part, so each distinct one is formatted once."""
    distinct, places = np.unique(numbers + 0, return_inverse=True)  # adding 0 turns -0.0 into 0.0
    return np.array(list(map(repr, distinct.tolist())), object)[places]
