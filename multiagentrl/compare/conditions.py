"""Gives the entries of one ranking the same learning budget, and the same number of games in flight.

Left alone, a controller fits both to each experiment's own agents. So the plan that it would make is
worked out for each entry before anything is played, and the plans are merged.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, Self, cast

from multiagentrl.adapters.client import Client, Link
from multiagentrl.adapters.driver import Watcher
from multiagentrl.adapters.own_loop import Channel, OwnLoop
from multiagentrl.adapters.roster import Roster
from multiagentrl.agents.base import Agent
from multiagentrl.common.errors import UsageError
from multiagentrl.common.settings import Settings
from multiagentrl.compare.agent_process import stand_in
from multiagentrl.compare.entries import Entry, Fault
from multiagentrl.controller.declarations import Declarations
from multiagentrl.controller.plan import Plan
from multiagentrl.controller.registry import Registry
from multiagentrl.launch.playing import opening
from multiagentrl.launch.simulators import Found, find
from multiagentrl.messages.codec import decode
from multiagentrl.messages.requests import OpenMessage
from multiagentrl.messages.schema import REQUESTS, read_message

Budget = dict[str, int | None]


class Planner:
    """For the entries that share one simulator and its options."""

    def __init__(self, found: Found, simulator: Any, sources: list[str]) -> None:
        """`sources` are the user's own agents, without a tournament's files."""
        self._found, self._simulator = found, simulator
        self._classes: dict[str, type[Agent]] = {}
        self._registry = Registry(sources, self._classes)

    @classmethod
    @contextlib.contextmanager
    def of(cls, settings: Settings) -> Iterator[Self]:
        found = find(settings)
        with found.inspected() as simulator:
            yield cls(found, simulator, settings.agents_from)

    def share_conditions(self, entries: list[Entry], team: str) -> Budget | None:
        """Changes the entries' settings. Returns the budget, or None if nobody learns."""
        plans = {}
        for entry in (entry for entry in entries if not entry.faults):
            try:
                plans[entry] = self._plan(entry)
            except UsageError as error:
                entry.faults[None] = Fault(self._unfit_team(entry), str(error))
        planned = {
            entry: plan
            for entry, plan in plans.items()
            if 0 not in (plan.settings.learn_games, plan.settings.learn_steps)
        }
        # If one entry's opponents get no learn phase, they must not gain from another entry's.
        freezes_opponents = len(planned) < len(plans)
        for entry, plan in plans.items():
            if entry.settings.frozen and not any(own.learns for own in plan.teams.values()):
                entry.settings = _without_learning(entry.settings)
                planned.pop(entry, None)
        if not planned:
            return None

        # A slow built-in agent shortens learning for all. A user's cannot, or it could weaken its opponent.
        lengths = {entry: plan.settings.learn_games for entry, plan in planned.items()}
        games = None
        if None not in lengths.values():
            built_in = (length for entry, length in lengths.items() if entry.is_built_in)
            games = min(built_in, default=max(lengths.values()))
        for entry in planned:
            entry.settings = entry.settings.replace(learn_games=games)
            if lengths[entry] != games:  # the games in flight depend on the budget
                planned[entry] = self._plan(entry)

        parallel = min(plan.parallel for plan in planned.values())
        for entry, plan in planned.items():
            opponents = [name for name in plan.teams if name != team and freezes_opponents]
            frozen = sorted({*entry.settings.frozen, *opponents})
            entry.settings = entry.settings.replace(parallel=parallel, frozen=frozen)
        steps = next(iter(planned)).settings.learn_steps
        return {"learn_games": games, "learn_steps": steps, "parallel": parallel}

    def _unfit_team(self, entry: Entry) -> str:
        """The one whose file cannot play by these settings. If no file could, the settings are refused."""
        agents = entry.settings.agents | dict.fromkeys(entry.submissions, "random")
        self._plan(Entry("", entry.settings.replace(agents=agents)))
        first, *others = entry.submissions
        agents[first] = entry.settings.agents[first]
        try:
            self._plan(Entry("", entry.settings.replace(agents=agents)))
        except UsageError:
            return first
        return others[0]

    def _plan(self, entry: Entry) -> Plan:
        """Also names the agents that play by default, since the experiment imports none to choose from."""
        settings = entry.settings.replace(agents_from=[])
        for team, submission in entry.submissions.items():
            assert submission.description is not None  # or else it has forfeited
            self._classes[settings.agents[team]] = stand_in(settings.agents[team], submission.description)
        message, policies = opening(settings, self._found, self._simulator)
        files = {team: file.read_bytes() for team, file in policies.items()}
        declared = Declarations(message.replace(policy_files=files))
        for agent in self._declarations(message):
            declared.add_agent(agent)
        plan = Plan(declared, self._registry)
        unnamed = {
            team: self._registry.fallback
            for team, agents in declared.teams.items()
            if plan.teams[team].policy is None
            and plan.teams[team].label == self._registry.fallback
            and not any(agent.agent_class for agent in agents.values())
        }
        if "" not in settings.agents:
            entry.settings = entry.settings.replace(agents=unnamed | settings.agents)
        return plan

    def _declarations(self, message: OpenMessage) -> list[Any]:
        """The StartExperiment of each agent."""
        if not isinstance(self._simulator, OwnLoop):
            named = {*message.agents, *message.policies, *message.frozen}
            return list(Roster(self._simulator, named, message.regroup).messages)
        client = Client(cast(Link, None))  # declaring only queues messages
        channel = Channel(self._simulator, lambda cls: self._classes.update({cls.__name__: cls}))
        channel.declare(client, message, Watcher())
        return [read_message(decode(queued), REQUESTS) for queued in client.queued]


def _without_learning(settings: Settings) -> Settings:
    return settings.without_learning_aids().replace(learn_games=0, learn_steps=None)
