"""Pac-Man's territory: the cells that he can reach before any ghost can hurt him there."""

import numpy as np

from multiagentrl.agents.pacman.atlas import row_from
from multiagentrl.agents.pacman.dots import FAR
from multiagentrl.agents.pacman.routes import Chart
from multiagentrl.common.compiled import inlined
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.games import Games, agent_count, cell_of, has_food, heading_of, scared_for
from multiagentrl.simulators.pacman.maze import STOP


@inlined
def clear_threats(threats: Array) -> None:
    for cell in range(len(threats)):
        threats[cell] = FAR


@inlined
def add_threat(
    chart: Chart, cell: int, heading: int, scared: int, lead: int, known: Array, threats: Array
) -> None:
    """`threats` becomes `known` with one more ghost, `lead` moves on its way from `cell`.

    A scared ghost loses half a cell a move, and is harmless until its time is up.
    """
    distances = chart.atlas.distances[row_from(chart.maze, chart.atlas, cell, heading)]
    # Sixteen-bit sums let the processor take many cells at a time.
    delay, earliest = np.int16(scared // 2 - lead), np.int16(scared - lead)
    for target in range(len(threats)):
        threats[target] = min(known[target], max(np.int16(distances[target] + delay), earliest))


@inlined
def map_threats(chart: Chart, games: Games, game: int, threats: Array) -> None:
    """How soon any ghost can be dangerous in each cell."""
    clear_threats(threats)
    for ghost in range(1, agent_count(games)):
        cell, heading = cell_of(chart.maze, games, game, ghost), heading_of(games, game, ghost)
        add_threat(chart, cell, heading, scared_for(games, game, ghost), 0, threats, threats)


@inlined
def territory(chart: Chart, cell: int, delay: int, threats: Array) -> tuple[int, int]:
    """How many cells and forks it has, for a Pac-Man who is in `cell` after `delay` moves."""
    reach = chart.atlas.distances[row_from(chart.maze, chart.atlas, cell, STOP)]
    cells, forks, wait = np.int16(0), np.int16(0), np.int16(delay)
    for target in range(len(threats)):
        first = np.int16(np.int16(reach[target] + wait) < threats[target])
        cells, forks = np.int16(cells + first), np.int16(forks + first * chart.forks[target])
    return int(np.int64(cells)), int(np.int64(forks))


@inlined
def to_capsule(chart: Chart, games: Games, game: int, cell: int, delay: int, threats: Array) -> int:
    """His distance to the nearest capsule that he can reach in time."""
    reach = chart.atlas.distances[row_from(chart.maze, chart.atlas, cell, STOP)]
    nearest = FAR
    for index in range(len(chart.capsule_cells)):
        target = chart.capsule_cells[index]
        if has_food(games, game, target) and reach[target] + delay <= threats[target]:
            nearest = min(nearest, reach[target])
    return nearest
