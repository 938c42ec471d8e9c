"""Turns what ordinary games report into messages: single rows for a few games, columns for many."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain, compress
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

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


class _Rows(NamedTuple):
    """One team's part of what the games reported."""

    team: str
    games: Array
    members: Array
    agent_ids: list[AgentId]
    values: list[Any]


class ColumnOutbox(RowOutbox):
    """Keeps each game's mappings as they are, and takes them all apart at once when it flushes."""

    def __init__(self, client: Client, sides: Sequence[Side]) -> None:
        super().__init__(client)
        self._members = {
            side.name: {name: member for member, name in enumerate(side.agent_ids)} for side in sides
        }
        self._rewards: list[tuple[int, Mapping[AgentId, Any]]] = []
        self._finals, self._leaving, self._due = self._rewards[:], self._rewards[:], self._rewards[:]
        self._legal: dict[int, Mapping[AgentId, Collection[Any]]] = {}  # by game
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
        self._rewards.append((game, rewards))
        (self._due if due else self._finals).append((game, states))
        if legal:
            self._legal[game] = legal

    def finish(self, game: int, agent_id: AgentId | None, truncated: bool, outcome: Outcome) -> None:
        if agent_id is None:
            self._ended.append((game, truncated, outcome.code))
        else:
            self._leaving.append((game, {agent_id: (truncated, outcome.code)}))

    def flush_endings(self) -> None:
        for rows in self._take(self._rewards):
            self._queue(requests.RewardsMessage(*rows[:3], reward_column(rows.values, rows.agent_ids)))
        for rows in self._take(self._finals):
            self._queue_states(rows, due=False)
        for rows in self._take(self._leaving):
            self._queue(
                requests.FinishAgentsMessage(*rows[:3], *map(np.array, zip(*rows.values, strict=True)))
            )
        if self._ended:
            self._queue(requests.FinishGamesMessage(*map(np.array, zip(*self._ended, strict=True))))
            self._ended.clear()

    def flush_due(self) -> None:
        self._asked = self._take(self._due)
        for rows in self._asked:
            self._queue_states(rows, due=True)
        self._legal.clear()

    def read_actions(self, replies: list[Any]) -> Chosen:
        chosen: dict[int, dict[AgentId, Any]] = {}
        for rows, reply in zip(self._asked, replies, strict=False):
            for game, agent_id, action in zip(
                rows.games.tolist(), rows.agent_ids, reply.actions, strict=True
            ):
                if game in chosen:
                    chosen[game][agent_id] = action
                else:
                    chosen[game] = {agent_id: action}
        return chosen

    def _take(self, reported: list[tuple[int, Mapping[AgentId, Any]]]) -> list[_Rows]:
        if not reported:
            return []
        numbers, mappings = zip(*reported, strict=True)
        reported.clear()
        games = np.array(numbers, np.int32).repeat(list(map(len, mappings)))
        agent_ids = list(chain.from_iterable(mappings))
        values = list(chain.from_iterable(map(methodcaller("values"), mappings)))
        parts = []
        for team, members in self._members.items():
            own_games, own_ids, own_values = games, agent_ids, values
            if len(self._members) > 1:
                own = list(map(members.__contains__, agent_ids))
                own_games, own_ids, own_values = (
                    games[own],
                    list(compress(agent_ids, own)),
                    list(compress(values, own)),
                )
            if own_ids:
                places = np.fromiter(map(members.__getitem__, own_ids), np.int32, len(own_ids))
                parts.append(_Rows(team, own_games, places, own_ids, own_values))
        return parts

    def _queue_states(self, rows: _Rows, due: bool) -> None:
        legal = None
        if self._legal:
            pairs = zip(rows.games.tolist(), rows.agent_ids, strict=True)
            listed = (
                self._legal[game].get(agent_id) if game in self._legal else None for game, agent_id in pairs
            )
            legal = [None if actions is None else as_list(actions) for actions in listed]
        self._queue(requests.StatesMessage(*rows[:3], state_column(rows.values), legal, due))


def reward_column(rewards: list[Any], agent_ids: list[AgentId]) -> Array:
    if not set(map(type, rewards)) <= {float, int}:
        for agent_id, reward in zip(agent_ids, rewards, strict=True):
            if np.ndim(reward) or np.asarray(reward).dtype.kind not in "biuf":
                raise SimulatorError(
                    f"the reward for agent {agent_id!r} must be a number, not {reward!r:.100}"
                )
    return np.array(rewards, float)


def state_column(states: list[Any]) -> list[Any] | Array:
    """Arrays of one shape and dtype as one array, which packs far quicker."""
    are_arrays = type(states[0]) is np.ndarray and states[0].ndim and set(map(type, states)) == {np.ndarray}
    if are_arrays and len(set(map(attrgetter("dtype", "shape"), states))) == 1:
        return np.array(states, states[0].dtype)
    return states
