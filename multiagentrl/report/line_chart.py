"""Charts of learning. The choice of unit and the values under the pointer need only CSS, and no script."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from multiagentrl.common.terms import Array
from multiagentrl.report.charts import Axis, plot, stretched
from multiagentrl.report.markup import Content, Html, join, number, share, tag
from multiagentrl.report.timeline import Series, Unit

_TIPS = 40  # columns that each show the values there
_MOST_DOTS = 40
_CAPTIONS = {
    Unit.GAMES: "learn games",
    Unit.STEPS: "steps, counting every action of every agent",
    Unit.SECONDS: "seconds of learning",
}


@dataclass(frozen=True)
class Line:
    series: Series
    label: str = ""  # needed if there are several
    color: str = "plain"
    raw: Series | None = None  # drawn faintly, behind its moving average
    has_dots: bool = False


@dataclass(frozen=True)
class Level:
    """A test result."""

    value: float
    ci95: float | None = None
    label: str = ""  # without one, it is marked "test" at the right
    color: str = "plain"


def unit_choice(units: Sequence[Unit], chosen: Unit) -> Html:
    """The page's one choice of unit. Each `unit_switch` sets it."""
    inputs = (
        tag(
            "input", type="radio", name="unit", id=f"by-{unit}", **({"checked": ""} if unit is chosen else {})
        )
        for unit in units
    )
    return tag("div.unit-choice", inputs)


def unit_switch(units: Sequence[Unit]) -> Html:
    return tag("div.units", "By", (tag("label", unit.value, **{"for": f"by-{unit}"}) for unit in units))


def line_chart(
    name: str, lines: Sequence[Line], levels: Sequence[Level] = (), is_share: bool = False
) -> Html:
    """One chart for each unit that all the lines have, of which the page shows the chosen one."""
    units = [unit for unit in Unit if all(unit in line.series.positions for line in lines)]
    charts = [
        tag(f"div.by.by-{unit}" if len(units) > 1 else "div", _chart(name, unit, lines, levels, is_share))
        for unit in units
    ]
    keys = [tag(f"span.key.{line.color}", line.label) for line in lines if line.label]
    keys += [tag(f"span.key.{one.color}", f"{one.label} (test result)") for one in levels if one.label]
    return join([charts, tag("p.keys", keys) if keys else None])


def _chart(name: str, unit: Unit, lines: Sequence[Line], levels: Sequence[Level], is_share: bool) -> Content:
    drawn = [series for line in lines for series in (line.series, line.raw) if series]
    tables = [table for series in drawn for table in (series.values, *(series.band or ()))]
    extremes = [extreme for table in tables for extreme in (table.min(), table.max())]
    extremes += [level.value + side * (level.ci95 or 0) for level in levels for side in (-1, 1)]
    end = max(series.positions[unit].max() for series in drawn)
    end = end if unit is Unit.SECONDS else np.ceil(end)  # a bin's middle may be half a game
    x = Axis.spanning([0, end], least_step=unit is not Unit.SECONDS, is_tight=True)
    y = Axis.spanning([0, 1] if is_share else extremes)
    marks = [_level(level, y) for level in levels] + [_line(line, unit, x, y) for line in reversed(lines)]
    picture = plot(f"{name}, by {unit}", x, y, "{:.0%}".format if is_share else y.label, marks)
    has_test = any(not level.label for level in levels)
    return (
        tag("div.chart" + ".with-test" * has_test, picture, _tips(lines, unit, x, is_share)),
        tag("p.caption", _CAPTIONS[unit]),
    )


def _line(line: Line, unit: Unit, x: Axis, y: Axis) -> Html:
    def path(positions: Array, values: Array) -> str:
        pairs = [f"{x.across(at):g},{y.down(value):g}" for at, value in zip(positions, values, strict=True)]
        return f"M{pairs[0]} {' '.join(pairs)}"  # a lone point is drawn as a dot

    positions, values, shapes = line.series.positions[unit], line.series.values, []
    if line.series.band:
        low, high = line.series.band
        shapes.append(
            tag("path.band", d=path(np.append(positions, positions[::-1]), np.append(low, high[::-1])))
        )
    if line.raw:
        shapes.append(tag("path.raw", d=path(line.raw.positions[unit], line.raw.values)))
    shapes.append(tag("path.trend", d=path(positions, values)))
    points = zip(positions, values, strict=True) if line.has_dots and len(values) <= _MOST_DOTS else ()
    dots = (tag("circle.point", cx=f"{x.across(at)}%", cy=f"{y.down(value)}%", r=4) for at, value in points)
    return tag(f"g.{line.color}", stretched(shapes), dots)


def _level(level: Level, y: Axis) -> Html:
    at, bottom, top = (f"{y.down(level.value + side * (level.ci95 or 0))}%" for side in (0, -1, 1))
    rule = tag("line.level", x1=0, x2="100%", y1=at, y2=at)
    if level.label:
        return tag(f"g.baseline.{level.color}", rule)
    result = (
        tag("line.whisker", x1="100%", x2="100%", y1=top, y2=bottom),
        tag("circle.point", cx="100%", cy=at, r=4),
        tag("text.x", "test", x="100%", y=at, dx=21, dy=4),
    )
    return join([rule, tag("g", result, transform="translate(12)")])


def _tips(lines: Sequence[Line], unit: Unit, x: Axis, is_share: bool) -> Html:
    """Each column gives the lines' values at the drawn point that is nearest to it."""
    known = np.concatenate([line.series.positions[unit] for line in lines])
    columns = []
    for middle in x.low + (np.arange(_TIPS) + 0.5) * (x.high - x.low) / _TIPS:
        at = known[abs(known - middle).argmin()]
        rows = [tag("small", f"{number(at) if unit is Unit.SECONDS else f'{at:,.0f}'} {unit}")]
        for line in lines:
            positions = line.series.positions[unit]
            if positions.min() <= at <= positions.max():
                value = (share if is_share else number)(float(np.interp(at, positions, line.series.values)))
                rows.append(
                    tag(f"b.key.{line.color}", f"{line.label} {value}") if line.label else tag("b", value)
                )
        columns.append(tag("div", tag("p", rows)))
    return tag("div.tips", columns, aria_hidden="true")
