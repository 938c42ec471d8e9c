"""A team's seats: the account of each agent in each game in flight.

A seat is slot * size + member. Subclasses turn what happens in a seat into transitions and
decisions, one for each form of agent.
"""

import reprlib
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NoReturn

import numpy as np

from multiagentrl.agents.base import Agent, Briefing
from multiagentrl.common import limits
from multiagentrl.common.errors import AgentError, MultiagentError, ProtocolError, UsageError, require
from multiagentrl.common.hashing import hashable
from multiagentrl.common.terms import AgentId, Array, Box, Outcome, Phase
from multiagentrl.controller.action_table import ActionTable
from multiagentrl.controller.columns import all_set, whole_rows
from multiagentrl.controller.lineup import Choice, TeamLineup
from multiagentrl.storage.run_folder import SavedPolicy

ACCOUNT = np.dtype(
    [
        ("returns", np.float64),
        ("owed", np.float64),  # paid, but not yet in a transition
        ("steps", np.int64),
        ("illegal", np.int32),
        ("outcome", np.int8),
        ("took_part", bool),
        ("playing", bool),
        ("shown", bool),  # a state has come since the last action
        ("acted", bool),  # an action awaits the end of its transition
    ],
    align=True,
)
_FLAG_TYPES = frozenset({bool, int, np.bool_, np.int8, np.int64})
_TIMEOUT = Outcome.TIMEOUT.code
AGENT_FAULTS = (Exception, SystemExit)  # an agent's sys.exit() must not end other experiments


