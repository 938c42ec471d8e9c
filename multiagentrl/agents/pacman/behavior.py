"""Agents that learn which of four behaviours to follow: eat, flee, seek or pursue."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from multiagentrl.agents.batch import Decisions, Transitions
from multiagentrl.agents.choosing import best, draw
from multiagentrl.agents.linear import LinearQ
from multiagentrl.agents.pacman.base import MazeAgent, with_catch_rewards
from multiagentrl.agents.pacman.behavior_moves import (
    BEHAVIORS,
    GHOST_FEATURES,
    PACMAN_FEATURES,
    propose_ghost_moves,
    propose_pacman_moves,
)
from multiagentrl.agents.policy_gradient import has_choice
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.games import Games
from multiagentrl.simulators.pacman.maze import ACTIONS

_TIE_STREAM = 1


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
