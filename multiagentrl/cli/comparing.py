"""The compare command."""

import re
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from multiagentrl.cli import options as opt
from multiagentrl.common.errors import LinkError, MultiagentError, StoppedError, require
from multiagentrl.common.settings import Settings
from multiagentrl.common.team_names import split_agent

_SEEDS = re.compile(r"\s*(\d{1,18})\s*(?:-\s*(\d{1,18})\s*)?")
_MAX_SEEDS = 10_000


@opt.takes_settings(
    "learn_games",
    "learn_steps",
    "test_games",
    "test_game_steps",
    "eval_every",
    "eval_games",
    "league",
    "opponents",
    "frozen",
    "regroup",
    "parallel",
    "record",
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
    policies: Annotated[
        opt.Texts,
        Option("--policy", metavar="[TEAM=]RUN_FOLDER", help="An entry or opponent, as it was saved."),
    ] = None,
    cross_play: Annotated[
        bool, Option("--cross-play", help="Play each entry against each, in both seats, and rate them.")
    ] = False,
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
        Option("--out", metavar="DIR", help="Default: runs/compare-SIMULATOR."),
    ] = None,
    reuse: Annotated[
        bool,
        Option("--reuse", help="Keep finished experiments whose settings and agent files are unchanged."),
    ] = False,
    time_limit: Annotated[
        float | None,
        Option("--time-limit", metavar="SECONDS", min=0.1, help="Of processor time. Default: 300 for files."),
    ] = None,
    jobs: Annotated[
        int | None,
        Option("--jobs", metavar="N", min=1, help="Experiments at once. Default: one for each core."),
    ] = None,
    cluster: Annotated[str | None, Option("--cluster", metavar="ADDRESS", help="A Dask scheduler.")] = None,
) -> None:
    """Rank agents on identical test worlds, each in its own process."""
    from multiagentrl.cli.display import Notes
    from multiagentrl.cli.ranking_tables import print_comparison
    from multiagentrl.common.options import parse_option
    from multiagentrl.compare import runner
    from multiagentrl.compare.entries import Comparison
    from multiagentrl.launch.children import on_stop_signals

    entries, options = list(map(split_agent, agents or ())), list(map(parse_option, sets or ()))
    saved = list(map(opt.split_policy, policies or ()))
    settings, numbers = settings.replace(agents_from=agents_from or []), _parse_seeds(seeds or [])
    asked = Comparison(settings, entries, options, numbers, team, cross_play, saved, time_limit)
    Notes().install()
    with on_stop_signals(_stop):
        try:
            folder, content = runner.compare(asked, out, reuse, jobs, cluster, _show_progress)
        except (LinkError, StoppedError) as error:
            raise type(error)(
                f"{error}. The finished experiments are kept, and --reuse plays the rest"
            ) from None
    print_comparison(content)
    print(f"Comparison folder: {folder}")
    played = content.get("cross_play", {})
    standings = played.get("players") or [entry for one in content["rankings"] for entry in one["entries"]]
    if any(entry["error"] for entry in standings + played.get("pairings", [])):
        raise MultiagentError(
            "the ranking is incomplete, through no fault of the entries that have no result"
        )
    if not any(entry["rank"] for entry in standings):
        raise MultiagentError("no entry finished")


def _stop(*_: object) -> None:
    raise StoppedError("stopped")


def _parse_seeds(texts: list[str]) -> list[int]:
    seeds: list[int] = []
    for part in (part for text in texts for part in text.split(",")):
        match = _SEEDS.fullmatch(part)
        span = range(0) if match is None else range(int(match[1]), int(match[2] or match[1]) + 1)
        require(0 < len(span) <= _MAX_SEEDS, f"seeds are written as 3, 0,1,2 or 0-4, not {part!r}")
        seeds += span
    return seeds


def _show_progress(done: int, total: int) -> None:
    if sys.stderr.isatty():
        print(f"\rPlayed {done} of {total} experiments.", end="\n" * (done == total), file=sys.stderr)
    elif 10 * done // total > 10 * (done - 1) // total:
        print(f"Played {done} of {total} experiments.", file=sys.stderr, flush=True)
