"""A player turns states into actions for one group's seats.

Learning, tests, evaluations, leagues, `load_policy` and `serve` all act through it.
"""

import itertools
import reprlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, NoReturn, Protocol

import numpy as np

from multiagentrl.agents.base import GroupInfo
from multiagentrl.agents.batch import BatchAgent, Decisions
from multiagentrl.agents.ordinary import OrdinaryAgents
from multiagentrl.common import limits, seeds
from multiagentrl.common.errors import AgentError, MultiagentError, ProtocolError, require, traceback_after
from multiagentrl.common.hashing import hashable
from multiagentrl.common.terms import Actions, AgentId, Array, Box, Parts
from multiagentrl.controller.actions import (
    ActionCodec,
    ActionTable,
    BoxCodec,
    CombinationTable,
    MalformedActionError,
    PartsCodec,
    PlainValues,
)
from multiagentrl.controller.columns import all_set
from multiagentrl.controller.declarations import Group
from multiagentrl.controller.plan import AgentChoice, TeamPlan
from multiagentrl.controller.seats import Seats
from multiagentrl.storage.policies import GroupPolicy, SavedPolicy


class Observer(Protocol):
    """Is shown a player's decisions: first what the agent will act on, and then what it chose."""

    def on_states(self, decisions: Decisions) -> None: ...

    def on_actions(self, decisions: Decisions, actions: Array) -> None: ...


