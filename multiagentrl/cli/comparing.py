"""The compare command."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from multiagentrl.cli import options as opt
from multiagentrl.common.errors import MultiagentError, StoppedError, require
from multiagentrl.common.settings import Settings

_SEEDS = re.compile(r"\s*(\d{1,18})\s*(?:-\s*(\d{1,18})\s*)?")
_MAX_SEEDS = 10_000
_MAX_FIGURES, _FIGURES_IN_A_TABLE = 24, 3
_RETURN, _WON = "Return of one agent (95%)", "Won"
_BEHIND, _IQM = "Behind the leader (95%)", "Interquartile mean (95%)"
_HEADINGS = ("Rank", "Agent", _RETURN, _WON, _BEHIND, _IQM)


@opt.takes_settings(
    "learn_games", "learn_steps", "test_games", "test_game_steps", "policies", "frozen", "parallel", "record"
)
def compare(
    simulator: opt.Simulator,
    settings: Settings,
    agents: Annotated[
        opt.Texts,
        Option("--agent", metavar="[TEAM=]NAME[:key=value,...]", help="An entry, or an opponent. Repeat it."),
    ] = None,
    agents_from: Annotated[
        opt.Texts,
        Option(
            "--agents-from",
            metavar="FILE_OR_FOLDER",
            help="More agent classes; in a folder, each file is an entry.",
        ),
    ] = None,
    sets: Annotated[
        opt.Texts,
        Option("--set", metavar="key=value", help="A simulator option. Repeat a key to try each value."),
    ] = None,
    seeds: Annotated[
        opt.Texts, Option("--seed", "--seeds", metavar="N,N-N", help="Seeds, such as 0-4.")
    ] = None,
    team: Annotated[str | None, Option("--team", metavar="TEAM", help="The team to rank.")] = None,
    out: Annotated[
        Path | None,
        Option("--out", metavar="DIR", help="Default: runs/compare-SIMULATOR. A rerun reuses it."),
    ] = None,
    time_limit: Annotated[
        float | None,
        Option(
            "--time-limit", metavar="SECONDS", min=0.1, help="For each experiment. Default: 300 for files."
        ),
    ] = None,
    jobs: Annotated[
        int | None,
        Option("--jobs", metavar="N", min=1, help="Experiments at once. Default: one for each core."),
    ] = None,
    cluster: Annotated[str | None, Option("--cluster", metavar="ADDRESS", help="A Dask scheduler.")] = None,
) -> None:
    """Rank agents on identical test worlds, each in its own process."""
    from multiagentrl.cli.display import Notes
    from multiagentrl.common.options import parse_option
    from multiagentrl.launch.children import on_stop_signals
    from multiagentrl.launch.compare import runner
    from multiagentrl.launch.compare.entries import Comparison

    entries, options = list(map(opt.split_agent, agents or ())), list(map(parse_option, sets or ()))
    Notes().install()
    with on_stop_signals(_stop):
        comparison = Comparison(
            settings.replace(agents_from=agents_from or []), entries, options, _parse_seeds(seeds or []), team
        )
        folder, content = runner.compare(comparison, out, jobs, cluster, time_limit, _show_progress)
    for ranking in content["rankings"]:
        _print_ranking(ranking, content)
    print(f"Comparison folder: {folder}")
    standings = [entry for ranking in content["rankings"] for entry in ranking["entries"]]
    if any(entry["error"] for entry in standings):
        raise MultiagentError(
            "the ranking is incomplete, through no fault of the entries that have no result"
        )
    if not any(entry["rank"] for entry in standings):
        raise MultiagentError("no entry finished")


def _stop(*_: object) -> None:
    raise StoppedError("stopped. The finished experiments are kept, and the same command plays the rest")


def _parse_seeds(texts: list[str]) -> list[int]:
    seeds: list[int] = []
    for part in (part for text in texts for part in text.split(",")):
        match = _SEEDS.fullmatch(part)
        span = range(0) if match is None else range(int(match[1]), int(match[2] or match[1]) + 1)
        require(0 < len(span) <= _MAX_SEEDS, f"seeds are written as 3, 0,1,2 or 0-4, not {part!r}")
        seeds += span
    return seeds


def _show_progress(done: int, total: int) -> None:
    if not total:
        print("Every experiment has been played already.", file=sys.stderr)
    elif sys.stderr.isatty():
        print(f"\rPlayed {done} of {total} experiments.", end="\n" * (done == total), file=sys.stderr)
    elif not done or 10 * done // total > 10 * (done - 1) // total:
        print(f"Played {done} of {total} experiments.", file=sys.stderr, flush=True)


def _print_ranking(ranking: dict[str, Any], content: dict[str, Any]) -> None:
    from multiagentrl.cli.tables import counted, print_table
    from multiagentrl.report.ranking import notes_on

    seeds = len(content["seeds"])
    conditions = "".join(f", {name}={value}" for name, value in ranking["conditions"].items())
    games = counted(content["test_games"], "test game") + f" with each of {seeds} seeds" * (seeds > 1)
    against = "".join(f", against {team}: {agent}" for team, agent in ranking["opponents"].items())
    print(f"Team {content['team']}{conditions}{against}. {games}.")
    rows = [row for entry in ranking["entries"] if entry["rank"] for row in _rows(entry)]
    if rows:
        headings = [heading for heading in _HEADINGS if any(heading in row for row in rows)]
        print_table(
            headings, [[row.get(heading, "") for heading in headings] for row in rows], text_columns=2
        )
    _print_figures(ranking)
    for note in notes_on(ranking):
        print(note)
    for entry in ranking["entries"]:
        for field, words in (("forfeit", "forfeits"), ("error", "has no result")):
            if entry[field]:
                print(f"{entry['agent']} {words}:", entry[field].partition("\n")[0])


def _print_figures(ranking: dict[str, Any]) -> None:
    from multiagentrl.cli.tables import print_table, with_interval
    from multiagentrl.report.ranking import figure_names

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
    from multiagentrl.cli.tables import percent, with_interval
    from multiagentrl.report.ranking import returns_cancel

    def cells(name: str, score: dict[str, Any]) -> dict[str, str]:
        won = {} if score["win_rate"] is None else {_WON: percent(score["win_rate"])}
        return {"Agent": name, _RETURN: with_interval(score["mean"], score["ci95"]), **won}

    seats = [cells(f"  seat {seat}", score) for seat, score in entry["seats"].items()]
    if returns_cancel(entry):
        return [{"Rank": str(entry["rank"]), "Agent": entry["agent"]}, *seats]
    row = cells(entry["agent"], entry)
    row |= {"Rank": str(entry["rank"]), _BEHIND: with_interval(entry["behind"], entry["behind_ci95"])}
    if entry["iqm"] is not None:
        bounds = " to ".join(with_interval(bound, None) for bound in entry["iqm_interval"] or ())
        row[_IQM] = with_interval(entry["iqm"], None) + (f" ({bounds})" if bounds else "")
    return [row, *seats]