class Team(ABC):
    def __init__(self, lineup: TeamLineup, enemy_ids: tuple[AgentId, ...], games: Array, seed: int) -> None:
        """`games` is the number of the game in each slot."""
        roster = lineup.roster
        self.lineup, self.name, self.agent_ids = lineup, roster.name, roster.agent_ids
        self.size = len(self.agent_ids)
        self.games = games
        self.learning = self.was_paid = False
        self._enemy_ids = enemy_ids

        actions = roster.actions
        self.box = actions if isinstance(actions, Box) else None
        self.table = ActionTable(None if isinstance(actions, Box) else actions)
        self.allow_illegal: bool = roster.facts.get("allow_illegal", False)
        self.constants = MappingProxyType(roster.facts.get("constants", {}))
        for constant in self.constants.values():
            if isinstance(constant, np.ndarray):
                constant.flags.writeable = False
        self.briefing = Briefing(self.agent_ids, self.box or self.table.values, self.constants, seed)
        self.state_dtype = roster.state_dtype
        if self.state_dtype is not None and actions is None:
            raise ProtocolError(f"team {self.name} has a state_layout, so it must declare its actions")

        self.seat_count = len(games) * self.size
        self.check_table_size(8 if self.state_dtype is None else self.state_dtype.itemsize)
        self.latest = np.empty(self.seat_count, object if self.state_dtype is None else self.state_dtype)
        self._latest_rows = whole_rows(self.latest)
        self.accounts = np.zeros(self.seat_count, ACCOUNT)
        self.returns, self.owed, self.steps = (self.accounts[name] for name in ("returns", "owed", "steps"))
        self.illegal, self.outcome = self.accounts["illegal"], self.accounts["outcome"]
        self.took_part, self.playing = self.accounts["took_part"], self.accounts["playing"]
        self.shown, self.acted = self.accounts["shown"], self.accounts["acted"]
        self.accounts_by_slot = whole_rows(self.accounts.reshape(len(games), self.size))
        self._blank_slot = self.accounts_by_slot[:1].copy()
        self.seats_by_slot = np.arange(self.seat_count).reshape(len(games), self.size)
        self.agents: list[Any] = []

    def check_table_size(self, row_bytes: int) -> None:
        needed = row_bytes * self.seat_count
        require(
            needed <= limits.TABLE_BYTES, f"team {self.name} would need {needed:,} bytes: lower --parallel"
        )

    def make_agent(self, choice: Choice, **attributes: Any) -> Any:
        agent: Agent = self.call("its constructor", choice.agent_class, **choice.options)
        facts = self.lineup.roster.facts
        vars(agent).update(
            attributes,
            team=self.name,
            enemy_ids=self._enemy_ids,
            briefing=self.briefing,
            map_width=facts.get("map_width"),
            map_height=facts.get("map_height"),
        )
        vars(agent).pop("ally_ids", None)  # a placeholder from its constructor
        self.agents.append(agent)
        return agent

    def start_block(self, phase: Phase, first_game: int) -> None:
        self.briefing.phase, self.learning = phase, phase is Phase.LEARN and self.lineup.learning

    def open_games(self, slots: Array) -> None:
        self.accounts_by_slot[slots] = self._blank_slot

    def join(self, seats: Array) -> None:
        self.playing[seats] = self.took_part[seats] = True

    def pay(self, seat: int, reward: float) -> None:
        if not -limits.REWARD <= reward <= limits.REWARD:
            raise ProtocolError(f"the reward for {self.place(seat)} must be a finite number, not {reward}")
        self.returns[seat] += reward
        self.owed[seat] += reward
        self.was_paid = True

    def pay_many(self, seats: Array, rewards: Array) -> None:
        rewards = rewards.astype(np.float64, copy=False)
        if not all_set(np.abs(rewards) <= limits.REWARD):
            for seat, reward in zip(seats.tolist(), rewards.tolist(), strict=True):
                self.pay(seat, reward)  # raises at the first bad one
        np.add.at(self.returns, seats, rewards)
        if self.learning:
            np.add.at(self.owed, seats, rewards)
        self.was_paid = True

    def show(self, seat: int, state: Any) -> None:
        self.latest[seat] = state
        self.shown[seat] = True

    def show_many(self, seats: Array, states: Array) -> None:
        self._latest_rows[seats] = whole_rows(states)
        self.shown[seats] = True

    def leave(self, seats: Array, truncated: Array, outcomes: Array | None) -> None:
        """End these agents' trajectories. Each gets its last reward without acting again."""
        self.playing[seats] = False
        unstated = truncated * _TIMEOUT  # and otherwise `ended`, whose code is 0
        self.outcome[seats] = unstated if outcomes is None else np.where(outcomes, outcomes, unstated)
        if self.learning:
            acted = self.acted[seats]
            seats, truncated = seats[acted], truncated[acted]
            if np.count_nonzero(unseen := truncated & ~self.shown[seats]):
                raise ProtocolError(
                    f"{self.place(seats[unseen][0])} was truncated without a final state, which learning "
                    "needs: send its State, with wants_action false, before it finishes"
                )
            if len(seats):
                self.learn_endings(seats, truncated)
                self.acted[seats] = False

    def set_legal(self, seat: int, actions: list[Any] | None) -> None:
        """The legal actions in the latest state. None stands for all."""
        if actions and type(actions[0]) in _FLAG_TYPES and actions[0] in (0, 1) and self._is_mask(actions):
            raise ProtocolError(
                f"the legal actions of {self.place(seat)} must be the actions themselves, "
                f"not the flags {reprlib.repr(actions)}"
            )
        self.keep_legal(seat, actions)

    def _is_mask(self, actions: list[Any]) -> bool:
        if not all(type(action) in _FLAG_TYPES and action in (0, 1) for action in actions):
            return False
        are_numbers = self.table.is_declared and type(self.table.values[0]) not in (bool, np.bool_)
        return len(set(actions)) < len(actions) or (are_numbers and type(actions[0]) in (bool, np.bool_))

    @abstractmethod
    def keep_legal(self, seat: int, actions: list[Any] | None) -> None: ...

    @abstractmethod
    def set_legal_many(self, seats: Array, flags: Array | None) -> None: ...

    @abstractmethod
    def replace_action(self, seat: int, executed: Any) -> None: ...

    @abstractmethod
    def decide(self, seats: Array, explore: bool) -> Any:
        """Learn from the last actions, and choose the next: a list, or for records an array."""

    def decide_one(self, seat: int, explore: bool) -> Any:
        return self.decide(np.array([seat]), explore)[0]

    @abstractmethod
    def learn_endings(self, seats: Array, truncated: Array) -> None: ...

    @abstractmethod
    def close_games(self, slots: Array) -> Mapping[str, Array]:
        """The agents' own figures, each with a row for each slot and a column for each member."""

    @abstractmethod
    def ask(self, seat: int, method: str) -> Any:
        """An agent's thought, overlay or report."""

    @abstractmethod
    def collect(self, method: str) -> Any:
        """What `get_policy` or `get_checkpoint` gives for the whole team; None if nothing."""

    @abstractmethod
    def distribute(self, method: str, collected: Any) -> None: ...

    def save(self, method: str) -> SavedPolicy | None:
        collected = self.collect(method)
        return None if collected is None else SavedPolicy(self.lineup.full_text, self.table.values, collected)

    def restore(self, method: str, saved: SavedPolicy) -> None:
        if not self.table.is_declared:
            self.table.places(saved.actions)
        elif saved.actions and hashable(saved.actions) != hashable(self.table.values):
            raise UsageError(
                f"the policy for {self.name} was learned with the actions {reprlib.repr(saved.actions)}, "
                f"not {reprlib.repr(self.table.values)}"
            )
        self.distribute(method, saved.policy)

    def continuous_reply(self, action: Array) -> Any:
        """A client that declared its bounds as lists may not read arrays."""
        return action if type(self.lineup.roster.facts["actions"]["low"]) is np.ndarray else action.tolist()

    def place(self, seat: int) -> str:
        slot, member = divmod(int(seat), self.size)
        game = f"{self.briefing.phase} game {self.games[slot]}"
        return f"agent {self.agent_ids[member]!r} in {game}, step {self.steps[seat]}"

    def call(self, what: str, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        try:
            return function(*arguments, **options)
        except AGENT_FAULTS as error:
            self.blame(error, f"team {self.name}, in {what}")

    def blame(self, error: BaseException, place: str) -> NoReturn:
        """Raise an agent's exception as one that can be sent to the adapter."""
        if isinstance(error, MultiagentError):
            raise type(error)(f"{self.lineup.label} ({place}): {error}") from error
        own_frames = error.__traceback__.tb_next if error.__traceback__ else None
        trace = "".join(traceback.format_exception(type(error), error, own_frames)).rstrip()
        raise AgentError(f"{self.lineup.label} ({place}) raised {error!r:.300}\n{trace}") from error

    def refuse_action(self, seat: int, action: Any, legal: Any) -> NoReturn:
        raise AgentError(
            f"{self.lineup.label} ({self.place(seat)}) chose the illegal action {action!r:.200}; "
            f"the legal actions were {legal!r:.500}"
        )

    def refuse_dead_end(self, seat: int) -> NoReturn:
        raise ProtocolError(
            f"{self.place(seat)} must act but has no legal actions: list them, declare the team's "
            "actions, or finish its game"
        )
