"""Prints a comparison's results, from what its ranking.json holds."""

from typing import Any

from multiagentrl.cli.display import print_table
from multiagentrl.common.statistics import with_interval
from multiagentrl.common.terms import counted
from multiagentrl.report import verdicts

_MAX_FIGURES, _FIGURES_IN_A_TABLE = 24, 3
_MAX_GAPS, _MAX_COLUMNS = 5, 6


def print_comparison(content: dict[str, Any]) -> None:
    seeds = len(content["seeds"])
    games = counted(content["test_games"], "test game") + f" with each of {seeds} seeds" * (seeds > 1)
    for ranking in content["rankings"]:
        print(f"{verdicts.ranking_title(ranking, content)}. {games}.")
        _print_rows(
            [row for entry in ranking["entries"] if entry["rank"] for row in verdicts.entry_rows(entry)]
        )
        _print_figures(ranking)
        _print_notes(
            verdicts.gaps_in(ranking)[:_MAX_GAPS]
            + verdicts.who_learns_faster(ranking)[:_MAX_GAPS]
            + verdicts.notes_on(ranking, content),
            ranking["entries"],
        )
    if played := content.get("cross_play"):
        print(f"Cross-play of {' and '.join(played['sides'])}. {games} in each pairing.")
        _print_cross_play(played)
        _print_notes(verdicts.cross_play_notes(content), played["players"])


def _print_rows(rows: list[verdicts.Row]) -> None:
    if headings := verdicts.headings_of(rows):
        print_table(
            headings, [[row.get(name, "") for name in headings] for row in rows], 2 + ("Plays" in headings)
        )


def _print_notes(notes: list[str], entries: list[dict[str, Any]]) -> None:
    failures = [
        f"{entry['agent']} {failure[0]}" for entry in entries if (failure := verdicts.failure_of(entry))
    ]
    for note in notes + failures:
        print(note)


def _print_cross_play(played: dict[str, Any]) -> None:
    if not (ratings := [row for _, row in verdicts.player_rows(played)]):
        return
    _print_rows(ratings)
    columns, rows = verdicts.matrix(played, played["head_to_head"] or played["pairings"])
    seats = "over both seats" if played["head_to_head"] else f"as {played['sides'][0]}"
    more = f" (the best {_MAX_COLUMNS}; cross_play.csv has all)" * (len(columns) > _MAX_COLUMNS)
    print(f"The row's score {seats}, against each column{more}:")
    cells = [
        [name, *(verdicts.score_text(one) if one else "" for one in own[:_MAX_COLUMNS])]
        for name, own in rows.items()
    ]
    print_table(["", *columns[:_MAX_COLUMNS]], cells, text_columns=1)


def _print_figures(ranking: dict[str, Any]) -> None:
    names, entries = (
        verdicts.figure_names(ranking),
        [entry for entry in ranking["entries"] if entry["figures"]],
    )
    if names:
        more = f" (the first {_MAX_FIGURES}; ranking.csv has all)" * (len(names) > _MAX_FIGURES)
        print(f"The simulator's figures, with 95% intervals and (the paired gap to the leader){more}:")
    for start in range(0, min(len(names), _MAX_FIGURES), _FIGURES_IN_A_TABLE):
        shown = names[start : start + _FIGURES_IN_A_TABLE]
        rows = [
            [entry["agent"], *(_figure_cell(entry["figures"].get(name)) for name in shown)]
            for entry in entries
        ]
        print_table(["Agent", *shown], rows, text_columns=1)


def _figure_cell(figure: dict[str, Any] | None) -> str:
    return with_interval(figure["mean"], figure["ci95"]) + verdicts.figure_gap(figure) if figure else "-"
