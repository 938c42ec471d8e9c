"""Runs a comparison from start to end, and saves its results."""

import dataclasses
import json
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from multiagentrl.common.errors import require
from multiagentrl.common.options import parse_agent
from multiagentrl.common.settings import Settings
from multiagentrl.compare.cross_play import play_cross
from multiagentrl.compare.csv_files import csv_files
from multiagentrl.compare.entries import Comparison, Entry, list_entries
from multiagentrl.compare.executors import dask_cluster, local_processes
from multiagentrl.compare.experiments import EntryJobs, Experiments, learning_budget
from multiagentrl.compare.faults import ENTRY
from multiagentrl.compare.pairings import Pairings
from multiagentrl.compare.ranking import Standing, rank
from multiagentrl.launch.experiment_file import read_settings
from multiagentrl.launch.hosting import DEFAULT_PARENT, write_report
from multiagentrl.launch.input_files import InputFiles
from multiagentrl.report.ranking import ENTRIES_FOLDER, RANKING_FILE
from multiagentrl.storage.files import naming, write_whole
from multiagentrl.storage.run_folder import RunFolder, slug


def compare(
    comparison: Comparison,
    out: Path | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    time_limit: float | None = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> tuple[Path, dict[str, Any]]:
    """The comparison's folder, and what its ranking.json holds."""
    require(comparison.settings.test_games != 0, "a comparison needs test games")
    executor = local_processes(jobs) if cluster is None else dask_cluster(cluster)
    content: dict[str, Any]
    varied: list[str] = []  # the options that differ between rankings
    if comparison.is_cross_play:
        pairings = Pairings(comparison)
        shared = pairings.settings
        folder = _prepared(out, shared)
        with executor as play_all:

            def play(entries: list[EntryJobs]) -> None:
                Experiments([entries], folder, play_all, on_progress).play()

            played = play_cross(pairings, folder, time_limit, play)
        content = {"rankings": [], "cross_play": played}
        lines = played["pairings"]
    else:
        team, entries = list_entries(comparison)
        shared = entries[0].experiments[0]
        varied += entries[0].conditions
        folder = _prepared(out, shared)
        groups = _jobs_by_conditions(entries, team, time_limit)
        with executor as play_all:
            Experiments(list(groups.values()), folder, play_all, on_progress).play()
        rankings = [_ranking(dict(conditions), group, folder, team) for conditions, group in groups.items()]
        content = {"team": team, "rankings": rankings}
        lines = [entry for ranking in rankings for entry in ranking["entries"]]

    runs = [RunFolder(folder / run) for line in lines for run in line["runs"]]
    options = read_settings(runs[0].settings).options if runs else shared.options
    heading = {
        "simulator": shared.simulator,
        "options": {name: value for name, value in options.items() if name not in varied},
        "seeds": comparison.distinct_seeds(shared),
        "test_games": runs[0].read_summary()["test"]["games"] if runs else 0,
    }
    _save(heading | content, folder)
    return folder, heading | content


def _jobs_by_conditions(
    entries: list[Entry], team: str, time_limit: float | None
) -> dict[tuple[tuple[str, str], ...], list[EntryJobs]]:
    inputs, groups = InputFiles(), defaultdict(list)
    for entry in entries:
        groups[tuple(entry.conditions.items())].append(EntryJobs.of(entry, team, inputs, time_limit))
    return groups


def _prepared(out: Path | None, settings: Settings) -> Path:
    out = out or DEFAULT_PARENT / f"compare-{slug(settings.simulator)}"
    is_ours = RunFolder(out).is_unused or (out / ENTRIES_FOLDER).is_dir()
    require(is_ours, f"{out} holds other files than a comparison's, and is never overwritten")
    with naming(out):
        (out / ENTRIES_FOLDER).mkdir(parents=True, exist_ok=True)
    return out


def _save(content: dict[str, Any], out: Path) -> None:
    # JSON has no infinity, which an option may be.
    options = json.loads(json.dumps(content["options"], default=str), parse_constant=str)
    write_whole(out / RANKING_FILE, json.dumps(content | {"options": options}, indent=2).encode() + b"\n")
    (out / "cross_play.csv").unlink(missing_ok=True)
    for name, text in csv_files(content).items():
        write_whole(out / name, text.encode(errors="replace"))
    write_report(out)


def _ranking(conditions: dict[str, str], entries: list[EntryJobs], out: Path, team: str) -> dict[str, Any]:
    standings = [_standing(entry, out) for entry in entries]
    runs = [run for standing in standings for run in standing.runs]
    agents = read_settings(RunFolder(out / runs[0]).settings).agents if runs else {}
    return {
        "conditions": conditions,
        "opponents": {name: parse_agent(text)[0] for name, text in agents.items() if name != team},
        "learning": learning_budget(entries),
        "entries": list(map(dataclasses.asdict, rank(standings, out, team))),
    }


def _standing(entry: EntryJobs, out: Path) -> Standing:
    failures = sorted(entry.failures(), key=lambda failure: failure[1].culprit != ENTRY)
    return Standing(
        entry.label,
        runs=entry.runs(out),
        forfeit=next((fault.text for _, fault in failures if fault.culprit == ENTRY), None),
        error=next((fault.text for _, fault in failures if fault.culprit != ENTRY), None),
        failed_seed=next((seed for seed, _ in failures), None),
    )
