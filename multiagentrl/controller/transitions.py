"""Observes a player that learns, and teaches its agent each transition: from one decision to the next."""

import numpy as np

from multiagentrl.agents.batch import BatchAgent, Decisions, Transitions
from multiagentrl.common import limits
from multiagentrl.common.errors import ProtocolError, require
from multiagentrl.common.terms import Array
from multiagentrl.controller.columns import SeatTable, all_set, objects
from multiagentrl.controller.player import Player
from multiagentrl.messages import order
from multiagentrl.messages.order import Status

_ACTED = int(Status.ACTED)
_LEAST_WEIGHT = 0.25  # of the next decision, below which a clock's unit is probably too small


class TransitionBuilder:
    def __init__(self, player: Player) -> None:
        self._player, self._agent, self._seats, self._codec = player, player.agent, player.seats, player.codec
        count, dtype = player.seats.count, player.group.state_dtype
        needed = count * max(player.codec.width, 8 if dtype is None else dtype.itemsize)
        require(needed <= limits.TABLE_BYTES, f"the states would take {needed:,} bytes: lower --parallel")
        # Each seat's latest state and legal actions, as they arrived. They may turn out to be its last.
        self._latest_states, self._latest_legal = SeatTable(count), np.empty(count, object)
        # The open transition: the last decision, as the agent saw it, and what has been paid since.
        self._states, self._legal, self._width = SeatTable(count), SeatTable(count), player.codec.width
        self._actions: Array = np.zeros((count, *player.codec.shape), player.codec.dtype)
        self.rewards = np.zeros(count)
        self._decided_at = np.full(count, np.nan)  # by the simulator's clock
        self._timed_count = self._timed_total = 0.0  # of the transitions that had a clock
        self._previews = type(self._agent).perceive_waiting is not BatchAgent.perceive_waiting

    def show(self, seats: Array, states: Array, legal: Array | None, is_due: bool) -> None:
        self._latest_states[seats] = states
        if not is_due:
            self._latest_legal[seats] = (
                legal if legal is None else objects("legal_actions", legal, len(seats))
            )
        # Groups decide one after another, so the first would not yet have seen the others' states.
        if self._previews and (not is_due or len(self._agent.team_agents) > 1):
            waiting = self._player.decisions(seats, states, self._codec.read_legal(legal, len(seats)))
            self._player.call("perceive_waiting", self._agent.perceive_waiting, waiting)

    def kept_legal(self, seats: Array) -> Array | None:
        """For a state that comes without legal actions: those of the one before, unless it was acted on."""
        return None if self._seats.status[seats[0]] == _ACTED else self._latest_legal[seats]

    def set_executed(self, seat: int, action: object) -> None:
        try:
            self._actions[seat] = self._codec.to_row(action)
        except (TypeError, ValueError):
            space = self._player.group.actions
            raise ProtocolError(f"the executed action {action!r:.100} does not fit {space!r:.300}") from None

    def on_states(self, now: Decisions) -> None:
        is_open = self._seats.status[now.seats] >= _ACTED  # an agent's first decision ends no transition
        if all_set(is_open):
            self._teach(now, None)
        elif len(kept := is_open.nonzero()[0]):
            columns = now.games, now.slots, now.members, now.seats, now.steps, now.states, now.legal, now.keys
            self._teach(Decisions(*(own.take(kept, axis=0) for own in columns)), None)

    def on_actions(self, now: Decisions, actions: Array) -> None:
        seats = now.seats
        if self._width != self._codec.width:
            self._widen()
        self._states[seats], self._legal[seats], self._actions[seats] = now.states, now.legal, actions
        self._seats.status[seats] = order.DECISION[self._seats.status[seats]]
        if (times := self._seats.slots.times) is not None:
            self._decided_at[seats] = times[now.slots]

    def _widen(self) -> None:
        self._width = self._codec.width
        self._legal.widen(self._width)

    def end_trajectories(self, seats: Array, truncated: Array) -> None:
        """Each agent gets its last reward without acting again."""
        status = self._seats.status[seats]
        if not len(kept := (status >= _ACTED).nonzero()[0]):
            return
        seats, codec = seats[kept], self._codec
        latest, is_stale = self._latest_legal[seats], status[kept] == _ACTED
        if self._player.group.actions is None:  # then no legal actions stand for all
            is_stale |= [own is None for own in latest.tolist()]
        latest[is_stale] = None
        legal = codec.read_legal(_joined(latest), len(seats))
        self._widen()
        if legal.ndim == 2:
            legal[~codec.have_choice(legal)] = True  # so that no learner takes the maximum of nothing
        legal[is_stale] = self._legal[seats[is_stale]]
        last = self._player.decisions(seats, self._latest_states[seats], legal)
        try:
            last.states = self._agent.perceive(last)
            self._teach(last, truncated[kept])
        except BaseException as error:
            self._player.blame(error, seats)

    def _teach(self, now: Decisions, truncated: Array | None) -> None:
        """`truncated` is None if the agents go on. Otherwise it says whose ending is a time limit."""
        seats = now.seats
        terminated = np.zeros(len(seats), bool) if truncated is None else ~truncated
        if self._width != self._codec.width:
            self._widen()
        transitions = Transitions(
            now.games,
            now.slots,
            now.members,
            seats,
            now.steps - 1,
            self._states[seats],
            self._legal[seats],
            self._actions[seats],
            self.rewards[seats],
            now.states,
            now.legal,
            terminated,
            terminated if truncated is None else truncated,
        )
        if (times := self._seats.slots.times) is not None:
            started = np.nan_to_num(self._decided_at[seats])  # before its first time, a clock is 0
            elapsed = np.maximum(times[now.slots] - started, 0.0)
            transitions.durations = np.nan_to_num(elapsed, nan=1.0)  # NaN: it has no time yet
            self._timed_count += len(seats)
            self._timed_total += float(np.sum(transitions.durations))
        self.rewards[seats] = 0.0
        self._agent.learn(transitions)

    def clock_notice(self) -> str:
        discount = self._player.plan.distinct[0].all_options.get("discount")
        gap = self._timed_total / max(1, self._timed_count)
        if type(discount) is not float or gap <= 1 or discount ** (gap - 1) >= _LEAST_WEIGHT:
            return ""
        return (
            f"has hardly valued the future: discount={discount} is for one unit of the simulator's time, and "
            f"its decisions were {gap:.3g} units apart. Raise discount, or give time in a larger unit."
        )


def _joined(legal: Array) -> Array | None:
    """A column of objects in the form that is quickest to read."""
    kinds = set(map(type, rows := legal.tolist()))
    return None if kinds == {type(None)} else np.array(rows) if kinds == {np.ndarray} else legal
