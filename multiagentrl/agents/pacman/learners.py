"""Ghosts and a Pac-Man that start knowing nothing, and learn to score their moves by policy gradient."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from multiagentrl.agents.batch import Decisions, Transitions
from multiagentrl.agents.pacman.base import MazeAgent, with_catch_rewards, with_clipped_rewards
from multiagentrl.agents.pacman.features import (
    EXTRA_GHOST_FEATURES,
    GHOST_FEATURES,
    PACMAN_FEATURES,
    describe_ghost_moves,
    describe_pacman_moves,
)
from multiagentrl.agents.policy_gradient import PolicyGradient, has_choice
from multiagentrl.common.terms import Array
from multiagentrl.simulators.pacman.games import Games
from multiagentrl.simulators.pacman.maze import ACTIONS


@dataclass(eq=False)
class _Learner(MazeAgent, PolicyGradient):
    rate: float = 0.2
    discount: float = 0.98
    trace: float = 0.7
    batch: int = 128

    parallel = 1024

    @abstractmethod
    def describe_moves(self, games: Games, agents: Array, features: Array) -> None: ...

    def perceive(self, decisions: Decisions) -> Array:
        """Each move's features, averaged over where the opponents may be. A forced move needs none."""
        self.estimator.update(decisions)
        rows, samples = np.flatnonzero(has_choice(decisions.legal)), self.estimator.samples
        shape = (len(ACTIONS), len(self.feature_names))
        sampled = np.zeros((len(rows) * samples, *shape), np.float32)
        agents = self.estimator.buffer.agents(decisions)[rows].repeat(samples)
        self.describe_moves(self.estimator.sample(decisions, rows), agents, sampled)
        features = np.zeros((len(decisions), *shape), np.float32)
        features[rows] = sampled.reshape(-1, samples, *shape).mean(axis=1) if samples > 1 else sampled
        return features


@dataclass(eq=False)
class GhostLearner(_Learner):
    """Ghosts that learn to trap Pac-Man together, from the reward for catching him.

    rate, discount, trace, batch, deterministic: as for policy-gradient.
    filter: under noise, whether to keep a belief through the game or go by the latest reading.
    extra_features: whether they also weigh his way to dots and capsules, which is slower.
    """

    extra_features: bool = False

    plays = "ghost"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.feature_names = GHOST_FEATURES + EXTRA_GHOST_FEATURES * self.extra_features

    @classmethod
    def league_options(cls, has_continuous_actions: bool) -> dict[str, Any]:
        """Games against a Pac-Man who learns are long, and a catch may take many moves to set up."""
        return {"extra_features": True, "discount": 0.99, "batch": 32, "rate": 0.1}

    def describe_moves(self, games: Games, agents: Array, features: Array) -> None:
        describe_ghost_moves(self.graph, games, agents, features)

    def learn(self, transitions: Transitions) -> None:
        super().learn(with_catch_rewards(transitions))


@dataclass(eq=False)
class PacManLearner(_Learner):
    """A Pac-Man who learns to clear the maze alive, from the score.

    rate, discount, trace, batch, deterministic: as for policy-gradient.
    filter: under noise, whether to keep a belief through the game or go by the latest reading.
    """

    rate: float = 0.1
    discount: float = 0.995
    trace: float = 0.9
    batch: int = 16

    plays = "pacman"
    feature_names = PACMAN_FEATURES

    def describe_moves(self, games: Games, agents: Array, features: Array) -> None:
        describe_pacman_moves(self.graph, games, agents, features)

    def learn(self, transitions: Transitions) -> None:
        super().learn(with_clipped_rewards(transitions))
