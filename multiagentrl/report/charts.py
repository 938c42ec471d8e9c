"""Charts as SVG. Positions are percentages, so that a chart fits any width and its text keeps its size."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from multiagentrl.common.terms import Outcome
from multiagentrl.report.aggregates import Histogram
from multiagentrl.report.markup import Content, Html, number, share, tag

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
        return f"{value:,g}"


def plot(name: str, x: Axis, y: Axis, y_label: Callable[[float], str], *marks: Content) -> Html:
    rules = (
        (
            tag("line.rule", x1=0, x2="100%", y1=(at := f"{y.down(tick)}%"), y2=at),
            tag("text.y", y_label(tick), x=-8, y=at),
        )
        for tick in y.ticks
    )
    labels = (tag("text.x", x.label(tick), x=f"{x.across(tick)}%", y="100%", dy=18) for tick in x.ticks)
    return tag("svg", list(rules), labels, marks, role="img", aria_label=name)


def stretched(*shapes: Content) -> Html:
    return tag("svg", shapes, viewBox="0 0 100 100", preserveAspectRatio="none")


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
            tag("title", f"{number(bar * width)} to {number((bar + 1) * width)}: {count:,}"),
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
    return tag("div.chart", plot(name, x, y, "{:.0%}".format, columns))


def outcome_bar(label: str, counts: Mapping[str, int]) -> Html:
    total, start, parts, keys = sum(counts.values()), 0.0, [], []
    for outcome in _OUTCOME_ORDER:
        if part := counts.get(outcome, 0) / total:
            parts.append(tag(f"rect.{outcome}", x=f"{start:.3%}", width=f"{part:.3%}", height="100%"))
            keys.append(tag(f"span.key.{outcome}", f"{outcome} {share(part)}"))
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
