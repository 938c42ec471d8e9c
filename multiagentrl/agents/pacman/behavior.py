"""Agents that learn which of four behaviours to follow: eat, flee, seek or pursue."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import log1p
from typing import ClassVar

import numpy as np

from multiagentrl.agents.batch import Decisions, Transitions
from multiagentrl.agents.choosing import best, draw
from multiagentrl.agents.linear import LinearQ
from multiagentrl.agents.pacman.base import MazeAgent, with_catch_rewards
from multiagentrl.agents.pacman.routes import (
    FAR,
    HORIZON,
    MazeGraph,
    distance,
    foresee_pacman,
    map_threats,
    nearest_prey,
    territory,
    toward,
    toward_dot,
)
from multiagentrl.agents.policy_gradient import has_choice
from multiagentrl.common.compiled import inlined, kernel
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.games import PACMAN, Games, agent_count, cell_of, heading_of
from multiagentrl.simulators.pacman.maze import ACTIONS, STOP, count, holds, pick
from multiagentrl.simulators.pacman.rules import ghost_moves, onward_moves

_TIE_STREAM = 1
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


@dataclass(eq=False)
class _Behavior(MazeAgent, LinearQ):
    batch: int = 1024

    parallel = 1024
    max_importance_weight: ClassVar[float]  # a higher cap has less bias and more variance

    @abstractmethod
    def propose_moves(self, games: Games, agents: Array, features: Array, proposals: Array) -> None: ...

    def prepare(self) -> None:
        super().prepare()
        self._counts = np.zeros((self.slot_count, len(self.agent_ids), len(BEHAVIORS)))
        self._move_probabilities = np.ones(self.seat_count)
        self._latest = np.full(self.seat_count, -1)

    def start_games(self, slots: Array) -> None:
        super().start_games(slots)
        self._counts[slots] = 0

    def perceive(self, decisions: Decisions) -> Array:
        """The state's features, and each behaviour's move: under noise, the one that most samples propose."""
        self.estimator.update(decisions)
        rows, samples, size = len(decisions), self.estimator.samples, len(self.feature_names)
        features = np.zeros((rows * samples, size), np.float32)
        proposals = np.zeros((rows * samples, len(BEHAVIORS)), np.uint8)
        games = self.estimator.sample(decisions, np.arange(rows))
        self.propose_moves(
            games, self.estimator.buffer.agents(decisions).repeat(samples), features, proposals
        )

        flags = np.unpackbits(
            proposals.reshape(rows, samples, -1, 1), axis=3, count=len(ACTIONS), bitorder="little"
        )
        votes = flags.sum(axis=1).reshape(-1, len(ACTIONS))
        favourites = best(votes, decisions.legal.repeat(len(BEHAVIORS), axis=0))
        moves = draw(favourites, decisions.random(_TIE_STREAM).repeat(len(BEHAVIORS)))
        perceived = np.empty(rows, [("features", np.float32, (size,)), ("moves", np.int8, len(BEHAVIORS))])
        perceived["features"] = features.reshape(rows, samples, size).mean(axis=1)
        perceived["moves"] = moves.reshape(rows, len(BEHAVIORS))
        return perceived

    def act(self, decisions: Decisions, explore: bool) -> Array:
        features, moves = decisions.states["features"], decisions.states["moves"]
        probabilities = self.probabilities(features, np.ones(moves.shape, bool), explore)
        chosen, free = draw(probabilities, decisions.random()), has_choice(decisions.legal)
        actions = moves[np.arange(len(moves)), chosen]
        self._move_probabilities[decisions.seats] = (probabilities * (moves == actions[:, None])).sum(axis=1)
        self._counts[decisions.slots, decisions.members, chosen] += free
        self._latest[decisions.seats] = np.where(free, chosen, -1)
        return np.asarray(actions, np.int64)

    def action_probabilities(self, decisions: Decisions) -> Array:
        features, moves = decisions.states["features"], decisions.states["moves"]
        of_behaviors = self.probabilities(features, np.ones(moves.shape, bool), explore=False)
        return np.asarray((of_behaviors[:, :, None] * np.eye(len(ACTIONS))[moves]).sum(axis=1))

    def learn(self, transitions: Transitions) -> None:
        """Every behaviour that would have made the move learns from it.

        Each transition has an importance weight, one over the move's probability, so that all behaviours are
        fitted to the same states. Otherwise the fits' errors swamp the small differences between them.
        """
        taken = transitions.states["moves"] == transitions.actions[:, None]
        features, next_features = transitions.states["features"], transitions.next_states["features"]
        every = np.ones(taken.shape, bool)
        choices = replace(
            transitions, states=features, legal=every, next_states=next_features, next_legal=every
        )
        weights = np.minimum(
            1 / self._move_probabilities[transitions.seats, None], self.max_importance_weight
        )
        self.update(choices, taken * weights)

    def finish_games(self, slots: Array) -> Mapping[str, Array]:
        """Each behaviour's share of an agent's choices. A forced move is no choice."""
        counts = self._counts[slots]
        totals = counts.sum(axis=2)
        totals[totals == 0] = np.nan
        return {name: counts[:, :, behavior] / totals for behavior, name in enumerate(BEHAVIORS)}

    def thought(self, seat: int) -> str:
        return BEHAVIORS[self._latest[seat]] if self._latest[seat] >= 0 else "no choice here"


@dataclass(eq=False)
class GhostBehavior(_Behavior):
    """Ghosts that learn when to go for dots, flee, seek Pac-Man, or pursue him to where he will be.

    rate, discount, trace, epsilon, final_epsilon, batch: as for linear-q.
    filter: under noise, whether to keep a belief through the game or go by the latest reading.
    """

    rate: float = 0.03
    discount: float = 0.98
    trace: float = 0.95
    final_epsilon: float = 0.2

    plays = "ghost"
    max_importance_weight = 20
    feature_names = GHOST_FEATURES

    def propose_moves(self, games: Games, agents: Array, features: Array, proposals: Array) -> None:
        propose_ghost_moves(self.graph, games, agents, features, proposals)

    def learn(self, transitions: Transitions) -> None:
        super().learn(with_catch_rewards(transitions))


@dataclass(eq=False)
class PacManBehavior(_Behavior):
    """A Pac-Man who learns when to eat, flee, seek a ghost, or pursue it to where it will be.

    rate, discount, trace, epsilon, final_epsilon, batch: as for linear-q.
    filter: under noise, whether to keep a belief through the game or go by the latest reading.
    """

    trace: float = 0.5
    epsilon: float = 0.1  # a random behaviour is soon fatal
    final_epsilon: float = 0.01

    plays = "pacman"
    max_importance_weight = 3
    feature_names = PACMAN_FEATURES

    def propose_moves(self, games: Games, agents: Array, features: Array, proposals: Array) -> None:
        propose_pacman_moves(self.graph, games, agents, features, proposals)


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
