"""The compare command."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from multiagentrl.cli import options as opt
from multiagentrl.common.errors import MultiagentError, StoppedError, require

_SEEDS = re.compile(r"\s*(\d{1,18})\s*(?:-\s*(\d{1,18})\s*)?")
_MAX_SEEDS = 10_000


def compare(
    simulator: opt.Simulator,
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
    learn_games: opt.LearnGames = None,
    learn_steps: opt.LearnSteps = None,
    test_games: opt.TestGames = None,
    policies: opt.Policies = None,
    frozen: opt.Frozen = None,
    parallel: opt.Parallel = None,
    record: opt.Record = None,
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
    from multiagentrl.launch.compare import sweep
    from multiagentrl.launch.compare.entries import Comparison

    shared = opt.settings_from(
        *(simulator, None, None, policies, agents_from, frozen),
        learn_games=learn_games,
        learn_steps=learn_steps,
        test_games=test_games,
        parallel=parallel,
        record=record,
    )
    entries, options = list(map(opt.split_agent, agents or ())), list(map(parse_option, sets or ()))
    Notes().install()
    with on_stop_signals(_stop):
        comparison = Comparison(shared, entries, options, _parse_seeds(seeds or []), team)
        folder, content = sweep.compare(comparison, out, jobs, cluster, time_limit, _show_progress)
    for ranking in content["rankings"]:
        _print_ranking(ranking, content)
    print(f"Comparison folder: {folder}")
    if all(entry["forfeit"] for ranking in content["rankings"] for entry in ranking["entries"]):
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
    from multiagentrl.cli.tables import percent, print_table, with_interval

    seeds = len(content["seeds"])
    conditions = "".join(f", {name}={value}" for name, value in ranking["conditions"].items())
    games = f"{content['test_games']:,} test games" + f" with each of {seeds} seeds" * (seeds > 1)
    against = "".join(f", against {team}: {agent}" for team, agent in ranking["opponents"].items())
    print(f"Team {content['team']}{conditions}{against}. {games}.")
    if all(entry["mean"] == entry["ci95"] == 0 for entry in ranking["entries"]):
        print("Every game's returns cancel. If the team plays itself, rank one of its agents with --team.")
    headings = ["Rank", "Agent", "Return of one agent (95%)", "Won", "Behind the leader (95%)"]
    rows = []
    for entry in (entry for entry in ranking["entries"] if not entry["forfeit"]):
        mean, behind = (
            with_interval(entry["mean"], entry["ci95"]),
            with_interval(entry["behind"], entry["behind_ci95"]),
        )
        rows.append([str(entry["rank"]), entry["agent"], mean, percent(entry["win_rate"]), behind])
        if seeds > 1:
            iqm, low, high = (with_interval(value, None) for value in (entry["iqm"], *entry["iqm_interval"]))
            rows[-1].append(f"{iqm} ({low} to {high})")
    if rows:
        print_table(headings + ["Interquartile mean (95%)"] * (seeds > 1), rows, text_columns=2)
    for entry in (entry for entry in ranking["entries"] if entry["forfeit"]):
        reason = entry["forfeit"].partition("\n")[0]
        print(f"{entry['agent']} forfeits: {reason}")
