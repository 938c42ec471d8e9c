"""What Pac-Man can tell about each of his moves. Nothing here says which move is good: that is learned."""

from math import log1p

from multiagentrl.agents.pacman.dots import FAR, toward_dot
from multiagentrl.agents.pacman.routes import HORIZON, MazeGraph, distance, nearest_prey
from multiagentrl.agents.pacman.territory import map_threats, territory
from multiagentrl.common.compiled import inlined, kernel
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.games import (
    PACMAN,
    Games,
    agent_count,
    cell_of,
    heading_of,
)
from multiagentrl.simulators.pacman.maze import STOP, holds, reverse
from multiagentrl.simulators.pacman.rules import gap_to, pacman_moves

CHASED_WITHIN = 6
DETOUR = 20  # a dot that he cannot safely reach counts as this much further

# In the order in which `describe_moves` fills them in.
NAMES = (
    *("territory", "territory share", "forks", "depth", "shallowness", "trapped", "one way out"),
    *("capsule in territory", "capsule distance when chased", "eats a capsule", "wastes a capsule"),
    *("threat nearness", "respawn danger", "prey distance", "prey nearness"),
    *("toward a dot", "dot distance", "safe dot distance", "stops", "turns back"),
    *("has prey", "dots left", "capsules left", "constant"),  # alike for all moves: for the critic
)


@kernel
def describe_moves(graph: MazeGraph, games: Games, agents: Array, features: Array) -> None:
    """Fill in `features[game, action]` for his legal moves."""
    maze, threats = graph.maze, graph.threats[0]
    for game in range(len(agents)):
        cell, moves = cell_of(maze, games, game, PACMAN), pacman_moves(maze, games, game)
        map_threats(graph, games, game, threats)
        chased, prey = threats[cell] <= CHASED_WITHIN, nearest_prey(graph, games, game)
        best_moves, _ = toward_dot(maze, graph.bfs, games, game, cell, moves)
        for action in range(STOP + 1):
            if not holds(moves, action):
                continue
            there, row = maze.neighbours[cell, action], features[game, action]
            cells, forks, depth, safe_dot, capsule = territory(graph, games, game, there, 1, threats)
            exposed = capsule == FAR  # or else being cornered does not matter
            row[0], row[1], row[2] = log1p(cells), cells / len(threats), log1p(forks)
            row[3], row[4] = log1p(depth), exposed / (1 + depth)
            row[5], row[6] = exposed and forks == 0, exposed and forks <= 1
            row[7], row[8] = not exposed, chased * log1p(min(capsule, HORIZON))
            row[9], row[10] = capsule == 0, capsule == 0 and not chased
            row[11], row[12] = (
                (capsule > 0) / (1 + threats[there]),
                _respawn_danger(graph, games, game, there),
            )
            if prey != PACMAN:
                gap = distance(graph, there, STOP, cell_of(maze, games, game, prey))
                row[13], row[14], row[20] = log1p(gap), 1 / (1 + gap), 1

            _, dot = toward_dot(maze, graph.bfs, games, game, cell, 1 << action)
            row[15], row[16] = holds(best_moves, action), log1p(min(dot, HORIZON))
            row[17] = log1p(min(safe_dot, dot + DETOUR, HORIZON))
            row[18], row[19] = action == STOP, action == reverse(heading_of(games, game, PACMAN))
            row[21], row[22], row[23] = log1p(games.dots_left[game]), games.capsules_left[game] > 0, 1


@inlined
def _respawn_danger(graph: MazeGraph, games: Games, game: int, cell: int) -> bool:
    """Whether he might eat a ghost here that would come back to life right beside him."""
    maze = graph.maze
    x, y = float(maze.places[cell, 0]), float(maze.places[cell, 1])
    for ghost in range(1, agent_count(games)):
        if games.scared[game, ghost] and gap_to(games, game, ghost, x, y) <= 1.5:
            home = maze.cells[maze.starts[ghost, 0], maze.starts[ghost, 1]]
            if distance(graph, cell, STOP, home) <= 2:
                return True
    return False
