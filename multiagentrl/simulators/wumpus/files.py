"""Reads worlds from a course file, from JSON Lines, or from a folder of them."""

import json
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from multiagentrl.common.errors import UsageError, require
from multiagentrl.simulators.wumpus.rules import MAX_SIDE, START, Square, World

MAX_BYTES = 64_000_000  # about 600,000 worlds


class Loaded(NamedTuple):
    worlds: tuple[World, ...]
    stray_pits: int  # how many lay off the board, and were left out


class _Number(NamedTuple):
    value: object  # whatever stands where a number should
    line: int


def load(path: Path) -> Loaded:
    """Every world at `path`, in order."""
    worlds, stray_pits = [], 0
    try:
        for file in _files(path.expanduser()):
            for world in _read(file):
                pits = frozenset(filter(world.holds, world.pits))
                stray_pits += len(world.pits) - len(pits)
                worlds.append(replace(world, pits=pits))
    except OSError as error:
        raise UsageError(f"cannot read worlds from {error.filename or path}: {error.strerror}") from None
    return Loaded(tuple(worlds), stray_pits)


def _files(path: Path) -> list[Path]:
    files = (
        [file for file in path.iterdir() if file.is_file() and file.name[0] != "."]
        if path.is_dir()
        else [path]
    )
    size = sum(file.stat().st_size for file in files)
    require(path.is_dir() or path.is_file(), f"{path} is neither a file nor a folder")
    require(size <= MAX_BYTES, f"{path} is over the limit of {MAX_BYTES // 10**6} MB of worlds")
    require(files, f"{path} holds no world files")
    return sorted(files, key=lambda file: _natural_order(file.name))


def _natural_order(name: str) -> tuple[list[int | str], str]:
    """Puts world_2 before world_10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.casefold())], name


def _read(path: Path) -> Iterator[World]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    require(lines, f"{path} is empty")
    try:
        if path.suffix.lower() == ".jsonl" or lines[0][1].startswith(("{", "[")):
            yield from (_world(_json_numbers(number, line)) for number, line in lines)
        else:
            yield _world(_course_numbers(lines))
    except UsageError as fault:
        raise UsageError(f"{path}, {fault}") from None


def _course_numbers(lines: list[tuple[int, str]]) -> list[_Number]:
    numbers = [
        _Number(int(word) if re.fullmatch(r"\d{1,9}", word) else word, number)
        for number, line in lines
        for word in line.split()
    ]
    # Older files give one size. The layout tells, even when a number is missing; failing that, the count.
    layout = [len(line.split()) for _, line in lines[:2]]
    one_size = layout == [1, 2] or (layout[0] != 2 and len(numbers) % 2 == 0)
    return [numbers[0], *numbers] if one_size else numbers


def _json_numbers(number: int, line: str) -> list[_Number]:
    """A JSON world's values, in the order of a course file."""
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        fields = None
    require(isinstance(fields, dict), f"line {number}: expected one whole JSON object, found {line!r:.40}")
    for name in ("width", "height", "wumpus", "gold", "pits"):
        require(name in fields, f"line {number}: the field {name!r} is missing")
    pits = fields["pits"]
    require(isinstance(pits, list), f"line {number}: 'pits' must be a list of [column, row] pairs")
    for pair in (fields["wumpus"], fields["gold"], *pits):
        if not isinstance(pair, list) or len(pair) != 2:
            raise UsageError(f"line {number}: expected [column, row], found {pair!r:.40}")
    values = [fields["width"], fields["height"], *fields["wumpus"], *fields["gold"], len(pits)]
    values += [value for pit in pits for value in pit]
    return [_Number(value, number) for value in values]


def _world(numbers: list[_Number]) -> World:
    """Check the numbers of one world. Pits may lie off the board."""
    unread = deque(numbers)
    line = numbers[0].line

    def take(what: str, lowest: int = 0, highest: int | None = None) -> int:
        nonlocal line
        if not unread:
            raise UsageError(f"line {line}: the file ends before {what}")
        value, line = unread.popleft()
        if isinstance(value, float) and value.is_integer():  # as data frames write them
            value = int(value)
        if type(value) is not int or value < lowest or (highest is not None and value > highest):
            span = f"from {lowest}" if highest is None else f"from {lowest} to {highest}"
            raise UsageError(f"line {line}: {what} must be a whole number {span}, not {value!r:.40}")
        return value

    def take_square(what: str, last_column: int | None = None, last_row: int | None = None) -> Square:
        square = take(f"the column of {what}", 0, last_column), take(f"the row of {what}", 0, last_row)
        if square == START and what != "the gold":
            raise UsageError(f"line {line}: {what} is on the start square, {START}")
        return square

    width, height = take("the width", 1, MAX_SIDE), take("the height", 1, MAX_SIDE)
    wumpus = take_square("the wumpus", width - 1, height - 1)
    gold = take_square("the gold", width - 1, height - 1)
    count = take("the number of pits")
    pits = frozenset(take_square(f"pit {index + 1} of {count}") for index in range(count))
    if unread:
        value, line = unread[0]
        raise UsageError(f"line {line}: the number of pits is {count}, but more follows: {value!r:.40}")
    return World(width, height, wumpus, gold, pits)
