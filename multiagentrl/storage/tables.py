"""The run folder's CSV files. They grow as games finish, and can be cut back to a checkpoint."""

import csv
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from multiagentrl.common.errors import UsageError, require
from multiagentrl.storage.files import naming, replacing

GAMES_HEADER = "phase,game,agent_id,team,return,steps,illegal,outcome\n"
FIGURES_HEADER = "phase,game,agent_id,team,figure,value\n"
PROGRESS_HEADER = "phase,games,steps,seconds\n"
EVALUATIONS_HEADER = "steps,games,seconds,team,mean,ci95,win_rate\n"
RATINGS_HEADER = "steps,team,rating\n"
FLOAT_COLUMNS = ("return", "value", "seconds", "mean", "ci95", "win_rate", "rating")  # a blank is NaN
_NUMBERS = dict.fromkeys(("game", "games", "steps", "illegal"), int) | dict.fromkeys(FLOAT_COLUMNS, float)


def as_text(value: object) -> str:
    """A user's name as a table holds it, so that no spreadsheet takes it for a formula."""
    is_risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return "'" * is_risky + str(value)


def cell(value: object) -> str:
    return _quoted(as_text(value))


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if any(mark in text for mark in ',;"\r\n') else text


def read_rows(path: Path, header: str) -> Iterator[list[str]]:
    """The whole rows as we wrote them, even if a spreadsheet has saved the file in its own way."""
    names = header.strip().split(",")
    numbers = [(place, _NUMBERS[name]) for place, name in enumerate(names) if name in _NUMBERS]
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            first = file.readline()
            delimiter = max(",;\t", key=first.count)
            found = next(csv.reader([first], delimiter=delimiter), [])
            require(not first or found == names, f"its columns are not {header.strip()}")
            for row in csv.reader(file, delimiter=delimiter):
                if len(row) == len(names) and row[0]:  # a kill can leave half a row
                    for place, kind in numbers:
                        row[place] = row[place] and repr(kind(row[place].replace(",", ".")))
                    yield row
    except (ValueError, csv.Error) as error:
        raise UsageError(f"{path} is damaged: {error}") from None


class GrowingTable:
    """The file appears with its first row. Rows are provisional until `settle` puts them in order."""

    def __init__(self, path: Path, header: str) -> None:
        self._path, self._header = path, header
        self._length = self._settled = 0  # in bytes

    def rows_before(self, next_games: Mapping[str, int]) -> list[list[str]]:
        """The file's rows of the games below each phase's number, in the order of those games."""
        rows = read_rows(self._path, self._header) if self._path.exists() else ()
        kept = [row for row in rows if row[1] and int(row[1]) < next_games.get(row[0], 0)]
        phases = list(next_games)
        return sorted(kept, key=lambda row: (phases.index(row[0]), int(row[1])))

    def rewrite(self, rows: Iterable[list[str]]) -> None:
        if self._path.exists():
            with replacing(self._path) as file:
                file.write(self._header.encode())
                file.writelines((",".join(map(_quoted, row)) + "\n").encode() for row in rows)
                self._length = self._settled = file.tell()

    def append(self, lines: list[str], even_none: bool = False) -> None:
        if lines or even_none:
            data = (("" if self._length else self._header) + "".join(lines)).encode()
            with naming(self._path), self._path.open("ab") as file:
                file.write(data)
            self._length += len(data)

    def settle(self, lines: list[str]) -> None:
        """Put `lines` in place of the provisional rows. A reader sees all of one or all of the other."""
        if self._length > self._settled:
            with replacing(self._path) as draft, self._path.open("rb") as written:
                shutil.copyfileobj(written, draft)
                draft.seek(self._settled or len(self._header))
                draft.write("".join(lines).encode())
                self._length = draft.truncate()
        else:
            self.append(lines)
        self._settled = self._length

    def sync(self) -> None:
        """Put the file on disk, so that a checkpoint may count on its rows."""
        if self._length:
            with naming(self._path), self._path.open("ab") as file:
                os.fsync(file.fileno())


class StepTable:
    """A small table with a column of the learn phase's steps."""

    def __init__(self, path: Path, header: str) -> None:
        self._path, self._header, self._names = path, header, header.strip().split(",")
        self._table = GrowingTable(path, header)

    def cut_back(self, steps: int) -> list[dict[str, str]]:
        """Leave only the rows up to `steps`, and return them in order."""
        found = read_rows(self._path, self._header) if self._path.exists() else ()
        rows = [dict(zip(self._names, row, strict=True)) for row in found]
        kept = [row for row in rows if row["steps"] and int(row["steps"]) <= steps]
        kept.sort(key=lambda row: int(row["steps"]))
        self._table.rewrite(list(row.values()) for row in kept)
        return kept

    def append(self, rows: Iterable[Mapping[str, object]], durably: bool = False) -> None:
        cells = (["" if row[name] is None else cell(row[name]) for name in self._names] for row in rows)
        self._table.append([",".join(own) + "\n" for own in cells])
        if durably:
            self._table.sync()
