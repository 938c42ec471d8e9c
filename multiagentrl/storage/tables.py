"""The run folder's CSV files. They grow as games finish, and can be cut back to a checkpoint."""

import csv
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from multiagentrl.common.errors import UsageError, require
from multiagentrl.storage.files import naming, replacing

GAMES_HEADER = "phase,game,agent_id,team,return,steps,illegal,outcome\n"
FIGURES_HEADER = "phase,game,agent_id,team,figure,value\n"
PROGRESS_HEADER = "phase,games,steps,seconds\n"
EVALUATIONS_HEADER = "steps,games,seconds,team,mean,ci95,win_rate\n"
RATINGS_HEADER = "steps,team,rating,games\n"
OPPONENTS_HEADER = "steps,team,opponent,score,played\n"
REWARDS_HEADER = "steps,team,reward\n"
CUT_OFF_HEADER = "steps,game\n"
_EARLIER_HEADERS = {RATINGS_HEADER: "steps,team,rating\n"}
_CHUNK_BYTES = 2**20
# A blank in these is NaN.
FLOAT_COLUMNS = ("return", "value", "seconds", "mean", "ci95", "win_rate", "rating", "score", "reward")
_NUMBERS: dict[str, type] = dict.fromkeys(("game", "games", "steps", "illegal", "played"), int)
_NUMBERS |= dict.fromkeys(FLOAT_COLUMNS, float)


def as_text(value: object) -> str:
    """A user's name as a table holds it, so that no spreadsheet takes it for a formula."""
    is_risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return "'" * is_risky + str(value)


def cell(value: object) -> str:
    return _quoted(as_text(value))


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if any(mark in text for mark in ',;"\r\n') else text


def is_header(names: list[str], header: str) -> bool:
    """Whether a file with these columns is that table. One of an earlier release may lack the last ones."""
    return ",".join(names) + "\n" in (header, _EARLIER_HEADERS.get(header))


def read_rows(path: Path, header: str) -> Iterator[list[str]]:
    """The whole rows as we wrote them, even if a spreadsheet has saved the file in its own way."""
    names = header.strip().split(",")
    numbers = [(place, _NUMBERS[name]) for place, name in enumerate(names) if name in _NUMBERS]
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            first = file.readline()
            delimiter = max(",;\t", key=first.count)
            found = next(csv.reader([first], delimiter=delimiter), [])
            require(not first or is_header(found, header), f"its columns are not {header.strip()}")
            for row in csv.reader(file, delimiter=delimiter):
                if len(row) == len(found) and row[0]:  # a kill can leave half a row
                    row += [""] * (len(names) - len(row))
                    for place, kind in numbers:
                        row[place] = row[place] and repr(kind(row[place].replace(",", ".")))
                    yield row
    except (ValueError, csv.Error) as error:
        raise UsageError(f"{path} is damaged: {error}") from None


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

    def cut_back(self, steps: int) -> list[dict[str, str]]:
        """Leave only the rows up to `steps`, and return them in order."""
        found = read_rows(self._path, self._header) if self._path.exists() else ()
        rows = [dict(zip(self._header.strip().split(","), row, strict=True)) for row in found]
        kept = [row for row in rows if row["steps"] and int(row["steps"]) <= steps]
        kept.sort(key=lambda row: int(row["steps"]))
        self.rewrite(list(row.values()) for row in kept)
        return kept

    def append(self, rows: Iterable[Mapping[str, object]], durably: bool = False) -> None:
        names = self._header.strip().split(",")
        cells = (["" if row[name] is None else cell(row[name]) for name in names] for row in rows)
        if lines := [",".join(own) + "\n" for own in cells]:
            self._write_at(self._length, lines)
        if durably:
            self._sync()
