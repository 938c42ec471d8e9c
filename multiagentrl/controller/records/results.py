"""Writes finished games' rows soon after they finish, and puts them in order at each block's end."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from multiagentrl.common import limits
from multiagentrl.common.errors import UsageError, require
from multiagentrl.common.terms import OUTCOMES, AgentId, Array, Phase
from multiagentrl.controller.records.block_rows import GAME_ROW, BlockRows, in_order
from multiagentrl.controller.records.totals import PhaseTotals
from multiagentrl.controller.transitions import TransitionBuilder
from multiagentrl.storage.run_folder import RunFolder
from multiagentrl.storage.tables import FIGURES_HEADER, GAMES_HEADER, GrowingTable, as_text, read_rows


class Results:
    def __init__(
        self, folder: RunFolder, teams: Mapping[str, Sequence[AgentId]], builders: Sequence[TransitionBuilder]
    ) -> None:
        self._folder, self._builders = folder, builders
        self.block = BlockRows(teams, [builder.group for builder in builders])
        has_births = {builder.group.team for builder in builders if builder.group.vacancies}
        self._seats: dict[str, dict[int, str]] = {team: {} for team in teams}  # the declared agents' names
        for number, (agent_id, team) in enumerate(self.block.agents):
            if team and team not in has_births:
                self._seats[team][number] = str(agent_id)
        self._totals = {phase: PhaseTotals() for phase in Phase}
        self._games_table = GrowingTable(folder.games, GAMES_HEADER)
        self._figures_table = GrowingTable(folder.figures, FIGURES_HEADER)
        self._scores_written = self._figures_written = 0

    def open_block(self, phase: Phase) -> None:
        self._phase, self._counted_until = phase, time.monotonic()

    def _gather(self) -> None:
        totals, now = self._totals[self._phase], time.monotonic()
        totals.seconds, self._counted_until = totals.seconds + now - self._counted_until, now
        totals.mark_paid(self._seats, [builder.group.team for builder in self._builders if builder.was_paid])
        self.block.gather()

    def flush(self) -> None:
        """Write the games that have finished since the last time, ahead of their block's end."""
        self._gather()
        block = self.block
        self._games_table.append(block.score_lines(self._phase.value, self._scores_written))
        self._figures_table.append(block.figure_lines(self._phase.value, self._figures_written))
        self._scores_written, self._figures_written = len(block.scores), len(block.figures)

    def close_block(self) -> None:
        self._gather()
        self._count(self._totals[self._phase], in_order(self.block.scores), len(self.block.games))
        self._games_table.settle(self.block.score_lines(self._phase.value))
        self._figures_table.settle(self.block.figure_lines(self._phase.value))
        self.block.clear()
        self._scores_written = self._figures_written = 0

    def _count(self, totals: PhaseTotals, rows: Array, games: int) -> None:
        totals.games += games
        teams = {team: number for number, team in enumerate(self._seats)}
        team_of_row = np.array([teams.get(team, -1) for _, team in self.block.agents])[rows["agent"]]
        order = np.argsort(team_of_row, kind="stable")
        parts = np.split(order, np.searchsorted(team_of_row[order], range(1, len(teams))))
        for (team, seats), places in zip(self._seats.items(), parts, strict=True):
            totals.add(team, rows.take(places), seats)

    def summary(self) -> dict[str, Any]:
        return {phase.value: totals.summary() for phase, totals in self._totals.items()}

    def finish(self) -> None:
        self._games_table.append([], even_none=True)  # an experiment of no games still has the file
        self._games_table.sync()
        # A team that got no Reward in a whole phase has unknown returns, not zero ones.
        unpaid = {
            (phase.value, as_text(team)) for phase, totals in self._totals.items() for team in totals.unpaid
        }
        if unpaid:
            rows = read_rows(self._folder.games, GAMES_HEADER)
            self._games_table.rewrite(
                [*row[:4], "", *row[5:]] if (row[0], row[3]) in unpaid else row for row in rows
            )
        self._folder.write_summary(self.summary())

    def get_checkpoint(self) -> dict[str, Any]:
        self.flush()
        self._games_table.sync()
        self._figures_table.sync()
        totals = {phase.value: msgspec.to_builtins(own) for phase, own in self._totals.items()}
        return {"totals": totals, "block": self.block.get_checkpoint()}

    def set_checkpoint(self, saved: dict[str, Any], phase: Phase, first: int) -> None:
        """Cut the tables back to the block that begins with game `first`, and take up that block's games."""
        self._totals = msgspec.convert(saved["totals"], dict[Phase, PhaseTotals])
        next_games = {Phase.LEARN.value: limits.GAMES} | {phase.value: first}
        rows, expected = (
            self._games_table.rows_before(next_games),
            sum(own.rows for own in self._totals.values()),
        )
        require(
            len(rows) == expected,
            f"{self._folder.games} is damaged: it has {len(rows):,} of the checkpoint's {expected:,} rows",
        )
        self.cut_back(next_games, rows)
        if "block" in saved:
            self.block.set_checkpoint(saved["block"])

    def cut_back(self, next_games: Mapping[str, int], rows: list[list[str]]) -> None:
        """Leave only these rows of games.csv, and the figures of the games below each phase's number."""
        self._figures_table.rewrite(self._figures_table.rows_before(next_games))
        self._games_table.rewrite(rows)

    def reopen_learning(self, seconds: float) -> tuple[int, int]:
        """Drop the test games, and count the learn games afresh.

        Returns the next game's number, and the steps.
        """
        next_games = {Phase.LEARN.value: limits.GAMES}
        texts, agents = self._games_table.rows_before(next_games), self.block.agents
        teams = {as_text(team): team for team in self._seats}
        numbers = {
            (as_text(agent_id), as_text(team)): number for number, (agent_id, team) in enumerate(agents)
        }
        values = []
        try:
            for _, game, agent_id, team, total, steps, illegal, outcome in texts:
                if (agent_id, team) not in numbers:  # it was born
                    numbers[agent_id, team] = len(agents)
                    agents.append((agent_id, teams[team]))
                scores = float(total or 0), int(steps), int(illegal), OUTCOMES.index(outcome)
                values.append((int(game), numbers[agent_id, team], *scores))
        except (KeyError, ValueError) as error:
            raise UsageError(f"{self._folder.games} is damaged: {error!r}") from None
        rows, totals = np.array(values, GAME_ROW), PhaseTotals(seconds=seconds)
        self._totals = {Phase.LEARN: totals, Phase.TEST: PhaseTotals()}
        self._count(totals, rows, len(np.unique(rows["game"])))
        totals.mark_paid(self._seats, [teams[team] for team in {text[3] for text in texts if text[4]}])
        self.block.clear()
        self.cut_back(next_games, texts)
        return int(rows["game"].max(initial=-1)) + 1, totals.steps
