"""Finds the user's files that an experiment's settings name, and the modules beside them that they import."""

import ast
import contextlib
import hashlib
import itertools
import os
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from multiagentrl.adapters.exec.command import is_exec, paths_in
from multiagentrl.common.errors import UsageError, require
from multiagentrl.common.settings import Settings
from multiagentrl.launch.simulators import adapter_file, own_source
from multiagentrl.storage.run_folder import RunFolder

MAX_BYTES = 512 * 2**20
_MOST_DIGESTED_FILES = 100_000  # of one folder
_MAX_PARSED_BYTES = 2**22  # a syntax tree takes a hundred times the memory of its source
_NOT_INPUT = ("experiment.toml", "ranking.json", "pyvenv.cfg")  # these mark results and virtual environments


class InputFiles:
    """Gives files' contents by their paths, and reads each file once. Raises UsageError."""

    def __init__(self) -> None:
        self._contents: dict[Path, bytes] = {}

    def of_settings(self, settings: Settings) -> dict[str, bytes]:
        """All that a worker needs."""
        return self._read(itertools.chain(_simulators_inputs(settings), _agents_inputs(settings)))

    def of_code_and_policies(self, settings: Settings) -> dict[str, bytes]:
        """Without the simulator's data, among which may be files that it writes."""
        module = (file for file in _source_files(own_source(settings.simulator)) if file.suffix == ".py")
        return self._read(
            itertools.chain(_simulator_files(settings.simulator), module, _agents_inputs(settings))
        )

    def of_entry(self, file: str) -> dict[str, bytes]:
        """A tournament entry's file, and what it imports."""
        require(file.encode(errors="replace").decode() == file, "its name is not valid UTF-8: rename it")
        return self._read(_with_imports(Path(file)))

    def _read(self, paths: Iterable[Path]) -> dict[str, bytes]:
        sizes: dict[Path, int] = {}
        total = 0
        try:
            for path in paths:
                require(path.is_file(), f"{path} is not a file")
                if path not in sizes:
                    total += sizes.setdefault(path, path.stat().st_size)
                require(
                    total <= MAX_BYTES, f"with {path}, the files are over the limit of {MAX_BYTES:,} bytes"
                )
            self._contents |= {path: path.read_bytes() for path in sizes if path not in self._contents}
        except OSError as error:
            raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
        return {str(path): self._contents[path] for path in sorted(sizes)}


def digests(
    simulator: str, options: Mapping[str, Any], path_options: Collection[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """A hash of each file of the simulator's code and data, and one of what each option leads to.

    Only the `path_options` are known to be read. Another path may be where the simulator writes.
    """
    code = list(_simulator_files(simulator))
    top = os.path.commonpath([file.parent for file in code]) if code else ""
    files = {file.relative_to(top).as_posix(): _digest(file) for file in code}
    paths = {name: _digest(Path(value)) for name, value in options.items() if _is_path(value)}
    return files | {
        f"the file of option {name}": paths[name] for name in path_options if name in paths
    }, paths


def _digest(path: Path) -> str:
    """Of a file, or of a folder's files with their names. Beyond a limit, only their sizes count."""
    digest, room = hashlib.sha256(), MAX_BYTES
    files = sorted(itertools.islice(_files_under(path), _MOST_DIGESTED_FILES)) if path.is_dir() else [path]
    for file in filter(Path.is_file, files):
        digest.update(os.fsencode(file.relative_to(path).as_posix()) if file != path else b"")
        room -= (size := file.stat().st_size)
        with contextlib.suppress(PermissionError):
            digest.update(file.read_bytes().replace(b"\r\n", b"\n") if room >= 0 else b"%d" % size)
    return digest.hexdigest()[:16]


def _simulator_files(simulator: str) -> Iterable[Path]:
    """The user's own code for a simulator: its file, and what that imports from beside it."""
    firsts = (
        paths_in(simulator)
        if is_exec(simulator)
        else [adapter_file(simulator) or Path(own_source(simulator))]
    )
    for first in filter(Path.is_file, firsts):
        yield from (file for file in _with_imports(first) if file == first or file.suffix == ".py")


def _simulators_inputs(settings: Settings) -> Iterator[Path]:
    if (adapter := adapter_file(settings.simulator)) is not None:
        yield from _files_under(adapter.parent) if adapter.name == "adapter.py" else _with_imports(adapter)
    for path in paths_in(settings.simulator) if is_exec(settings.simulator) else ():
        yield from _with_imports(path) if path.is_file() else _files_under(path)
    yield from _source_files(own_source(settings.simulator))
    for value in filter(_is_path, settings.options.values()):
        yield from filter(Path.is_file, [Path(value), *_files_under(Path(value))])


def _agents_inputs(settings: Settings) -> Iterator[Path]:
    for source in settings.agents_from:
        yield from _source_files(source.partition("::")[0])
    stand_ins = list(filter(_is_path, (text.rpartition("=")[2] for text in settings.stand_ins)))
    yield from filter(
        Path.is_file, (file for own in map(Path, stand_ins) for file in (own, RunFolder(own).settings))
    )
    for folder in (*settings.policies.values(), *stand_ins):
        yield from RunFolder(Path(folder)).policy_files().values()


def _source_files(source: str) -> Iterable[Path]:
    return _with_imports(Path(source)) if Path(source).is_file() else _module_files(source)


def _is_path(value: Any) -> bool:
    return isinstance(value, str) and Path(value).is_absolute() and Path(value).exists()


def may_hold_input(folder: Path) -> bool:
    is_special = folder.name.startswith((".", "__pycache__", "node_modules")) or folder.name == "runs"
    return not is_special and not any((folder / mark).exists() for mark in _NOT_INPUT)


def _files_under(top: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = [name for name in subfolders if may_hold_input(Path(folder, name))]
        yield from (file for name in names if name[0] != "." and (file := Path(folder, name)).is_file())


def _module_files(name: str) -> Iterable[Path]:
    """The file of a module that has been imported. Unless it is installed, also those that go with it."""
    own, top = (getattr(sys.modules.get(one), "__file__", None) for one in (name, name.partition(".")[0]))
    if own is None or top is None or {"site-packages", "dist-packages"} & set(Path(top).parts):
        return [Path(own).resolve()] if own else []
    top = Path(top).resolve()
    return _files_under(top.parent) if top.name == "__init__.py" else _with_imports(top)


def _with_imports(first: Path) -> Iterator[Path]:
    """A Python file, and the modules and packages beside it that it imports."""
    pending, seen = [first], set(sys.stdlib_module_names)
    while pending:
        yield (file := pending.pop())
        for name in _imported_names(file) - seen:
            seen.add(name)
            pending += _files_under(first.with_name(name))
            pending += filter(Path.is_file, [first.with_name(f"{name}.py")])


def _imported_names(file: Path) -> set[str]:
    if file.suffix != ".py" or file.stat().st_size > _MAX_PARSED_BYTES:
        return set()
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # importing the file reports these
        return set()
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    return {name.partition(".")[0] for name in names}
