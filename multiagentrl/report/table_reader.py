"""Reads a run's CSV tables as NumPy columns, a chunk at a time, while they may still be growing."""

import csv
import io
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from multiagentrl.common.errors import UsageError, require
from multiagentrl.common.terms import Array
from multiagentrl.storage.tables import FLOAT_COLUMNS, is_header

_CHUNK_BYTES = 2**20
_TEXT_COLUMNS = ("phase", "agent_id", "team", "outcome", "figure")  # the rest hold numbers
_FORMULA_GUARD = re.compile(r"^'(?=\s*[=+@-])")  # see `storage.tables.cell`


@dataclass(frozen=True)
class Chunk:
    """Whole rows. A text column holds integer codes, which index that column's `labels`."""

    rows: Array  # with a field for each column
    labels: dict[str, list[str]]

    def matches(self, column: str, *texts: str) -> Array:
        """For each row, whether the column holds one of `texts`."""
        return np.array([label in texts for label in self.labels[column]]).take(self.rows[column])

    def groups(self, *columns: str) -> Iterator[tuple[list[str], "Chunk"]]:
        """Each combination of texts in these columns, with its rows."""
        sizes = [len(self.labels[column]) for column in columns]
        if max(sizes) == 1:
            yield [self.labels[column][0] for column in columns], self
            return
        keys = np.ravel_multi_index([self.rows[column] for column in columns], sizes)
        order = keys.argsort(kind="stable")
        for indices in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            rows = self.rows.take(indices)
            yield [self.labels[column][rows[column][0]] for column in columns], Chunk(rows, self.labels)


class TableReader:
    """Remembers how far it has read."""

    def __init__(self, path: Path, header: str) -> None:
        self.path, self._header, self._columns = path, header.strip(), header.strip().split(",")
        self._offset = self._inode = 0
        self._tail = b""  # the last bytes that were read
        self._lines_read = 1

    @property
    def is_stale(self) -> bool:
        """Whether the file was cut back or replaced, so that what was read no longer holds."""
        if not (self._offset and self.path.exists()):
            return bool(self._offset)
        with self.path.open("rb") as file:
            return not self._continues(file)

    def _continues(self, file: BinaryIO) -> bool:
        """The tail is compared too, since a file that is replaced twice may get its first inode back."""
        file.seek(self._offset - len(self._tail))
        return os.fstat(file.fileno()).st_ino == self._inode and file.read(len(self._tail)) == self._tail

    def read_new(self, is_complete: bool) -> Iterator[Chunk]:
        """The rows not yet read. Until the file is complete, a last line with no end is left for later."""
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            if self._offset and not self._continues(file):
                return
            if not self._offset:
                self._inode = os.fstat(file.fileno()).st_ino
                first = file.readline(_CHUNK_BYTES)
                if not (first.endswith(b"\n") or is_complete):
                    return
                self._columns = first.decode("utf-8-sig", "replace").strip().split(",")
                is_ours = is_header(self._columns, self._header + "\n")
                require(is_ours, f"{self.path} is damaged: line 1 must be {self._header}")
                self._offset = len(first)
            is_last = False
            while not is_last:
                file.seek(self._offset)
                data = file.read(_CHUNK_BYTES)
                is_last = len(data) < _CHUNK_BYTES
                if not (is_last and is_complete):
                    data = _whole_rows(data)
                require(data or is_last, f"{self.path} is damaged: line {self._lines_read + 1} has no end")
                if data.strip():
                    yield self._parse(data.decode(errors="replace"))
                self._offset, self._tail = self._offset + len(data), (self._tail + data[-256:])[-256:]
                self._lines_read += data.count(b"\n")

    def _parse(self, text: str) -> Chunk:
        # Looking a text up gives it the next free code, and runs no Python code for each row.
        codes: dict[str, dict[str, int]] = {
            name: defaultdict(itertools.count().__next__) for name in self._columns if name in _TEXT_COLUMNS
        }
        converters: dict[str, Callable[[str], Any]] = {name: codes[name].__getitem__ for name in codes}
        converters |= dict.fromkeys(FLOAT_COLUMNS, lambda field: float(field or "nan"))
        converters["games"] = lambda field: int(field or 0)  # a rating from an earlier release does not say
        try:
            rows = np.loadtxt(
                io.StringIO(text, newline=""),
                dtype=[(name, float if name in FLOAT_COLUMNS else np.int64) for name in self._columns],
                converters={
                    index: converters[name] for index, name in enumerate(self._columns) if name in converters
                },
                delimiter=",",
                quotechar='"',
                comments=None,
                ndmin=1,
            )
        except ValueError as error:
            # NumPy's row number counts from the start of the chunk, so it would mislead.
            reason = self._wrong_field_count(text) or str(error).partition(" at row ")[0]
            raise UsageError(f"{self.path} is damaged: {reason}") from None
        is_numbered = "game" not in self._columns or rows["game"].min() >= 0
        require(is_numbered, f"{self.path} is damaged: a game is not a whole number")
        return Chunk(rows, {name: [_FORMULA_GUARD.sub("", label) for label in codes[name]] for name in codes})

    def _wrong_field_count(self, text: str) -> str | None:
        reader, expected = csv.reader(io.StringIO(text, newline="")), len(self._columns)
        try:
            if all(len(fields) in (0, expected) for fields in reader):
                return None
        except csv.Error as error:
            return f"line {self._lines_read + reader.line_num}: {error}"
        return f"line {self._lines_read + reader.line_num} does not have {expected} fields"


def _whole_rows(data: bytes) -> bytes:
    """Up to the last line end that is not inside a quoted field."""
    end = data.rfind(b"\n") + 1
    quotes = data.count(b'"', 0, end)
    while quotes % 2:
        start = data.rfind(b"\n", 0, end - 1) + 1
        quotes, end = quotes - data.count(b'"', start, end), start
    return data[:end]
