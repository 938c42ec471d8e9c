"""Writes finished games' rows soon after they finish, and puts them in order at each block's end."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
import numpy as np

from multiagentrl.common import limits
from multiagentrl.common.errors import UsageError, require
from multiagentrl.common.terms import OUTCOMES, PHASES, Phase
from multiagentrl.controller.plan import Plan
from multiagentrl.controller.records.block_rows import GAME_ROW, BlockRows
from multiagentrl.controller.records.curves import Curves
from multiagentrl.controller.records.totals import PhaseTotals
from multiagentrl.controller.teams import Teams
from multiagentrl.storage.run_folder import RunFolder
from multiagentrl.storage.tables import FIGURES_HEADER, GAMES_HEADER, GrowingTable, as_text, read_rows


class Results:
    def __init__(
        self, folder: RunFolder, plan: Plan, teams: Teams, curves: Curves, count_steps: Callable[[], int]
    ) -> None:
        """`count_steps` gives the phase's, with those of the games in flight."""
        self._folder, self._teams, self._count_steps = folder, teams, count_steps
        self.block, self._curves = BlockRows(plan, teams.groups), curves
        self._totals = {phase: PhaseTotals() for phase in PHASES}
        self._games_table = GrowingTable(folder.games, GAMES_HEADER)
        self._figures_table = GrowingTable(folder.figures, FIGURES_HEADER)
        self._scores_written = self._figures_written = 0

    def open_block(self, phase: Phase) -> None:
        self._phase, self._counted_until = phase, time.monotonic()

    @property
    def seconds(self) -> float:
        """Of the phase."""
        return self._totals[self._phase].seconds

    def _gather(self) -> None:
        totals, block, now = self._totals[self._phase], self.block, time.monotonic()
        totals.seconds, self._counted_until = totals.seconds + now - self._counted_until, now
        totals.mark_paid(block.seats, self._teams.paid)
        block.gather()
        if self._phase is Phase.LEARN:
            new = block.scores[self._scores_written :], block.figures[self._figures_written :]
            self._curves.add_games(block, *new, self._count_steps())
            self._curves.add_progress(totals.games + len(block.games), self._count_steps(), totals.seconds)

    def flush(self) -> None:
        """Write the games that have finished since the last time, ahead of their block's end."""
        self._gather()
        block = self.block
        self._games_table.append(block.score_lines(self._phase.value, self._scores_written))
        self._figures_table.append(block.figure_lines(self._phase.value, self._figures_written))
        self._scores_written, self._figures_written = len(block.scores), len(block.figures)

    def close_block(self) -> None:
        self._gather()
        self._totals[self._phase].add_games(self.block, self.block.scores, len(self.block.games))
        self._games_table.settle(self.block.score_lines(self._phase.value))
        self._figures_table.settle(self.block.figure_lines(self._phase.value))
        self.block.clear()
        self._scores_written = self._figures_written = 0

    def end_learning(self) -> None:
        totals = self._totals[Phase.LEARN]
        self._curves.add_progress(totals.games, self._count_steps(), totals.seconds, is_last=True)

    def summary(self) -> dict[str, Any]:
        summary = {phase.value: totals.summary() for phase, totals in self._totals.items()}
        if self._folder.best.path.exists():
            summary[Phase.TEST]["policy"] = "final"
        return summary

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
        rows = self._games_table.rows_before(next_games)
        expected = sum(own.rows for own in self._totals.values())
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

    def reopen_learning(self, steps: int, seconds: float) -> int:
        """Drop the test games, and count the learn games afresh. Returns the next game's number."""
        next_games = {Phase.LEARN.value: limits.GAMES}
        texts, agents = self._games_table.rows_before(next_games), self.block.agents
        teams = {as_text(team): team for team in self.block.seats}
        numbers = {
            (as_text(agent_id), as_text(team)): number for number, (agent_id, team) in enumerate(agents)
        }
        values = []
        try:
            for _, game, agent_id, team, total, own_steps, illegal, outcome in texts:
                if (agent_id, team) not in numbers:  # it was born
                    numbers[agent_id, team] = len(agents)
                    agents.append((agent_id, teams[team]))
                scores = float(total or 0), int(own_steps), int(illegal), OUTCOMES.index(outcome)
                values.append((int(game), numbers[agent_id, team], *scores))
        except (KeyError, ValueError) as error:
            raise UsageError(f"{self._folder.games} is damaged: {error!r}") from None
        rows, totals = np.array(values, GAME_ROW), PhaseTotals(seconds=seconds)
        self._totals = {Phase.LEARN: totals, Phase.TEST: PhaseTotals()}
        totals.add_games(self.block, rows, len(np.unique(rows["game"])))
        totals.steps = steps  # a league's opponents have taken steps, but have no rows
        totals.mark_paid(self.block.seats, [teams[team] for team in {text[3] for text in texts if text[4]}])
        self.block.clear()
        self.cut_back(next_games, texts)
        return int(rows["game"].max(initial=-1)) + 1
