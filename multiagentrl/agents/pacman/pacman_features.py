"""What Pac-Man can tell about each of his moves. Nothing here says which move is good: that is learned."""

from math import log1p

from multiagentrl.agents.pacman.dots import FAR, toward_dot
from multiagentrl.agents.pacman.routes import HORIZON, Chart, distance
from multiagentrl.agents.pacman.territory import map_threats, territory, to_capsule
from multiagentrl.common.compiled import inlined, kernel
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.games import (
    PACMAN,
    Games,
    agent_count,
    cell_of,
    has_food,
    heading_of,
    scared_for,
)
from multiagentrl.simulators.pacman.maze import STOP, holds, reverse
from multiagentrl.simulators.pacman.rules import pacman_moves

CHASED_WITHIN = 6

# In the order in which `describe_moves` fills them in.
NAMES = (
    *("territory", "forks", "trapped", "capsule in territory", "in reach of a ghost", "threat nearness"),
    *("toward a dot", "dot distance", "eats a dot", "stops", "turns back"),
    *("eats a capsule", "wastes a capsule", "capsule distance when chased", "prey distance", "prey nearness"),
    *("has prey", "dots left", "capsules left", "constant"),  # alike for all moves: for the critic
)


@kernel
def describe_moves(chart: Chart, games: Games, agents: Array, features: Array) -> None:
    """Fill in `features[game, action]` for his legal moves."""
    maze, threats = chart.maze, chart.threats[0]
    for game in range(len(agents)):
        cell, moves = cell_of(maze, games, game, PACMAN), pacman_moves(maze, games, game)
        map_threats(chart, games, game, threats)
        chased, prey = threats[cell] <= CHASED_WITHIN, nearest_prey(chart, games, game)
        best_moves, _ = toward_dot(maze, chart.flood, games, game, cell, moves)
        for action in range(STOP + 1):
            if not holds(moves, action):
                continue
            there, row = maze.neighbours[cell, action], features[game, action]
            cells, forks = territory(chart, there, 1, threats)
            capsule = to_capsule(chart, games, game, there, 1, threats)
            row[0], row[1] = log1p(cells), log1p(forks)
            row[2], row[3] = forks == 0 and capsule == FAR, capsule < FAR
            row[4], row[5] = threats[there] <= 1 and capsule > 0, 1 / (1 + threats[there])

            _, dot = toward_dot(maze, chart.flood, games, game, cell, 1 << action)
            row[6], row[7], row[8] = holds(best_moves, action), log1p(min(dot, HORIZON)), dot == 0
            row[9], row[10] = action == STOP, action == reverse(heading_of(games, game, PACMAN))

            eats_capsule = maze.capsules[there] == 1 and has_food(games, game, there)
            row[11], row[12] = eats_capsule, eats_capsule and not chased
            row[13] = chased * log1p(min(capsule, HORIZON))
            if prey != PACMAN:
                gap = distance(chart, there, STOP, cell_of(maze, games, game, prey))
                row[14], row[15], row[16] = log1p(gap), 1 / (1 + gap), 1
            row[17], row[18], row[19] = log1p(games.dots_left[game]), games.capsules_left[game] > 0, 1


@inlined
def nearest_prey(chart: Chart, games: Games, game: int) -> int:
    """The nearest ghost that stays scared long enough to be reached, or PACMAN if there is none."""
    cell, prey, least = cell_of(chart.maze, games, game, PACMAN), PACMAN, FAR
    for ghost in range(1, agent_count(games)):
        if games.scared[game, ghost]:
            gap = distance(chart, cell, STOP, cell_of(chart.maze, games, game, ghost))
            if gap < least and gap + 2 < scared_for(games, game, ghost):
                prey, least = ghost, gap
    return prey
