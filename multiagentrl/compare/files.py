"""A comparison's folder. Nothing in it is ever overwritten."""

import contextlib
import itertools
import json
import logging
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from multiagentrl.common.errors import require
from multiagentrl.launch.hosting import write_report
from multiagentrl.storage.files import naming, write_whole
from multiagentrl.storage.run_folder import ENTRIES_FOLDER, RANKING_FILE, RunFolder, RunStatus
from multiagentrl.storage.tables import cell

log = logging.getLogger("multiagentrl")

_RESULTS = (RANKING_FILE, "ranking.csv", "cross_play.csv", "report.html")
_RANKING = ("rank", "agent", "mean", "ci95", "win_rate", "behind", "behind_ci95", "iqm", "forfeit", "error")
_PLAYERS = ("rank", "agent", "rating", "ci95", "score", "forfeit", "error", "mean", "plays")
_PAIRINGS = ("row", "column", "score", "score_ci95", "mean", "ci95", "error")


@contextlib.contextmanager
def opened(out: Path, reuse: bool, policies: Iterable[str]) -> Iterator[None]:
    """Holds the folder against other comparisons. Unless it is reused, an earlier one moves out first."""
    entries = out / ENTRIES_FOLDER
    is_ours = RunFolder(out).is_unused or entries.is_dir()
    require(is_ours, f"{out} holds other files than a comparison's, and is never overwritten")
    lock = RunFolder(out).lock()
    try:
        with naming(out):
            if not reuse and entries.is_dir() and (any(entries.iterdir()) or (out / RANKING_FILE).exists()):
                for policy in policies:
                    is_apart = not Path(policy).is_relative_to(entries.resolve())
                    require(is_apart, f"{policy} is part of the comparison in {out}: give another --out")
                _move_out(out)
            entries.mkdir(exist_ok=True)
        note_progress(out, "no experiment has been played yet")
        yield
    finally:
        lock.release()
        with contextlib.suppress(OSError):
            Path(lock.lock_file).unlink()


def note_progress(out: Path, words: str) -> None:
    """For `watch`. The lock tells it whether the comparison is still running."""
    RunFolder(out).write_status(RunStatus("running", words))


def _move_out(out: Path) -> None:
    """Its contents move, since the folder itself may be the current one, or a mounted volume."""
    home = out if out.name not in ("", "..") else out.resolve()
    names = (home.with_name(f"{home.name}-earlier-{number}") for number in itertools.count(1))
    (earlier := next(name for name in names if not name.exists())).mkdir()
    numbered = [file.name for name in _RESULTS for file in out.glob(name.replace(".", "-earlier-*."))]
    for name in (*_RESULTS, *numbered, ENTRIES_FOLDER, RunFolder(out).status.name):
        if (out / name).exists():
            shutil.move(out / name, earlier / name)
    log.warning("The earlier comparison is now in %s. With --reuse, its experiments would be kept.", earlier)


def save(content: dict[str, Any], out: Path) -> None:
    # JSON has no infinity, which an option may be.
    options = json.loads(json.dumps(content["options"], default=str), parse_constant=str)
    ranking = json.dumps(content | {"options": options}, indent=2).encode() + b"\n"
    with naming(out):
        if (out / RANKING_FILE).exists() and (out / RANKING_FILE).read_bytes() != ranking:
            number = next(n for n in itertools.count(1) if not any(out.glob(f"*-earlier-{n}.*")))
            for file in filter(Path.exists, (out / name for name in _RESULTS)):
                file.rename(file.with_stem(f"{file.stem}-earlier-{number}"))
    write_whole(out / RANKING_FILE, ranking)
    for name, text in _csv_files(content).items():
        write_whole(out / name, text.encode(errors="replace"))
    RunFolder(out).status.unlink(missing_ok=True)
    write_report(out)


def _csv_files(content: dict[str, Any]) -> dict[str, str]:
    """By their names, given what ranking.json holds."""
    if played := content.get("cross_play"):
        return {
            "ranking.csv": _table(_PLAYERS, [({}, one) for one in played["players"]]),
            "cross_play.csv": _table(_PAIRINGS, [({}, one) for one in played["pairings"]]),
        }
    lines = [(one["conditions"], entry) for one in content["rankings"] for entry in one["entries"]]
    return {"ranking.csv": _table(_RANKING, lines)}


def _table(names: Iterable[str], lines: list[tuple[dict[str, str], dict[str, Any]]]) -> str:
    """Each line is conditions and results. Further columns have names such as `figures.delay.mean`."""
    further = [_further_cells(one) for _, one in lines]
    columns = dict.fromkeys(column for cells in further for column in cells)
    rows = (
        [*conditions.values(), *_cells(entry, names), *map(cells.get, columns)]
        for (conditions, entry), cells in zip(lines, further, strict=True)
    )
    table = [[*(lines[0][0] if lines else ()), *names, *columns], *rows]
    return "".join(",".join("" if value is None else cell(value) for value in row) + "\n" for row in table)


def _cells(entry: dict[str, Any], columns: Iterable[str]) -> list[Any]:
    first_lines = {name: entry[name].partition("\n")[0] for name in ("forfeit", "error") if entry.get(name)}
    return [(entry | first_lines)[name] for name in columns]


def _further_cells(entry: dict[str, Any]) -> dict[str, Any]:
    figures = ((f"figures.{name}", own) for name, own in entry.get("figures", {}).items())
    groups = [*entry.get("seats", {}).items(), *figures]
    groups += [("learning", entry.get("learning") or {}), ("seed", entry.get("seeds", {}))]
    return {f"{name}.{key}": value for name, own in groups for key, value in own.items()}
