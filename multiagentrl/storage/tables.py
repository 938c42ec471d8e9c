"""The run folder's CSV files. They grow as games finish, and can be cut back to a checkpoint."""

import csv
import io
import itertools
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from multiagentrl.common.errors import require
from multiagentrl.common.terms import Array
from multiagentrl.storage.files import naming, reading, replacing

GAMES_HEADER = "phase,game,agent_id,team,return,steps,illegal,outcome\n"
FIGURES_HEADER = "phase,game,agent_id,team,figure,value\n"
WORLDS_HEADER = "phase,game,world\n"
PROGRESS_HEADER = "phase,games,steps,seconds\n"
EVALUATIONS_HEADER = "steps,games,seconds,team,mean,ci95,win_rate\n"  # further columns of numbers may follow
RATINGS_HEADER = "steps,team,rating,games\n"
OPPONENTS_HEADER = "steps,team,opponent,score,played\n"
REWARDS_HEADER = "steps,team,reward\n"
CUT_OFF_HEADER = "steps,game\n"
_EARLIER_HEADERS = {RATINGS_HEADER: "steps,team,rating\n"}
_CHUNK_BYTES = 2**20
# A blank in these is NaN.
_FLOATS = ("return", "value", "seconds", "mean", "ci95", "win_rate", "rating", "score", "reward")
_NUMBERS: dict[str, Any] = dict.fromkeys(("game", "games", "steps", "illegal", "played"), int)
_NUMBERS |= dict.fromkeys(_FLOATS, float)
_FORMULA_GUARD = re.compile(r"^'(?=\s*[=+@-])")  # which `as_text` adds
SIMULATOR = ""  # the team in the rows of the simulator's own figures


def as_text(value: object) -> str:
    """A user's name as a table holds it, so that no spreadsheet takes it for a formula."""
    is_risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return "'" * is_risky + str(value)


def as_given(text: str) -> str:
    return _FORMULA_GUARD.sub("", text)


def cell(value: object) -> str:
    return _quoted(as_text(value))


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if any(mark in text for mark in ',;"\r\n') else text


def _layout(first_line: str, header: str) -> tuple[list[str], str]:
    """A file's columns and delimiter, which a spreadsheet may have changed. An older one may lack some."""
    delimiter = max(",;\t", key=first_line.count)
    names = next(csv.reader([first_line], delimiter=delimiter), [])
    known = names[: header.count(",") + 1] if header == EVALUATIONS_HEADER else names
    if first_line and ",".join(known) + "\n" not in (header, _EARLIER_HEADERS.get(header)):
        raise ValueError(f"its columns are not {header.strip()}")
    return names, delimiter


def _columns(path: Path, header: str) -> list[str]:
    """The header's, and any further ones that the file has."""
    with reading(path), path.open(encoding="utf-8-sig", newline="") as file:
        return max(header.strip().split(","), _layout(file.readline(), header)[0], key=len)


def read_rows(path: Path, header: str) -> Iterator[list[str]]:
    """For writing a table again: its whole rows, as we wrote them."""
    names, usual = _columns(path, header), header.count(",") + 1
    kinds = [_NUMBERS.get(name) for name in names[:usual]] + [float] * (len(names) - usual)
    numbers = [(place, kind) for place, kind in enumerate(kinds) if kind]
    with reading(path), path.open(encoding="utf-8-sig", newline="") as file:
        found, delimiter = _layout(file.readline(), header)
        for row in csv.reader(file, delimiter=delimiter):
            if len(row) == len(found) and row[0]:  # a kill can leave half a row
                row += [""] * (len(names) - len(row))
                for place, kind in numbers:
                    row[place] = row[place] and repr(kind(row[place].replace(",", ".")))
                yield row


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
    """Reads a table as NumPy columns, a chunk at a time, while it may be growing. It remembers how far."""

    def __init__(self, path: Path, header: str) -> None:
        self.path, self._header = path, header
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
        with reading(self.path), self.path.open("rb") as file:
            if self._offset and not self._continues(file):
                return
            if not self._offset:
                self._inode = os.fstat(file.fileno()).st_ino
                first = file.readline(_CHUNK_BYTES)
                if not (first.endswith(b"\n") or is_complete):
                    return
                self._columns, self._delimiter = _layout(first.decode("utf-8-sig", "replace"), self._header)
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
        floats = {*_FLOATS, *self._columns[self._header.count(",") + 1 :]}
        # Looking a text up gives it the next free code, and runs no Python code for each row.
        codes: dict[str, dict[str, int]] = {
            name: defaultdict(itertools.count().__next__)
            for name in self._columns
            if name not in {*_NUMBERS, *floats}
        }
        converters: dict[str, Callable[[str], Any]] = {name: codes[name].__getitem__ for name in codes}
        converters |= dict.fromkeys(floats, lambda field: float(field.replace(",", ".") or "nan"))
        converters["games"] = lambda field: int(field or 0)  # an older rating does not say
        try:
            rows = np.loadtxt(
                io.StringIO(text, newline=""),
                dtype=[(name, float if name in floats else np.int64) for name in self._columns],
                converters={
                    index: converters[name] for index, name in enumerate(self._columns) if name in converters
                },
                delimiter=self._delimiter,
                quotechar='"',
                comments=None,
                ndmin=1,
            )
        except ValueError as error:
            lines, expected = csv.reader(io.StringIO(text, ""), delimiter=self._delimiter), len(self._columns)
            if any(len(fields) not in (0, expected) for fields in lines):
                raise ValueError(
                    f"line {self._lines_read + lines.line_num} does not have {expected} fields"
                ) from None
            # NumPy's row number counts from the start of the chunk, so it would mislead.
            raise ValueError(str(error).partition(" at row ")[0]) from None
        if "game" in self._columns and rows["game"].min() < 0:
            raise ValueError("a game is not a whole number")
        return Chunk(rows, {name: list(map(as_given, codes[name])) for name in codes})


