"""Reads a growing CSV file a chunk at a time, with no Python work for each row."""

import codecs
import csv
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from multiagentrl.common.errors import UsageError, require
from multiagentrl.common.terms import Array

_CHUNK_BYTES = 2**20
_FIELD_BYTES = 256  # what is read of a longer name
_COMMA, _NEWLINE, _QUOTE = b',\n"'
_FIRST_BYTES = np.array([2 ** (8 * count) - 1 for count in range(9)], "<u8")
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_DEFUSED = re.compile(r"^'(?=\s*[=+@-])")  # see `storage.tables.cell`


class Columns:
    """Whole rows. A field is gathered eight bytes at a time, and each distinct one is parsed once."""

    def __init__(self, data: bytes, names: list[str], starts: Array, ends: Array) -> None:
        self._words = np.ndarray(len(data) + _FIELD_BYTES, "<u8", data + bytes(_FIELD_BYTES + 8), 0, (1,))
        self._names, self._starts, self._ends = names, starts, ends

    def _field(self, name: str) -> Array:
        column = self._names.index(name)
        starts = self._ends[:, column - 1] + 1 if column else self._starts
        lengths = self._ends[:, column] - starts
        places = range(0, min(_FIELD_BYTES, max(1, lengths.max())), 8)
        parts = [self._words[starts + at] & _FIRST_BYTES.take(lengths - at, mode="clip") for at in places]
        return np.stack(parts, axis=1)

    def labels(self, name: str) -> tuple[list[str], Array]:
        """The column's distinct texts in the order first seen, and each row's place among them."""
        words = self._field(name)
        keys = words[:, 0]
        for more in words.T[1:]:
            keys = (keys ^ keys >> 29) * _MIXER + more
        _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
        order = firsts.argsort()
        cells = (text.decode(errors="replace") for text in _as_bytes(words[firsts[order]]).tolist())
        texts = [_DEFUSED.sub("", "".join(next(csv.reader([cell]), ""))) for cell in cells]
        return texts, order.argsort()[places]

    def numbers(self, name: str) -> Array:
        """A blank is NaN."""
        words, places = self._field(name), None
        if words.shape[1] == 1:
            distinct, places = np.unique(words[:, 0], return_inverse=True)
            words = distinct[:, None]
        values = np.where(words[:, 0] == 0, b"nan", _as_bytes(words)).astype(float)
        return values if places is None else values[places]

    def counts(self, name: str) -> Array:
        """Whole numbers from 0 up, which seldom repeat."""
        words = self._field(name)
        values = np.zeros(len(words), np.int64)
        for characters in words.view(np.uint8).T.copy():
            is_there, digits = characters != 0, characters - np.uint8(ord("0"))
            if (is_there & (digits > 9)).any() or words.shape[1] > 2:
                raise ValueError(f"a {name} is not a whole number")
            values = np.where(is_there, values * 10 + digits, values)
        return values


def _as_bytes(words: Array) -> Array:
    return np.ascontiguousarray(words).view(f"S{8 * words.shape[1]}")[:, 0]


class TableReader:
    """Remembers how far it has read."""

    def __init__(self, path: Path, header: str) -> None:
        self.path, self._header, self._names = path, header.strip(), header.strip().split(",")
        self._offset = self._inode = 0
        self._line = 1

    @property
    def is_stale(self) -> bool:
        """Whether the file was cut back or replaced, so that what was read no longer holds."""
        if not (self._offset and self.path.exists()):
            return bool(self._offset)
        status = self.path.stat()
        return status.st_size < self._offset or status.st_ino != self._inode

    def read_on(self, is_complete: bool) -> Iterator[Columns]:
        """The rows not yet read. Until the file is complete, a last line with no end is left for later."""
        if not self.path.exists():
            return
        self._inode = self.path.stat().st_ino
        with self.path.open("rb") as file:
            if not self._offset:
                first = file.readline(_CHUNK_BYTES)
                if not (first.endswith(b"\n") or is_complete):
                    return
                is_ours = first.removeprefix(codecs.BOM_UTF8).strip() == self._header.encode()
                require(is_ours, f"{self.path} is damaged: line 1 must be {self._header}")
                self._offset = len(first)
            while True:
                file.seek(self._offset)
                data = file.read(_CHUNK_BYTES)
                is_last = len(data) < _CHUNK_BYTES
                used, columns = self._split(data + b"\n" * (is_last and is_complete))
                require(used or is_last, f"{self.path} is damaged: line {self._line + 1} has no end")
                self._offset += min(used, len(data))
                if columns is not None:
                    yield columns
                if is_last:
                    return

    def _split(self, data: bytes) -> tuple[int, Columns | None]:
        """How many bytes are whole lines, and their rows."""
        text = np.frombuffer(data, np.uint8)
        is_mark = (text == _COMMA) | (text == _NEWLINE)
        if _QUOTE in data:
            is_mark &= ~np.logical_xor.accumulate(text == _QUOTE)
        marks = np.flatnonzero(is_mark)
        last_marks = np.flatnonzero(text[marks] == _NEWLINE)  # of each line
        if not len(last_marks):
            return 0, None
        newlines = marks[last_marks]
        starts = np.append(0, newlines[:-1] + 1)
        marks[last_marks] -= text[newlines - 1] == ord("\r")
        is_row, fields = marks[last_marks] > starts, np.diff(last_marks, prepend=-1)
        if len(wrong := np.flatnonzero(is_row & (fields != len(self._names)))):
            line = self._line + 1 + wrong[0]
            raise UsageError(f"{self.path} is damaged: line {line} does not have {len(self._names)} fields")
        self._line += len(newlines)
        ends = np.delete(marks[: last_marks[-1] + 1], last_marks[~is_row]).reshape(-1, len(self._names))
        return int(newlines[-1]) + 1, Columns(data, self._names, starts[is_row], ends) if len(ends) else None
