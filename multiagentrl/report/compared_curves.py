"""The entries of one ranking on shared charts, each with a band over its seeds."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from multiagentrl.common.terms import Phase
from multiagentrl.report.aggregates import RunAggregates
from multiagentrl.report.line_chart import Level, Line, line_chart
from multiagentrl.report.markup import Html, card, tag
from multiagentrl.report.timeline import Series, Timeline, Unit, read_evaluations, read_ratings
from multiagentrl.storage.run_folder import RunFolder

MAX_ENTRIES, MAX_SEEDS = 12, 30  # in a chart
_POINTS = 100
_RETURN, _EVALUATIONS, _RATING = "Return while learning", "Return in evaluations", "Rating in its own league"


def curve_cards(
    ranking: dict[str, Any], parent: Path, team: str, colors: dict[str, str], subtitle: str
) -> tuple[list[Html], set[Unit]]:
    """The cards, and the units that all their curves have."""
    lines: dict[str, list[Line]] = {_RETURN: [], _EVALUATIONS: [], _RATING: []}
    levels = []
    for entry in [entry for entry in ranking["entries"] if entry["rank"]][:MAX_ENTRIES]:
        name, color = entry["agent"], colors[entry["agent"]]
        by_seed: dict[tuple[str, str], list[Series]] = defaultdict(list)
        for run in entry["runs"][:MAX_SEEDS]:
            for key, series in _curves(RunFolder(parent / run), team).items():
                by_seed[key].append(series)
        for (title, seat), seeds in by_seed.items():
            lines[title].append(
                Line(_over_seeds(seeds), name + seat, color, has_dots=title != _RETURN and len(seeds) == 1)
            )
        if not by_seed:
            levels.append(Level(entry["mean"], None, name, color))
    cards = [
        card([title, tag("small", subtitle)], line_chart(title, own, () if title == _RATING else levels))
        for title, own in lines.items()
        if own
    ]
    drawn = [line.series for line in lines[_RETURN] + lines[_EVALUATIONS]]
    return cards, set(Unit).intersection(*(series.positions for series in drawn))


def _curves(folder: RunFolder, team: str) -> dict[tuple[str, str], Series]:
    """By title, and by the words for a seat. Returns that cancel in self-play are shown for one seat."""
    aggregates, curves = RunAggregates(folder), {}
    aggregates.read_new(is_complete=True)
    scores = aggregates.teams[team]
    seat, phases = "", scores.phases
    if scores.shows_only_seats:
        seat = f", seat {min(scores.seats)}"
        phases = scores.seats[min(scores.seats)]
    if (returns := phases[Phase.LEARN].returns).mean is not None:
        curves[_RETURN, seat] = Timeline(folder, aggregates.learn_steps).series(returns, is_smooth=True)
    for title, by_team in ((_EVALUATIONS, read_evaluations(folder)), (_RATING, read_ratings(folder))):
        if team in by_team and not (seat and title == _EVALUATIONS):
            curves[title, ""] = by_team[team]
    return curves


def _over_seeds(seeds: list[Series]) -> Series:
    """The seeds' mean and range at equal steps, as far as all of them go."""
    if len(seeds) == 1:
        return seeds[0]
    own_steps = [series.positions[Unit.STEPS] for series in seeds]
    first, last = max(steps[0] for steps in own_steps), min(steps[-1] for steps in own_steps)
    grid = np.linspace(min(first, last), last, min(_POINTS, *map(len, own_steps)))

    def on_grid(tables: list[Any]) -> Any:
        return np.array([np.interp(grid, steps, own) for steps, own in zip(own_steps, tables, strict=True)])

    units = [unit for unit in Unit if all(unit in series.positions for series in seeds)]
    positions = {unit: on_grid([series.positions[unit] for series in seeds]).mean(0) for unit in units}
    values = on_grid([series.values for series in seeds])
    return Series(positions, values.mean(0), (values.min(0), values.max(0)))
