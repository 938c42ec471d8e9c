"""Writes finished games' rows soon after they finish, and puts them in order at each block's end."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from multiagentrl.common import limits
from multiagentrl.common.errors import require
from multiagentrl.common.terms import OUTCOMES, AgentId, Array, Phase
from multiagentrl.controller.totals import PhaseTotals
from multiagentrl.controller.transitions import ACCOUNT, TransitionBuilder
from multiagentrl.storage.run_folder import RunFolder
from multiagentrl.storage.tables import FIGURES_HEADER, GAMES_HEADER, GrowingTable, as_text, cell, read_rows

# `agent` is a place in the list of labels, and `figure` in the list of names.
_GAME_ROW = np.dtype(
    [
        ("game", "<i8"),
        ("agent", "<i8"),
        ("returns", "<f8"),
        ("steps", "<i8"),
        ("illegal", "<i8"),
        ("outcome", "<i8"),
    ]
)
_FIGURE_ROW = np.dtype([("game", "<i8"), ("agent", "<i8"), ("figure", "<i8"), ("value", "<f8")])
_OUTCOME_NAMES = np.array([outcome.value for outcome in OUTCOMES], object)

Finished = tuple[Array, Mapping[str, Array]]  # one group's accounts and figures


class Results:
    def __init__(
        self, folder: RunFolder, teams: Mapping[str, Sequence[AgentId]], builders: Sequence[TransitionBuilder]
    ) -> None:
        self._folder, self._builders = folder, builders
        self._agents = [(agent_id, team) for team, agent_ids in teams.items() for agent_id in agent_ids]
        numbers = {agent_id: number for number, (agent_id, _) in enumerate(self._agents)}
        self._numbers = [np.array([numbers[own] for own in builder.group.agent_ids]) for builder in builders]
        self._members = {
            team: {numbers[own]: str(own) for own in agent_ids} for team, agent_ids in teams.items()
        }
        self._totals = {phase: PhaseTotals() for phase in Phase}
        self._games_table, self._figures_table = (
            GrowingTable(folder.games, GAMES_HEADER),
            GrowingTable(folder.figures, FIGURES_HEADER),
        )
        self._figure_names: dict[str, int] = {}
        self._unsorted: list[
            tuple[Array, Sequence[Finished]]
        ] = []  # as they came, since sorting each is slow
        self._forget_block()

    def _forget_block(self) -> None:
        self.finished_games = np.empty(0, np.intp)
        self._rows, self._figures = np.empty(0, _GAME_ROW), np.empty(0, _FIGURE_ROW)
        self._rows_written = self._figures_written = 0

    def forget_all(self) -> None:
        """A run that was stopped before its first checkpoint has left rows."""
        self._games_table.rewrite([])
        self._figures_table.rewrite([])

    def open_block(self, phase: Phase) -> None:
        self._phase, self._counted_until = phase, time.monotonic()

    def add(self, games: Array, groups: Sequence[Finished]) -> None:
        self._unsorted.append((games, groups))

    def _gather(self) -> None:
        """Turn what was added into rows."""
        totals, now = self._totals[self._phase], time.monotonic()
        totals.seconds, self._counted_until = totals.seconds + now - self._counted_until, now
        totals.mark_paid([builder.group.team for builder in self._builders if builder.was_paid])
        if not (added := self._unsorted):
            return
        games, rows, figures = np.concatenate([own for own, _ in added]), [self._rows], [self._figures]
        for group, numbers in enumerate(self._numbers):
            accounts = np.frombuffer(b"".join([groups[group][0].tobytes() for _, groups in added]), ACCOUNT)
            places = accounts["took_part"].nonzero()[0]
            own = (accounts[name][places] for name in ("returns", "steps", "illegal", "outcome"))
            rows.append(
                _records(_GAME_ROW, games[places // len(numbers)], numbers[places % len(numbers)], *own)
            )
            for name in dict.fromkeys(name for _, groups in added for name in groups[group][1]):
                having = [(own, groups[group][1][name]) for own, groups in added if name in groups[group][1]]
                own_games, values = map(np.concatenate, zip(*having, strict=True))
                at = np.nonzero(~np.isnan(values))
                figure = self._figure_names.setdefault(name, len(self._figure_names))
                figures.append(_records(_FIGURE_ROW, own_games[at[0]], numbers[at[1]], figure, values[at]))
        gathered = np.concatenate([self.finished_games, games]), np.concatenate(rows), np.concatenate(figures)
        self.finished_games, self._rows, self._figures, self._unsorted = *gathered, []

    def flush(self) -> None:
        """Write the games that have finished since the last time, ahead of their block's end."""
        self._gather()
        if len(self._rows) > self._rows_written:
            self._games_table.append(self._game_lines(self._rows[self._rows_written :]))
        if len(self._figures) > self._figures_written:
            self._figures_table.append(self._figure_lines(self._figures[self._figures_written :]))
        self._rows_written, self._figures_written = len(self._rows), len(self._figures)

    def close_block(self) -> None:
        self._gather()
        self._count(self._phase, _in_order(self._rows), len(self.finished_games))
        self._games_table.settle(self._game_lines(self._rows))
        self._figures_table.settle(self._figure_lines(self._figures))
        self._forget_block()

    def _count(self, phase: Phase, rows: Array, games: int) -> None:
        self._totals[phase].games += games
        teams = {team: number for number, team in enumerate(self._members)}
        team_of_row = np.array([teams[team] for _, team in self._agents])[rows["agent"]]
        order = np.argsort(team_of_row, kind="stable")
        parts = np.split(order, np.searchsorted(team_of_row[order], range(1, len(teams))))
        for (team, members), places in zip(self._members.items(), parts, strict=True):
            self._totals[phase].add(team, rows.take(places), members)

    def _labels(self, rows: Array) -> list[str]:
        labels = np.array([f"{cell(own)},{cell(team)}" for own, team in self._agents], object)
        return list(labels[rows["agent"]])

    def _game_lines(self, rows: Array) -> list[str]:
        rows, phase = _in_order(rows), self._phase.value
        numbers = (_as_text(rows[name]) for name in ("returns", "steps", "illegal"))
        columns = zip(
            rows["game"].tolist(),
            self._labels(rows),
            *numbers,
            _OUTCOME_NAMES[rows["outcome"]].tolist(),
            strict=True,
        )
        return [
            f"{phase},{game},{label},{total},{steps},{illegal},{outcome}\n"
            for game, label, total, steps, illegal, outcome in columns
        ]

    def _figure_lines(self, rows: Array) -> list[str]:
        rows, phase, names = _in_order(rows), self._phase.value, list(map(cell, self._figure_names))
        columns = zip(
            rows["game"].tolist(),
            self._labels(rows),
            rows["figure"].tolist(),
            _as_text(rows["value"]),
            strict=True,
        )
        return [f"{phase},{game},{label},{names[figure]},{value}\n" for game, label, figure, value in columns]

    def summary(self) -> dict[str, Any]:
        return {phase.value: totals.summary() for phase, totals in self._totals.items()}

    def get_checkpoint(self) -> dict[str, Any]:
        self.flush()
        self._games_table.sync()
        self._figures_table.sync()
        block = {
            "games": self.finished_games,
            "rows": self._rows.tobytes(),
            "figures": self._figures.tobytes(),
        }
        totals = {phase.value: msgspec.to_builtins(own) for phase, own in self._totals.items()}
        return {"totals": totals, "block": block, "figure_names": list(self._figure_names)}

    def set_checkpoint(self, saved: dict[str, Any], phase: Phase, first: int) -> None:
        """Cut the tables back to the block that begins with game `first`, and take up that block's games."""
        self._totals = msgspec.convert(saved["totals"], dict[Phase, PhaseTotals])
        kept = {
            own.value: first if own is phase else limits.GAMES
            for own in list(Phase)[: list(Phase).index(phase) + 1]
        }
        rows = self._games_table.rows_before(kept)
        expected = round(
            sum(own.returns.count for totals in self._totals.values() for own in totals.teams.values())
        )
        require(
            len(rows) == expected,
            f"{self._folder.games} is damaged: it has {len(rows):,} of the checkpoint's {expected:,} rows",
        )
        self._figures_table.rewrite(self._figures_table.rows_before(kept))
        self._games_table.rewrite(rows)
        if block := saved.get("block"):
            self._figure_names = {name: number for number, name in enumerate(saved["figure_names"])}
            self.finished_games = block["games"]
            self._rows, self._figures = (
                np.frombuffer(block["rows"], _GAME_ROW),
                np.frombuffer(block["figures"], _FIGURE_ROW),
            )

    def reopen_learning(self, seconds: float) -> tuple[int, int]:
        """Drop the test games, and count the learn games afresh.

        Returns the next game's number, and the steps.
        """
        kept = {Phase.LEARN.value: limits.GAMES}
        texts = self._games_table.rows_before(kept)
        numbers = {(as_text(own), as_text(team)): number for number, (own, team) in enumerate(self._agents)}
        try:
            values = [
                (int(t[1]), numbers[t[2], t[3]], float(t[4] or 0), int(t[5]), int(t[6]), OUTCOMES.index(t[7]))
                for t in texts
            ]
        except (KeyError, ValueError) as error:
            require(False, f"{self._folder.games} is damaged: {error!r}")
        rows, self._totals = np.array(values, _GAME_ROW), {phase: PhaseTotals() for phase in Phase}
        self._count(Phase.LEARN, rows, len(np.unique(rows["game"])))
        totals, paid = self._totals[Phase.LEARN], {text[3] for text in texts if text[4]}
        totals.seconds = seconds
        totals.mark_paid([team for team in self._members if as_text(team) in paid])
        self._figures_table.rewrite(self._figures_table.rows_before(kept))
        self._games_table.rewrite(texts)
        return int(rows["game"].max(initial=-1)) + 1, totals.steps

    def finish(self) -> None:
        self._games_table.append([])  # an experiment of no games still has the file
        self._games_table.sync()
        # A team that got no Reward in a whole phase has unknown returns, not zero ones.
        totals = self._totals.items()
        if unpaid := {
            (phase.value, as_text(team))
            for phase, own in totals
            for team, scores in own.teams.items()
            if not scores.was_paid
        }:
            rows = read_rows(self._folder.games, GAMES_HEADER)
            self._games_table.rewrite(
                [*row[:4], "", *row[5:]] if (row[0], row[3]) in unpaid else row for row in rows
            )
        self._folder.write_summary(self.summary())


def _records(dtype: np.dtype[Any], *columns: Any) -> Array:
    records = np.empty(len(columns[0]), dtype)
    for name, values in zip(dtype.names or (), columns, strict=True):
        records[name] = values
    return records


def _in_order(rows: Array) -> Array:
    return rows.take(np.lexsort((rows["agent"], rows["game"])))


def _as_text(numbers: Array) -> list[str]:
    """Scores repeat, and formatting is the slow part, so each distinct one is formatted once."""
    distinct, places = np.unique(numbers + 0, return_inverse=True)  # adding 0 turns -0.0 into 0.0
    return np.array(list(map(repr, distinct.tolist())), object)[places].tolist()  # type: ignore[no-any-return]
