"""Lets ordinary agents be used as one `BatchAgent`, with an instance for each seat."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from multiagentrl.agents.base import Agent, BaseControllerAgent, Transition
from multiagentrl.agents.batch import BatchAgent, Decisions, Transitions
from multiagentrl.common.errors import require, unknown
from multiagentrl.common.pictures import Layer
from multiagentrl.common.terms import AgentId, Array
from multiagentrl.messages.codec import decode, encode


class Row(Mapping[str, Any]):
    """A BatchSimulator's record and constants, read-only, as `row.name` or `row["name"]`."""

    __slots__ = ("_constants", "_record")

    def __init__(self, record: Any, constants: Mapping[str, Any]) -> None:
        self._record, self._constants = record, constants

    def __getitem__(self, name: str) -> Any:
        if name in self._record.dtype.fields:
            value = self._record[name]
            return value.item() if isinstance(value, np.generic) else value
        return self._constants[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            return self[name]
        except KeyError:
            raise AttributeError(unknown("state field", name, self)) from None

    def __iter__(self) -> Iterator[str]:
        return iter((*self._record.dtype.names, *self._constants))

    def __len__(self) -> int:
        return len(self._record.dtype.names) + len(self._constants)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Row) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[bytes, ...]:
        return tuple(self._record[name].tobytes() for name in self._record.dtype.names)

    def __repr__(self) -> str:
        return repr({name: self._record[name].tolist() for name in self._record.dtype.names})


class OrdinaryAgents(BatchAgent):
    """It alone goes through columns row by row. Its actions and legal actions are plain values.

    A group that learns has one slot, so that each of its instances sees every game.
    """

    def __init__(
        self, instances: list[BaseControllerAgent], games: Array, id_at: Callable[[int], AgentId]
    ) -> None:
        """`games` is the number of the game in each slot, and `id_at` tells who sits in a seat."""
        self._instances, self._games, self._id_at = instances, games, id_at
        self._is_started = [False] * len(instances)
        self.seat_in_turn = 0  # whose agent was called last, for an error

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

    def perceive(self, decisions: Decisions) -> Array:
        """A BatchSimulator's records become read-only."""
        if (states := decisions.states).dtype.hasobject:
            return states
        states = states.copy()
        states.flags.writeable = False
        rows = (Row(record, self.constants) for record in states) if states.dtype.names else states
        return np.fromiter(rows, object, len(states))

    def act(self, decisions: Decisions, explore: bool) -> Any:
        actions = []
        for seat, state, legal in zip(
            decisions.seats.tolist(), decisions.states.tolist(), decisions.legal.tolist(), strict=True
        ):
            self.seat_in_turn = seat
            actions.append(self._instances[seat].act(state, _copied(legal), explore))
        return actions

    def learn(self, t: Transitions) -> None:
        durations = t.durations.tolist() if isinstance(t.durations, np.ndarray) else [t.durations] * len(t)
        for row, seat in enumerate(t.seats.tolist()):
            self.seat_in_turn = seat
            outcome = t.rewards.item(row), t.next_states[row], _copied(t.next_legal[row])
            ending = t.terminated.item(row), t.truncated.item(row), durations[row]
            self._instances[seat].observe(Transition(t.states[row], t.actions[row], *outcome, *ending))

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


def _copied(legal: Any) -> Any:
    """So that the agent may shuffle or prune it."""
    return legal[:] if type(legal) is list else legal
