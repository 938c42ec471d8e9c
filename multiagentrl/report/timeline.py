"""How far a run's learning had come, in games, steps and seconds, and its scores along the way."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import numpy as np

from multiagentrl.common.terms import Array, Phase
from multiagentrl.report.aggregates import BINS, Curve
from multiagentrl.report.markup import reading
from multiagentrl.report.table_reader import TableReader
from multiagentrl.storage.run_folder import RunFolder
from multiagentrl.storage.tables import EVALUATIONS_HEADER, PROGRESS_HEADER, RATINGS_HEADER


class Unit(StrEnum):
    GAMES = "games"
    STEPS = "steps"
    SECONDS = "seconds"


@dataclass(frozen=True)
class Series:
    """Values through the learn phase."""

    positions: dict[Unit, Array]  # in each unit that is known
    values: Array
    band: tuple[Array, Array] | None = None  # its lower and upper edges


class Timeline:
    def __init__(self, folder: RunFolder, steps: Curve) -> None:
        """`steps` holds all agents' steps in each learn game."""
        ends = np.minimum(np.arange(BINS + 1) * steps.width, steps.games)
        in_rows = np.append(0, steps.totals.cumsum())
        self._scales = {Unit.GAMES: (ends, ends), Unit.STEPS: (ends, in_rows)}
        progress = _rows_by(folder.progress, PROGRESS_HEADER, "phase").get(Phase.LEARN)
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
        return Series({unit: np.interp(games, *scale) for unit, scale in self._scales.items()}, values)


def read_evaluations(folder: RunFolder, column: str = "mean") -> dict[str, Series]:
    """By team. A mean has its 95% interval as its band."""
    found = {}
    for team, rows in _rows_by(folder.evaluations, EVALUATIONS_HEADER, "team").items():
        if len(rows := _thinned(rows[np.isfinite(rows[column])])):
            values, ci95 = rows[column], np.nan_to_num(rows["ci95"])
            band = (values - ci95, values + ci95) if column == "mean" else None
            found[team] = Series({unit: rows[unit.value] for unit in Unit}, values, band)
    return found


def read_ratings(folder: RunFolder) -> dict[str, Series]:
    """By team."""
    tables = _rows_by(folder.ratings, RATINGS_HEADER, "team")
    known = {team: _thinned(rows[np.isfinite(rows["rating"])]) for team, rows in tables.items()}
    return {
        team: Series({Unit.STEPS: rows["steps"]}, rows["rating"]) for team, rows in known.items() if len(rows)
    }


def _rows_by(path: Path, header: str, column: str) -> dict[str, Array]:
    parts: dict[str, list[Array]] = {}
    with reading(path):
        for chunk in TableReader(path, header).read_new(is_complete=False):
            for (label,), group in chunk.groups(column):
                parts.setdefault(label, []).append(group.rows)
    return {label: np.concatenate(own) for label, own in parts.items()}


def _thinned(rows: Array) -> Array:
    return rows.take(np.linspace(0, len(rows) - 1, min(len(rows), BINS)).round().astype(int))
