"""What a report says of a comparison."""

import json
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

from multiagentrl.report.aggregates import MAX_FIGURES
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
_COLUMNS = ("Mean return", "", "Behind the leader", "Won", "Interquartile mean")  # "" draws the interval
_NOTE = "Mean return of one agent, with 95% intervals. All play the same worlds, so differences are paired."
_FIGURES_NOTE = "The mean of each test game's last value, with its 95% interval."


def describe_comparison(file: Path) -> Document:
    with reading(file):
        comparison = json.loads(file.read_text(encoding="utf-8-sig"))
        rankings, seeds = comparison["rankings"], comparison["seeds"]
        agents = list(dict.fromkeys(entry["agent"] for ranking in rankings for entry in ranking["entries"]))
        colors = {agent: series(place) for place, agent in enumerate(agents)}
        tables = [_table(ranking, colors) for ranking in rankings]
        figures = [one for ranking in rankings for one in _figure_cards(ranking, colors)]
        settings = {name: comparison[name] for name in ("simulator", "team", "test_games")}
        settings_card = card("Comparison", facts(settings | {"seeds": ", ".join(map(str, seeds))}))
        sections = [
            section("Ranking", _NOTE, tables, "full"),
            section("The simulator's figures", _FIGURES_NOTE, figures, "small"),
            section("Settings", "Each run's own report has the rest.", [settings_card], "small"),
        ]
        counts = {"agent": len(agents), "seed": len(seeds), "test game": comparison["test_games"]}
        about = " · ".join(counted(count, noun) for noun, count in counts.items())
        return Document(Path(comparison["simulator"]).name, f"{about} in each run", join(sections))


def _table(ranking: dict[str, Any], colors: dict[str, str]) -> Html:
    entries = ranking["entries"]
    seats = [seat for entry in entries for seat in entry.get("seats", {}).values()]
    scored = [score for score in entries + seats if score["mean"] is not None]
    ends = [score["mean"] + side * (score["ci95"] or 0) for score in scored for side in (-1, 1)]
    axis = Axis.spanning(ends or [0], is_tight=True)
    has_wins = any(score["win_rate"] for score in scored)
    columns = [column for column in _COLUMNS if column != "Won" or has_wins]
    rows = []
    for entry in entries:
        row = f"tr.{colors[entry['agent']]}"
        rank, name = tag("td.rank", str(entry["rank"] or "")), tag("th", entry["agent"], scope="row")
        runs = tag("td.runs", _links(entry["runs"]), data_label="Runs")
        rows.append(tag(row, rank, name, _results(entry, axis, columns), runs))
        for seat, score in entry.get("seats", {}).items():
            name = tag("th", tag("small", f"seat {seat}"), scope="row")
            rows.append(tag(row, tag("td.rank"), name, _cells(_score(score, axis), columns), tag("td")))
    head = tag("tr", (tag("th", heading) for heading in ("", "Agent", *columns, "Runs")))
    table = tag("table.ranking", tag("thead", head), tag("tbody", rows))
    notes = [tag("p.quiet", note) for note in notes_on(ranking)]
    conditions = _conditions(ranking)
    return card(conditions, table, notes) if conditions else tag("article.card", table, notes)


def _conditions(ranking: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in ranking["conditions"].items())


def figure_names(ranking: dict[str, Any]) -> list[str]:
    return list(dict.fromkeys(name for entry in ranking["entries"] for name in entry.get("figures", {})))


def _figure_cards(ranking: dict[str, Any], colors: dict[str, str]) -> list[Html]:
    cards = []
    for name in figure_names(ranking)[:MAX_FIGURES]:
        rows = [
            tag(f"div.{colors[entry['agent']]}", tag("dt.key", entry["agent"]), tag("dd", estimate(**figure)))
            for entry in ranking["entries"]
            if (figure := entry["figures"].get(name))
        ]
        cards.append(card([name, tag("small", _conditions(ranking))], tag("dl.facts", rows)))
    return cards


def notes_on(ranking: dict[str, Any]) -> list[str]:
    """Sentences that help to read one ranking's table."""
    notes = []
    if budget := ranking.get("learning"):
        limits = [
            counted(budget[f"learn_{unit}s"], unit) for unit in ("game", "step") if budget[f"learn_{unit}s"]
        ]
        notes.append(
            f"Learning lasts {' or '.join(limits)}, with {counted(budget['parallel'], 'game')} in flight."
        )
    for entry in ranking["entries"]:
        if period := entry.get("repeats_after"):
            repeated = counted(period, "game")
            notes.append(f"The test results of {entry['agent']} repeat, so they count as {repeated}.")
    if any(entry.get("seats") for entry in ranking["entries"]):
        notes.append("The team plays itself. To rank one seat against an opponent, name it with --team.")
    return notes


def returns_cancel(entry: dict[str, Any]) -> bool:
    """Whether only the entry's seats have figures worth showing, as in a zero-sum game against itself."""
    return bool(entry.get("seats")) and abs(entry["mean"]) + (entry["ci95"] or 0) < 1e-9


def _results(entry: dict[str, Any], axis: Axis, columns: list[str]) -> Content:
    if entry["forfeit"] is not None or entry["mean"] is None:
        reason = f"Forfeit: {entry['forfeit']}" if entry["forfeit"] else f"No result: {entry.get('error')}"
        return tag("td.forfeit", reason[:2000], colspan=len(columns))
    if returns_cancel(entry):
        return _cells({}, columns)
    bounds = [number(bound, entry["iqm"]) for bound in entry["iqm_interval"] or ()]
    behind = "leads" if entry["behind"] is None else estimate(entry["behind"], entry["behind_ci95"])
    iqm = [number(entry["iqm"]), tag("small", f" ({' to '.join(bounds)})") if bounds else None]
    return _cells(_score(entry, axis) | {"Behind the leader": behind, "Interquartile mean": iqm}, columns)


def _score(score: dict[str, Any], axis: Axis) -> dict[str, Content]:
    """The cells that an entry and a seat both have."""
    return {
        "Mean return": estimate(score["mean"], score["ci95"]),
        "": interval_bar(axis, score["mean"], score["ci95"] or 0),
        "Won": share(score["win_rate"]),
    }


def _cells(contents: dict[str, Content], columns: list[str]) -> list[Html]:
    return [tag("td", contents[name], data_label=name) if name in contents else tag("td") for name in columns]


def _links(runs: list[str]) -> list[Html]:
    """A folder's name is quoted and put after ./, so that a browser can only take it for a path."""
    return [
        tag("a", str(place), href=f"./{quote(PurePath(run).as_posix())}/report.html", title=run)
        for place, run in enumerate(runs, 1)
    ]
