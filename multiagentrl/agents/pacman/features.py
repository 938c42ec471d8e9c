"""What a ghost or Pac-Man can tell about each move. Nothing here says which move is good: that is learned."""

from math import log1p

import numpy as np

from multiagentrl.agents.pacman.routes import (
    FAR,
    HORIZON,
    MAX_CELLS,
    MazeGraph,
    add_threat,
    clear_threats,
    distance,
    foresee_pacman,
    map_threats,
    nearest_prey,
    territory,
    toward,
    toward_dot,
)
from multiagentrl.common.compiled import inlined, kernel
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.games import PACMAN, Games, agent_count, cell_of, heading_of, scared_for
from multiagentrl.simulators.pacman.maze import STOP, holds, pick, reverse
from multiagentrl.simulators.pacman.rules import SCARED_MOVES, gap_to, ghost_moves, pacman_moves

SOON, LATER = 3, 7  # moves ahead
CAPSULE_AT_HAND = 5
FEW_DOTS = 10  # with so many left, lateness is a half
_LOGS = np.array([log1p(count) for count in range(max(2 * MAX_CELLS, HORIZON) + 1)])  # two forks a cell

# In the order in which `describe_ghost_moves` fills them in.
GHOST_FEATURES = (
    *("territory share", "territory", "forks", "trapped", "capsule in territory"),
    *("territory soon", "forks soon", "territory later", "forks later"),
    *("route", "route nearness", "route to soon", "route to later", "distance", "nearness by a capsule"),
    *("scared distance", "scared nearness", "fresh scare nearness", "ally distance", "ally nearness"),
    *("scare left", "dots left", "capsules left", "constant"),  # alike for all moves: for the critic
)
# A Pac-Man who keeps out of traps must also be kept from his last dots, and from capsules.
EXTRA_GHOST_FEATURES = (
    *("safe dot distance", "no safe dot", "late safe dot distance", "late dot distance", "late territory"),
    *("capsule distance", "depth", "one way out", "territory by a capsule", "scared nearness far from home"),
    *("scared territory", "scared safe dot distance", "lateness"),
)
_USUAL_COUNT = len(GHOST_FEATURES)
CHASED_WITHIN = 6
DETOUR = 20  # a dot that he cannot safely reach counts as this much further

# In the order in which `describe_pacman_moves` fills them in.
PACMAN_FEATURES = (
    *("territory", "territory share", "forks", "depth", "shallowness", "trapped", "one way out"),
    *("capsule in territory", "capsule distance when chased", "eats a capsule", "wastes a capsule"),
    *("threat nearness", "respawn danger", "prey distance", "prey nearness"),
    *("toward a dot", "dot distance", "safe dot distance", "stops", "turns back"),
    *("has prey", "dots left", "capsules left", "constant"),  # alike for all moves: for the critic
)


@kernel
def describe_ghost_moves(graph: MazeGraph, games: Games, ghosts: Array, features: Array) -> None:
    """Fill in `features[game, action]` for the legal moves of `ghosts[game]`, with the extras if they fit."""
    maze, allies, threats = graph.maze, graph.threats[0], graph.threats[1]
    for game in range(len(ghosts)):
        ghost, pacman = ghosts[game], cell_of(maze, games, game, PACMAN)
        soon, later = foresee_pacman(graph, games, game, SOON), foresee_pacman(graph, games, game, LATER)
        timer = scared_for(games, game, ghost)
        bold, scared, scare_left = timer == 0, timer > 0, timer / SCARED_MOVES
        _map_allies(graph, games, game, ghost, allies)
        moves = ghost_moves(maze, games, game, ghost)
        for action in range(STOP):
            if not holds(moves, action):
                continue
            there, row = maze.neighbours[cell_of(maze, games, game, ghost), action], features[game, action]
            add_threat(graph, there, action, timer, 0, allies, threats)
            cells, forks, depth, dot, capsule = territory(graph, games, game, pacman, 0, threats)
            row[0], row[1], row[2] = cells / len(threats), _log1p(cells), _log1p(forks)
            row[3], row[4] = forks == 0 and capsule == FAR, capsule < FAR
            ahead = territory(graph, games, game, soon, SOON, threats)
            row[5], row[6] = _log1p(ahead.cells), _log1p(ahead.forks)
            ahead = territory(graph, games, game, later, LATER, threats)
            row[7], row[8] = _log1p(ahead.cells), _log1p(ahead.forks)

            route = min(distance(graph, there, action, pacman), HORIZON)
            row[9], row[10] = bold * _log1p(route), bold / (1 + route)
            row[11] = bold * _log1p(min(distance(graph, there, action, soon), HORIZON))
            row[12] = bold * _log1p(min(distance(graph, there, action, later), HORIZON))
            gap = min(distance(graph, pacman, STOP, there), HORIZON)
            row[13], row[14] = bold * _log1p(gap), bold * (capsule <= CAPSULE_AT_HAND) / (1 + gap)
            row[15], row[16], row[17] = scared * _log1p(gap), scared / (1 + gap), scare_left / (1 + gap)
            ally = min(max(0, allies[there]), HORIZON)
            row[18], row[19] = _log1p(ally), 1 / (1 + ally)
            row[20], row[21] = scare_left, log1p(games.dots_left[game])
            row[22], row[23] = games.capsules_left[game] > 0, 1
            if len(row) == _USUAL_COUNT:
                continue

            safe_dot, lateness = _log1p(min(dot, HORIZON)), FEW_DOTS / (FEW_DOTS + games.dots_left[game])
            row[24], row[25], row[26] = safe_dot, dot == FAR, lateness * safe_dot
            _, own_dot = toward_dot(maze, graph.bfs, games, game, there, 1 << STOP)
            row[27], row[28] = lateness * _log1p(min(own_dot, HORIZON)), lateness * _log1p(cells)
            row[29], row[30] = _log1p(min(capsule, HORIZON)), _log1p(min(depth, HORIZON))
            row[31], row[32] = forks <= 1 and capsule == FAR, (capsule < FAR) * _log1p(cells)
            home = maze.cells[maze.starts[ghost, 0], maze.starts[ghost, 1]]
            row[33] = scared * _log1p(min(distance(graph, home, STOP, pacman), HORIZON)) / (1 + gap)
            row[34], row[35], row[36] = scared * _log1p(cells), scared * safe_dot, lateness


@inlined
def _log1p(count: int) -> float:
    """From a table, since each move needs a dozen."""
    return float(_LOGS[count])


@inlined
def _map_allies(graph: MazeGraph, games: Games, game: int, ghost: int, threats: Array) -> None:
    """The other ghosts' threats after this tick.

    Allies with lower ids are taken to head for Pac-Man, and the rest may go any way. Without that
    difference, two ghosts that share a cell and a policy could never part.
    """
    maze = graph.maze
    clear_threats(threats)
    for ally in range(1, agent_count(games)):
        if ally == ghost:
            continue
        cell, heading, lead = cell_of(maze, games, game, ally), heading_of(games, game, ally), 1
        if ally < ghost and not games.scared[game, ally]:
            moves, pacman = ghost_moves(maze, games, game, ally), cell_of(maze, games, game, PACMAN)
            heading = pick(toward(graph, cell, moves, pacman, False), 0.0)
            cell, lead = maze.neighbours[cell, heading], 0
        add_threat(graph, cell, heading, scared_for(games, game, ally), lead, threats, threats)


@kernel
def describe_pacman_moves(graph: MazeGraph, games: Games, agents: Array, features: Array) -> None:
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
