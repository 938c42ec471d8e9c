"""PPO with a critic that sees the whole team (Yu et al. 2022)."""

from dataclasses import dataclass

import numpy as np
from torch import nn

from multiagentrl.agents.batch import Decisions, Transitions
from multiagentrl.agents.deep.learner import NeuralLearner
from multiagentrl.agents.deep.ppo import PPO
from multiagentrl.common.terms import Array


@dataclass
class MAPPO(PPO):
    """PPO for cooperation: each agent acts on its own state, and the critic sees the whole team."""

    def make_critic(self, inputs: int) -> nn.Module:
        """The built-in network, since a module written for one state would not fit a team's."""
        return NeuralLearner.make_network(self, inputs, 1)

    @property
    def _critic_columns(self) -> int:
        return (len(self._whole_team) - 1) * self._state_size

    def _build(self, state_size: int) -> None:
        super()._build(state_size)
        size = len(self._whole_team)
        self._latest = np.zeros((self.slot_count, size, state_size), np.float32)  # zeros for the absent
        self._allies = (self._places[:, None] + np.arange(1, size)) % size

    def start_games(self, slots: Array) -> None:
        super().start_games(slots)
        if self._state_size:
            self._latest[slots] = 0

    def perceive(self, decisions: Decisions) -> Array:
        """Each ally's latest state, which only the critic sees, and then what PPO would see."""
        own = super().perceive(decisions)
        self._latest[decisions.slots, self._places[decisions.members]] = own[:, : self._state_size]
        allies = self._latest[decisions.slots[:, None], self._allies[decisions.members]]
        return np.hstack([allies.reshape(len(own), self._critic_columns), own])

    def learn(self, transitions: Transitions) -> None:
        gone = transitions.terminated | transitions.truncated
        self._latest[transitions.slots[gone], self._places[transitions.members[gone]]] = 0
        super().learn(transitions)
