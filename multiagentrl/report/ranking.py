"""What a report says of a comparison. The terminal shows the same sentences."""

import json
import re
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

from multiagentrl.common.self_play import returns_cancel
from multiagentrl.common.terms import counted
from multiagentrl.report.aggregates import MAX_FIGURES
from multiagentrl.report.charts import Axis, interval_bar
from multiagentrl.report.compared_curves import MAX_ENTRIES, curve_cards
from multiagentrl.report.line_chart import unit_choice, unit_switch
from multiagentrl.report.markup import (
    SERIES_COLORS,
    Content,
    Document,
    Html,
    card,
    estimate,
    estimate_text,
    join,
    number,
    reading,
    section,
    series,
    share,
    tag,
)
from multiagentrl.report.run_facts import settings_list
from multiagentrl.report.timeline import Unit

RANKING_FILE, ENTRIES_FOLDER = "ranking.json", "entries"
_MAX_CHARTED_RANKINGS = 12
_COLUMNS = ("Mean return", "", "Behind the leader", "Won", "Interquartile mean")  # "" draws the interval
_NOTE = "Mean return of one agent, with 95% intervals. All play the same worlds, so differences are paired."
_FIGURES_NOTE = "The mean of each test game's last value, with its 95% interval."
MAX_PLAYERS = 16  # in a table of results
_SEED = re.compile(r"-seed(-?\d+)-\w+$")  # in the name of an entry's run folder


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
            _cross_play_sections(comparison) if is_cross_play else None,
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
        runs = tag("td.runs", _run_links(entry["runs"]), data_label="Runs")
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


def shows_only_seats(entry: dict[str, Any]) -> bool:
    """Whether only the entry's seats have figures worth showing, as in a zero-sum game against itself."""
    return bool(entry.get("seats")) and returns_cancel(entry["mean"])


def _results(entry: dict[str, Any], axis: Axis, columns: list[str]) -> Content:
    if entry["forfeit"] is not None or entry["mean"] is None:
        return _failure_cell(entry, len(columns))
    if shows_only_seats(entry):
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


def _cross_play_sections(comparison: dict[str, Any]) -> list[Html | None]:
    played = comparison["cross_play"]
    notes = [tag("p.quiet", note) for note in cross_play_notes(comparison)]
    first, second = played["sides"]
    tables = [
        card(title, _matrix_table(played, cells))
        for title, cells in (
            ("Over both seats", played["head_to_head"]),
            (f"The row plays {first}, and the column plays {second}", played["pairings"]),
        )
        if cells
    ]
    only = f" The best {MAX_PLAYERS} are shown." * (len(played["players"]) > MAX_PLAYERS)
    ratings = tag("article.card", _ratings(played["players"]), tag("div.notes-below", notes))
    return [
        section("Ratings", "Elo ratings with 95% intervals. Their mean is 0.", [ratings], "full"),
        section("Cross-play", f"The row's score, and under it the row's mean return.{only}", tables, "full"),
    ]


def cross_play_notes(comparison: dict[str, Any]) -> list[str]:
    played = comparison["cross_play"]
    budget = played["learning"]
    notes = [
        "A score counts a win as 1 and a draw as a half. If no game names a winner, the higher return wins.",
        interval_note(bool(budget), len(comparison["seeds"]), comparison["test_games"]),
        budget_note(budget)
        if budget
        else "Nobody learns. --learn-games lets players without a policy learn.",
    ]
    if period := played["repeats_after"]:
        notes.append(f"The results repeat, so each pairing counts as {counted(period, 'game')}.")
    failed = (one for one in played["pairings"] if one["error"])
    return notes + [
        f"{one['row']} against {one['column']} has no result: {_line(one['error'])}" for one in failed
    ]


def _line(text: str) -> str:
    return text.partition("\n")[0][:500]


def matrix(played: dict[str, Any], cells: list[dict[str, Any]]) -> tuple[list[str], dict[str, list[Any]]]:
    """The columns' players, and by each row's player its cells or None. Both are in the order of rank."""
    names = [player["agent"] for player in played["players"] if player["rank"]][:MAX_PLAYERS]
    by_pair = {(cell["row"], cell["column"]): cell for cell in cells if cell["score"] is not None}
    columns = [name for name in names if any((row, name) in by_pair for row in names)]
    rows = {row: [by_pair.get((row, column)) for column in columns] for row in names}
    return columns, {name: own for name, own in rows.items() if any(own)}


def score_text(cell: dict[str, Any]) -> str:
    return share(cell["score"]) + (f" ± {100 * cell['score_ci95']:.1f}" if cell["score_ci95"] else "")


def _ratings(players: list[dict[str, Any]]) -> Html:
    rated = [player for player in players if player["rank"]]
    ends = [player["rating"] + side * (player["ci95"] or 0) for player in rated for side in (-1, 1)]
    axis, rows = Axis.spanning(ends or [0], is_tight=True), []
    for place, player in enumerate(players):
        cells: Content = _failure_cell(player, 4)
        if player["rank"]:
            cells = (
                tag("td", estimate(player["rating"], player["ci95"]), data_label="Rating"),
                tag("td", interval_bar(axis, player["rating"], player["ci95"] or 0), data_label=""),
                tag("td", share(player["score"]), data_label="Score"),
                tag("td", estimate(player.get("mean"), None), data_label="Return"),
            )
        name = tag("td.rank", str(player["rank"] or "")), tag("th", player["agent"], scope="row")
        rows.append(tag(f"tr.{series(place)}", name, cells))
    head = tag("tr", (tag("th", heading) for heading in ("", "Player", "Rating", "", "Score", "Return")))
    return tag("table.ranking", tag("thead", head), tag("tbody", rows))


