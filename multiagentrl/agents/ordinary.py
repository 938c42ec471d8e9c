"""Lets ordinary agents be used as one `BatchAgent`, with an instance for each seat."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from multiagentrl.agents.base import Agent, BaseControllerAgent, Transition
from multiagentrl.agents.batch import BatchAgent
from multiagentrl.agents.row import Row
from multiagentrl.common.errors import require
from multiagentrl.common.pictures import Layer
from multiagentrl.common.terms import AgentId, Array
from multiagentrl.messages.codec import decode, encode


class OrdinaryAgents(BatchAgent):
    """It is given one row at a time, with a plain value in place of each column.

    A group that learns has one slot, so that each of its instances sees every game.
    """

    def __init__(
        self, instances: list[BaseControllerAgent], games: Array, id_at: Callable[[int], AgentId]
    ) -> None:
        """`games` is the number of the game in each slot, and `id_at` tells who sits in a seat."""
        self._instances, self._games, self._id_at = instances, games, id_at
        self._is_started = [False] * len(instances)

    def start_games(self, slots: Array) -> None:
        size = len(self.agent_ids)
        for slot in slots.tolist():
            self._is_started[slot * size : (slot + 1) * size] = [False] * size

    def start_lives(self, seats: Array) -> None:
        for seat in seats.tolist():
            agent = self._instances[seat]
            if self._is_started[seat]:  # by an earlier life
                agent.finish_game()
            self._is_started[seat], agent.agent_id = True, self._id_at(seat)
            agent.game_number = self._games.item(seat // len(self.agent_ids))
            if type(agent._rng) is np.random.Generator:  # another kind is the agent's own
                agent.rng = None
            agent.start_game()

    def perceive(self, decisions: Any) -> Any:
        """Called only for a BatchSimulator's records, which it makes read-only."""
        record = np.array([decisions.states])
        record.flags.writeable = False
        return Row(record[0], self.constants) if record.dtype.names else record[0]

    def act(self, decisions: Any, explore: bool) -> Any:
        legal = decisions.legal  # a list is copied, so that the agent may shuffle or prune it
        agent = self._instances[decisions.seats]
        return agent.act(decisions.states, legal[:] if type(legal) is list else legal, explore)

    def learn(self, t: Any) -> None:
        legal = t.next_legal[:] if type(t.next_legal) is list else t.next_legal
        reward, duration = float(t.rewards), float(t.durations)
        self._instances[t.seats].observe(
            Transition(t.states, t.actions, reward, t.next_states, legal, t.terminated, t.truncated, duration)
        )

    def finish_games(self, slots: Array) -> Mapping[str, Array]:
        size, figures = len(self.agent_ids), {}
        for row, slot in enumerate(slots.tolist()):
            for member, seat in enumerate(range(slot * size, (slot + 1) * size)):
                if self._is_started[seat]:
                    self._instances[seat].finish_game()
                    for name, value in self._instances[seat].figures().items():
                        if name not in figures:
                            figures[name] = np.full((len(slots), size), np.nan)
                        figures[name][row, member] = value
        return figures

    def learning_notice(self) -> str:
        return self._instances[0].learning_notice()

    def thought(self, seat: int) -> str:
        return self._instances[seat].thought()

    def overlay(self, seat: int) -> Sequence[Layer]:
        return self._instances[seat].overlay()

    def closing_thought(self, seat: int) -> str:
        return self._instances[seat].closing_thought()

    def final_report(self, seat: int) -> str:
        return self._instances[seat].final_report()

    def get_policy(self) -> Any:
        return self._collect("get_policy")

    def get_checkpoint(self) -> Any:
        return self._collect("get_checkpoint")

    def set_policy(self, policy: Any) -> None:
        """A policy of one agent also serves others."""
        for agent_id, agent in zip(self.agent_ids, self._instances, strict=False):
            if agent_id not in policy and type(agent).get_policy is not Agent.get_policy:
                require(len(policy) == 1, f"the policy has agents {list(policy)}, and not {agent_id!r}")
        lone = dict.fromkeys(self.agent_ids, *policy.values()) if len(policy) == 1 else {}
        self._distribute("set_policy", lone | policy)

    def set_checkpoint(self, checkpoint: Any) -> None:
        self._distribute("set_checkpoint", checkpoint)

    def _collect(self, method: str) -> Any:
        parts = zip(self.agent_ids, self._instances, strict=False)
        found = {
            agent_id: part for agent_id, agent in parts if (part := getattr(agent, method)()) is not None
        }
        return found or None

    def _distribute(self, method: str, parts: Mapping[Any, Any]) -> None:
        encoded = {agent_id: encode(part) for agent_id, part in parts.items()}  # each gets its own copy
        for agent_id, agent in zip(list(self.agent_ids) * self.slot_count, self._instances, strict=True):
            saves = (type(agent).get_policy, type(agent).get_checkpoint) != (
                Agent.get_policy,
                Agent.get_checkpoint,
            )
            if saves and agent_id in encoded:
                getattr(agent, method)(decode(encoded[agent_id]))
