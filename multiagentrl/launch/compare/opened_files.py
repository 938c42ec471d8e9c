"""Notes the files that an experiment reads, such as a simulator's data, so that a rerun sees a change."""

import contextlib
import json
import os
import re
import site
import stat
import sys
import sysconfig
from pathlib import Path
from typing import Any

import platformdirs

import multiagentrl

RECORD = "opened.json"  # in a run folder: the size and time of each file, by its path
_KERNEL_FOLDERS = ("/dev", "/proc", "/sys")


def _stamp(path: str | Path) -> list[int] | None:
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    return [status.st_size, status.st_mtime_ns] if stat.S_ISREG(status.st_mode) else []


def _named_files(_program: Any, command: Any, folder: Any, _environment: Any) -> list[Path]:
    """Those among a subprocess's arguments, such as `--net=city.xml`."""
    arguments = list(map(os.fsdecode, [command] if isinstance(command, str | bytes) else command))
    words = {*arguments, *re.split(r"""[\s=,'"]""", " ".join(arguments))}
    paths = (Path(os.fsdecode(folder or ""), word) for word in words)
    return [path for path in paths if _stamp(path)]


def note_opened_files(scratch: Path) -> dict[str, list[int] | None]:
    """From now on, for the whole process. Libraries, `scratch` and what it writes are left out."""
    libraries = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
    own = (scratch, *multiagentrl.__path__, platformdirs.user_cache_path("multiagentrl"))
    ignored = tuple(f"{folder}{os.sep}" for folder in (*libraries, *own, *_KERNEL_FOLDERS))
    stamps: dict[str, list[int] | None] = {}
    written: set[str] = set()

    def note_file(name: Any, is_written: bool = False) -> None:
        path = os.path.abspath(os.fsdecode(name))  # noqa: PTH100  (`resolve` would follow links)
        if is_written:
            written.add(path)
            stamps.pop(path, None)
        elif not (path in stamps or path in written or path.startswith(ignored) or "__pycache__" in path):
            stamps[path] = _stamp(path)

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            note_file(arguments[0], is_written=bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)))
        elif event in ("sqlite3.connect", "ctypes.dlopen") and arguments[0]:
            note_file(arguments[0])
        elif event == "subprocess.Popen":
            for path in _named_files(*arguments):
                note_file(path)

    sys.addaudithook(note)
    return stamps


def has_changed_files(run: Path) -> bool:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return any(_stamp(path) != stamp for path, stamp in json.loads((run / RECORD).read_bytes()).items())
    return False
