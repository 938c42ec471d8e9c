"""Prints a comparison's results, from what its ranking.json holds."""

from typing import Any

from multiagentrl.cli.display import percent, print_table, with_interval
from multiagentrl.common.terms import counted
from multiagentrl.report.ranking import (
    cross_play_notes,
    failure_of,
    figure_names,
    gaps_in,
    matrix,
    notes_on,
    ranking_title,
    score_text,
    shows_only_seats,
)

_MAX_FIGURES, _FIGURES_IN_A_TABLE = 24, 3
_MAX_GAPS, _MAX_COLUMNS = 5, 6
_RETURN, _WON = "Return of one agent (95%)", "Won"
_BEHIND, _IQM = "Behind the leader (95%)", "Interquartile mean (95%)"
_HEADINGS = ("Rank", "Agent", _RETURN, _WON, _BEHIND, _IQM)


def print_comparison(content: dict[str, Any]) -> None:
    seeds = len(content["seeds"])
    games = counted(content["test_games"], "test game") + f" with each of {seeds} seeds" * (seeds > 1)
    for ranking in content["rankings"]:
        print(f"{ranking_title(ranking, content)}. {games}.")
        rows = [row for entry in ranking["entries"] if entry["rank"] for row in _rows(entry)]
        if rows:
            headings = [heading for heading in _HEADINGS if any(heading in row for row in rows)]
            print_table(headings, [[row.get(name, "") for name in headings] for row in rows], text_columns=2)
        _print_figures(ranking)
        _print_notes(gaps_in(ranking)[:_MAX_GAPS] + notes_on(ranking, content), ranking["entries"])
    if played := content.get("cross_play"):
        print(f"Cross-play of {' and '.join(played['sides'])}. {games} in each pairing.")
        _print_cross_play(played)
        _print_notes(cross_play_notes(content), played["players"])


def _print_notes(notes: list[str], entries: list[dict[str, Any]]) -> None:
    failures = [f"{entry['agent']} {failure[0]}" for entry in entries if (failure := failure_of(entry))]
    for note in notes + failures:
        print(note)


def _print_cross_play(played: dict[str, Any]) -> None:
    ratings = [
        [
            str(one["rank"]),
            one["agent"],
            with_interval(one["rating"], one["ci95"]),
            percent(one["score"]),
            with_interval(one["mean"], None),
        ]
        for one in played["players"]
        if one["rank"]
    ]
    if not ratings:
        return
    print_table(["Rank", "Player", "Elo rating (95%)", "Score", "Return"], ratings, text_columns=2)
    columns, rows = matrix(played, played["head_to_head"] or played["pairings"])
    seats = "over both seats" if played["head_to_head"] else f"as {played['sides'][0]}"
    more = f" (the best {_MAX_COLUMNS}; cross_play.csv has all)" * (len(columns) > _MAX_COLUMNS)
    print(f"The row's score {seats}, against each column{more}:")
    cells = [
        [name, *(score_text(one) if one else "" for one in own[:_MAX_COLUMNS])] for name, own in rows.items()
    ]
    print_table(["", *columns[:_MAX_COLUMNS]], cells, text_columns=1)


def _print_figures(ranking: dict[str, Any]) -> None:
    names, entries = figure_names(ranking), [entry for entry in ranking["entries"] if entry["figures"]]
    if names:
        more = f" (the first {_MAX_FIGURES}; ranking.csv has all)" * (len(names) > _MAX_FIGURES)
        print(f"The simulator's figures, with 95% intervals{more}:")
    for start in range(0, min(len(names), _MAX_FIGURES), _FIGURES_IN_A_TABLE):
        shown = names[start : start + _FIGURES_IN_A_TABLE]
        rows = [
            [entry["agent"]]
            + [with_interval(**entry["figures"][name]) if name in entry["figures"] else "-" for name in shown]
            for entry in entries
        ]
        print_table(["Agent", *shown], rows, text_columns=1)


def _rows(entry: dict[str, Any]) -> list[dict[str, str]]:
    """The cells of the entry's row, and of a row for each of its seats, by heading."""

    def cells(name: str, score: dict[str, Any]) -> dict[str, str]:
        won = {} if score["win_rate"] is None else {_WON: percent(score["win_rate"])}
        return {"Agent": name, _RETURN: with_interval(score["mean"], score["ci95"]), **won}

    seats = [cells(f"  seat {seat}", score) for seat, score in entry["seats"].items()]
    if shows_only_seats(entry):
        return [{"Rank": str(entry["rank"]), "Agent": entry["agent"]}, *seats]
    row = cells(entry["agent"], entry)
    row |= {"Rank": str(entry["rank"]), _BEHIND: with_interval(entry["behind"], entry["behind_ci95"])}
    if entry["iqm"] is not None:
        bounds = " to ".join(with_interval(bound, None) for bound in entry["iqm_interval"] or ())
        row[_IQM] = with_interval(entry["iqm"], None) + (f" ({bounds})" if bounds else "")
    return [row, *seats]
