"""Turns what ordinary games report into messages: single rows for a few games, columns for many."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from multiagentrl.adapters.client import Client
from multiagentrl.adapters.loop import Side
from multiagentrl.common.errors import SimulatorError
from multiagentrl.common.terms import AgentId, Array, Outcome
from multiagentrl.messages import requests
from multiagentrl.messages.replies import ActionMessage
from multiagentrl.messages.schema import as_list

Legal = Mapping[AgentId, Collection[Any]] | None
Chosen = Mapping[int, Mapping[AgentId, Any]]  # by game


class RowOutbox:
    def __init__(self, client: Client) -> None:
        self._queue = client.queue

    def start(self, games: list[int]) -> None:
        for game in games:
            self._queue(requests.StartGameMessage(game=game))

    def show(
        self,
        game: int,
        states: Mapping[AgentId, Any],
        rewards: Mapping[AgentId, float],
        legal: Legal,
        due: bool,
    ) -> None:
        for agent_id in rewards:
            if agent_id not in states:
                self._queue(requests.RewardMessage(agent_id, reward=rewards[agent_id], game=game))
        for agent_id, state in states.items():
            actions = as_list(legal[agent_id]) if legal and agent_id in legal else None
            self._queue(
                requests.StateMessage(agent_id, state, actions, True, game, rewards.get(agent_id), due)
            )

    def finish(self, game: int, agent_id: AgentId | None, truncated: bool, outcome: Outcome) -> None:
        stated = None if outcome is Outcome.ENDED else outcome.value
        self._queue(requests.FinishGameMessage(agent_id, truncated, stated, game))

    def flush_endings(self) -> None:
        """Queue everything about games that have ended, before their simulators are reset."""

    def flush_due(self) -> None:
        """Queue the states that want an action."""

    def read_actions(self, replies: list[Any]) -> Chosen:
        chosen: dict[int, dict[AgentId, Any]] = {}
        for reply in replies:
            if type(reply) is ActionMessage:
                chosen.setdefault(reply.game, {})[reply.agent_id] = reply.action
        return chosen


class _Rows:
    """Values of agents in games, in the order that they were reported."""

    def __init__(self) -> None:
        self.games: list[int] = []
        self.agent_ids: list[AgentId] = []
        self.values: list[Any] = []
        self.legal: dict[int, list[Any]] = {}  # by row

    def add(self, game: int, values: Mapping[AgentId, Any], legal: Legal = None) -> None:
        if legal:
            rows = enumerate(values, len(self.games))
            self.legal |= {row: as_list(legal[agent_id]) for row, agent_id in rows if agent_id in legal}
        self.games += [game] * len(values)
        self.agent_ids += values
        self.values += values.values()

    def of(self, members: Mapping[AgentId, int]) -> "_Rows":
        own, part = [agent_id in members for agent_id in self.agent_ids], _Rows()
        columns: tuple[list[Any], ...] = (self.games, self.agent_ids, self.values)
        part.games, part.agent_ids, part.values = (list(compress(column, own)) for column in columns)
        if self.legal:
            kept = enumerate(compress(range(len(own)), own))
            part.legal = {row: self.legal[old] for row, old in kept if old in self.legal}
        return part


class ColumnOutbox(RowOutbox):
    def __init__(self, client: Client, sides: Sequence[Side]) -> None:
        super().__init__(client)
        self._members = {
            side.name: {name: member for member, name in enumerate(side.agent_ids)} for side in sides
        }
        self._rewards, self._finals, self._leaving, self._due = _Rows(), _Rows(), _Rows(), _Rows()
        self._ended: list[tuple[int, bool, int]] = []
        self._asked: list[_Rows] = []

    def start(self, games: list[int]) -> None:
        if games:
            self._queue(requests.StartGamesMessage(np.array(games, np.int32)))

    def show(
        self,
        game: int,
        states: Mapping[AgentId, Any],
        rewards: Mapping[AgentId, float],
        legal: Legal,
        due: bool,
    ) -> None:
        self._rewards.add(game, rewards)
        (self._due if due else self._finals).add(game, states, legal)

    def finish(self, game: int, agent_id: AgentId | None, truncated: bool, outcome: Outcome) -> None:
        if agent_id is None:
            self._ended.append((game, truncated, outcome.code))
        else:
            self._leaving.add(game, {agent_id: (truncated, outcome.code)})

    def flush_endings(self) -> None:
        for rows, place in self._by_team(self._rewards):
            self._queue(requests.RewardsMessage(*place, _numbers(rows)))
        for rows, place in self._by_team(self._finals):
            self._queue(_states(rows, place, due=False))
        for rows, place in self._by_team(self._leaving):
            self._queue(requests.FinishAgentsMessage(*place, *map(np.array, zip(*rows.values, strict=True))))
        if self._ended:
            self._queue(requests.FinishGamesMessage(*map(np.array, zip(*self._ended, strict=True))))
        self._rewards, self._finals, self._leaving, self._ended = _Rows(), _Rows(), _Rows(), []

    def flush_due(self) -> None:
        self._asked = []
        for rows, place in self._by_team(self._due):
            self._queue(_states(rows, place, due=True))
            self._asked.append(rows)
        self._due = _Rows()

    def read_actions(self, replies: list[Any]) -> Chosen:
        chosen: dict[int, dict[AgentId, Any]] = defaultdict(dict)
        for rows, reply in zip(self._asked, replies, strict=False):
            for game, agent_id, action in zip(rows.games, rows.agent_ids, reply.actions, strict=True):
                chosen[game][agent_id] = action
        return chosen

    def _by_team(self, rows: _Rows) -> list[tuple[_Rows, tuple[str, Array, Array]]]:
        parts = []
        for team, members in self._members.items() if rows.games else ():
            own = rows if len(self._members) == 1 else rows.of(members)
            if count := len(own.games):
                places = np.fromiter(map(members.__getitem__, own.agent_ids), np.int32, count)
                parts.append((own, (team, np.array(own.games, np.int32), places)))
        return parts


def _numbers(rows: _Rows) -> Array:
    if not set(map(type, rows.values)) <= {float, int}:
        for agent_id, reward in zip(rows.agent_ids, rows.values, strict=True):
            if np.ndim(reward) or np.asarray(reward).dtype.kind not in "biuf":
                raise SimulatorError(
                    f"the reward for agent {agent_id!r} must be a number, not {reward!r:.100}"
                )
    return np.array(rows.values, float)


def _states(rows: _Rows, place: tuple[str, Array, Array], due: bool) -> requests.StatesMessage:
    states: Any = rows.values
    first = states[0]
    if type(first) is np.ndarray and first.ndim:  # one array packs far quicker than many
        shape, dtype = first.shape, first.dtype
        if all(
            type(state) is np.ndarray and state.dtype is dtype and state.shape == shape for state in states
        ):
            states = np.array(states)
    legal = [rows.legal.get(row) for row in range(len(states))] if rows.legal else None
    return requests.StatesMessage(*place, states, legal, due)
