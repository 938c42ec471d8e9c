"""Reads a folder of agents' files. Each is imported only in processes of its own."""

import logging
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from multiagentrl.common.errors import UsageError, require
from multiagentrl.common.settings import Settings
from multiagentrl.compare import agent_process
from multiagentrl.controller.registry import Registry
from multiagentrl.launch.cluster import RunAll, Task
from multiagentrl.launch.input_files import InputFiles, may_hold_input

DEFAULT_TIME_LIMIT = 300.0


@dataclass(eq=False)
class Submission:
    """One file of a tournament. It has a description or a reason to forfeit."""

    label: str  # its path within the folder
    path: str
    description: agent_process.Description | None = None
    forfeit: str | None = None


def read_submissions(folder: Path, run_all: RunAll, time_limit: float) -> list[Submission]:
    found = {}
    for file in _python_files(folder):
        label = os.fsencode(file.relative_to(folder).as_posix()).decode(errors="backslashreplace")
        found[label] = Submission(label, os.path.realpath(file))
    require(found, f"{folder} has no .py file")

    inputs, imported, tasks = InputFiles(), set[str](), {}
    for label, own in found.items():
        try:
            imported |= inputs.of_entry(own.path).keys() - {own.path}
        except UsageError as error:
            own.forfeit = without_folders(str(error), [own.path])
            continue
        settings, seconds = (
            Settings(None, agents_from=[f"{own.path}::entry"]),
            agent_process.hang_seconds(time_limit, 1),
        )
        tasks[label] = Task(f"{__name__}:_describe", settings, {"time_limit": time_limit}, seconds)
    for label, finished in run_all(tasks):
        try:
            require(
                finished.failure is None, agent_process.explain_ending(finished.failure or "", time_limit)
            )
            found[label].description = agent_process.read_description(finished.value)
        except UsageError as error:
            found[label].forfeit = without_folders(str(error), [found[label].path])

    # Being imported is not enough to be left out, or one entry could make another vanish.
    kept = [own for own in found.values() if not ("/" in own.label and own.forfeit and own.path in imported)]
    used = [Path(path) for path in (*imported, *(own.path for own in kept))]
    for subfolder in filter(_may_hold_entries, sorted(folder.iterdir())):
        if not any(path.is_relative_to(subfolder.resolve()) for path in used):
            logging.getLogger("multiagentrl").warning("The folder %s holds no entry.", subfolder)
    return kept


def _python_files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Names that start with `_` are for the entries to import. A link may lead back `above`."""
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() == ".py" and path.name[0] not in "_.":
            yield path
        elif _may_hold_entries(path) and path.resolve() not in (*above, folder.resolve()):
            yield from _python_files(path, (*above, folder.resolve()))


def _may_hold_entries(path: Path) -> bool:
    return path.is_dir() and path.suffix != ".py" and path.name[0] != "_" and may_hold_input(path)


def _describe(settings: Settings, folder: Path, time_limit: float) -> dict[str, Any]:
    agent_process.limit_processor_time(time_limit, for_good=True)
    return agent_process.describe(Registry(settings.agents_from).find("", "", "entry"))


def without_folders(text: str, files: Iterable[str]) -> str:
    """Files by their names alone: a forfeit goes to a student, who has no use for the instructor's paths."""
    for folder in sorted({re.sub(r"[^/\\]*$", "", file) for file in files}, key=len, reverse=True):
        text = text.replace(folder, "") if len(folder) > 1 else text
    return re.sub(r'(?<=File ")[^"\n]*[/\\]', "", text)
