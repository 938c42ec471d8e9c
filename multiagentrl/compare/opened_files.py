"""Notes the files and libraries that an experiment uses, so that a rerun sees a change."""

import contextlib
import functools
import json
import os
import re
import site
import stat
import sys
import sysconfig
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import platformdirs

import multiagentrl

RECORD = "opened.json"  # in a run folder: each file's size and time, and each library's version
_KERNEL_FOLDERS = ("/dev", "/proc", "/sys")
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
_WORD = re.compile(r"""(?<=")[^"]+(?=")|(?<=')[^']+(?=')|[^\s=,<'"]+""")


class OpenedFiles:
    """Listens from now on, for the whole process. What it writes, and `scratch`, are left out."""

    def __init__(self, scratch: Path) -> None:
        libraries = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
        own = (scratch, *multiagentrl.__path__, platformdirs.user_cache_path("multiagentrl"))
        self._ignored = tuple(f"{folder}{os.sep}" for folder in (*libraries, *own, *_KERNEL_FOLDERS))
        self._stamps: dict[str, list[int] | None] = {}
        self._written: set[str] = set()
        sys.addaudithook(self._hear)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        try:
            if event == "open" and not isinstance(arguments[0], int):
                self._note(arguments[0], is_written=bool(arguments[2] & _WRITING))
            elif event in _INPUTS:
                for name in _INPUTS[event](*arguments):
                    self._note(name)
        except (OSError, TypeError, ValueError):
            pass  # the call itself says what is wrong with its arguments

    def _note(self, name: Any, is_written: bool = False) -> None:
        path = os.path.abspath(os.fsdecode(name))  # noqa: PTH100  (`resolve` would follow links)
        if is_written:
            self._written.add(path)
            self._stamps.pop(path, None)
        elif not (path in self._stamps or path in self._written or self._is_ignored(path)):
            self._stamps[path] = _stamp(path)

    def _is_ignored(self, path: str) -> bool:
        return path.startswith(self._ignored) or "__pycache__" in path

    def write(self, run: Path) -> None:
        modules = sorted({name.partition(".")[0] for name in list(sys.modules)} - sys.stdlib_module_names)
        (run / RECORD).write_text(json.dumps({"files": self._stamps, "libraries": modules}))


def _database_files(database: Any) -> list[str]:
    name = os.fsdecode(database)
    name = unquote(urlsplit(name).path) if name.startswith("file:") else name
    return [name, f"{name}-wal"]


def _files_in_command(command: Any, folder: Any = None) -> list[Path]:
    """Those that exist among a program's arguments, such as `--net=city.xml`."""
    arguments = list(map(os.fsdecode, [command] if isinstance(command, str | bytes) else command))
    words = {*arguments, *(word for argument in arguments for word in _WORD.findall(argument))}
    return [path for word in words if _stamp(path := Path(os.fsdecode(folder or ""), word))]


_INPUTS: dict[str, Any] = {  # by audit event, the files that its arguments name
    "sqlite3.connect": _database_files,
    "ctypes.dlopen": lambda library: [library],
    "os.system": _files_in_command,
    "subprocess.Popen": lambda _program, command, folder, _environment: _files_in_command(command, folder),
}


def _stamp(path: str | Path) -> list[int] | None:
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    return [status.st_size, status.st_mtime_ns] if stat.S_ISREG(status.st_mode) else []


@functools.cache
def _version(module: str) -> str | None:
    """Of the installed package of the same name."""
    try:
        return metadata.version(module)
    except (metadata.PackageNotFoundError, ValueError):
        return None


def with_versions(written: bytes) -> bytes:
    """They are this machine's, where a rerun looks, and not a worker's."""
    record = json.loads(written)
    versions = {module: _version(module) for module in record["libraries"] if _version(module)}
    return json.dumps(record | {"libraries": versions}, indent=1).encode()


def has_changed_inputs(run: Path) -> bool:
    with contextlib.suppress(OSError, ValueError, KeyError):
        record = json.loads((run / RECORD).read_bytes())
        return any(_stamp(path) != stamp for path, stamp in record["files"].items()) or any(
            _version(module) != version for module, version in record["libraries"].items()
        )
    return True
