"""What a report says of players that have each played each other."""

from typing import Any

from multiagentrl.common.plurals import counted
from multiagentrl.report.charts import Axis, interval_bar
from multiagentrl.report.markup import Content, Html, card, estimate, section, series, share, tag
from multiagentrl.report.ranking_cells import failure_cell, run_link, run_links
from multiagentrl.report.verdicts import budget_note, interval_note

MAX_PLAYERS = 16  # in a table of results


def cross_play_sections(comparison: dict[str, Any]) -> list[Html | None]:
    played = comparison["cross_play"]
    notes = [tag("p.quiet", note) for note in cross_play_notes(comparison)]
    first, second = played["sides"]
    tables = [
        card(title, _results(played, cells))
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
        cells: Content = failure_cell(player, 4)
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


def _results(played: dict[str, Any], cells: list[dict[str, Any]]) -> Html:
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
        run_link(runs[0], score) if len(runs) == 1 else score,
        tag("div.quiet", estimate(cell["mean"], cell["ci95"] or None)),
        tag("div.runs", run_links(runs)) if len(runs) > 1 else None,
    )
