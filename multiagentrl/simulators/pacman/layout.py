"""Reads a maze from a `.lay` file."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from multiagentrl.common.errors import UsageError, require, unknown
from multiagentrl.common.terms import Array

MAX_SIDE = 128
MAX_FILE_BYTES = 1_000_000
_BUILT_IN = Path(__file__).parent / "mazes"
_GHOST_RANKS = {"G": 1, "1": 1, "2": 2, "3": 3, "4": 4}
_SYMBOLS = {"%", ".", "O", "P", " ", *_GHOST_RANKS}


class Layout(NamedTuple):
    """A maze before play. Grids are flags indexed [x, y], with (0, 0) at the bottom left."""

    walls: Array
    first_dots: Array
    first_capsules: Array
    starts: Array  # (x, y) by agent id: Pac-Man, then the ghosts


def load_layout(layout: str | Path) -> Layout:
    """A built-in maze by its name, or a file."""
    built_in = {path.stem: path for path in _BUILT_IN.glob("*.lay")}
    path = built_in.get(str(layout), Path(layout))
    try:
        path = path.expanduser()
        if not path.exists() and not path.suffix and len(path.parts) <= 1:
            raise UsageError(f"{unknown('layout', str(layout), built_in)} Or give the path of a .lay file.")
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read the maze {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"the maze {path} is not UTF-8 text; save it as UTF-8") from error
    require(len(text) <= MAX_FILE_BYTES, f"the maze {path} is over the limit of {MAX_FILE_BYTES:,} bytes")
    return parse_layout(text, str(path))


def parse_layout(text: str, source: str = "the maze") -> Layout:
    lines = {number: line.strip() for number, line in enumerate(text.splitlines(), 1) if line.strip()}
    require(lines, f"{source} is empty")
    width, height = len(next(iter(lines.values()))), len(lines)
    require(
        max(width, height) <= MAX_SIDE,
        f"{source} is {width}x{height}, over the limit of {MAX_SIDE}x{MAX_SIDE}",
    )
    rows = [_read_row(line, width, f"{source}, line {number}") for number, line in lines.items()]
    symbols = np.array(rows[::-1]).T

    pacmen = np.argwhere(symbols == "P")
    require(len(pacmen), f"{source} has no Pac-Man (P)")
    places = ", ".join(str(number) for number, line in lines.items() if "P" in line.upper())
    require(len(pacmen) == 1, f"{source} has {len(pacmen)} Pac-Men (P) where one is needed: line {places}")
    ghosts = sorted(
        (rank, x, y) for symbol, rank in _GHOST_RANKS.items() for x, y in np.argwhere(symbols == symbol)
    )
    starts = np.array([pacmen[0], *((x, y) for _, x, y in ghosts)], np.int16)
    return Layout(symbols == "%", symbols == ".", symbols == "O", starts)


def _read_row(line: str, width: int, where: str) -> list[str]:
    for column, symbol in enumerate(line, 1):
        if symbol.upper() not in _SYMBOLS:
            raise UsageError(
                f"{where}, column {column}: {symbol!r} is not a maze symbol (% . o P G 1-4 or a space)"
            )
    # Spare wall past the first line's width changes nothing, and one of Berkeley's mazes has it.
    fits = len(line) >= width and not line[width:].strip("%")
    require(fits, f"{where}: the row is {len(line)} wide, but the first is {width}")
    return list(line[:width].upper())
