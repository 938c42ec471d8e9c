"""The user's files that an experiment reads. They travel to workers, and a change means a replay."""

import ast
import contextlib
import dataclasses
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from multiagentrl.common.errors import require
from multiagentrl.launch.settings import Settings, own_source, with_file_moved
from multiagentrl.launch.simulators import adapter_file
from multiagentrl.storage.run_folder import RunFolder

MAX_BYTES = 512 * 2**20
_NOT_INPUT = ("experiment.toml", "ranking.json", "pyvenv.cfg")  # mark folders of results, and environments


def files_of(settings: Settings, entry_file: str | None) -> list[Path]:
    files: set[Path] = set()
    if (adapter := adapter_file(settings.simulator)) is not None:
        files |= set(_tree(adapter.parent) if adapter.name == "adapter.py" else _with_imports(adapter))
    agent_sources = (source.partition("::")[0] for source in settings.agents_from)
    for source in filter(None, (*agent_sources, entry_file, own_source(settings.simulator))):
        files |= set(_with_imports(Path(source)) if Path(source).is_file() else _module_files(source))
    for value in filter(_is_path, settings.options.values()):
        files |= set(_tree(Path(value)) if Path(value).is_dir() else [Path(value)])
    for folder in settings.policies.values():
        files |= set(RunFolder(Path(folder)).policy_files().values())
    size = sum(file.stat().st_size for file in files)
    require(size <= MAX_BYTES, f"the experiment's files have {size:,} bytes, over the limit of {MAX_BYTES:,}")
    return sorted(files)


def _is_path(value: Any) -> bool:
    return isinstance(value, str) and Path(value).is_absolute() and Path(value).exists()


def _tree(top: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = [
            name
            for name in subfolders
            if not name.startswith((".", "__pycache__", "node_modules"))
            and name != "runs"
            and not any(Path(folder, name, mark).exists() for mark in _NOT_INPUT)
        ]
        yield from (file for name in names if name[0] != "." and (file := Path(folder, name)).is_file())


def _module_files(name: str) -> list[Path]:
    """The file of a module that has been imported and, unless it is installed, those that go with it."""
    own, top = (getattr(sys.modules.get(one), "__file__", None) for one in (name, name.partition(".")[0]))
    if own is None or top is None or {"site-packages", "dist-packages"} & set(Path(top).parts):
        return [Path(own).resolve()] if own else []
    top = Path(top).resolve()
    return list(_tree(top.parent)) if top.name == "__init__.py" else _with_imports(top)


def _with_imports(first: Path) -> list[Path]:
    """A Python file, and the modules and packages beside it that it imports."""
    files = [first]
    for file in files:  # it grows
        with contextlib.suppress(SyntaxError, ValueError, RecursionError):  # the entry reports these itself
            for node in ast.walk(ast.parse(file.read_bytes())) if file.suffix == ".py" else ():
                names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
                for name in [node.module or ""] if isinstance(node, ast.ImportFrom) else names:
                    beside = first.with_name(name.partition(".")[0] or "_")
                    found = [*_tree(beside), beside.with_suffix(".py")]
                    files += [one for one in found if one.is_file() and one not in files]
    return files


def is_here(files: dict[str, bytes]) -> bool:
    return all(Path(name).is_file() and Path(name).read_bytes() == data for name, data in files.items())


def unpack(files: dict[str, bytes], root: Path) -> None:
    for name, data in files.items():
        (file := Path(moved(name, files, root))).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)


def moved(value: Any, files: dict[str, bytes], root: Path) -> Any:
    """A path into the luggage, as it is under `root`. Any other value stays."""
    if (
        isinstance(value, str)
        and Path(value).is_absolute()
        and any(Path(n).is_relative_to(value) for n in files)
    ):
        return str(root / Path(value).relative_to(Path(value).anchor))
    return value


def moved_settings(settings: Settings, files: dict[str, bytes], root: Path) -> Settings:
    return dataclasses.replace(
        settings,
        simulator=with_file_moved(
            moved(settings.simulator, files, root), lambda file: moved(file, files, root)
        ),
        agents_from=[moved(source, files, root) for source in settings.agents_from],
        options={name: moved(value, files, root) for name, value in settings.options.items()},
        policies={team: moved(folder, files, root) for team, folder in settings.policies.items()},
    )
