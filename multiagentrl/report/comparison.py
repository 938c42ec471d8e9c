"""What a report says of a comparison."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from multiagentrl.common.terms import Phase, counted
from multiagentrl.report import curves, markup, verdicts
from multiagentrl.report.aggregates import MAX_FIGURES, RunAggregates
from multiagentrl.report.charts import Axis, Level, Line, interval_bar, line_chart, unit_choice, unit_switch
from multiagentrl.report.curves import Series, Unit
from multiagentrl.report.markup import Content, Document, Html, card, estimate, join, section, tag
from multiagentrl.storage.files import reading
from multiagentrl.storage.run_folder import ENTRIES_FOLDER, RANKING_FILE, RunFolder

_MAX_RANKINGS, _MAX_ENTRIES, _MAX_SEEDS = 12, 12, 30  # that are drawn
_NOTE = "Mean return of one agent, with 95% intervals. All play the same worlds, so differences are paired."
_FIGURES_NOTE = (
    "The mean of each test game's last value, with its 95% interval. "
    "In brackets is the difference from the leader on the same worlds."
)
_SETTINGS = ("simulator", "team", "test_games", "seeds")
_STATES = {
    "running": "The ranking comes when all have been played.",
    "stopped": "With --reuse, the same command plays the rest.",
}
_SEED = re.compile(r"-seed(-?\d+)-\w+$")  # in the name of an entry's run folder
_RETURN, _REWARD = "Return while learning", "Reward for a step while learning"
_EVALUATIONS, _RATING = "Return in evaluations", "Rating in its own league"


def is_comparison(folder: Path) -> bool:
    return (folder / RANKING_FILE).is_file() or is_unfinished(folder)


def is_unfinished(folder: Path) -> bool:
    """A comparison has a status only until its ranking is written."""
    return (folder / ENTRIES_FOLDER).is_dir() and RunFolder(folder).status.is_file()


def describe_comparison(folder: Path) -> Document:
    if is_unfinished(folder):
        return _unfinished(folder)
    with reading(file := folder / RANKING_FILE):
        comparison = json.loads(file.read_text(encoding="utf-8-sig"))
        rankings, seeds = comparison["rankings"], comparison["seeds"]
        played = comparison.get("cross_play")
        entries = played["players"] if played else [entry for one in rankings for entry in one["entries"]]
        agents = list(dict.fromkeys(entry["agent"] for entry in entries))
        colors = {
            agent: markup.series(place) + ".dashed" * (place // markup.SERIES_COLORS % 2)
            for place, agent in enumerate(agents)
        }
        figures = [one for ranking in rankings for one in _figure_cards(ranking, colors)]
        own = {name: comparison[name] for name in _SETTINGS if name in comparison}
        settings = markup.settings_cards({"Comparison": own, "Simulator": comparison.get("options")})
        sections = [
            _cross_play_sections(comparison) if played else None,
            section("Ranking", _NOTE, [_table(ranking, comparison, colors) for ranking in rankings], "full"),
            _learning(comparison, folder, colors),
            section("The simulator's figures", _FIGURES_NOTE, figures, "small"),
            section("Settings", "Each run's own report has the rest.", settings, "small"),
        ]
        counts = {"agent": len(agents), "seed": len(seeds), "test game": comparison["test_games"]}
        about = " · ".join(counted(count, noun) for noun, count in counts.items())
        return Document(Path(comparison["simulator"]).name, f"{about} in each run", join(sections))


def _unfinished(folder: Path) -> Document:
    status, rows = RunFolder(folder).read_status(), []
    runs = [RunFolder(path) for path in (folder / ENTRIES_FOLDER).iterdir() if not path.suffix]
    for run in sorted(runs, key=lambda run: run.path.stat().st_mtime_ns):
        with reading(run.summary):
            teams = run.read_summary()["test"]["teams"].items()
            results = [tag("div", f"{team} ", estimate(own["mean"], own["ci95"])) for team, own in teams]
        link = markup.report_link(f"{ENTRIES_FOLDER}/{run.path.name}", run.path.name.rpartition("-")[0])
        rows.append(tag("div", tag("dt", link), tag("dd", results)))
    state = "running" if status.state == "running" else "stopped"
    listed = card("Mean test return of one agent", tag("dl.facts", rows) if rows else "None yet.")
    finished = section("Finished experiments", _STATES[state], [listed], "full")
    return Document(folder.resolve().name, f"{state.capitalize()} · {status.reason}", join(finished))


def _learning(comparison: dict[str, Any], folder: Path, colors: dict[str, str]) -> Content:
    cards, units, rankings = list[Html](), set(Unit), comparison["rankings"]
    for ranking in rankings[:_MAX_RANKINGS]:
        lines, levels = _lines(ranking, folder, comparison["team"], colors)
        for title, own in filter(lambda pair: pair[1], lines.items()):
            chart = line_chart(title, own, levels if title in (_RETURN, _EVALUATIONS) else ())
            cards.append(card([title, tag("small", _conditions(ranking))], chart))
        units = units.intersection(*(line.series for line in lines[_RETURN] + lines[_EVALUATIONS]))
    note = "Returns are moving averages."
    if len(comparison["seeds"]) > 1:
        note += " A line is the mean of the seeds, as far as all go. Its band is the 95% interval."
    note += f" The best {_MAX_ENTRIES} entries are drawn." * (len(colors) > _MAX_ENTRIES)
    note += f" Only the first {_MAX_RANKINGS} rankings are." * (len(rankings) > _MAX_RANKINGS)
    offered = [unit for unit in Unit if unit in units]
    drawn = section("Learning", note, cards, "wide.tall", unit_switch(offered))
    is_by_games = any((ranking.get("learning") or {}).get("learn_games") for ranking in rankings)
    return [unit_choice(offered, Unit.GAMES if is_by_games else Unit.STEPS), drawn] if cards else None


def _lines(
    ranking: dict[str, Any], folder: Path, team: str, colors: dict[str, str]
) -> tuple[dict[str, list[Line]], list[Level]]:
    """By each chart's title, and the test results of the entries that have none."""
    lines: dict[str, list[Line]] = {_RETURN: [], _REWARD: [], _EVALUATIONS: [], _RATING: []}
    levels = []
    for entry in [entry for entry in ranking["entries"] if entry["rank"]][:_MAX_ENTRIES]:
        name, color = entry["agent"], colors[entry["agent"]]
        by_seed: dict[tuple[str, str], list[Series]] = defaultdict(list)
        for run in entry["runs"][:_MAX_SEEDS]:
            for key, own in _curves(RunFolder(folder / run), team).items():
                by_seed[key].append(own)
        for (title, seat), seeds in by_seed.items():
            has_dots = title in (_EVALUATIONS, _RATING) and len(seeds) == 1
            lines[title].append(Line(curves.over_seeds(seeds), name + seat, color, has_dots=has_dots))
        if not by_seed:
            levels.append(Level(entry["mean"], None, f"{name} (test result)", color))
    return lines, levels