def _whole_rows(data: bytes) -> bytes:
    """Up to the last line end that is not inside a quoted field."""
    end = data.rfind(b"\n") + 1
    quotes = data.count(b'"', 0, end)
    while quotes % 2:
        start = data.rfind(b"\n", 0, end - 1) + 1
        quotes, end = quotes - data.count(b'"', start, end), start
    return data[:end]


class _Table:
    """The file appears with its first row."""

    def __init__(self, path: Path, header: str) -> None:
        self._path, self._header = path, header
        self._length = 0  # in bytes

    def rewrite(self, rows: Iterable[list[str]]) -> None:
        if self._path.exists():
            with replacing(self._path) as file:
                file.write(self._header.encode())
                file.writelines((",".join(map(_quoted, row)) + "\n").encode() for row in rows)
                self._length = file.tell()

    def _write_at(self, offset: int, lines: list[str]) -> bytes:
        data = (("" if offset else self._header) + "".join(lines)).encode()
        with naming(self._path), self._path.open("r+b" if offset else "wb") as file:
            file.seek(offset)
            file.write(data)
        self._length = offset + len(data)
        return data

    def _sync(self) -> None:
        if self._length:
            with naming(self._path), self._path.open("ab") as file:
                os.fsync(file.fileno())


class GameTable(_Table):
    """Rows are provisional until their block ends. A write's cost does not grow with earlier rows."""

    _settled = _crc = 0  # the length and the CRC-32 of the earlier blocks' rows

    def append(self, lines: list[str], even_none: bool = False) -> None:
        if lines or even_none:
            self._write_at(self._length, lines)

    def settle(self, lines: list[str]) -> None:
        """`lines` are the block's rows in order, the provisional ones included."""
        if lines:
            self._crc = zlib.crc32(self._write_at(self._settled, lines), self._crc)
            self._settled = self._length

    def sync(self) -> tuple[int, int]:
        """Put the file on disk. Returns the mark by which `cut_back` knows it again."""
        self._sync()
        return self._settled, self._crc

    def cut_back(self, mark: tuple[int, int] | None, next_games: Mapping[str, int]) -> int | None:
        """Leave the rows of the games below each phase's number. Returns their count, unless `mark` held."""
        if not self._path.exists():
            return 0
        if mark is not None and mark[0] and self._checksum(mark[0]) == mark[1]:
            with naming(self._path):
                os.truncate(self._path, mark[0])
            self._length, (self._settled, self._crc) = mark[0], mark
            return None
        phases, last, count, is_in_order = list(next_games), (0, 0), 0, True

        def place(row: list[str]) -> tuple[int, int]:
            return phases.index(row[0]), int(row[1])

        def kept() -> Iterator[list[str]]:
            nonlocal last, count, is_in_order
            for row in read_rows(self._path, self._header):
                if row[1] and int(row[1]) < next_games.get(row[0], 0):
                    is_in_order, last, count = is_in_order and last <= place(row), place(row), count + 1
                    yield row

        self.rewrite(kept())
        if not is_in_order:  # a spreadsheet has sorted it, so it fits in memory
            self.rewrite(sorted(read_rows(self._path, self._header), key=place))
        self._settled, self._crc = self._length, self._checksum(self._length) or 0
        return count

    def _checksum(self, length: int) -> int | None:
        crc = 0
        with self._path.open("rb") as file:
            while length and (chunk := file.read(min(length, _CHUNK_BYTES))):
                crc, length = zlib.crc32(chunk, crc), length - len(chunk)
        return None if length else crc


class StepTable(_Table):
    """A small table with a column of the learn phase's steps."""

    def __init__(self, path: Path, header: str) -> None:
        super().__init__(path, header)
        self._usual_header, self._names = header, header.strip().split(",")

    def cut_back(self, steps: float, more_columns: Iterable[str] = ()) -> list[dict[str, str]]:
        """Leave only the rows up to `steps`, and return them in order."""
        rows = []
        if self._path.exists():
            self._names = _columns(self._path, self._usual_header)
            rows = [
                dict(zip(self._names, row, strict=True)) for row in read_rows(self._path, self._usual_header)
            ]
        self._names = list(dict.fromkeys([*self._names, *more_columns]))
        self._header = ",".join(map(_quoted, self._names)) + "\n"
        kept = [row for row in rows if row["steps"] and int(row["steps"]) <= steps]
        kept.sort(key=lambda row: int(row["steps"]))
        self.rewrite([row.get(name, "") for name in self._names] for row in kept)
        return kept

    def widen(self, columns: Iterable[str]) -> None:
        if new := [name for name in columns if name not in self._names]:
            self.cut_back(np.inf, new)

    def append(self, rows: Iterable[Mapping[str, object]], durably: bool = False) -> None:
        cells = (["" if row.get(name) is None else cell(row[name]) for name in self._names] for row in rows)
        if lines := [",".join(own) + "\n" for own in cells]:
            self._write_at(self._length, lines)
        if durably:
            self._sync()
