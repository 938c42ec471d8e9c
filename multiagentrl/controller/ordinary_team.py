"""Builds transitions for `BaseControllerAgent`s, one seat at a time."""

from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np

from multiagentrl.agents.base import BaseControllerAgent, Transition
from multiagentrl.agents.row import Row
from multiagentrl.common.errors import require
from multiagentrl.common.hashing import hashable
from multiagentrl.common.terms import AgentId, Array
from multiagentrl.controller.lineup import TeamLineup
from multiagentrl.controller.team import AGENT_FAULTS, Team
from multiagentrl.messages.codec import decode, encode


class OrdinaryTeam(Team):
    """Each seat has its own instance. A team that learns has one slot, so its agents see every game."""

    def __init__(self, lineup: TeamLineup, enemy_ids: tuple[AgentId, ...], games: Array, seed: int) -> None:
        super().__init__(lineup, enemy_ids, games, seed)
        for _ in games:
            for agent_id, choice in zip(self.agent_ids, lineup.choices, strict=True):
                self.make_agent(choice, agent_id=agent_id)
        self._all_actions: Any = self.box or self.table.values
        self._legal: list[Any] = [self._all_actions] * self.seat_count
        self._states: list[Any] = [None] * self.seat_count  # those of the last decisions
        self._actions: list[Any] = [None] * self.seat_count

    def join(self, seats: Array) -> None:
        newcomers = seats[~self.took_part[seats]].tolist()
        super().join(seats)
        for seat in newcomers:
            agent = self.agents[seat]
            agent.game_number = self.games.item(seat // self.size)
            if type(agent._rng) is np.random.Generator:  # another kind is the agent's own
                agent.rng = None
            self.ask(seat, "start_game")

    def keep_legal(self, seat: int, actions: list[Any] | None) -> None:
        self._legal[seat] = self._all_actions if actions is None else actions

    def set_legal_many(self, seats: Array, flags: Array | None) -> None:
        rows = [None] * len(seats) if flags is None else flags.tolist()
        for seat, row in zip(seats.tolist(), rows, strict=True):
            self.keep_legal(seat, None if row is None else list(compress(self.table.values, row)))

    def replace_action(self, seat: int, executed: Any) -> None:
        self._actions[seat] = executed

    def decide(self, seats: Array, explore: bool) -> Any:
        actions = [self.decide_one(seat, explore) for seat in seats.tolist()]
        if self.state_dtype is None:
            return actions
        return np.array(actions if self.box else self.table.places(actions))

    def decide_one(self, seat: int, explore: bool) -> Any:
        agent: BaseControllerAgent = self.agents[seat]
        state, legal, learning = self._state(seat), self._legal[seat], self.learning
        if not legal:
            self.refuse_dead_end(seat)
        try:
            if learning and self.acted[seat]:
                self._learn(seat, state, terminated=False, truncated=False)
            # The agent gets a copy of the list, which it is free to shuffle or prune.
            action = agent.act(state, self.box or legal[:], explore and learning)
        except AGENT_FAULTS as error:
            self.blame(error, self.place(seat))
        try:
            action = legal[legal.index(action)]  # the simulator's own value, as for 1 and np.int64(1)
        except (ValueError, AttributeError):
            action = self._check_unusual(seat, action, legal)
        if learning:
            self._states[seat], self._actions[seat] = state, action
            self.acted[seat], self.shown[seat] = True, False
        self.steps[seat] += 1
        return action

    def _check_unusual(self, seat: int, action: Any, legal: Any) -> Any:
        """Judge an action that is continuous, an array, a tuple for a list, or illegal."""
        if self.box:
            try:
                action = np.array(action, float).reshape(self.box.low.shape)
            except (TypeError, ValueError):
                self.refuse_action(seat, action, legal)
            if not self.box.holds(action[None])[0]:
                if not (self.allow_illegal and np.isfinite(action).all()):
                    self.refuse_action(seat, action, legal)
                self.illegal[seat] += 1
            return self.continuous_reply(action)
        key = hashable(action)
        for candidate in legal:
            if hashable(candidate) == key:
                return candidate
        if not self.allow_illegal or (self.state_dtype is not None and self.table.find(action) is None):
            self.refuse_action(seat, action, legal)
        self.illegal[seat] += 1
        return action

    def learn_endings(self, seats: Array, truncated: Array) -> None:
        for seat, was_cut in zip(seats.tolist(), truncated.tolist(), strict=True):
            try:
                self._learn(seat, self._state(seat), terminated=not was_cut, truncated=was_cut)
            except AGENT_FAULTS as error:
                self.blame(error, self.place(seat))

    def _learn(self, seat: int, state: Any, terminated: bool, truncated: bool) -> None:
        reward, self.owed[seat] = self.owed.item(seat), 0.0
        legal = self.box or self._legal[seat][:]
        self.agents[seat].observe(
            Transition(self._states[seat], self._actions[seat], reward, state, legal, terminated, truncated)
        )

    def _state(self, seat: int) -> Any:
        if self.state_dtype is None:
            return self.latest[seat]
        copied = self.latest[seat : seat + 1].copy()
        copied.flags.writeable = False
        return Row(copied[0], self.constants) if self.state_dtype.names else copied[0]

    def close_games(self, slots: Array) -> Mapping[str, Array]:
        figures: dict[str, Array] = {}
        for row, slot in enumerate(slots.tolist()):
            for member, seat in enumerate(range(slot * self.size, (slot + 1) * self.size)):
                if self.took_part[seat]:
                    try:
                        self.agents[seat].finish_game()
                        for name, value in self.agents[seat].figures().items():
                            if name not in figures:
                                figures[name] = np.full((len(slots), self.size), np.nan)
                            figures[name][row, member] = value
                    except AGENT_FAULTS as error:
                        self.blame(error, self.place(seat))
        return figures

    def ask(self, seat: int, method: str) -> Any:
        try:
            return getattr(self.agents[seat], method)()
        except AGENT_FAULTS as error:
            self.blame(error, self.place(seat))

    def collect(self, method: str) -> Any:
        parts = {
            agent.agent_id: self.call(method, getattr(agent, method)) for agent in self.agents[: self.size]
        }
        return {agent_id: part for agent_id, part in parts.items() if part is not None} or None

    def distribute(self, method: str, collected: Any) -> None:
        encoded = {agent_id: encode(part) for agent_id, part in collected.items()}  # each gets its own copy
        for agent, choice in zip(self.agents, self.lineup.choices * len(self.games), strict=True):
            part = encoded.get(agent.agent_id)
            if part is None and choice.saves and method == "set_policy":
                require(
                    len(encoded) == 1, f"the policy has agents {list(encoded)}, and not {agent.agent_id!r}"
                )
                [part] = encoded.values()
            if part is not None:
                self.call(method, getattr(agent, method), decode(part))