def _curves(folder: RunFolder, team: str) -> dict[tuple[str, str], Series]:
    """By title, and by the words for a seat. Returns that cancel in self-play are shown for one seat."""
    aggregates = RunAggregates(folder)
    aggregates.read_new(is_complete=True)
    scores = aggregates.teams[team]
    seat = min(scores.seats) if scores.shows_only_seats else None
    returns = (scores.phases if seat is None else scores.seats[seat])[Phase.LEARN].returns
    learned = None if returns.mean is None else curves.Timeline(aggregates).series(returns, is_smooth=True)
    found = {
        (_RETURN, "" if seat is None else f", seat {seat}"): learned,
        (_REWARD, ""): curves.read_rewards(folder).get(team),
        (_EVALUATIONS, ""): curves.read_evaluations(folder).get(team) if seat is None else None,
        (_RATING, ""): curves.read_ratings(folder).get(team),
    }
    return {key: own for key, own in found.items() if own}


def _table(ranking: dict[str, Any], comparison: dict[str, Any], colors: dict[str, str]) -> Html:
    lines = []
    for entry in ranking["entries"]:
        rows = verdicts.entry_rows(entry) if entry["rank"] else [{"Agent": entry["agent"]}]
        scores = (entry, *entry.get("seats", {}).values())
        lines += [(colors[entry["agent"]], score, row) for score, row in zip(scores, rows, strict=False)]
    sentences = verdicts.gaps_in(ranking) + verdicts.who_learns_faster(ranking)
    notes = _notes(sentences, verdicts.notes_on(ranking, comparison))
    table = _standings(lines, verdicts.RETURN, "mean")
    return card(verdicts.ranking_title(ranking, comparison), table, notes)


