"""Runs a comparison from start to end, and saves its rankings."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from multiagentrl.common.errors import require
from multiagentrl.common.options import parse_agent
from multiagentrl.launch.compare.entries import Comparison, list_entries
from multiagentrl.launch.compare.executors import dask_cluster, local_processes
from multiagentrl.launch.compare.experiments import EntryJobs, Experiments
from multiagentrl.launch.compare.faults import ENTRY
from multiagentrl.launch.compare.ranking import Standing, rank
from multiagentrl.launch.experiment_file import read_settings
from multiagentrl.launch.hosting import DEFAULT_PARENT, write_report
from multiagentrl.launch.input_files import InputFiles
from multiagentrl.storage.files import naming, write_whole
from multiagentrl.storage.run_folder import RunFolder, slug
from multiagentrl.storage.tables import cell

_CSV_COLUMNS = (
    "rank",
    "agent",
    "mean",
    "ci95",
    "win_rate",
    "behind",
    "behind_ci95",
    "iqm",
    "forfeit",
    "error",
)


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
    team, entries = list_entries(comparison)
    first = entries[0].experiments
    out = out or DEFAULT_PARENT / f"compare-{slug(first[0].simulator)}"
    is_ours = RunFolder(out).is_unused or (out / "entries").is_dir()
    require(is_ours, f"{out} holds other files than a comparison's, and is never overwritten")
    with naming(out):
        (out / "entries").mkdir(parents=True, exist_ok=True)

    inputs = InputFiles()
    by_conditions: dict[tuple[tuple[str, str], ...], list[EntryJobs]] = {}
    for entry in entries:
        group = by_conditions.setdefault(tuple(entry.conditions.items()), [])
        group.append(EntryJobs.of(entry, team, inputs, time_limit))
    with local_processes(jobs) if cluster is None else dask_cluster(cluster) as play_all:
        Experiments(list(by_conditions.values()), out, play_all, on_progress).play()

    rankings = [_ranking(dict(conditions), group, out, team) for conditions, group in by_conditions.items()]
    runs = [run for ranking in rankings for entry in ranking["entries"] for run in entry["runs"]]
    content = {
        "simulator": first[0].simulator,
        "team": team,
        "seeds": [settings.seed for settings in first],
        "test_games": RunFolder(out / runs[0]).read_summary()["test"]["games"] if runs else 0,
        "rankings": rankings,
    }
    write_whole(out / "ranking.json", json.dumps(content, indent=2).encode() + b"\n")
    write_whole(out / "ranking.csv", _as_csv(rankings).encode(errors="replace"))
    write_report(out)
    return out, content


def _ranking(conditions: dict[str, str], entries: list[EntryJobs], out: Path, team: str) -> dict[str, Any]:
    standings = [_standing(entry, out) for entry in entries]
    runs = [run for standing in standings for run in standing.runs]
    agents = read_settings(RunFolder(out / runs[0]).settings).agents if runs else {}
    plan = next((entry.plan for entry in entries if entry.plan and not entry.faults), None)
    return {
        "conditions": conditions,
        "opponents": {name: parse_agent(text)[0] for name, text in agents.items() if name != team},
        "learning": plan
        and {name: getattr(plan, name) for name in ("learn_games", "learn_steps", "parallel")},
        "entries": list(map(dataclasses.asdict, rank(standings, out, team))),
    }


def _standing(entry: EntryJobs, out: Path) -> Standing:
    faults = [fault for _, fault in sorted(entry.faults.items())]
    return Standing(
        entry.label,
        runs=[run for run in entry.jobs if RunFolder(out / run).summary.exists()],
        forfeit=next((fault.text for fault in faults if fault.culprit == ENTRY), None),
        error=next((fault.text for fault in faults if fault.culprit != ENTRY), None),
    )


def _as_csv(rankings: list[dict[str, Any]]) -> str:
    """A row for each entry. Further columns have names such as `first.mean` and `figures.delay.mean`."""
    pairs = [(ranking["conditions"], entry) for ranking in rankings for entry in ranking["entries"]]
    further = [
        _flattened("", entry["seats"]) | _flattened("figures.", entry["figures"]) for _, entry in pairs
    ]
    columns = dict.fromkeys(column for cells in further for column in cells)
    rows: list[list[Any]] = [[*rankings[0]["conditions"], *_CSV_COLUMNS, *columns]]
    for (conditions, entry), cells in zip(pairs, further, strict=True):
        first_lines = {name: entry[name] and entry[name].partition("\n")[0] for name in ("forfeit", "error")}
        usual = [(entry | first_lines)[name] for name in _CSV_COLUMNS]
        rows.append([*conditions.values(), *usual, *map(cells.get, columns)])
    return "".join(",".join("" if value is None else cell(value) for value in row) + "\n" for row in rows)


def _flattened(prefix: str, scores: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return {f"{prefix}{name}.{key}": value for name, score in scores.items() for key, value in score.items()}
