"""What a run's report says of its requirements, and of how it did against its baseline."""

from typing import Any

import numpy as np

from multiagentrl.common.statistics import number, percent
from multiagentrl.common.terms import Array, counted
from multiagentrl.report import curves
from multiagentrl.report.aggregates import MAX_FIGURES
from multiagentrl.report.charts import Level, Line, line_chart
from multiagentrl.report.curves import Unit
from multiagentrl.report.markup import Content, Html, card, estimate, section, tag
from multiagentrl.report.verdicts import signed

_PAIR_HEADINGS = (
    "",
    "The baseline's mean",
    "Ours minus its (95%)",
    "Ours was higher in",
    "Ours was lower in",
)


def requirements_section(requirements: list[dict[str, Any]]) -> Html | None:
    cards = [
        card(
            f"{'Met' if one['met'] else 'Not met'}: {one['text']}",
            tag("p.headline", estimate(one["mean"], one["ci95"])),
            color=f"status.{'won' if one['met'] else 'lost'}",
        )
        for one in sorted(requirements, key=lambda one: one["met"])
    ]
    return section("Requirements", "The mean over the test games, with its 95% interval.", cards)


def baseline_section(baseline: dict[str, Any] | None, watch: str) -> Html | None:
    """`watch` is the command that shows the run's replays."""
    if not baseline:
        return None
    pairs = [(f"Return of {team}", pair) for team, pair in baseline["teams"].items()]
    rows = [
        [
            name,
            number(pair["mean"], pair["ci95"]),
            signed(pair["difference"], pair["ci95"]),
            *map(percent, (pair["higher"], pair["lower"])),
        ]
        for name, pair in (*pairs, *list(baseline["figures"].items())[:MAX_FIGURES])
    ]
    cards = [card("Returns and figures", _table(_PAIR_HEADINGS, rows))]
    if worst := baseline["worst"]:
        rows = [
            [one["world"] or f"Seed {one['seed']}", str(one["game"]), one["team"], number(one["difference"])]
            for one in worst
        ]
        table = _table(("World", "Test game", "Team", "Our return minus its"), rows)
        how = tag("p.quiet", "Both replays of each are in the menu of ", tag("code", watch), ".")
        cards.append(card("The worlds where we did worst", table, how))
    agents = ", ".join(dict.fromkeys(baseline["agents"].values()))
    note = f"{agents} played the same {counted(baseline['games'], 'test world')}, so differences are paired."
    return section("Against the baseline", note, cards, "full")


def _table(headings: tuple[str, ...], rows: list[list[str]]) -> Content:
    body = (
        tag(
            "tr",
            tag("td.rank"),
            tag("th", name, scope="row"),
            (tag("td", cell, data_label=label) for label, cell in zip(headings[1:], cells, strict=True)),
        )
        for name, *cells in rows
    )
    head = tag("tr", (tag("th", heading) for heading in ("", *headings)))
    return tag("table.ranking", tag("thead", head), tag("tbody", body))


def baseline_levels(evaluations: Array, column: str) -> list[Level]:
    """The baseline plays the evaluations' worlds once, so its score is a level line."""
    values = evaluations[column] if column in (evaluations.dtype.names or ()) else np.empty(0)
    return [Level(last, None, "The baseline", "series-1") for last in values[np.isfinite(values)][-1:]]


def figure_evaluations(evaluations: Array) -> list[Html]:
    """From one team's rows."""
    cards = []
    for column in evaluations.dtype.names or ():
        kind, _, name = column.partition("/")
        if kind == "figures" and (series := curves.series_of(evaluations, column, list(Unit))):
            title, levels = f"{name} in the evaluations", baseline_levels(evaluations, f"baseline/{name}")
            cards.append(card(title, line_chart(title, [Line(series, has_dots=True)], levels)))
    return cards[:MAX_FIGURES]
