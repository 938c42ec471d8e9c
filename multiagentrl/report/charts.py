"""Charts as SVG. Positions are percentages, so that a chart fits any width and its text keeps its size.

The choice of unit and the values under the pointer need only CSS, and no script.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from multiagentrl.common.statistics import number, percent, with_interval
from multiagentrl.common.terms import Array, Outcome
from multiagentrl.report.aggregates import Histogram
from multiagentrl.report.curves import Series, Unit
from multiagentrl.report.markup import Content, Html, join, tag

_TIPS = 40  # columns that each show the values there
_MOST_DOTS = 40
_CAPTIONS = {
    Unit.GAMES: "learn games",
    Unit.STEPS: "steps, counting every action of every agent",
    Unit.SECONDS: "seconds of learning",
}
_OUTCOME_ORDER = (Outcome.WON, Outcome.ENDED, Outcome.TIMEOUT, Outcome.LOST)


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    step: float

    @classmethod
    def spanning(cls, values: Iterable[float], least_step: float = 0.0, is_tight: bool = False) -> "Axis":
        """Ticks are round numbers, and so are the ends unless the axis is tight."""
        low, *_, high = sorted([*values] * 2)
        if high - low <= 1e-9 * max(abs(low), 1e-9):
            margin = max(1.0, abs(low) / 10)
            low, high = low - margin * (low != 0), high + margin
        rough = max((high - low) / 5, least_step)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough * (1 - 1e-9))
        if is_tight:
            return cls(low, high, step)
        return cls(math.floor(low / step + 1e-9) * step, math.ceil(high / step - 1e-9) * step, step)

    @property
    def ticks(self) -> list[float]:
        first, last = math.ceil(self.low / self.step - 1e-6), math.floor(self.high / self.step + 1e-6)
        return [place * self.step for place in range(first, last + 1)]

    def across(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    def down(self, value: float) -> float:
        return round(100 - self.across(value), 2)

    def label(self, value: float) -> str:
        size = max(abs(self.low), abs(self.high))
        for unit, suffix in ((1e12, None), (1e9, "G"), (1e6, "M"), (1e3, "k")):
            if size >= max(unit, 1e4) and self.step >= unit / 10 and value:
                return f"{value / unit:g}{suffix}" if suffix else f"{value:.3g}"
        return f"{value:z,.12g}"


def _plot(name: str, x: Axis, y: Axis, y_label: Callable[[float], str], *marks: Content) -> Html:
    rules = (
        (
            tag("line.rule", x1=0, x2="100%", y1=(at := f"{y.down(tick)}%"), y2=at),
            tag("text.y", y_label(tick), x=-8, y=at),
        )
        for tick in y.ticks
    )
    labels = (tag("text.x", x.label(tick), x=f"{x.across(tick)}%", y="100%", dy=18) for tick in x.ticks)
    return tag("svg", list(rules), labels, marks, role="img", aria_label=name)


def histogram_chart(name: str, histogram: Histogram, mean: float | None) -> Html:
    total, width, bars = histogram.bars.total(), histogram.width, histogram.bars
    if histogram.low == histogram.high:
        return tag("p.quiet", f"Every return was {number(histogram.low)}.")
    x = Axis.spanning([min(bars) * width, (max(bars) + 1) * width], is_tight=True)
    y = Axis.spanning([0, max(bars.values()) / total], 0.01)
    breadth = x.across(x.low + width)
    columns = [
        tag(
            "rect.bar",
            tag("title", f"{number(bar * width, width)} to {number((bar + 1) * width, width)}: {count:,}"),
            x=f"{x.across(bar * width) + breadth * 0.08:.2f}%",
            y=f"{y.down(count / total)}%",
            width=f"{breadth * 0.84:.2f}%",
            height=f"{y.across(count / total)}%",
        )
        for bar, count in sorted(bars.items())
    ]
    if mean is not None:
        at = f"{x.across(mean)}%"
        columns += [tag("line.level", x1=at, x2=at, y1=0, y2="100%"), tag("text.x", "mean", x=at, y=-5)]
    return tag("div.chart", _plot(name, x, y, "{:.0%}".format, columns))


def outcome_bar(label: str, counts: Mapping[str, int], is_duel: bool) -> Html:
    total, start, parts, keys = sum(counts.values()), 0.0, [], []
    for outcome in _OUTCOME_ORDER:
        if part := counts.get(outcome, 0) / total:
            parts.append(tag(f"rect.{outcome}", x=f"{start:.3%}", width=f"{part:.3%}", height="100%"))
            word = "drawn" if is_duel and outcome is Outcome.ENDED else outcome
            keys.append(tag(f"span.key.{outcome}", f"{word} {percent(part)}"))
            start += part
    return tag("div.outcomes", tag("p", tag("b", label), keys), tag("svg", parts, aria_hidden="true"))


def interval_bar(axis: Axis, mean: float, ci95: float) -> Html:
    ends = {"x1": f"{axis.across(mean - ci95)}%", "x2": f"{axis.across(mean + ci95)}%"}
    return tag(
        "svg.interval",
        tag("line.rule", x1=0, x2="100%", y1="50%", y2="50%"),
        tag("line.whisker", y1="50%", y2="50%", **ends),
        tag("circle.point", cx=f"{axis.across(mean)}%", cy="50%", r=5),
        aria_hidden="true",
    )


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
    units = [unit for unit in Unit if all(unit in line.series for line in lines)]
    charts = [
        tag(f"div.by.by-{unit}" if len(units) > 1 else "div", _chart(name, unit, lines, levels, is_share))
        for unit in units
    ]
    keys = [tag(f"span.key.{line.color}", line.label) for line in lines if line.label]
    keys += [tag(f"span.key.{one.color}", one.label) for one in levels if one.label]
    return join([charts, tag("p.keys", keys) if keys else None])


def _chart(name: str, unit: Unit, lines: Sequence[Line], levels: Sequence[Level], is_share: bool) -> Content:
    drawn = [series[unit] for line in lines for series in (line.series, line.raw) if series]
    values = np.concatenate([[level.value for level in levels], *(own.values for own in drawn)])
    # The interval of a few seeds can be so wide that the lines would look flat, so the chart's edge cuts it.
    room = np.ptp(values) / 4 or np.inf
    bands = [own.values + side * own.ci95 for own in drawn if own.ci95 is not None for side in (-1, 1)]
    extremes = np.concatenate([values, *bands]).clip(values.min() - room, values.max() + room).tolist()
    extremes += [level.value + side * (level.ci95 or 0) for level in levels for side in (-1, 1)]
    end = max(own.positions.max() for own in drawn)
    end = end if unit is Unit.SECONDS else np.ceil(end)  # a bin's middle may be half a game
    x = Axis.spanning([0, end], least_step=unit is not Unit.SECONDS, is_tight=True)
    y = Axis.spanning([0, 1] if is_share else extremes)
    marks = [_level(level, y) for level in levels] + [_line(line, unit, x, y) for line in reversed(lines)]
    picture = _plot(f"{name}, by {unit}", x, y, "{:.0%}".format if is_share else y.label, marks)
    has_test = any(not level.label for level in levels)
    return (
        tag("div.chart" + ".with-test" * has_test, picture, _tips(lines, unit, x, y, is_share)),
        tag("p.caption", _CAPTIONS[unit]),
    )


def _line(line: Line, unit: Unit, x: Axis, y: Axis) -> Html:
    def path(positions: Array, values: Array) -> str:
        pairs = [f"{x.across(at):g},{y.down(value):g}" for at, value in zip(positions, values, strict=True)]
        return f"M{pairs[0]} {' '.join(pairs)}"  # a lone point is drawn as a dot

    own, shapes = line.series[unit], []
    positions, values = own.positions, own.values
    if own.ci95 is not None:
        edge = np.append(values - own.ci95, (values + own.ci95)[::-1]).clip(y.low, y.high)
        shapes.append(tag("path.band", d=path(np.append(positions, positions[::-1]), edge)))
    if line.raw:
        shapes.append(tag("path.raw", d=path(line.raw[unit].positions, line.raw[unit].values)))
    shapes.append(tag("path.trend", d=path(positions, values)))
    points = zip(positions, values, strict=True) if line.has_dots and len(values) <= _MOST_DOTS else ()
    dots = (tag("circle.point", cx=f"{x.across(at)}%", cy=f"{y.down(value)}%", r=4) for at, value in points)
    return tag(f"g.{line.color}", tag("svg", shapes, viewBox="0 0 100 100", preserveAspectRatio="none"), dots)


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


def _tips(lines: Sequence[Line], unit: Unit, x: Axis, y: Axis, is_share: bool) -> Html:
    """Each column gives the lines' values at the drawn point that is nearest to it."""
    known = np.concatenate([line.series[unit].positions for line in lines])
    columns = []
    for middle in x.low + (np.arange(_TIPS) + 0.5) * (x.high - x.low) / _TIPS:
        at = known[abs(known - middle).argmin()]
        rows = [tag("small", f"{number(at, x.step / 10) if unit is Unit.SECONDS else f'{at:,.0f}'} {unit}")]
        for line in lines:
            own = line.series[unit]
            if own.positions.min() <= at <= own.positions.max():
                value = float(np.interp(at, own.positions, own.values))
                ci95 = 0.0 if own.ci95 is None else float(np.interp(at, own.positions, own.ci95))
                text = with_interval(value, ci95) if ci95 else number(value, y.step / 10)
                text = percent(value) if is_share else text
                rows.append(
                    tag(f"b.key.{line.color}", f"{line.label} {text}") if line.label else tag("b", text)
                )
        columns.append(tag("div", tag("p", rows)))
    return tag("div.tips", columns, aria_hidden="true")
