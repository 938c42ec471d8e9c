"""Puts the user's files on a worker, which may run another operating system, and translates their paths."""

import json
import re
from collections.abc import Callable
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any

from multiagentrl.common.settings import Settings
from multiagentrl.launch.experiment_file import with_opponent_moved
from multiagentrl.launch.simulators import with_file_moved


class StagedFiles:
    def __init__(self, files: dict[str, bytes], root: Path) -> None:
        """`files` is by the user's paths. Unless this machine has them all, they go under `root`."""
        self._root = root
        self._user_paths: dict[str, str] = {}  # by the local paths that were handed out
        self._staged: set[PurePath] = set()  # the files, and the folders above them
        if all(_is_here(Path(name), data) for name, data in files.items()):
            return
        for name, data in files.items():
            path = _parse(name)
            self._staged.update((path, *path.parents[:-1]))
            copy = self._under_root(path)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(data)
            copy.chmod(0o700)  # it may be the program of an exec: command

    def _under_root(self, path: PurePath) -> Path:
        drive = re.sub(r"\W", "_", path.drive.lower())
        return self._root.joinpath(drive, *("_up" if part == ".." else part for part in path.parts[1:]))

    def local_path(self, value: Any) -> Any:
        """Where a staged file or folder is on this machine. Any other value is returned as it is."""
        if not (isinstance(value, str) and _parse(value) in self._staged):
            return value
        local = str(self._under_root(_parse(value)))
        self._user_paths[local] = value
        return local

    def local_settings(self, settings: Settings) -> Settings:
        sources = (source.partition("::") for source in settings.agents_from)
        return settings.replace(
            simulator=with_file_moved(self.local_path(settings.simulator), self.local_path),
            agents_from=[self.local_path(file) + separator + name for file, separator, name in sources],
            options={name: self.local_path(value) for name, value in settings.options.items()},
            policies={team: self.local_path(folder) for team, folder in settings.policies.items()},
            opponents=[with_opponent_moved(text, self.local_path) for text in settings.opponents],
        )

    def with_user_paths(self, text: str, escape: Callable[[str], str] = str) -> str:
        """`text` with the user's own paths in place of this machine's."""
        for local in sorted(self._user_paths, key=len, reverse=True):
            text = text.replace(escape(local), escape(self._user_paths[local]))
        return text

    def toml_with_user_paths(self, toml: bytes) -> bytes:
        # TOML escapes a string as JSON does.
        return self.with_user_paths(
            toml.decode(), lambda path: json.dumps(path, ensure_ascii=False)[1:-1]
        ).encode()


def _parse(text: str) -> PurePath:
    """A path by the rules of the system that wrote it."""
    is_windows = not text.startswith("/") and PureWindowsPath(text).is_absolute()
    return PureWindowsPath(text) if is_windows else PurePosixPath(text)


def _is_here(path: Path, data: bytes) -> bool:
    try:
        return path.is_absolute() and path.is_file() and path.read_bytes() == data
    except OSError:
        return False
