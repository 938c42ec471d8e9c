"""A game in progress is one small record, which is also the state that agents are sent."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from multiagentrl.common.compiled import inlined
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.maze import STOP, Maze, cell_at

PACMAN = 0  # his agent id; the ghosts follow


class Games(NamedTuple):
    """The fields of many records, with a row for each game.

    Compiled code takes these columns because the records' dtype differs from maze to maze.
    """

    positions: Array  # [game, agent] -> (x, y); a scared ghost can be halfway between cells
    score: Array
    moves: Array  # how many Pac-Man has made
    dots_left: Array
    capsules_left: Array
    headings: Array  # [game, agent] -> the last direction moved in
    scared: Array  # [game, agent] -> how many of its moves a ghost stays scared for
    food: Array  # a bit for each cell that still holds its dot or capsule
    words: Array  # each whole record, for copying


def opening(constants: Mapping[str, Any]) -> Array:
    """One record: a game before its first move."""
    dots, capsules, agents = constants["first_dots"], constants["first_capsules"], len(constants["starts"])
    food = np.packbits((dots | capsules)[~constants["walls"]], bitorder="little")
    food = np.pad(food, (0, -(2 * agents + len(food)) % 4))  # keeps the fields of every row aligned
    fields = [
        ("positions", np.float32, (agents, 2)),
        ("score", np.int32),
        ("moves", np.int32),
        ("dots_left", np.int16),
        ("capsules_left", np.int16),
        ("headings", np.int8, (agents,)),
        ("scared", np.int8, (agents,)),
        ("food", np.uint8, food.shape),
    ]
    return np.array([(constants["starts"], 0, 0, dots.sum(), capsules.sum(), STOP, 0, food)], fields)


def allocate_games(dtype: np.dtype[Any], rows: int) -> tuple[Array, Games]:
    """At least `rows` blank records, and their columns."""
    records = np.zeros(max(rows, 2), dtype)  # a lone row's columns are contiguous, and would compile anew
    words = records.view(np.uint32).reshape(len(records), -1)
    return records, Games(*(records[name] for name in Games._fields[:-1]), words)  # type: ignore[call-arg]


def food_places(constants: Mapping[str, Any], food: Array) -> tuple[Array, Array]:
    """Where the dots are, and where the capsules are, from one game's `food`."""
    walls = constants["walls"]
    left = np.zeros_like(walls)
    left[~walls] = np.unpackbits(food, count=np.count_nonzero(~walls), bitorder="little")
    return np.argwhere(left & constants["first_dots"]), np.argwhere(left & constants["first_capsules"])


@inlined
def copy_game(source: Games, row: int, target: Games, target_row: int) -> None:
    for word in range(source.words.shape[1]):
        target.words[target_row, word] = source.words[row, word]


@inlined
def agent_count(games: Games) -> int:
    return int(games.scared.shape[1])


@inlined
def position(games: Games, game: int, agent: int) -> tuple[float, float]:
    return np.float64(games.positions[game, agent, 0]), np.float64(games.positions[game, agent, 1])


@inlined
def heading_of(games: Games, game: int, agent: int) -> int:
    """In 64 bits, like `scared_for`, since a function is compiled again for each width that it is given."""
    return int(np.int64(games.headings[game, agent]))


@inlined
def scared_for(games: Games, game: int, agent: int) -> int:
    return int(np.int64(games.scared[game, agent]))


@inlined
def place(games: Games, game: int, agent: int, x: float, y: float, heading: int) -> None:
    games.positions[game, agent, 0] = x
    games.positions[game, agent, 1] = y
    games.headings[game, agent] = heading


@inlined
def cell_of(maze: Maze, games: Games, game: int, agent: int) -> int:
    x, y = position(games, game, agent)
    return cell_at(maze, x, y)


@inlined
def has_food(games: Games, game: int, cell: int) -> bool:
    return bool((games.food[game, cell >> 3] >> (cell & 7)) & 1)


@inlined
def has_dot(maze: Maze, games: Games, game: int, cell: int) -> bool:
    return has_food(games, game, cell) and not maze.capsules[cell]
