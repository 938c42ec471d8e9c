"""Builds one group's transitions: from each of an agent's decisions to its next, or to its end.

A seat is one agent in one game in flight: slot * size + member. `report` and `decide` take `seats` as
one number or as an array. NumPy indexes alike by both, so one row does not pay for arrays.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from multiagentrl.agents.batch import BatchAgent, Decisions, Transitions
from multiagentrl.common import limits, seeds
from multiagentrl.common.errors import AgentError, ProtocolError, require
from multiagentrl.common.terms import AgentId, Array, Outcome, Phase
from multiagentrl.controller.accounts import Life
from multiagentrl.controller.action_codecs import MalformedActionError
from multiagentrl.controller.columns import SeatTable, all_set
from multiagentrl.controller.hosted_agent import HostedAgent
from multiagentrl.controller.slots import Slots
from multiagentrl.messages import order
from multiagentrl.messages.order import Status

NO_STATE = object()  # since None is a state
KEEP_LEGAL = object()  # for a state that comes without its legal actions, in a Reward
_ACTED = int(Status.ACTED)


class Finished(NamedTuple):
    """One group's part in games that have finished. The tables have a row for each game."""

    accounts: Array
    lives: list[list[Life]]
    figures: Mapping[str, Array]


class TransitionBuilder:
    def __init__(self, hosted: HostedAgent, slots: Slots) -> None:
        self.hosted, self.group, self.accounts, self._slots = hosted, hosted.group, hosted.accounts, slots
        self._agent, self._actions, self._is_ordinary = hosted.agent, hosted.actions, hosted.is_ordinary
        self.size, dtype = len(self.group.agent_ids), self.group.state_dtype
        count = slots.count * self.size
        needed = count * (8 if dtype is None else dtype.itemsize)
        require(needed <= limits.TABLE_BYTES, f"the states would take {needed:,} bytes: lower --parallel")
        self.seats_by_slot = np.arange(count).reshape(slots.count, self.size)
        self.declared_seats_by_slot = np.delete(self.seats_by_slot, self.group.vacancies, axis=1)
        self._slot_of, self._member_of = np.divmod(np.arange(count), self.size)
        self._status, self._keys = np.zeros(count, np.intp), np.zeros(count, np.uint64)
        self._unlearned = np.zeros(count)  # reward that is not yet in a transition
        self._decided_at = np.full(count, np.nan)  # by the simulator's clock
        self.states: Any = np.empty(count, object) if dtype is None else SeatTable(count, dtype)
        self._last_states: Any = [None] * count if self._is_ordinary else SeatTable(count)
        has_perceive = type(self._agent).perceive is not BatchAgent.perceive
        self._perceives = dtype is not None if self._is_ordinary else has_perceive
        self._previews = type(self._agent).perceive_waiting is not BatchAgent.perceive_waiting
        self.is_learning = self._explores = self.was_paid = False
        self.steps_taken = 0
        self.durations = np.zeros(2)  # the count and the sum, of transitions that had a clock
        self.inspect: Callable[[Decisions], None] | None = None  # is shown what the agent is about to act on

    def start_block(self, phase: Phase, first_game: int, is_learning: bool, explores: bool) -> None:
        self.hosted.start_block(phase, first_game)
        self.is_learning, self._explores, self.was_paid = is_learning, explores, False
        keys = [seeds.key(self.hosted.seed, phase, agent_id) for agent_id in self.group.agent_ids]
        self._phase_keys = np.array(keys, np.uint64)

    def stop_learning(self) -> None:
        self._explores = False
        self.is_learning, self._status[:] = False, order.END_OF_LEARNING[self._status]

    def start_games(self, slots: Array) -> None:
        self.accounts.open(slots)
        seats = self.seats_by_slot[slots]
        self._status[seats], self._unlearned[seats] = Status.ABSENT, 0.0  # an adapter may have left mid-game
        self._keys[seats] = seeds.scramble(self._phase_keys, self._slots.games[slots, None])
        self.hosted.call("start_games", self._agent.start_games, slots)

    def join(self, seats: Array) -> None:
        self._advance(order.JOIN, seats)
        newcomers = seats[~self.accounts.took_part[seats]]
        self.accounts.took_part[seats] = True
        self.hosted.call("start_game", self._agent.start_lives, newcomers)

    def give_birth(self, slot: int, agent_id: AgentId, member: int | None) -> None:
        self.join(self.begin_life(slot, agent_id, member))

    def begin_life(self, slot: int, agent_id: AgentId, member: int | None) -> Array:
        seats = np.array([self.accounts.begin_life(slot, agent_id, member)])
        self._keys[seats], self._unlearned[seats] = seeds.scramble(self._keys[seats], 1), 0.0
        return seats

    def report(
        self, seats: Any, rewards: Any, states: Any = NO_STATE, legal: Any = None, is_due: bool = False
    ) -> None:
        """Book rewards, unless they are None, and then any states."""
        store = self._actions
        if legal is KEEP_LEGAL and self._status[seats] == _ACTED and store.space is not None:
            legal = None  # those that are kept belong to the state before the action
        self._advance(order.REWARD if states is NO_STATE else order.STATE, seats)
        if rewards is not None:
            if (is_finite := abs(rewards) <= limits.REWARD) is not True:
                self._refuse_unless_finite(seats, rewards, is_finite)
            self.accounts.returns[seats] += rewards
            if self.is_learning:
                self._unlearned[seats] += rewards
            self.was_paid = True
        if states is not NO_STATE:
            self.states[seats] = states
            if (legal is not None or store.varies) and legal is not KEEP_LEGAL:
                store.set_legal(seats, legal)
                if is_due and store.varies and (stuck := store.dead_ends(seats)):
                    raise ProtocolError(
                        f"{self.place(stuck[0])} must act but has no legal actions: list them, declare the "
                        "team's actions, or finish its game"
                    )
            # Groups decide one after another, so the first would not yet have seen the others' states.
            if self._previews and self.is_learning and (not is_due or len(self._agent.team_agents) > 1):
                self.hosted.call(
                    "perceive_waiting", self._agent.perceive_waiting, self._decisions(np.atleast_1d(seats))
                )

    def decide(self, seats: Any, explore: bool) -> Any:
        """Learn from these agents' last actions, and choose their next. Returns what the reply carries."""
        # An ordinary agent takes one row, and a BatchAgent takes arrays.
        if (type(seats) is int) is not self._is_ordinary:
            if type(seats) is int:
                return self.decide(np.array([seats]), explore)[0]
            replies = [self.decide(seat, explore) for seat in seats.tolist()]
            return replies if self.group.state_dtype is None else np.array(replies)
        store, is_learning = self._actions, self.is_learning
        try:
            now = self._close_transitions(seats, None)
            if self.inspect is not None:
                self.inspect(now)
            actions, replies, are_legal = store.check(self._agent.act(now, explore and self._explores), seats)
            if is_learning:
                self._last_states[seats] = now.states
        except MalformedActionError as error:
            self._refuse(seats, str(error))
        except BaseException as error:
            self.hosted.blame(error, self.place(seats))
        if are_legal is not True:
            self._count_illegal(np.atleast_1d(seats), [replies] if type(seats) is int else replies, are_legal)
        if is_learning:
            store.last_legal[seats], store.last_actions[seats] = now.legal, actions
            self._status[seats] = order.DECISION[self._status[seats]]
            if (times := self._slots.times) is not None:
                self._decided_at[seats] = times[now.slots]
        self.accounts.steps[seats] = now.steps + 1
        self.steps_taken += 1 if type(seats) is int else len(seats)
        return replies

    def leave(self, seats: Array, truncated: Array, outcomes: Array) -> None:
        """End these agents' trajectories. Each gets its last reward without acting again."""
        status = self._status[seats]
        following = np.where(truncated, order.TRUNCATION[status], order.TERMINATION[status])
        self._refuse_unless_allowed(seats, following)
        self.accounts.outcome[seats] = np.where(outcomes, outcomes, truncated * Outcome.TIMEOUT.code)
        if np.count_nonzero(is_open := status >= _ACTED):
            endings: Any = [(seats[is_open], truncated[is_open])]
            if self._is_ordinary:
                endings = zip(seats[is_open].tolist(), truncated[is_open].tolist(), strict=True)
            for own, were_cut in endings:
                try:
                    self._close_transitions(own, were_cut)
                except BaseException as error:
                    self.hosted.blame(error, self.place(own))
        self._status[seats] = following
        self.accounts.end_lives(seats)

    def finish_games(self, slots: Array, truncated: Array, outcomes: Array) -> Finished:
        seats = self.seats_by_slot[slots]
        rows, members = self._status[seats].nonzero()
        if len(rows):
            self.leave(seats[rows, members], truncated[rows], outcomes[rows])
        try:
            figures = self._agent.finish_games(slots) or {}
            figures = {name: np.full(seats.shape, values, float) for name, values in figures.items()}
        except BaseException as error:
            self.hosted.blame(
                error, f"team {self.group.team}, at the end of game {self._slots.games[slots[0]]}"
            )
        return Finished(*self.accounts.close(slots), figures)

    def _decisions(self, seats: Any) -> Decisions:
        slots: Any
        members: Any
        if type(seats) is int:
            slots, members = divmod(seats, self.size)
        else:
            slots, members = self._slot_of[seats], self._member_of[seats]
        games, steps = self._slots.games[slots], self.accounts.steps[seats]
        states, legal = self.states[seats], self._actions.legal[seats]
        now = Decisions(games, slots, members, seats, steps, states, legal, self._keys[seats])
        if self._slots.global_states is not None and self.is_learning and self._agent.uses_global_state:
            now.global_states = self._slots.global_states[slots]
        return now

    def _close_transitions(self, seats: Any, truncated: Any) -> Decisions:
        """Show the agent its latest states, and teach it the transitions that they end.

        `truncated` is None if the agents go on. Otherwise it says whose ending is a time limit.
        """
        now, store = self._decisions(seats), self._actions
        if truncated is not None and not self._is_ordinary:
            # So that no learner takes the maximum of nothing.
            now.legal[~store.codec.have_choice(now.legal)] = True
        if self._perceives:
            now.states = self._agent.perceive(now)
        if not self.is_learning:
            return now

        is_open = self._status[seats] >= _ACTED
        ends = (now.games, now.slots, now.members, seats, now.steps, now.states, now.legal)
        if type(seats) is int:
            if not is_open:
                return now
            terminated: Any = truncated is False
            truncated = truncated is True
        else:
            if not all_set(is_open):  # an agent's first decision ends no transition
                if not len(kept := is_open.nonzero()[0]):
                    return now
                ends = tuple(column.take(kept, axis=0) for column in ends)
            terminated = np.zeros(len(ends[0]), bool) if truncated is None else ~truncated
            truncated = terminated if truncated is None else truncated
        games, slots, members, seats, steps, next_states, next_legal = ends
        transitions = Transitions(
            games,
            slots,
            members,
            seats,
            steps - 1,
            self._last_states[seats],
            store.last_legal[seats],
            store.last_actions[seats],
            self._unlearned[seats],
            next_states,
            next_legal,
            terminated,
            truncated,
        )
        if (times := self._slots.times) is not None:
            started = np.nan_to_num(self._decided_at[seats])  # before its first time, a clock is 0
            elapsed = np.maximum(times[slots] - started, 0.0)
            transitions.durations = np.nan_to_num(elapsed, nan=1.0)  # NaN: it has no time yet
            self.durations += np.size(elapsed), np.sum(transitions.durations)
        self._unlearned[seats] = 0.0
        self._agent.learn(transitions)
        return now

    def _advance(self, event: Array, seats: Any) -> None:
        following = event[self._status[seats]]
        if type(seats) is not int or following < 0:
            self._refuse_unless_allowed(seats, following)
        self._status[seats] = following

    def _refuse_unless_allowed(self, seats: Any, following: Any) -> None:
        if np.count_nonzero(is_refused := following == order.REFUSED):
            seat = np.asarray(seats)[is_refused].item(0)
            where = {"game": self._slots.games[self._slot_of[seat]], "phase": self.hosted.phase}
            reason = order.REFUSALS[self._status[seat]].format(**where)
            raise ProtocolError(f"agent {self.accounts.agent_id(seat)!r} {reason}")

    def _refuse_unless_finite(self, seats: Any, rewards: Any, is_finite: Any) -> None:
        if not all_set(is_finite := np.asarray(is_finite)):
            seat, reward = np.asarray(seats)[~is_finite][0], np.asarray(rewards)[~is_finite][0]
            raise ProtocolError(f"the reward for {self.place(seat)} must be a finite number, not {reward}")

    def _count_illegal(self, seats: Array, replies: Any, are_legal: Any) -> None:
        rows = np.flatnonzero(np.logical_not(are_legal))
        if not self.group.facts.get("allow_illegal"):
            seat = seats.item(rows[0])
            action, legal = self._actions.in_reply(replies, rows[0]), self._actions.listed(seat)
            self._refuse(
                seat, f"chose the illegal action {action!r:.200}; the legal actions were {legal!r:.500}"
            )
        self.accounts.illegal[seats[rows]] += 1

    def _refuse(self, seats: Any, reason: str) -> NoReturn:
        error = AgentError(f"{self.hosted.plan.label} ({self.place(seats)}) {reason}")
        error.team = self.group.team
        raise error from None

    def place(self, seats: Any) -> str:
        seat, *others = np.atleast_1d(seats).tolist()
        game = f"{self.hosted.phase} game {self._slots.games[self._slot_of[seat]]}"
        more = f", and {len(others)} more" if others else ""
        return f"agent {self.accounts.agent_id(seat)!r} in {game}, step {self.accounts.steps[seat]}{more}"
