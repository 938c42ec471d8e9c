"""Builds one group's transitions, and keeps each of its agents' accounts.

A seat is one agent in one game in flight: slot * size + member. Every method takes `seats` as one
number or as an array, since NumPy indexes alike by both, and so one row does not pay for arrays.
"""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from multiagentrl.agents.batch import BatchAgent, Decisions, Transitions
from multiagentrl.common import limits, seeds
from multiagentrl.common.errors import AgentError, ProtocolError, require
from multiagentrl.common.terms import Array, Outcome, Phase
from multiagentrl.controller.actions import MalformedAction
from multiagentrl.controller.columns import SeatTable, all_set, whole_rows
from multiagentrl.controller.hosted_agent import HostedAgent
from multiagentrl.messages import order
from multiagentrl.messages.order import Status

ACCOUNT = np.dtype(
    [
        ("returns", float),
        ("steps", np.int64),
        ("illegal", np.int32),
        ("outcome", np.int8),
        ("took_part", bool),
    ],
    align=True,
)
NO_STATE = object()  # since None is a state
KEEP_LEGAL = object()  # for a state that comes without its legal actions, in a Reward
_ACTED = int(Status.ACTED)


class TransitionBuilder:
    def __init__(self, hosted: HostedAgent, games: Array) -> None:
        """`games` is the number of the game in each slot."""
        self.hosted, self.group, self._games = hosted, hosted.group, games
        self._agent, self._actions, self._is_ordinary = hosted.agent, hosted.actions, hosted.is_ordinary
        self.size, dtype = len(self.group.agent_ids), self.group.state_dtype
        count = len(games) * self.size
        needed = count * (dtype.itemsize if dtype else 8)
        require(
            needed <= limits.TABLE_BYTES,
            f"team {self.group.team} would need {needed:,} bytes: lower --parallel",
        )
        self.seats_by_slot = np.arange(count).reshape(len(games), self.size)
        self._slots, self._members = np.divmod(np.arange(count), self.size)
        self._status, self._keys = np.zeros(count, np.intp), np.zeros(count, np.uint64)
        self._unlearned = np.zeros(count)  # reward that is not yet in a transition
        self.states: Any = np.empty(count, object) if dtype is None else SeatTable(count, dtype)
        self._last_states: Any = [None] * count if self._is_ordinary else SeatTable(count)
        self.accounts = np.zeros(count, ACCOUNT)
        self._returns, self._steps = self.accounts["returns"], self.accounts["steps"]
        self._accounts_by_slot = whole_rows(self.accounts.reshape(len(games), self.size))
        self._blank_accounts = self._accounts_by_slot[:1].copy()
        has_perceive = type(self._agent).perceive is not BatchAgent.perceive
        self._perceives = dtype is not None if self._is_ordinary else has_perceive
        self.is_learning = self.was_paid = False
        self.steps_taken = 0

    def start_block(self, phase: Phase, first_game: int, is_learning: bool) -> None:
        self.hosted.start_block(phase, first_game)
        self.is_learning, self.was_paid = is_learning, False
        keys = [seeds.key(self._agent.group_info.seed, phase, agent_id) for agent_id in self.group.agent_ids]
        self._phase_keys = np.array(keys, np.uint64)

    def stop_learning(self) -> None:
        self.is_learning, self._status[:] = False, order.END_OF_LEARNING[self._status]

    def start_games(self, slots: Array) -> None:
        self._accounts_by_slot[slots] = self._blank_accounts
        seats = self.seats_by_slot[slots]
        self._status[seats], self._unlearned[seats] = Status.ABSENT, 0.0  # an adapter may have left mid-game
        self._keys[seats] = seeds.scramble(self._phase_keys, self._games[slots, None])
        self.hosted.call("start_games", self._agent.start_games, slots)

    def join(self, seats: Array) -> None:
        self._advance(order.JOIN, seats)
        took_part = self.accounts["took_part"]
        newcomers, took_part[seats] = seats[~took_part[seats]], True
        self.hosted.call("start_game", self._agent.start_lives, newcomers)

    def report(
        self, seats: Any, rewards: Any, states: Any = NO_STATE, legal: Any = None, is_due: bool = False
    ) -> None:
        """Book rewards, unless they are None, and then any states. No seat may appear twice."""
        if legal is KEEP_LEGAL and self._status[seats] == _ACTED and self.group.actions is not None:
            legal = None  # those that are kept belong to the state before the action
        self._advance(order.REWARD if states is NO_STATE else order.STATE, seats)
        if rewards is not None:
            is_finite = abs(rewards) <= limits.REWARD
            if is_finite is not True and not all_set(is_finite := np.asarray(is_finite)):
                seat, reward = np.asarray(seats)[~is_finite][0], np.asarray(rewards)[~is_finite][0]
                raise ProtocolError(
                    f"the reward for {self.place(seat)} must be a finite number, not {reward}"
                )
            self._returns[seats] += rewards
            if self.is_learning:
                self._unlearned[seats] += rewards
            self.was_paid = True
        if states is not NO_STATE:
            self.states[seats] = states
            if (legal is not None or self._actions.varies) and legal is not KEEP_LEGAL:
                self._actions.set_legal(seats, legal)
                for seat in self._actions.dead_ends(seats) if is_due and self._actions.varies else ():
                    raise ProtocolError(
                        f"{self.place(seat)} must act but has no legal actions: list them, declare the "
                        "team's actions, or finish its game"
                    )

    def decide(self, seats: Any, explore: bool) -> Any:
        """Learn from these agents' last actions, and choose their next. Returns what the reply carries."""
        if (type(seats) is int) is not self._is_ordinary:
            if type(seats) is int:
                return self.decide(np.array([seats]), explore)[0]
            replies = [self.decide(seat, explore) for seat in seats.tolist()]
            return replies if self.group.state_dtype is None else np.array(replies)
        store, is_learning = self._actions, self.is_learning
        try:
            now = self._close_transitions(seats, None)
            chosen = self._agent.act(now, explore and is_learning)
            actions, replies, is_legal = store.check(chosen, now.legal)
            if is_learning:
                self._last_states[seats] = now.states
        except MalformedAction as error:
            self._refuse(seats, str(error))
        except BaseException as error:
            self.hosted.blame(error, self.place(seats))
        if is_legal is not True:
            self._count_illegal(np.atleast_1d(seats), [replies] if type(seats) is int else replies, is_legal)
        if is_learning:
            store.last_legal[seats], store.last_actions[seats] = now.legal, actions
            self._status[seats] = order.DECISION[self._status[seats]]
        self._steps[seats] = now.steps + 1
        self.steps_taken += 1 if type(seats) is int else len(seats)
        return replies

    def leave(self, seats: Array, truncated: Array, outcomes: Array) -> None:
        """End these agents' trajectories. Each gets its last reward without acting again."""
        status = self._status[seats]
        following = np.where(truncated, order.TRUNCATION[status], order.TERMINATION[status])
        self._refuse_unless_allowed(seats, following)
        self.accounts["outcome"][seats] = np.where(outcomes, outcomes, truncated * Outcome.TIMEOUT.code)
        if np.count_nonzero(is_open := status >= _ACTED):
            endings = [(seats[is_open], truncated[is_open])]
            for own, was_cut in (
                zip(*(one.tolist() for one in endings[0]), strict=True) if self._is_ordinary else endings
            ):
                try:
                    self._close_transitions(own, was_cut)
                except BaseException as error:
                    self.hosted.blame(error, self.place(own))
        self._status[seats] = following

    def finish_games(
        self, slots: Array, truncated: Array, outcomes: Array
    ) -> tuple[Array, Mapping[str, Array]]:
        """Returns the accounts and the agents' own figures, as tables of slots by agents."""
        seats = self.seats_by_slot[slots]
        rows, members = self._status[seats].nonzero()
        if len(rows):
            self.leave(seats[rows, members], truncated[rows], outcomes[rows])
        try:
            figures = self._agent.finish_games(slots) or {}
            figures = {name: np.full(seats.shape, values, float) for name, values in figures.items()}
        except BaseException as error:
            self.hosted.blame(error, f"team {self.group.team}, at the end of game {self._games[slots[0]]}")
        return self._accounts_by_slot[slots].view(ACCOUNT).reshape(seats.shape), figures

    def _close_transitions(self, seats: Any, truncated: Any) -> Decisions:
        """Show the agent its latest states, and teach it the transitions that they end.

        `truncated` is None if the agents go on. Otherwise their trajectories end, by a time limit or not.
        """
        slots, legal, store = self._slots[seats], self._actions.legal[seats], self._actions
        if truncated is not None and not self._is_ordinary:
            legal[~legal.any(axis=1)] = True  # so that no learner takes the maximum of nothing
        rows = (self._games[slots], slots, self._members[seats], seats, self._steps[seats])
        now = Decisions(*rows, self.states[seats], legal, self._keys[seats])
        if self._perceives:
            now.states = self._agent.perceive(now)
        if not self.is_learning:
            return now
        is_open, ends = self._status[seats] >= _ACTED, (*rows, now.states, legal)
        terminated: Any
        if type(seats) is int:
            if not is_open:
                return now
            terminated, truncated = truncated is False, truncated is True
        else:
            if not all_set(is_open):  # an agent's first decision ends no transition
                if not len(kept := is_open.nonzero()[0]):
                    return now
                ends = tuple(column.take(kept, axis=0) for column in ends)
            goes_on = np.zeros(len(ends[0]), bool)
            terminated, truncated = (goes_on, goes_on) if truncated is None else (~truncated, truncated)
        games, slots, members, seats, steps, next_states, next_legal = ends
        start = (
            self._last_states[seats],
            store.last_legal[seats],
            store.last_actions[seats],
            self._unlearned[seats],
        )
        self._unlearned[seats] = 0.0
        self._agent.learn(
            Transitions(
                games,
                slots,
                members,
                seats,
                steps - 1,
                *start,
                next_states,
                next_legal,
                terminated,
                truncated,
            )
        )
        return now

    def _advance(self, event: Array, seats: Any) -> None:
        following = event[self._status[seats]]
        if type(seats) is not int or following < 0:
            self._refuse_unless_allowed(seats, following)
        self._status[seats] = following

    def _refuse_unless_allowed(self, seats: Any, following: Any) -> None:
        if np.count_nonzero(is_refused := following == order.REFUSED):
            seat = np.asarray(seats)[is_refused][0]
            reason = order.REFUSALS[self._status[seat]]
            where = {"game": self._games[self._slots[seat]], "phase": self.hosted.phase}
            raise ProtocolError(f"agent {self.agent_id(seat)!r} {reason.format(**where)}")

    def _count_illegal(self, seats: Array, replies: Any, is_legal: Any) -> None:
        rows = np.flatnonzero(np.logical_not(is_legal))
        if not self.group.facts.get("allow_illegal"):
            seat, action = seats.item(rows[0]), self.action_in(replies, rows[0])
            legal = self._actions.listed(seat)
            self._refuse(
                seat, f"chose the illegal action {action!r:.200}; the legal actions were {legal!r:.500}"
            )
        self.accounts["illegal"][seats[rows]] += 1

    def _refuse(self, seats: Any, reason: str) -> NoReturn:
        error = AgentError(f"{self.hosted.plan.label} ({self.place(seats)}) {reason}")
        error.team = self.group.team
        raise error from None

    def action_in(self, replies: Any, row: int) -> Any:
        """A reply to records holds the places of discrete actions, and not the actions themselves."""
        is_place = self.group.state_dtype is not None and self._actions.table.is_declared
        return self._actions.table.values[replies[row]] if is_place else replies[row]

    def agent_id(self, seat: int) -> Any:
        return self.group.agent_ids[seat % self.size]

    def place(self, seats: Any) -> str:
        seat, *others = np.atleast_1d(seats).tolist()
        game = f"{self.hosted.phase} game {self._games[self._slots[seat]]}"
        return (
            f"agent {self.agent_id(seat)!r} in {game}, step {self._steps[seat]}"
            + f", and {len(others)} more" * bool(others)
        )