def _standings(lines: list[tuple[str, dict[str, Any], verdicts.Row]], drawn: str, key: str) -> Html:
    """A line is a colour, a standing and its cells. The standing's `key` is drawn beside `drawn`."""
    ends = [own[key] + side * (own["ci95"] or 0) for _, own, row in lines if drawn in row for side in (-1, 1)]
    axis, has_runs = Axis.spanning(ends or [0], is_tight=True), any("runs" in own for _, own, _ in lines)
    headings = verdicts.headings_of([{drawn: ""}, *(row for *_, row in lines)])
    name, *columns = (heading for heading in headings if heading != "Rank")
    columns.insert(columns.index(drawn) + 1, "")
    body = []
    for color, own, row in lines:
        contents: dict[str, Content] = {**row}
        if drawn in row:
            contents[""] = interval_bar(axis, own[key], own["ci95"] or 0)
        cells = [
            tag("td", contents[one], data_label=one) if one in contents else tag("td") for one in columns
        ]
        if "rank" in own and not own["rank"]:
            cells = [_failure_cell(own, len(columns))]
        cells += [tag("td.runs", _run_links(own.get("runs", [])))] * has_runs
        names = tag("td.rank", row.get("Rank")), tag("th", row[name], scope="row")
        body.append(tag(f"tr.{color}", names, cells))
    head = tag("tr", (tag("th", heading) for heading in ("", name, *columns, *["Runs"] * has_runs)))
    return tag("table.ranking", tag("thead", head), tag("tbody", body))


def _notes(sentences: list[str], notes: list[str]) -> Html:
    quiet = [tag("p.quiet", note) for note in notes]
    return tag("div.notes-below", (tag("p", sentence) for sentence in sentences), quiet)


def _conditions(ranking: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in ranking["conditions"].items())


def _figure_cards(ranking: dict[str, Any], colors: dict[str, str]) -> list[Html]:
    cards = []
    for name in verdicts.figure_names(ranking)[:MAX_FIGURES]:
        rows = [
            tag(
                f"div.{colors[entry['agent']]}",
                tag("dt.key", entry["agent"]),
                tag("dd", estimate(figure["mean"], figure["ci95"]), verdicts.figure_gap(figure)),
            )
            for entry in ranking["entries"]
            if (figure := entry["figures"].get(name))
        ]
        cards.append(card([name, tag("small", _conditions(ranking))], tag("dl.facts", rows)))
    return cards


def _cross_play_sections(comparison: dict[str, Any]) -> list[Html | None]:
    played = comparison["cross_play"]
    unrated = [(player, {"Player": player["agent"]}) for player in played["players"] if not player["rank"]]
    lines = [
        (markup.series(at), own, row) for at, (own, row) in enumerate(verdicts.player_rows(played) + unrated)
    ]
    first, second = played["sides"]
    tables = [
        card(title, _matrix_table(played, cells))
        for title, cells in (
            ("Over both seats", played["head_to_head"]),
            (f"The row plays {first}, and the column plays {second}", played["pairings"]),
        )
        if cells
    ]
    only = f" The best {verdicts.MAX_PLAYERS} are shown." * (len(played["players"]) > verdicts.MAX_PLAYERS)
    notes = _notes([], verdicts.cross_play_notes(comparison))
    ratings = tag("article.card", _standings(lines, verdicts.RATING, "rating"), notes)
    return [
        section("Ratings", "Elo ratings with 95% intervals. Their mean is 0.", [ratings], "full"),
        section("Cross-play", f"The row's score, and under it the row's mean return.{only}", tables, "full"),
    ]


def _matrix_table(played: dict[str, Any], cells: list[dict[str, Any]]) -> Html:
    columns, rows = verdicts.matrix(played, cells)
    head = tag("tr", tag("td"), (tag("th", name, scope="col") for name in columns))
    body = (tag("tr", tag("th", name, scope="row"), map(_cell, own)) for name, own in rows.items())
    return tag("div.scrolling", tag("table.matrix", tag("thead", head), tag("tbody", body)))


def _cell(cell: dict[str, Any] | None) -> Html:
    if cell is None:
        return tag("td")
    is_real = cell["score_ci95"] is not None and abs(cell["score"] - 0.5) > cell["score_ci95"]
    tint = ("won" if cell["score"] > 0.5 else "lost") if is_real else "ended"
    runs, score = cell["runs"], tag("b", verdicts.score_text(cell))
    return tag(
        f"td.{tint}",
        markup.report_link(runs[0], score) if len(runs) == 1 else score,
        tag("div.quiet", estimate(cell["mean"], cell["ci95"])),
        tag("div.runs", _run_links(runs)) if len(runs) > 1 else None,
    )


def _failure_cell(entry: dict[str, Any], columns: int) -> Html:
    line, traceback = verdicts.failure_of(entry) or ("has no result", "")
    details = tag("details", tag("summary", "Traceback"), tag("pre.trace", traceback[-10_000:]))
    return tag("td.forfeit", line, details if traceback else None, colspan=columns)


def _run_links(runs: list[str]) -> list[Html]:
    return [
        markup.report_link(run, f"seed {match[1]}" if (match := _SEED.search(run)) else run) for run in runs
    ]
