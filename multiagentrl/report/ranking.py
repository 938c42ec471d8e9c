"""What a report says of a comparison."""

import json
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

from multiagentrl.report.charts import Axis, interval_bar
from multiagentrl.report.markup import (
    Content,
    Document,
    Html,
    card,
    counted,
    estimate,
    facts,
    join,
    number,
    reading,
    section,
    series,
    share,
    tag,
)

RANKING_FILE = "ranking.json"
_HEADINGS = ("Mean return", "", "Behind the leader", "Won", "Interquartile mean", "Runs")
_NOTE = "Mean return of one agent, with 95% intervals. All play the same worlds, so differences are paired."


def describe_comparison(file: Path) -> Document:
    with reading(file):
        comparison = json.loads(file.read_text(encoding="utf-8-sig"))
        rankings, seeds = comparison["rankings"], comparison["seeds"]
        agents = list(dict.fromkeys(entry["agent"] for ranking in rankings for entry in ranking["entries"]))
        colors = {agent: series(place) for place, agent in enumerate(agents)}
        tables = [_table(ranking, colors) for ranking in rankings]
        settings = {name: comparison[name] for name in ("simulator", "team", "test_games")}
        settings_card = card("Comparison", facts(settings | {"seeds": ", ".join(map(str, seeds))}))
        sections = [
            section("Ranking", _NOTE, tables, "full"),
            section("Settings", "Each run's own report has the rest.", [settings_card], "small"),
        ]
        counts = {"agent": len(agents), "seed": len(seeds), "test game": comparison["test_games"]}
        about = " · ".join(counted(count, noun) for noun, count in counts.items())
        return Document(Path(comparison["simulator"]).name, f"{about} in each run", join(sections))


def _table(ranking: dict[str, Any], colors: dict[str, str]) -> Html:
    entries = ranking["entries"]
    scored = [entry for entry in entries if entry["mean"] is not None]
    ends = [entry["mean"] + side * (entry["ci95"] or 0) for entry in scored for side in (-1, 1)]
    axis = Axis.spanning(ends or [0], is_tight=True)
    head = tag("tr", (tag("th", heading) for heading in ("", "Agent", *_HEADINGS)))
    rows = [
        tag(
            f"tr.{colors[entry['agent']]}",
            tag("td.rank", str(entry["rank"] or "")),
            tag("th", entry["agent"], scope="row"),
            _results(entry, axis),
            tag("td.runs", _links(entry["runs"]), data_label=_HEADINGS[-1]),
        )
        for entry in entries
    ]
    conditions = ", ".join(f"{name} = {value}" for name, value in ranking["conditions"].items())
    table = tag("table.ranking", tag("thead", head), tag("tbody", rows))
    return card(conditions, table) if conditions else tag("article.card", table)


def _results(entry: dict[str, Any], axis: Axis) -> Content:
    if entry["forfeit"] is not None or entry["mean"] is None:
        reason = "No rewards sent" if entry["forfeit"] is None else f"Forfeit: {entry['forfeit'][:2000]}"
        return tag("td.forfeit", reason, colspan=len(_HEADINGS) - 1)
    bounds = [number(bound, entry["iqm"]) for bound in entry["iqm_interval"] or ()]
    cells = (
        estimate(entry["mean"], entry["ci95"]),
        interval_bar(axis, entry["mean"], entry["ci95"] or 0),
        "leads" if entry["behind"] is None else estimate(entry["behind"], entry["behind_ci95"]),
        share(entry["win_rate"]),
        [number(entry["iqm"]), tag("small", f" ({' to '.join(bounds)})") if bounds else None],
    )
    return [tag("td", cell, data_label=label) for label, cell in zip(_HEADINGS, cells, strict=False)]


def _links(runs: list[str]) -> list[Html]:
    """Quoted and after ./, a folder's name can only ever be a path."""
    return [
        tag("a", str(place), href=f"./{quote(PurePath(run).as_posix())}/report.html", title=run)
        for place, run in enumerate(runs, 1)
    ]
