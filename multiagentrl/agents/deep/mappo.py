"""PPO with a critic that sees the whole team (Yu et al. 2022)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor, nn

from multiagentrl.agents.batch import Decisions
from multiagentrl.agents.deep.agent import NeuralAgent
from multiagentrl.agents.deep.encoding import StateEncoder
from multiagentrl.agents.deep.ppo import PPO
from multiagentrl.agents.deep.rollout import Rollout
from multiagentrl.common.terms import AgentId, Array


@dataclass
class MAPPO(PPO):
    """PPO for cooperation: each agent acts on its own state, and the critic sees the whole team.

    The critic sees each ally's latest state from before the game's next action. A later one could
    reveal that action, and a baseline that knows the action leaves it no advantage to learn from.
    """

    def make_critic(self, inputs: int) -> nn.Module:
        """The built-in network, since a module written for one state would not fit a team's."""
        return NeuralAgent.make_network(self, inputs, 1)

    @property
    def _critic_only_size(self) -> int:
        return (self._team_size - 1) * self.policy.encoder.state_size

    def _build_policy(self, states: StateEncoder, state_size: int, team: Sequence[AgentId]) -> None:
        super()._build_policy(states, state_size, team)
        size = len(team)
        self._latest = np.zeros((self.slot_count, size, state_size), np.float32)  # zeros for the absent
        self._allies = (self._team_index[:, None] + np.arange(1, size)) % size  # by member
        self._truncated: list[Rollout] = []  # last steps, whose allies' final states may be yet to come

    def start_games(self, slots: Array) -> None:
        super().start_games(slots)
        if self._has_policy:
            self._release_truncated(slots)
            self._latest[slots] = 0

    def perceive(self, decisions: Decisions) -> Array:
        """Each ally's latest state, and then the policy's inputs."""
        own = super().perceive(decisions)
        self._latest[self._own_places(decisions.seats)] = own[:, : self.policy.encoder.state_size]
        return np.hstack([self._ally_states(decisions.seats), own])

    def perceive_waiting(self, waiting: Decisions) -> None:
        """Teammates' states that have come, but whose agents will be asked in a later call."""
        if self._has_policy:
            self._latest[self._own_places(waiting.seats)] = self.policy.encoder.encode_states(waiting.states)

    def act(self, decisions: Decisions, explore: bool) -> Array:
        self._release_truncated(decisions.slots)
        return super().act(decisions, explore)

    def finish_games(self, slots: Array) -> Mapping[str, Any] | None:
        if self._has_policy:
            self._release_truncated(slots)
        return super().finish_games(slots)

    def _own_places(self, seats: Array) -> tuple[Array, Array]:
        slots, members = np.divmod(seats, len(self.agent_ids))
        return slots, self._team_index[members]

    def _ally_states(self, seats: Array) -> Array:
        slots, members = np.divmod(seats, len(self.agent_ids))
        states: Array = self._latest[slots[:, None], self._allies[members]]
        return states.reshape(len(seats), self._critic_only_size)

    def _gather(self, piece: Rollout) -> None:
        """A truncated step waits for its allies' final states, since agents may finish one at a time."""
        if piece.terminated.any():
            self._latest[self._own_places(piece.seats[piece.terminated])] = 0
        if piece.truncated.any():
            self._truncated.append(piece.select(piece.truncated))
            piece = piece.select(~piece.truncated)
        super()._gather(piece)

    def _release_truncated(self, slots: Array) -> None:
        """These games act again or are over, so all the states of their last step have come."""
        if not self._truncated:
            return
        waiting = Rollout.join(self._truncated)
        is_ready = np.isin(waiting.seats // len(self.agent_ids), slots)
        ready = waiting.select(is_ready)
        self._truncated = [] if is_ready.all() else [waiting.select(~is_ready)]
        ready.next_states[:, : self._critic_only_size] = self._ally_states(ready.seats)
        self._latest[self._own_places(ready.seats)] = 0
        super()._gather(ready)

    def _upgrade_weights(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Format 1 had one normaliser, for the critic's columns, of which the policy used the last."""
        has_critic = any(name.startswith("critic.") for name in weights)
        if self._critic_only_size and has_critic and "critic_states.mean" not in weights:
            for name in [name for name in weights if name.startswith("states.")]:
                whole = weights[name]
                weights[f"critic_{name}"] = whole
                weights[name] = whole[self._critic_only_size :] if whole.ndim else whole
        return weights
