"""Four ways to move, and the features of a state by which an agent learns to choose among them."""

from math import log1p

from multiagentrl.agents.pacman.dots import FAR, toward_dot
from multiagentrl.agents.pacman.routes import (
    HORIZON,
    MazeGraph,
    distance,
    foresee_pacman,
    nearest_prey,
    toward,
)
from multiagentrl.agents.pacman.territory import map_threats, territory
from multiagentrl.common.compiled import inlined, kernel
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.games import PACMAN, Games, agent_count, cell_of, heading_of
from multiagentrl.simulators.pacman.maze import STOP, count, holds, pick
from multiagentrl.simulators.pacman.rules import ghost_moves, onward_moves

BEHAVIORS = ("eat", "flee", "seek", "pursue")
EAT, FLEE, SEEK, PURSUE = range(len(BEHAVIORS))
MAX_LEAD = 8  # the most moves that a behaviour looks ahead

# In the order in which the kernels fill them in.
GHOST_FEATURES = (
    *("constant", "scared", "scared nearness", "distance", "nearness", "his dot nearness"),
    *("leading", "leading nearness", "trailing", "trailing closely", "ally nearness"),
    *("his territory", "he is trapped", "capsule in his territory"),
)
PACMAN_FEATURES = (
    *("constant", "threat nearness", "threat within 2", "threat within 4", "has prey", "prey nearness"),
    *("dot nearness", "dots left", "territory if eating", "trapped if eating", "caught if eating"),
    "threatened if seeking",
)


@kernel
def propose_ghost_moves(
    graph: MazeGraph, games: Games, ghosts: Array, features: Array, proposals: Array
) -> None:
    """Fill in `features[game]`, and `proposals[game, behavior]` with a set of equally good moves."""
    maze = graph.maze
    for game in range(len(ghosts)):
        ghost, row = ghosts[game], features[game]
        cell, pacman = cell_of(maze, games, game, ghost), cell_of(maze, games, game, PACMAN)
        moves, gap = ghost_moves(maze, games, game, ghost), min(distance(graph, pacman, STOP, cell), HORIZON)
        proposals[game, EAT], _ = toward_dot(maze, graph.bfs, games, game, cell, moves)
        proposals[game, FLEE] = _away(graph, cell, moves, pacman)
        proposals[game, SEEK] = toward(graph, cell, moves, pacman, False)
        ahead = foresee_pacman(graph, games, game, min(gap // 2, MAX_LEAD))
        proposals[game, PURSUE] = toward(graph, cell, moves, ahead, False)

        _, dot = toward_dot(maze, graph.bfs, games, game, pacman, maze.exits[pacman])
        scared, bold = games.scared[game, ghost] > 0, games.scared[game, ghost] == 0
        row[0], row[1], row[2] = 1, scared, scared / (1 + gap)
        row[3], row[4], row[5] = bold * log1p(gap), bold / (1 + gap), 1 / (1 + dot)

        leader, ally = _nearest_ghost(graph, games, game), HORIZON
        for other in range(1, agent_count(games)):
            if other != ghost:
                ally = min(ally, distance(graph, cell, STOP, cell_of(maze, games, game, other)))
        leading, front = leader == ghost, cell_of(maze, games, game, leader)
        lag = distance(graph, cell, STOP, front)
        trailing = not leading and lag + distance(graph, pacman, STOP, front) == gap
        row[6], row[7] = leading, leading / (1 + gap)
        row[8], row[9], row[10] = trailing, trailing / (1 + lag), 1 / (1 + ally)

        map_threats(graph, games, game, graph.threats[0])
        cells, forks, _, _, capsule = territory(graph, games, game, pacman, 0, graph.threats[0])
        row[11], row[12], row[13] = log1p(cells), forks == 0 and capsule == FAR, capsule < FAR


@kernel
def propose_pacman_moves(
    graph: MazeGraph, games: Games, agents: Array, features: Array, proposals: Array
) -> None:
    """The same for Pac-Man, whose target is his prey, or else the nearest ghost."""
    maze, threats = graph.maze, graph.threats[0]
    for game in range(len(agents)):
        cell, row = cell_of(maze, games, game, PACMAN), features[game]
        moves, prey = maze.exits[cell] or 1 << STOP, nearest_prey(graph, games, game)
        target = prey or _nearest_ghost(graph, games, game)
        there, heading = cell_of(maze, games, game, target), heading_of(games, game, target)
        gap = distance(graph, cell, STOP, there)
        map_threats(graph, games, game, threats)
        proposals[game, EAT], dot = toward_dot(maze, graph.bfs, games, game, cell, moves)
        proposals[game, FLEE] = _to_most_room(graph, games, game, cell, moves, threats)
        proposals[game, SEEK] = toward(graph, cell, moves, there, True)
        for _ in range(min(gap // 3, MAX_LEAD)):  # straight on where it can
            onward = onward_moves(maze, there, heading)
            heading = heading if holds(onward, heading) else pick(onward, 0.0)
            there = maze.neighbours[there, heading]
        proposals[game, PURSUE] = toward(graph, cell, moves, there, True)

        threat, hunting = threats[cell], prey != PACMAN
        row[0], row[1], row[2], row[3] = 1, 1 / (1 + threat), threat <= 2, threat <= 4
        row[4], row[5] = hunting, hunting / (1 + gap)
        row[6], row[7] = 1 / (1 + dot), log1p(games.dots_left[game])

        eating, seeking = pick(proposals[game, EAT], 0.0), pick(proposals[game, SEEK], 0.0)
        proposals[game, EAT] = 1 << eating  # the one move that the features speak of
        cells, forks, _, _, capsule = territory(graph, games, game, maze.neighbours[cell, eating], 1, threats)
        row[8], row[9], row[10] = log1p(cells), forks <= 1 and capsule == FAR, cells == 0
        row[11] = threats[maze.neighbours[cell, seeking]] <= 2


@inlined
def _nearest_ghost(graph: MazeGraph, games: Games, game: int) -> int:
    """To Pac-Man; he himself, if there is none."""
    pacman, nearest, least = cell_of(graph.maze, games, game, PACMAN), PACMAN, FAR
    for ghost in range(1, agent_count(games)):
        gap = distance(graph, pacman, STOP, cell_of(graph.maze, games, game, ghost))
        if gap < least:
            nearest, least = ghost, gap
    return nearest


@inlined
def _away(graph: MazeGraph, cell: int, moves: int, target: int) -> int:
    """Those of `moves` that lead away from `target`. A dead end is no way out, unless there is no other."""
    gap, away, through = distance(graph, target, STOP, cell), 0, 0
    for action in range(STOP):
        if holds(moves, action) and not _is_dead_end(graph, cell, action):
            through |= 1 << action
            if distance(graph, target, STOP, graph.maze.neighbours[cell, action]) > gap:
                away |= 1 << action
    return away or through or moves


@inlined
def _is_dead_end(graph: MazeGraph, cell: int, action: int) -> bool:
    for _ in range(MAX_LEAD):
        cell = graph.maze.neighbours[cell, action]
        exits = count(graph.maze.exits[cell])
        if exits != 2:
            return exits == 1
        action = pick(onward_moves(graph.maze, cell, action), 0.0)
    return False


@inlined
def _to_most_room(graph: MazeGraph, games: Games, game: int, cell: int, moves: int, threats: Array) -> int:
    best, most = moves, 0
    for action in range(STOP):
        if holds(moves, action):
            cells = territory(graph, games, game, graph.maze.neighbours[cell, action], 1, threats).cells
            if cells > most:
                best, most = 0, cells
            if cells == most:
                best |= 1 << action
    return best