def _matrix_table(played: dict[str, Any], cells: list[dict[str, Any]]) -> Html:
    columns, rows = matrix(played, cells)
    head = tag("tr", tag("td"), (tag("th", name, scope="col") for name in columns))
    body = (tag("tr", tag("th", name, scope="row"), map(_cell, own)) for name, own in rows.items())
    return tag("div.scrolling", tag("table.matrix", tag("thead", head), tag("tbody", body)))


def _cell(cell: dict[str, Any] | None) -> Html:
    if cell is None:
        return tag("td")
    is_real = cell["score_ci95"] is not None and abs(cell["score"] - 0.5) > cell["score_ci95"]
    tint = ("won" if cell["score"] > 0.5 else "lost") if is_real else "ended"
    runs, score = cell["runs"], tag("b", score_text(cell))
    return tag(
        f"td.{tint}",
        _run_link(runs[0], score) if len(runs) == 1 else score,
        tag("div.quiet", estimate(cell["mean"], cell["ci95"] or None)),
        tag("div.runs", _run_links(runs)) if len(runs) > 1 else None,
    )


def _failure_cell(entry: dict[str, Any], columns: int) -> Html:
    line, traceback = failure_of(entry) or ("has no result", "")
    details = tag("details", tag("summary", "Traceback"), tag("pre.trace", traceback[-10_000:]))
    return tag("td.forfeit", line, details if traceback else None, colspan=columns)


def _run_link(run: str, *content: Content) -> Html:
    """A folder's name is quoted and put after ./, so that a browser can only take it for a path."""
    return tag("a", content, href=f"./{quote(PurePath(run).as_posix())}/report.html")


def _run_links(runs: list[str]) -> list[Html]:
    return [_run_link(run, f"seed {match[1]}" if (match := _SEED.search(run)) else run) for run in runs]


def gaps_in(ranking: dict[str, Any]) -> list[str]:
    """Whether each entry is really behind the leader, and behind the entry above it."""
    ranked = [entry for entry in ranking["entries"] if entry["rank"]]
    sentences = []
    for place, entry in enumerate(ranked[1:], 1):
        parts = [_gap(entry["agent"], ranked[0]["agent"], entry["behind"], entry["behind_ci95"])]
        if place > 1 and "behind_previous" in entry:
            above = ranked[place - 1]["agent"]
            parts.append(_gap("It", above, entry["behind_previous"], entry["behind_previous_ci95"]))
        sentences.append(" ".join(parts))
    return sentences


def _gap(name: str, other: str, gap: float | None, ci95: float | None) -> str:
    if gap is None:
        return f"{name} has no test game in common with {other}."
    if abs(gap) < 1e-12:
        return f"{name} ties with {other}."
    behind = f"{name} is {estimate_text(abs(gap), ci95)} {'behind' if gap < 0 else 'ahead of'} {other}"
    if ci95 is None:
        return f"{behind}, but one distinct game cannot show whether that gap is real."
    return f"{behind}: {'that gap is real' if abs(gap) > ci95 else 'that gap could be chance'}."


def interval_note(has_learned: bool, seeds: int, games: int) -> str:
    tested = counted(games, "test game")
    if not has_learned:
        return f"Intervals are over the {tested}" + ", each pooled over the seeds" * (seeds > 1) + "."
    if seeds > 1:
        return f"Where someone learns, intervals are over the {seeds} seeds and their {tested}."
    return (
        f"Intervals are over the {tested} of one seed, so they leave out the luck of learning. "
        "Add --seeds 0-4 to include it."
    )


def budget_note(budget: dict[str, Any]) -> str:
    limits = [counted(count, unit) for unit in ("game", "step") if (count := budget[f"learn_{unit}s"])]
    return f"Learning lasts {' or '.join(limits)}, with {counted(budget['parallel'], 'game')} in flight."


def notes_on(ranking: dict[str, Any], comparison: dict[str, Any]) -> list[str]:
    notes, budget = [], ranking.get("learning")
    if "learning" in ranking and any(entry["ci95"] is not None for entry in ranking["entries"]):
        notes.append(interval_note(bool(budget), len(comparison["seeds"]), comparison["test_games"]))
    if budget:
        notes.append(budget_note(budget))
    for entry in ranking["entries"]:
        if period := entry.get("repeats_after"):
            repeated = counted(period, "game")
            notes.append(f"The test results of {entry['agent']} repeat, so they count as {repeated}.")
    if any(entry.get("seats") for entry in ranking["entries"]):
        notes.append("The team plays itself. Name one seat with --team to rank it, or use --cross-play.")
    return notes


def failure_of(entry: dict[str, Any]) -> tuple[str, str] | None:
    """Why an entry has no rank: a line that can follow its name, and any traceback."""
    if not (text := entry["forfeit"] or entry.get("error")):
        return None
    reason, _, traceback = text.partition("\n")
    seed = "" if entry.get("failed_seed") is None else f" (seed {entry['failed_seed']})"
    return f"{'forfeits' if entry['forfeit'] else 'has no result'}: {reason[:2000]}{seed}", traceback
