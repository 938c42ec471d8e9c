"""The ready-made loop around a simulator: two groups of games, so that both processes work at once."""

import copy
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from multiagentrl.adapters.camera import Camera
from multiagentrl.adapters.client import Client
from multiagentrl.adapters.conduct import Adapter, Watcher
from multiagentrl.common.errors import SimulatorError
from multiagentrl.common.terms import AgentId, Box, Phase
from multiagentrl.messages.replies import GamesMessage, PlanMessage
from multiagentrl.messages.requests import OpenMessage, StartExperimentMessage
from multiagentrl.messages.schema import as_list
from multiagentrl.simulators.base import Rules

SimulatorT = TypeVar("SimulatorT", bound=Rules)


@dataclass(frozen=True)
class Side:
    """A team as the controller knows it."""

    name: str
    team: str  # the simulator's name for it
    agent_ids: list[AgentId]


def sides_of(rules: Rules, named: Sequence[str]) -> list[Side]:
    """The simulator's teams. An agent that the user has `named` like a team becomes one of its own."""
    sides: dict[str, Side] = {}
    for agent_id, team in rules.teams.items():
        name = agent_id if isinstance(agent_id, str) and agent_id in named else team
        sides.setdefault(name, Side(name, team, [])).agent_ids.append(agent_id)
    return list(sides.values())


def endless(game: object, rules: Rules) -> SimulatorError:
    return SimulatorError(
        f"game {game} has not ended after {rules.max_game_steps:,} steps. Give it a time limit with "
        "`truncated` (for Gymnasium, --set max_episode_steps=N), or raise the simulator's `max_game_steps`"
    )


class Group(Protocol):
    """Games that share one request a tick."""

    @property
    def is_playing(self) -> bool: ...

    def start(self, size: int) -> None:
        """Start up to `size` games, and queue their first messages."""

    def step(self, replies: list[Any]) -> None:
        """Execute the actions, replace the games that end, and queue what happened."""


class Loop(Adapter, Generic[SimulatorT]):
    def __init__(self, first: SimulatorT, make: Callable[[], SimulatorT]) -> None:
        self.rules, self._make = first, make
        self._spare, self._made = [first], [first]
        self._groups: list[Group] = []
        self.phase = Phase.LEARN
        self._deal = GamesMessage(None, [], [], 0, 0, 0.0)
        self._dealt = 0

    def new_simulator(self) -> SimulatorT:
        if not self._spare:
            self._spare.append(copy.copy(self.rules) if self.rules.copyable else self._make())
            self._made += self._spare
        if self.camera.is_live:
            self._spare[0].prepare_pictures()
        return self._spare.pop()

    def declare(self, client: Client, settings: OpenMessage, watcher: Watcher) -> None:
        rules = self.rules
        self.client, self.watcher, self.camera = client, watcher, Camera(client, settings.live)
        self.sides = sides_of(rules, [*settings.agents, *settings.policies, *settings.frozen])
        for side in self.sides:
            actions = rules.actions_of(side.team)
            facts: dict[str, Any] = {
                "map_width": rules.map_width,
                "map_height": rules.map_height,
                "actions": vars(actions)
                if isinstance(actions, Box)
                else None
                if actions is None
                else as_list(actions),
                "constants": dict(rules.constants),
                "state_layout": self.state_layout(side),
                "allow_illegal": rules.allow_illegal,
            }
            for agent_id in side.agent_ids:
                client.queue(
                    StartExperimentMessage(agent_id, side.name, rules.default_agents.get(side.team), **facts)
                )
                facts = {}

    def state_layout(self, side: Side) -> dict[str, Any] | None:
        return None

    @abstractmethod
    def new_group(self, capacity: int) -> Group: ...

    def next_games(self, count: int) -> tuple[list[int], list[int]]:
        """The numbers and seeds of up to `count` games that have not been started."""
        taken = slice(self._dealt, 0 if self.client.has_enough else self._dealt + count)
        self._dealt += count
        return self._deal.games[taken], self._deal.seeds[taken]

    def play(self, plan: PlanMessage, deal: GamesMessage) -> None:
        self._deal, self._dealt, self.phase = deal, 0, Phase(str(deal.phase))
        self.camera.watched = deal.watched
        most = self.rules.max_parallel or plan.parallel
        if not self._groups:
            self._groups = [self.new_group(capacity) for capacity in _halves(min(plan.parallel, most))]
        client, waiting = self.client, deque[Group]()
        for group, size in zip(self._groups, _halves(min(deal.parallel, most)), strict=False):
            group.start(size)
            if group.is_playing:
                client.send()
                waiting.append(group)
        while waiting:
            group = waiting.popleft()
            group.step(client.receive())
            if group.is_playing:
                client.send()
                waiting.append(group)

    def close(self) -> None:
        for simulator in self._made:
            simulator.close()


def _halves(count: int) -> list[int]:
    return [half for half in (count - count // 2, count // 2) if half]
