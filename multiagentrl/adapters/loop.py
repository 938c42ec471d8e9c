"""The ready-made loop around a simulator.

It plays two batches of games, so that both processes work at once.
"""

import copy
import math
from collections import deque
from collections.abc import Callable, Collection
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from multiagentrl.adapters.client import Client
from multiagentrl.adapters.driver import Adapter, Watcher
from multiagentrl.adapters.pictures import PictureSender
from multiagentrl.adapters.tick import GameBatch, Games, Group
from multiagentrl.common.hashing import hashable
from multiagentrl.common.spaces import UnknownSpace
from multiagentrl.common.terms import AgentId, Box, Phase
from multiagentrl.messages.layout import describe_layout
from multiagentrl.messages.replies import GamesMessage, PlanMessage
from multiagentrl.messages.requests import OpenMessage, StartExperimentMessage
from multiagentrl.messages.schema import as_list
from multiagentrl.simulators.base import Rules
from multiagentrl.simulators.batch import BatchSimulator

SimulatorT = TypeVar("SimulatorT", bound=Rules)


def teams_of(rules: Rules, named: Collection[str]) -> dict[AgentId, str]:
    """Each agent's team in the controller.

    An agent that the user has `named` like a team is one of its own.
    """
    return {own: own if isinstance(own, str) and own in named else team for own, team in rules.teams.items()}


class Loop(Adapter, Generic[SimulatorT]):
    def __init__(
        self, first: SimulatorT, make: Callable[[], SimulatorT], form: Callable[[Any, int], Games]
    ) -> None:
        """`form` is given this loop and a number of slots."""
        self.rules, self._make, self._form = first, make, form
        self._spare, self._made = [first], [first]
        self._batches: list[GameBatch] = []
        self.places: dict[AgentId, tuple[Group, int]] = {}  # each agent's group, and its place in its team

    def new_simulator(self) -> SimulatorT:
        if not self._spare:
            self._spare.append(copy.copy(self.rules) if self.rules.copyable else self._make())
            self._made += self._spare
        if self.pictures.is_live:
            self._spare[0].prepare_pictures()
        return self._spare.pop()

    def declare(self, client: Client, settings: OpenMessage, watcher: Watcher) -> None:
        self.client, self.watcher, self._settings = client, watcher, settings
        self.pictures, rules = PictureSender(client, settings.live), self.rules
        teams: dict[str, list[AgentId]] = {}
        for agent_id, team in teams_of(
            rules, {*settings.agents, *settings.policies, *settings.frozen}
        ).items():
            teams.setdefault(team, []).append(agent_id)
        for team, agent_ids in teams.items():
            groups: dict[object, Group] = {}
            for member, agent_id in enumerate(agent_ids):
                message = StartExperimentMessage(
                    agent_id, team, rules.default_agents.get(rules.teams[agent_id])
                )
                spaces = rules.spaces_of(agent_id)
                group = next(iter(groups.values()), None)
                if (
                    group is None
                    or spaces.actions is not group.spaces.actions
                    or spaces.state != group.spaces.state
                ):
                    actions = spaces.actions
                    message.actions = (
                        vars(actions)
                        if isinstance(actions, Box)
                        else None
                        if actions is None
                        else as_list(actions)
                    )
                    if member or spaces.state != UnknownSpace():
                        message.state_space = msgspec.to_builtins(spaces.state)
                    key = hashable((message.actions, message.state_space or {"kind": "unknown"}))
                    group = groups.setdefault(key, Group(team, spaces, {}))
                    if member and group is self.places[agent_ids[0]][0]:
                        message.actions = message.state_space = None
                if not member:
                    message.map_width, message.map_height = rules.map_width, rules.map_height
                    message.constants, message.allow_illegal = dict(rules.constants), rules.allow_illegal
                    message.state_layout = (
                        describe_layout(np.dtype(rules.state_dtype(rules.teams[agent_id])))
                        if isinstance(rules, BatchSimulator)
                        else None
                    )
                group.agent_ids[member], self.places[agent_id] = agent_id, (group, member)
                client.queue(message)

    def next_games(self, count: int) -> tuple[list[int], list[int]]:
        """The numbers and seeds of up to `count` games that have not been started."""
        taken = slice(self._dealt, 0 if self.client.has_enough else self._dealt + count)
        self._dealt += count
        return self._deal.games[taken], self._deal.seeds[taken]

    def play(self, plan: PlanMessage, deal: GamesMessage) -> None:
        self._deal, self._dealt, self.phase = deal, 0, Phase(str(deal.phase))
        self.pictures.watched = deal.watched
        asked_limit = (
            self._settings.test_game_steps if self.phase is Phase.TEST else plan.learn_steps and math.inf
        )
        self.truncates_long_games, self.max_game_steps = (
            bool(asked_limit),
            asked_limit or self.rules.max_game_steps,
        )
        most = self.rules.max_parallel or plan.parallel
        if not self._batches:
            self._batches = [
                GameBatch(self, self._form(self, size), size) for size in _halves(min(plan.parallel, most))
            ]
        sizes = zip(self._batches, _halves(min(deal.parallel, most)), strict=False)
        waiting = deque(batch for batch, size in sizes if batch.start(size))
        while waiting:
            batch = waiting.popleft()
            if batch.advance(self.client.receive()):
                waiting.append(batch)

    def close(self) -> None:
        for simulator in self._made:
            simulator.close()


def _halves(count: int) -> list[int]:
    return [half for half in (count - count // 2, count // 2) if half]
