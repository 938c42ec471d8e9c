"""Notes the files that an experiment reads, such as a simulator's data, so that a rerun sees a change."""

import contextlib
import json
import os
import stat
import sys
from pathlib import Path
from typing import Any

import platformdirs

import multiagentrl

RECORD = "opened.json"  # in a run folder: the size and time of each file, by its path
_SYSTEM_FOLDERS = ("/dev", "/etc", "/proc", "/sys", "/usr")


def _stamp(path: str) -> list[int] | None:
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    return [status.st_size, status.st_mtime_ns] if stat.S_ISREG(status.st_mode) else []


def note_opened_files(scratch: Path) -> dict[str, list[int] | None]:
    """From now on, for the whole process. Libraries, caches, `scratch` and what it writes are left out."""
    folders = (scratch, sys.prefix, sys.base_prefix, *multiagentrl.__path__, platformdirs.user_cache_path())
    ignored = tuple(f"{folder}{os.sep}" for folder in (*folders, *_SYSTEM_FOLDERS))
    stamps: dict[str, list[int] | None] = {}
    written: set[str] = set()

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or isinstance(arguments[0], int):
            return
        path = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100  (`resolve` would follow links)
        if arguments[2] & (os.O_WRONLY | os.O_RDWR):
            written.add(path)
            stamps.pop(path, None)
        elif not (path in written or path.startswith(ignored) or "__pycache__" in path):
            stamps.setdefault(path, _stamp(path))

    sys.addaudithook(note)
    return stamps


def has_changed_files(run: Path) -> bool:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return any(_stamp(path) != stamp for path, stamp in json.loads((run / RECORD).read_bytes()).items())
    return False
