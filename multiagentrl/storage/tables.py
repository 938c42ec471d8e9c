"""CSV files that grow a block at a time, and can be cut back to a checkpoint."""

import os
from collections.abc import Iterable
from pathlib import Path

from multiagentrl.common.errors import require
from multiagentrl.storage.files import naming

GAMES_HEADER = "phase,game,agent_id,team,return,steps,illegal,outcome\n"
FIGURES_HEADER = "phase,game,agent_id,team,figure,value\n"


def cell(value: object) -> str:
    """A user's name as a CSV cell that no spreadsheet takes for a formula."""
    text = str(value)
    if isinstance(value, str) and text.lstrip().startswith(("=", "+", "-", "@")):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if any(mark in text for mark in ',;"\r\n') else text


class GrowingTable:
    """The file appears with its first row."""

    def __init__(self, path: Path, header: str, length: int = 0) -> None:
        """Whatever lies past `length` bytes was written after the checkpoint, and is dropped."""
        self._path, self._header, self.length = path, header, length
        found = path.stat().st_size if path.exists() else 0
        require(
            found >= length, f"{path} is damaged: the checkpoint expects {length} bytes, and it has {found}"
        )
        if found > length:
            os.truncate(path, length)

    def append(self, lines: Iterable[str]) -> None:
        data = (("" if self.length else self._header) + "".join(lines)).encode()
        with naming(self._path), self._path.open("ab") as file:
            file.write(data)
        self.length += len(data)

    def sync(self) -> int:
        """Put the file on disk, so that a checkpoint may count on its length."""
        if self.length:
            with naming(self._path), self._path.open("ab") as file:
                os.fsync(file.fileno())
        return self.length
