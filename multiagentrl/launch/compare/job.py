"""One experiment of a comparison, played in a process of its own on whichever machine gets it."""

import contextlib
import dataclasses
import tempfile
import threading
import time
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from multiagentrl.adapters.conduct import Watcher
from multiagentrl.common.errors import MultiagentError
from multiagentrl.launch.children import Child, answer
from multiagentrl.launch.compare import luggage
from multiagentrl.launch.running import Venue, run_experiment
from multiagentrl.launch.settings import Settings

_LOOK_SECONDS = 0.2
_ENTRY = "entry"  # its class may have any name, even an opponent's


@dataclass(frozen=True)
class Job:
    settings: Settings
    team: str
    entry_file: str | None
    files: dict[str, bytes]  # by their paths on the user's machine
    time_limit: float | None


@dataclass(frozen=True)
class Played:
    files: dict[str, bytes]  # the run folder's, by their paths in it
    forfeit: str | None = None


def play(job: Job, cancelled: threading.Event | None = None) -> Played:
    with tempfile.TemporaryDirectory(prefix="multiagentrl-") as scratch:
        settings, entry_file = job.settings, job.entry_file
        out, root = Path(scratch, "run").resolve(), Path(scratch, "files").resolve()
        if not luggage.is_here(job.files):
            luggage.unpack(job.files, root)
            settings = luggage.moved_settings(settings, job.files, root)
            entry_file = luggage.moved(entry_file, job.files, root)
        task = {"settings": settings.sendable(), "team": job.team, "entry_file": entry_file, "out": str(out)}
        child = Child(f"{__name__}:_play_here", task, quiet=True)
        try:
            _await(child, job.time_limit, cancelled)
        except MultiagentError as error:
            return Played({}, str(error).replace(str(root), ""))
        finally:
            child.close(grace=0)
        files = {
            file.relative_to(out).as_posix(): file.read_bytes() for file in out.rglob("*") if file.is_file()
        }
    # The run folder names the user's own files, not this machine's copies.
    files["experiment.toml"] = files["experiment.toml"].replace(str(root).encode(), b"")
    return Played(files)


def _await(child: Child, time_limit: float | None, cancelled: threading.Event | None) -> None:
    started = time.monotonic()
    while cancelled is None or not cancelled.is_set():
        with contextlib.suppress(TimeoutError):
            child.next_answer(_LOOK_SECONDS)
            return
        if time_limit is not None and time.monotonic() - started > time_limit:
            raise MultiagentError(f"it overran the time limit of {time_limit:g} s")
    raise MultiagentError("the comparison was stopped")


def _play_here(task: dict[str, Any], stop: threading.Event) -> None:
    settings = Settings(**task["settings"])
    if (file := task["entry_file"]) is not None:
        agents, sources = (
            settings.agents | {task["team"]: _ENTRY},
            [*settings.agents_from, f"{file}::{_ENTRY}"],
        )
        settings = dataclasses.replace(settings, agents=agents, agents_from=sources)
    try:
        run_experiment(settings, Venue(in_process=True, out=Path(task["out"])), Watcher())
    except MultiagentError:
        raise
    except Exception as error:
        raise MultiagentError(f"the simulator raised {error!r}\n{traceback.format_exc()}") from error
    answer(True)