class Player:
    def __init__(self, plan: TeamPlan, seats: Seats, everyone: Sequence[AgentId]) -> None:
        """Use `make_players`, which also prepares the agent and gives it its policy."""
        self.plan, self.seats, self.group = plan, seats, seats.group
        group, slots = seats.group, seats.slots
        self._saved = None if plan.policy is None else _part_for(group, plan.policy)
        self._is_ordinary, self._replies_in_rows = (
            not plan.distinct[0].is_batch,
            group.state_dtype is not None,
        )
        space, numbers = self._space_and_codec()
        self.codec = PlainValues(space, numbers, self._replies_in_rows) if self._is_ordinary else numbers
        self._table = numbers if isinstance(numbers, ActionTable) else None
        # Whether the legal actions have ever varied. None if a policy does not say.
        self.had_masks = self.codec.usual is not None or (self._saved is not None and self._saved.had_masks)
        self.wants_global_states = False

        constants = MappingProxyType(group.facts.get("constants", {}))
        for constant in constants.values():
            if isinstance(constant, np.ndarray):
                constant.flags.writeable = False
        actions = space if self._table is None else self._table.values
        self.info = GroupInfo(
            tuple(plan.choices), group.state_space, actions, constants, slots.seed, bool(group.vacancies)
        )
        self._attributes = {
            "team": group.team,
            "enemy_ids": tuple(agent_id for agent_id in everyone if agent_id not in plan.choices),
            "group_info": self.info,
            "map_width": group.facts.get("map_width"),
            "map_height": group.facts.get("map_height"),
        }
        self.agent: BatchAgent
        if self._is_ordinary:
            instances = [self._make(plan.choices[own], agent_id=own) for own in group.agent_ids * slots.count]
            self.agent = OrdinaryAgents(instances, slots.games, seats.agent_id)
        else:
            self.agent = self._make(plan.distinct[0])
        vars(self.agent).update(self._attributes, agent_ids=tuple(group.agent_ids), slot_count=slots.count)

    def _space_and_codec(self) -> tuple[Actions | None, ActionCodec]:
        """A policy's numbers refer to the actions that it was learned with."""
        space, saved = self.group.actions, self._saved
        if isinstance(space, Box):
            return space, BoxCodec(space, self.group.replies_in_lists)
        learned = saved.actions if saved else []
        new_table: Callable[[Any], ActionTable] = ActionTable
        if isinstance(space, Parts):
            takes_parts = self._is_ordinary or getattr(
                self.plan.distinct[0].agent_class, "takes_parts", False
            )
            if space.combinations > limits.ACTIONS or (takes_parts and not (learned or self._is_ordinary)):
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
        # A part that names no agents served its whole team, so each group may have only some of its actions.
        is_shared = saved and not saved.agent_ids and len(self.plan.choices) > len(self.group.agent_ids)
        require(
            None not in map(table.find, space) if is_shared else hashable(learned) == hashable(space),
            f"the policy for {self.group.team} was learned with the actions {reprlib.repr(learned)}, "
            f"not {reprlib.repr(space)}",
        )
        if len(space) < table.width:
            table.usual = np.array(table.places(space))
        return space, table

    def _make(self, choice: AgentChoice, **own: Any) -> Any:
        agent = self.call("its constructor", choice.agent_class, **choice.options)
        vars(agent).update(self._attributes, **own)
        vars(agent).pop("ally_ids", None)  # a placeholder from its constructor
        return agent

    def _prepare(self, teammates: Sequence["Player"]) -> None:
        vars(self.agent)["team_agents"] = [teammate.agent for teammate in teammates]
        self._stream = (self.group.team, place) if (place := teammates.index(self)) else (self.group.team,)
        self.agent.rng = seeds.generator(self.info.seed, *self._stream)
        self.call("prepare", self.agent.prepare)

    def _restore(self) -> None:
        saved, self._saved = self._saved, None  # it may be large
        if saved is not None and self._table is not None and not self._table.is_declared:
            self._table.places(saved.actions)
        if saved is not None and saved.policy is not None:
            method = self.agent.set_checkpoint if self.plan.is_checkpoint else self.agent.set_policy
            self.call(method.__name__, method, saved.policy)

    def snapshot(self, as_checkpoint: bool) -> GroupPolicy:
        method = self.agent.get_checkpoint if as_checkpoint else self.agent.get_policy
        actions = [] if self._table is None else self._table.values
        policy = self.call(method.__name__, method)
        return GroupPolicy(actions, policy, self.group.agent_ids, self.group.facts, self.had_masks)

    def start_block(self, first_game: int, progress: float = 1.0) -> None:
        self.info.phase, self.info.progress, self.info.first_progress = self.seats.slots.phase, progress, 0.0
        self.agent.rng = seeds.generator(self.info.seed, self.info.phase, first_game, *self._stream)

    def start_games(self, slots: Array) -> None:
        self.call("start_games", self.agent.start_games, slots)

    def start_lives(self, seats: Array) -> None:
        self.call("start_game", self.agent.start_lives, seats)

    def finish_games(self, slots: Array) -> Mapping[str, Array]:
        """The agent's own figures, each as a table of slots by members."""
        try:
            figures = (self.agent.finish_games(slots) or {}).items()
            return {name: np.full((len(slots), self.seats.size), values, float) for name, values in figures}
        except BaseException as error:
            game = self.seats.slots.games[slots[0]]
            self._blame(error, f"team {self.group.team}, at the end of game {game}")

    def decisions(self, seats: Array, states: Array, legal: Array) -> Decisions:
        """`legal` is from the codec."""
        own = self.seats
        slots = own.slot_of[seats]
        games, members, steps = own.slots.games[slots], own.member_of[seats], own.steps[seats]
        now = Decisions(games, slots, members, seats, steps, states, legal, own.keys[seats])
        if self.wants_global_states and own.slots.global_states is not None:
            now.global_states = own.slots.global_states[slots]
        return now

    def act(
        self,
        seats: Array,
        states: Array,
        legal: Array | None,
        explore: bool,
        observer: Observer | None = None,
        advice: Array | None = None,
    ) -> Any:
        """The actions for these states, as a reply carries them. `advice` has a teacher's, as rows."""
        if not self.plan.checks_states:
            return self._act(seats, states, legal, explore, observer, advice)
        self.call("check_states", self.agent.check_states, states)
        known = self.codec.width
        try:
            return self._act(seats, states, legal, explore, observer, advice)
        except Exception:  # it goes on as before, and a network has room for only so many undeclared actions
            if self._table is not None and not self._table.is_declared:
                self._table.truncate(known)
            raise

    def _act(
        self,
        seats: Array,
        states: Array,
        legal: Array | None,
        explore: bool,
        observer: Observer | None,
        advice: Array | None,
    ) -> Any:
        codec, agent, count = self.codec, self.agent, len(seats)
        now, allowed = self.decisions(seats, states, codec.read_legal(legal, count)), None
        if legal is not None or codec.usual is not None:
            self.had_masks, allowed = True, now.legal.copy()  # which the agent cannot change
            if not all_set(have_choice := codec.have_choice(allowed)):
                raise ProtocolError(
                    f"{self.seats.describe(seats[~have_choice][:1])} must act but has no legal actions: "
                    "list them, declare the team's actions, or finish its game"
                )
        try:
            now.states = agent.perceive(now)
            if observer is not None:
                observer.on_states(now)
            chosen = agent.act(now, explore) if advice is None else agent.act_advised(now, advice, explore)
            actions, are_legal = codec.check(chosen, count, allowed)
            if observer is not None:
                observer.on_actions(now, actions)
        except MalformedActionError as error:
            self._refuse(seats if error.row is None else seats[error.row, None], str(error))
        except BaseException as error:
            self.blame(error, seats)
        replies = codec.to_reply(actions) if self._replies_in_rows else codec.to_actions(actions)
        if are_legal is not None and not all_set(are_legal):
            if not self.group.facts.get("allow_illegal"):
                row = int(are_legal.argmin())
                action, listed = self.action_in(replies, row), codec.allowed_by(now.legal[row])
                reason = f"chose the illegal action {action!r:.200}; the legal actions were {listed!r:.500}"
                self._refuse(seats[row, None], reason)
            self.seats.illegal[seats] += ~are_legal
        self.seats.steps[seats] = now.steps + 1
        return replies

    def advise(self, pupil: "Player", seats: Array, states: Array, legal: Array | None) -> Array:
        """What this player would do, as the rows of the pupil's codec. It counts as no step."""
        replies = self.act(seats, states.copy(), legal, explore=False)
        self.seats.steps[seats] -= 1
        return np.array([pupil.codec.to_row(self.action_in(replies, row)) for row in range(len(seats))])

    def action_in(self, replies: Any, row: int) -> Any:
        """The action itself."""
        return self.codec.from_reply(replies[row]) if self._replies_in_rows else replies[row]

    def call(self, what: str, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        try:
            return function(*arguments, **options)
        except BaseException as error:
            self._blame(error, f"team {self.group.team}, in {what}")

    def blame(self, error: BaseException, seats: Array) -> NoReturn:
        """For an error that the agent raised while it was given these seats."""
        if isinstance(self.agent, OrdinaryAgents):
            seats = np.array([self.agent.seat_in_turn])
        self._blame(error, self.seats.describe(seats))

    def _blame(self, error: BaseException, place: str) -> NoReturn:
        """Raise whatever the agent raised, even `SystemExit`, as an error that the adapter can be sent."""
        if isinstance(error, KeyboardInterrupt):
            raise error
        if isinstance(error, MultiagentError):
            blamed = type(error)(f"{self.plan.label} ({place}): {error}")
        else:
            trace = traceback_after(error, "multiagentrl.controller.", OrdinaryAgents.__module__)
            blamed = AgentError(f"{self.plan.label} ({place}) raised {error!r:.300}\n{trace}")
        blamed.team = self.group.team
        raise blamed from error

    def _refuse(self, seats: Array, reason: str) -> NoReturn:
        error = AgentError(f"{self.plan.label} ({self.seats.describe(seats)}) {reason}")
        error.team = self.group.team
        raise error from None


def make_players(team: TeamPlan, groups: Sequence[Seats], everyone: Sequence[AgentId]) -> list[Player]:
    """One for each of the team's groups, ready to play test games."""
    players = [Player(team, seats, everyone) for seats in groups if seats.group.team == team.name]
    for player in players:
        player._prepare(players)
    for player in players:
        player._restore()
        player.start_block(first_game=0)
    return players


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
