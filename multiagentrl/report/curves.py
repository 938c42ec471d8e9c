"""Values through the learn phase, placed by games, steps and seconds, for one run or over several seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TypeAlias

import numpy as np

from multiagentrl.common.statistics import student_95
from multiagentrl.common.terms import Array, Phase
from multiagentrl.report.aggregates import BINS, Curve, RunAggregates
from multiagentrl.storage import tables
from multiagentrl.storage.run_folder import RunFolder

_POINTS_OVER_SEEDS = 100


class Unit(StrEnum):
    GAMES = "games"
    STEPS = "steps"
    SECONDS = "seconds"


@dataclass(frozen=True)
class Points:
    positions: Array
    values: Array
    ci95: Array | None = None


Series: TypeAlias = dict[Unit, Points]  # in each unit that is known


class Timeline:
    """How far a run's learning had come at each game."""

    def __init__(self, aggregates: RunAggregates) -> None:
        steps = aggregates.learn_steps
        ends = np.minimum(np.arange(BINS + 1) * steps.width, steps.games)
        in_rows = np.append(0, steps.totals.cumsum())
        self._scales = {Unit.GAMES: (ends, ends), Unit.STEPS: (ends, in_rows)}
        progress = read_by(aggregates.folder.progress, tables.PROGRESS_HEADER, "phase").get((Phase.LEARN,))
        # With those of the games in flight.
        self.steps = int(max(in_rows[-1], 0 if progress is None else progress["steps"].max()))
        if progress is not None and progress["games"].any():
            # The rows say how long each game was. This table adds the time, and a league's opponents' steps.
            games, firsts = np.unique(np.append(0, progress["games"]), return_index=True)
            moments = np.interp(games, ends, in_rows)
            for unit, since_last in ((Unit.STEPS, np.maximum(0, in_rows - moments[-1])), (Unit.SECONDS, 0)):
                known = np.append(0, progress[unit.value])[firsts]
                self._scales[unit] = ends, np.interp(in_rows, moments, known) + since_last

    @property
    def units(self) -> list[Unit]:
        return list(self._scales)

    def series(self, curve: Curve, is_smooth: bool = False) -> Series:
        games, values = curve.moving_average() if is_smooth else curve.points()
        return {unit: Points(np.interp(games, *scale), values) for unit, scale in self._scales.items()}


def read_by(path: Path, header: str, *columns: str) -> dict[tuple[str, ...], Array]:
    """A small table's rows, by the texts in these columns."""
    parts: dict[tuple[str, ...], list[Array]] = {}
    for chunk in tables.TableReader(path, header).read_new(is_complete=False):
        for labels, group in chunk.groups(*columns):
            parts.setdefault(tuple(labels), []).append(group.rows)
    return {labels: np.concatenate(own) for labels, own in parts.items()}


def series_of(
    rows: Array, column: str, units: Sequence[Unit] = (Unit.STEPS,), ci95: Array | None = None
) -> Series:
    """Of the rows that have a value, and at most `BINS` of them. It is empty if none has."""
    known = np.flatnonzero(np.isfinite(rows[column]))
    kept = known[np.linspace(0, len(known) - 1, min(len(known), BINS)).round().astype(int)]
    margins = None if ci95 is None else np.nan_to_num(ci95[kept])
    return {unit: Points(rows[unit.value][kept], rows[column][kept], margins) for unit in units if len(kept)}


def read_evaluations(folder: RunFolder, column: str = "mean") -> dict[str, Series]:
    """By team, like the next two."""
    return {
        team: series_of(rows, column, list(Unit), rows["ci95"] if column == "mean" else None)
        for (team,), rows in read_by(folder.evaluations, tables.EVALUATIONS_HEADER, "team").items()
    }


def read_ratings(folder: RunFolder) -> dict[str, Series]:
    by_team = read_by(folder.ratings, tables.RATINGS_HEADER, "team")
    return {team: series_of(rows, "rating") for (team,), rows in by_team.items()}


def read_rewards(folder: RunFolder) -> dict[str, Series]:
    by_team = read_by(folder.rewards, tables.REWARDS_HEADER, "team")
    return {team: series_of(rows, "reward") for (team,), rows in by_team.items()}


def over_seeds(seeds: Sequence[Series]) -> Series:
    """In each unit, the seeds' mean at equal positions with its interval, as far as all of them go."""
    if len(seeds) == 1:
        return seeds[0]
    means = {}
    for unit in filter(lambda unit: all(unit in series for series in seeds), Unit):
        lines = [series[unit] for series in seeds]
        first, last = max(own.positions[0] for own in lines), min(own.positions[-1] for own in lines)
        count = min(_POINTS_OVER_SEEDS, *(len(own.values) for own in lines))
        grid = np.linspace(min(first, last), last, count)
        values = np.array([np.interp(grid, own.positions, own.values) for own in lines])
        ci95 = student_95(len(lines) - 1) * values.std(0, ddof=1) / np.sqrt(len(lines))
        means[unit] = Points(grid, values.mean(0), ci95)
    return means
