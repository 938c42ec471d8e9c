"""Plays a comparison's missing experiments on an executor, and saves the ranking."""

import contextlib
import dataclasses
import hashlib
import json
import os
import shutil
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from functools import cache, partial
from pathlib import Path
from typing import Any

from multiagentrl import __version__
from multiagentrl.common.errors import LinkError, require
from multiagentrl.common.loading import load
from multiagentrl.common.options import parse_agent
from multiagentrl.launch.compare import luggage
from multiagentrl.launch.compare.entries import Comparison, Entry, spell_out
from multiagentrl.launch.compare.job import Job, Played, play
from multiagentrl.launch.compare.ranking import Standing, rank
from multiagentrl.launch.hosting import DEFAULT_PARENT, write_report
from multiagentrl.launch.settings import Settings, read_settings
from multiagentrl.storage.files import DRAFT_SUFFIX, naming, write_whole
from multiagentrl.storage.run_folder import RunFolder, slug
from multiagentrl.storage.tables import cell

TOURNAMENT_SECONDS = 300.0
_CONNECT_SECONDS = 15
_CSV_COLUMNS = ("rank", "agent", "mean", "ci95", "win_rate", "behind", "behind_ci95", "iqm", "forfeit")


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
    team, entries = spell_out(comparison)
    first = entries[0].experiments
    out = out or DEFAULT_PARENT / f"compare-{slug(first[0].simulator)}"
    is_ours = RunFolder(out).is_unused or (out / "entries").is_dir()
    require(is_ours, f"{out} holds other files than a comparison's, and is never overwritten")
    with naming(out):
        (out / "entries").mkdir(parents=True, exist_ok=True)

    read = cache(Path.read_bytes)
    standings = [Standing(entry.label) for entry in entries]
    missing: dict[str, Job] = {}
    for entry, standing in zip(entries, standings, strict=True):
        files = {str(file): read(file) for file in luggage.files_of(entry.experiments[0], entry.file)}
        limit = time_limit or (None if entry.file is None else TOURNAMENT_SECONDS)
        for settings in entry.experiments:
            standing.runs.append(run := _run_name(entry, settings, team, files))
            if not RunFolder(out / run).summary.exists():
                missing[run] = Job(settings, team, entry.file, files, limit)

    forfeits = {}
    on_progress(0, len(missing))
    with _executor(jobs, cluster) as (executor, player):
        futures = {executor.submit(player, job): run for run, job in missing.items()}
        for done, future in enumerate(as_completed(futures), 1):
            run, played = futures.pop(future), future.result()
            if played.forfeit is None:
                _keep(played, out / run)
            else:
                forfeits[run] = played.forfeit
            on_progress(done, len(missing))

    groups: dict[str, list[Standing]] = {}
    for entry, standing in zip(entries, standings, strict=True):
        standing.forfeit = next((forfeits[run] for run in standing.runs if run in forfeits), None)
        standing.runs = [run for run in standing.runs if run not in forfeits]
        groups.setdefault(json.dumps(entry.conditions), []).append(standing)
    runs = [run for standing in standings for run in standing.runs]
    content = {
        "simulator": first[0].simulator,
        "team": team,
        "seeds": [settings.seed for settings in first],
        "test_games": RunFolder(out / runs[0]).read_summary()["test"]["games"] if runs else 0,
        "rankings": [
            {
                "conditions": json.loads(conditions),
                "opponents": _opponents(group, out, team),
                "entries": list(map(dataclasses.asdict, rank(group, out, team))),
            }
            for conditions, group in groups.items()
        ],
    }
    _save(content, out)
    return out, content


@contextlib.contextmanager
def _executor(jobs: int | None, cluster: str | None) -> Iterator[tuple[Executor, Callable[[Job], Played]]]:
    if cluster is None:
        cancelled = threading.Event()
        pool = ThreadPoolExecutor(jobs or os.cpu_count())  # each thread waits on a process
        try:
            yield pool, partial(play, cancelled=cancelled)
        finally:
            cancelled.set()
            pool.shutdown(cancel_futures=True)
        return
    try:
        client = load("distributed:Client")(cluster, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise LinkError(f"cannot reach a Dask scheduler at {cluster}: {error}") from None
    with client:  # Dask plays a lost worker's experiment again
        yield client.get_executor(pure=False), play


def _opponents(standings: list[Standing], out: Path, team: str) -> dict[str, str]:
    runs = [run for standing in standings for run in standing.runs]
    agents = read_settings(RunFolder(out / runs[0]).settings).agents if runs else {}
    return {name: parse_agent(text)[0] for name, text in agents.items() if name != team}


def _run_name(entry: Entry, settings: Settings, team: str, files: dict[str, bytes]) -> str:
    """It changes with anything that could change the result, so a folder of this name can be reused."""
    described = {
        name: sorted(value.items()) if type(value) is dict else value
        for name, value in vars(settings).items()
    }
    digest = hashlib.sha256(
        repr([__version__, described | {"base": None}, entry.file and [entry.file, team]]).encode()
    )
    for name, data in files.items():
        digest.update(f"{name}:{len(data)}:".encode(errors="replace") + data)
    return f"entries/{slug(entry.label)}-seed{settings.seed}-{digest.hexdigest()[:12]}"


def _keep(played: Played, folder: Path) -> None:
    draft = folder.with_name(folder.name + DRAFT_SUFFIX)
    for leftover in (draft, folder):  # neither has a summary
        shutil.rmtree(leftover, ignore_errors=True)
    with naming(folder):
        for name, data in played.files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(data)
        draft.rename(folder)


def _save(content: dict[str, Any], out: Path) -> None:
    write_whole(out / "ranking.json", json.dumps(content, indent=2).encode() + b"\n")
    lines = [[*content["rankings"][0]["conditions"], *_CSV_COLUMNS]]
    for ranking in content["rankings"]:
        for entry in ranking["entries"]:
            brief = entry | {"forfeit": entry["forfeit"] and entry["forfeit"].partition("\n")[0]}
            lines.append([*ranking["conditions"].values(), *(brief[name] for name in _CSV_COLUMNS)])
    text = "".join(",".join("" if value is None else cell(value) for value in line) + "\n" for line in lines)
    write_whole(out / "ranking.csv", text.encode(errors="replace"))
    write_report(out)
