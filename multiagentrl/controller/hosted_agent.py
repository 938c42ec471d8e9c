"""The agent that plays one group: makes it, takes snapshots of it, and says when a fault is its own."""

import itertools
import reprlib
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, NoReturn

import numpy as np

from multiagentrl.agents.base import GroupInfo
from multiagentrl.agents.batch import BatchAgent
from multiagentrl.agents.ordinary import OrdinaryAgents
from multiagentrl.common import limits, seeds
from multiagentrl.common.errors import AgentError, MultiagentError, require
from multiagentrl.common.hashing import hashable
from multiagentrl.common.terms import Actions, AgentId, Box, Parts, Phase
from multiagentrl.controller.accounts import Accounts
from multiagentrl.controller.action_codecs import (
    ActionCodec,
    ActionTable,
    BoxCodec,
    CombinationTable,
    PartsCodec,
)
from multiagentrl.controller.actions import ActionColumns, ActionStore, ActionValues
from multiagentrl.controller.declarations import Group
from multiagentrl.controller.plan import AgentChoice, TeamPlan
from multiagentrl.controller.slots import Slots
from multiagentrl.storage.policies import GroupPolicy, SavedPolicy


class HostedAgent:
    def __init__(
        self,
        group: Group,
        plan: TeamPlan,
        everyone: Sequence[AgentId],
        slots: Slots,
        seed: int,
        saved: SavedPolicy | None,
    ) -> None:
        """`saved` is what `restore` will be called for."""
        self.group, self.plan, self.seed = group, plan, seed
        self._saved = None if saved is None else _part_for(group, saved)
        self._had_masks = self._saved is not None and self._saved.had_masks
        self.is_ordinary = not plan.distinct[0].is_batch
        self.accounts, (space, codec) = Accounts(group, slots.count), self._space_and_codec()
        store = ActionValues if self.is_ordinary else ActionColumns
        self.actions: ActionStore = store(
            space, codec, slots.count * len(group.agent_ids), group.state_dtype is not None
        )
        self._listed_actions = codec.values if isinstance(codec, ActionTable) else []

        constants = MappingProxyType(group.facts.get("constants", {}))
        for constant in constants.values():
            if isinstance(constant, np.ndarray):
                constant.flags.writeable = False
        actions = codec.values if isinstance(codec, ActionTable) else space
        self._info = GroupInfo(
            tuple(plan.choices), group.state_space, actions, constants, seed, bool(group.vacancies)
        )
        self._attributes = {
            "team": group.team,
            "enemy_ids": tuple(agent_id for agent_id in everyone if agent_id not in plan.choices),
            "group_info": self._info,
            "map_width": group.facts.get("map_width"),
            "map_height": group.facts.get("map_height"),
        }
        self.agent: BatchAgent
        if self.is_ordinary:
            seats = [agent_id for _ in range(slots.count) for agent_id in group.agent_ids]
            instances = [self._make(plan.choices[agent_id], agent_id=agent_id) for agent_id in seats]
            self.agent = OrdinaryAgents(instances, slots.games, self.accounts.agent_id)
        else:
            self.agent = self._make(plan.distinct[0])
        own = {
            "agent_ids": tuple(group.agent_ids),
            "slot_count": slots.count,
        }
        vars(self.agent).update(self._attributes | own)

    def prepare(self, teammates: Sequence["HostedAgent"]) -> None:
        """`teammates` play the team's groups, this one included."""
        vars(self.agent)["team_agents"] = [teammate.agent for teammate in teammates]
        # The first group's streams are the team's, as they were in format 1.
        self._stream = (self.group.team, place) if (place := teammates.index(self)) else (self.group.team,)
        self.agent.rng = seeds.generator(self.seed, *self._stream)
        self.call("prepare", self.agent.prepare)

    def _space_and_codec(self) -> tuple[Actions | None, ActionCodec]:
        """A policy's numbers refer to the actions that it was learned with."""
        space, learned = self.group.actions, self._saved.actions if self._saved else []
        if isinstance(space, Box):
            return space, BoxCodec(space, self.group.replies_in_lists)
        new_table: Callable[[Any], ActionTable] = ActionTable
        if isinstance(space, Parts):
            takes_parts = self.is_ordinary or getattr(self.plan.distinct[0].agent_class, "takes_parts", False)
            can_be_listed = space.combinations <= limits.ACTIONS
            if not can_be_listed or (takes_parts and not (learned or self.is_ordinary)):
                require(
                    takes_parts,
                    f"{self.plan.label} cannot choose the actions of team {self.group.team}: their parts "
                    f"are not all discrete, or have over {limits.ACTIONS:,} combinations. Try ppo",
                )
                return space, PartsCodec(space, self.group.replies_in_lists)
            new_table = partial(CombinationTable, space=space)
            space = list(itertools.product(*space.parts))  # type: ignore[arg-type]
        if space is None or not learned:
            return space, new_table(space)
        table = new_table(learned)
        # In format 1 a whole team shared one list, of which each agent had some.
        was_shared = (
            self._saved and not self._saved.agent_ids and len(self.plan.choices) > len(self.group.agent_ids)
        )
        require(
            None not in map(table.find, space) if was_shared else hashable(learned) == hashable(space),
            f"the policy for {self.group.team} was learned with the actions {reprlib.repr(learned)}, "
            f"not {reprlib.repr(space)}",
        )
        return space, table

    def _make(self, choice: AgentChoice, **own: Any) -> Any:
        agent = self.call("its constructor", choice.agent_class, **choice.options)
        vars(agent).update(self._attributes, **own)
        vars(agent).pop("ally_ids", None)  # a placeholder from its constructor
        return agent

    @property
    def phase(self) -> Phase:
        return self._info.phase

    @property
    def had_masks(self) -> bool | None:
        return self.actions.varies or self._had_masks

    def start_block(self, phase: Phase, first_game: int) -> None:
        self._info.phase = phase
        self.agent.rng = seeds.generator(self._info.seed, phase, first_game, *self._stream)

    def set_progress(self, share: float, first: float = 0.0) -> None:
        """This `share` of the run's learning is over, which began at the progress `first`."""
        self._info.progress, self._info.first_progress = first + (1 - first) * share, first

    def snapshot(self, for_resuming: bool) -> GroupPolicy:
        method = self.agent.get_checkpoint if for_resuming else self.agent.get_policy
        policy = self.call(method.__name__, method)
        return GroupPolicy(
            self._listed_actions, policy, self.group.agent_ids, self.group.facts, self.had_masks
        )

    def restore(self, for_resuming: bool) -> None:
        saved, self._saved = self._saved, None
        if saved is not None and self.group.actions is None and isinstance(self.actions.codec, ActionTable):
            self.actions.codec.places(saved.actions)
            self.actions.fit_width()
        if saved is not None and saved.policy is not None:
            method = self.agent.set_checkpoint if for_resuming else self.agent.set_policy
            self.call(method.__name__, method, saved.policy)

    def call(self, what: str, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        try:
            return function(*arguments, **options)
        except BaseException as error:
            self.blame(error, f"team {self.group.team}, in {what}")

    def blame(self, error: BaseException, place: str) -> NoReturn:
        """Raise whatever the agent raised, even `SystemExit`, as an error that the adapter can be sent."""
        if isinstance(error, KeyboardInterrupt):
            raise error
        if isinstance(error, MultiagentError):
            blamed = type(error)(f"{self.plan.label} ({place}): {error}")
        else:
            frames = error.__traceback__
            while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(_OWN_MODULES):
                frames = frames.tb_next
            trace = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
            blamed = AgentError(f"{self.plan.label} ({place}) raised {error!r:.300}\n{trace}")
        blamed.team = self.group.team
        raise blamed from error


_OWN_MODULES = ("multiagentrl.controller.", OrdinaryAgents.__module__)


def _part_for(group: Group, saved: SavedPolicy) -> GroupPolicy:
    """The part that was learned with the same spaces, and of several such the one with the same agents."""

    def likeness(part: GroupPolicy) -> tuple[bool, bool]:
        facts = ("actions", "state_space")
        is_alike = all(
            hashable(part.declaration.get(fact)) == hashable(group.facts.get(fact)) for fact in facts
        )
        return is_alike, not set(part.agent_ids).isdisjoint(group.agent_ids)

    best = max(saved.groups, key=likeness)
    require(
        len(saved.groups) == 1 or any(likeness(best)),
        f"the policy for {group.team} has no part for the states and actions of agent {group.agent_ids[0]!r}",
    )
    return best
