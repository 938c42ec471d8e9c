"""What a report says of a comparison."""

import json
from pathlib import Path
from typing import Any

from multiagentrl.common.plurals import counted
from multiagentrl.common.self_play import ROUNDING
from multiagentrl.report.aggregates import MAX_FIGURES
from multiagentrl.report.charts import Axis, interval_bar
from multiagentrl.report.compared_curves import MAX_ENTRIES, curve_cards
from multiagentrl.report.cross_play import cross_play_sections
from multiagentrl.report.line_chart import unit_choice, unit_switch
from multiagentrl.report.markup import (
    SERIES_COLORS,
    Content,
    Document,
    Html,
    card,
    estimate,
    join,
    number,
    reading,
    section,
    series,
    share,
    tag,
)
from multiagentrl.report.ranking_cells import failure_cell, run_links
from multiagentrl.report.run_facts import settings_list
from multiagentrl.report.timeline import Unit
from multiagentrl.report.verdicts import gaps_in, notes_on

RANKING_FILE, ENTRIES_FOLDER = "ranking.json", "entries"
_MAX_CHARTED_RANKINGS = 12
_COLUMNS = ("Mean return", "", "Behind the leader", "Won", "Interquartile mean")  # "" draws the interval
_NOTE = "Mean return of one agent, with 95% intervals. All play the same worlds, so differences are paired."
_FIGURES_NOTE = "The mean of each test game's last value, with its 95% interval."


def describe_comparison(file: Path) -> Document:
    with reading(file):
        comparison = json.loads(file.read_text(encoding="utf-8-sig"))
        rankings, seeds = comparison["rankings"], comparison["seeds"]
        is_cross_play = "cross_play" in comparison
        groups = (
            [comparison["cross_play"]["players"]] if is_cross_play else [one["entries"] for one in rankings]
        )
        agents = list(dict.fromkeys(entry["agent"] for entries in groups for entry in entries))
        colors = {
            agent: series(place) + ".dashed" * (place // SERIES_COLORS % 2)
            for place, agent in enumerate(agents)
        }
        figures = [one for ranking in rankings for one in _figure_cards(ranking, colors)]
        sections = [
            cross_play_sections(comparison) if is_cross_play else None,
            section("Ranking", _NOTE, [_table(ranking, comparison, colors) for ranking in rankings], "full"),
            _learning(comparison, file.parent, colors),
            section("The simulator's figures", _FIGURES_NOTE, figures, "small"),
            section("Settings", "Each run's own report has the rest.", _settings(comparison), "small"),
        ]
        counts = {"agent": len(agents), "seed": len(seeds), "test game": comparison["test_games"]}
        about = " · ".join(counted(count, noun) for noun, count in counts.items())
        return Document(Path(comparison["simulator"]).name, f"{about} in each run", join(sections))


def _learning(comparison: dict[str, Any], folder: Path, colors: dict[str, str]) -> Content:
    cards, units, rankings = list[Html](), set(Unit), comparison["rankings"]
    for ranking in rankings[:_MAX_CHARTED_RANKINGS]:
        own, own_units = curve_cards(ranking, folder, comparison["team"], colors, _conditions(ranking))
        cards, units = cards + own, units & own_units
    note = "Moving averages."
    note += " A line is the mean of the seeds, and its band is their range." * (len(comparison["seeds"]) > 1)
    note += f" The best {MAX_ENTRIES} entries are drawn." * (len(colors) > MAX_ENTRIES)
    note += f" Only the first {_MAX_CHARTED_RANKINGS} rankings are." * (len(rankings) > _MAX_CHARTED_RANKINGS)
    offered = [unit for unit in Unit if unit in units]
    curves = section("Learning", note, cards, "wide.tall", unit_switch(offered))
    return [unit_choice(offered, Unit.STEPS), curves] if cards else None


def _settings(comparison: dict[str, Any]) -> list[Html]:
    own = {
        name: comparison[name] for name in ("simulator", "team", "test_games", "seeds") if name in comparison
    }
    groups: dict[str, Any] = {"Comparison": own, "Simulator": comparison.get("options")}
    return [card(title, settings_list(values)) for title, values in groups.items() if values]


def _table(ranking: dict[str, Any], comparison: dict[str, Any], colors: dict[str, str]) -> Html:
    entries = ranking["entries"]
    seats = [seat for entry in entries for seat in entry.get("seats", {}).values()]
    scored = [score for score in entries + seats if score["mean"] is not None]
    ends = [score["mean"] + side * (score["ci95"] or 0) for score in scored for side in (-1, 1)]
    axis = Axis.spanning(ends or [0], is_tight=True)
    has_wins = any(score["win_rate"] for score in scored)
    is_shown = {"Won": has_wins, "Interquartile mean": len(comparison["seeds"]) > 1}
    columns = [column for column in _COLUMNS if is_shown.get(column, True)]
    rows = []
    for entry in entries:
        row = f"tr.{colors[entry['agent']]}"
        rank, name = tag("td.rank", str(entry["rank"] or "")), tag("th", entry["agent"], scope="row")
        runs = tag("td.runs", run_links(entry["runs"]), data_label="Runs")
        rows.append(tag(row, rank, name, _results(entry, axis, columns), runs))
        for seat, score in entry.get("seats", {}).items():
            name = tag("th", tag("small", f"seat {seat}"), scope="row")
            rows.append(tag(row, tag("td.rank"), name, _cells(_score(score, axis), columns), tag("td")))
    head = tag("tr", (tag("th", heading) for heading in ("", "Agent", *columns, "Runs")))
    table = tag("table.ranking", tag("thead", head), tag("tbody", rows))
    gaps = [tag("p", sentence) for sentence in gaps_in(ranking)]
    notes = [tag("p.quiet", note) for note in notes_on(ranking, comparison)]
    return card(ranking_title(ranking, comparison), table, tag("div.notes-below", gaps, notes))


def ranking_title(ranking: dict[str, Any], comparison: dict[str, Any]) -> str:
    opponents = ranking.get("opponents", {})
    options = [f"{name}={value}" for name, value in ranking["conditions"].items() if name not in opponents]
    against = [
        f"against {team}: {ranking['conditions'].get(team, agent)}" for team, agent in opponents.items()
    ]
    return ", ".join([f"Team {comparison['team']}", *options, *against])


def _conditions(ranking: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in ranking["conditions"].items())


def figure_names(ranking: dict[str, Any]) -> list[str]:
    return list(dict.fromkeys(name for entry in ranking["entries"] for name in entry.get("figures", {})))


def _figure_cards(ranking: dict[str, Any], colors: dict[str, str]) -> list[Html]:
    cards = []
    for name in figure_names(ranking)[:MAX_FIGURES]:
        rows = [
            tag(
                f"div.{colors[entry['agent']]}",
                tag("dt.key", entry["agent"]),
                tag("dd", estimate(figure["mean"], figure["ci95"] or None)),
            )
            for entry in ranking["entries"]
            if (figure := entry["figures"].get(name))
        ]
        cards.append(card([name, tag("small", _conditions(ranking))], tag("dl.facts", rows)))
    return cards


def returns_cancel(entry: dict[str, Any]) -> bool:
    """Whether only the entry's seats have figures worth showing, as in a zero-sum game against itself."""
    return bool(entry.get("seats")) and abs(entry["mean"]) + (entry["ci95"] or 0) < ROUNDING


def _results(entry: dict[str, Any], axis: Axis, columns: list[str]) -> Content:
    if entry["forfeit"] is not None or entry["mean"] is None:
        return failure_cell(entry, len(columns))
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
