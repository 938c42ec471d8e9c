"""Builds transitions for a `BatchAgent`, many seats at a time."""

from collections.abc import Callable, Mapping
from itertools import compress
from typing import Any

import numpy as np

from multiagentrl.agents.batch import BatchAgent, Decisions, Transitions
from multiagentrl.common import seeds
from multiagentrl.common.errors import AgentError, ProtocolError
from multiagentrl.common.terms import AgentId, Array, Phase
from multiagentrl.controller.columns import SeatTable, all_below, all_set
from multiagentrl.controller.lineup import TeamLineup
from multiagentrl.controller.team import AGENT_FAULTS, Team


class BatchTeam(Team):
    def __init__(self, lineup: TeamLineup, enemy_ids: tuple[AgentId, ...], games: Array, seed: int) -> None:
        super().__init__(lineup, enemy_ids, games, seed)
        self.agent: BatchAgent = self.make_agent(
            lineup.choices[0],
            agent_ids=self.agent_ids,
            slot_count=len(games),
            rng=seeds.generator(seed, self.name),
        )
        self._slot_of, self._member_of = np.divmod(np.arange(self.seat_count), self.size)
        self._keys = np.zeros((len(games), self.size), np.uint64)
        self._phase_keys = {
            phase: np.array([seeds.key(seed, phase, agent_id) for agent_id in self.agent_ids], np.uint64)
            for phase in Phase
        }
        self._legal = self._last_legal = np.zeros((self.seat_count, 0), bool)
        self._widen()
        self._last_states = SeatTable(self.seat_count)
        shape, dtype = (self.box.low.shape, np.float64) if self.box else ((), np.intp)
        self._last_actions: Array = np.zeros((self.seat_count, *shape), dtype)
        self.call("prepare", self.agent.prepare)

    def _widen(self) -> None:
        """Give each action that the table has gained a column."""
        if added := len(self.table.values) - self._legal.shape[1]:
            self.check_table_size(len(self.table.values))
            self._legal = np.pad(self._legal, ((0, 0), (0, added)))
            self._last_legal = np.pad(self._last_legal, ((0, 0), (0, added)))

    def start_block(self, phase: Phase, first_game: int) -> None:
        super().start_block(phase, first_game)
        self.agent.rng = seeds.generator(self.briefing.seed, phase, first_game, self.name)

    def open_games(self, slots: Array) -> None:
        super().open_games(slots)
        self._keys[slots] = seeds.scramble(self._phase_keys[self.briefing.phase], self.games[slots, None])
        self.call("start_games", self.agent.start_games, slots)

    def keep_legal(self, seat: int, actions: list[Any] | None) -> None:
        if actions is None or self.box:
            self._legal[seat] = self.table.is_declared
            return
        places = self.table.places(actions)
        self._widen()
        flags = self._legal[seat]
        flags.fill(False)
        flags.put(places, True)

    def set_legal_many(self, seats: Array, flags: Array | None) -> None:
        self._legal[seats] = self.table.is_declared if flags is None else flags

    def replace_action(self, seat: int, executed: Any) -> None:
        if not self.box:
            self._last_actions[seat] = self.table.places([executed])[0]
            self._widen()
            return
        try:
            self._last_actions[seat] = executed
        except (TypeError, ValueError):
            raise ProtocolError(
                f"the executed action {executed!r:.100} does not fit the team's Box"
            ) from None

    def decide(self, seats: Array, explore: bool) -> Any:
        now = self._decisions(seats)
        legal_count = int(np.count_nonzero(now.legal))
        is_all_legal = 0 < legal_count == now.legal.size
        if not (is_all_legal or self.box or (legal_count and len(seats) == 1)):
            has_choice = now.legal @ np.ones(now.legal.shape[1], bool)
            if not all_set(has_choice):
                self.refuse_dead_end(seats[~has_choice][0])
        self._perceive(now)
        if self.learning:
            going_on = np.zeros(len(seats), bool)
            self._learn(now, going_on, going_on)
        chosen = self._call(seats, self.agent.act, now, explore and self.learning)
        actions = self._checked(seats, chosen, is_all_legal)
        if self.learning:
            self._call(seats, self._last_states.put, seats, now.states)
            self._last_legal[seats], self._last_actions[seats] = now.legal, actions
            self.acted[seats], self.shown[seats] = True, False
        self.steps[seats] = now.steps + 1
        if self.state_dtype is not None:
            return actions if self.box else actions.astype(np.uint16)
        return list(
            map(self.continuous_reply, actions)
            if self.box
            else map(self.table.values.__getitem__, actions.tolist())
        )

    def learn_endings(self, seats: Array, truncated: Array) -> None:
        final = self._decisions(seats)
        final.legal[~final.legal.any(axis=1)] = True  # so that no learner takes the maximum of nothing
        self._perceive(final)
        self._learn(final, ~truncated, truncated)

    def _decisions(self, seats: Array) -> Decisions:
        slots = self._slot_of[seats]
        states, legal = self.latest.take(seats, axis=0), self._legal.take(seats, axis=0)
        members, keys = self._member_of[seats], self._keys.take(seats)
        return Decisions(self.games[slots], slots, members, seats, self.steps[seats], states, legal, keys)

    def _perceive(self, decisions: Decisions) -> None:
        if type(self.agent).perceive is not BatchAgent.perceive:
            decisions.states = self._call(decisions.seats, self.agent.perceive, decisions)

    def _learn(self, now: Decisions, terminated: Array, truncated: Array) -> None:
        columns = now.games, now.slots, now.members, now.seats, now.steps, now.states, now.legal
        acted = self.acted[now.seats]
        if not all_set(acted):  # an agent's first decision ends no transition
            if not len(rows := acted.nonzero()[0]):
                return
            columns = tuple(column.take(rows, axis=0) for column in columns)  # type: ignore[assignment]
            terminated, truncated = terminated[rows], truncated[rows]
        games, slots, members, seats, steps, next_states, next_legal = columns
        transitions = Transitions(
            *(games, slots, members, seats, steps - 1),
            states=self._last_states.take(seats),
            legal=self._last_legal.take(seats, axis=0),
            actions=self._last_actions[seats],
            rewards=self.owed[seats],
            next_states=next_states,
            next_legal=next_legal,
            terminated=terminated,
            truncated=truncated,
        )
        self.owed[seats] = 0.0
        self._call(seats, self.agent.learn, transitions)

    def _checked(self, seats: Array, chosen: Any, is_all_legal: bool) -> Array:
        actions = np.asarray(chosen)
        shape = (len(seats), *self._last_actions.shape[1:])
        if actions.shape != shape or actions.dtype.kind not in ("iuf" if self.box else "iu"):
            wanted = "numbers" if self.box else "places in `actions`"
            raise AgentError(
                f"{self.lineup.label}.act must return {wanted}, of shape {shape}, not {chosen!r:.200}"
            )
        actions = actions.astype(self._last_actions.dtype, copy=False)
        if self.box:
            is_action, is_legal = all_set(np.isfinite(actions)), self.box.holds(actions)
        elif is_action := all_below(actions, width := self._legal.shape[1]):
            if is_all_legal:
                return actions
            is_legal = self._legal.take(seats * width + actions)
        else:
            is_legal = (actions >= 0) & (actions < width)
        if not all_set(is_legal):
            if not (self.allow_illegal and is_action):
                seat, action = seats[~is_legal][0], actions[~is_legal][0].tolist()
                named = self.table.values[action] if is_action and not self.box else action
                self.refuse_action(
                    seat, named, self.box or list(compress(self.table.values, self._legal[seat]))
                )
            self.illegal[seats[~is_legal]] += 1
        return actions

    def _call(self, seats: Array, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except AGENT_FAULTS as error:
            others = f", and {len(seats) - 1} more" if len(seats) > 1 else ""
            self.blame(error, self.place(seats[0]) + others)

    def close_games(self, slots: Array) -> Mapping[str, Array]:
        try:
            figures = self.agent.finish_games(slots) or {}
            shape = (len(slots), self.size)
            return {
                name: np.broadcast_to(np.asarray(values, float), shape) for name, values in figures.items()
            }
        except AGENT_FAULTS as error:
            self.blame(error, f"team {self.name}, in finish_games")

    def ask(self, seat: int, method: str) -> Any:
        return self._call(np.array([seat]), getattr(self.agent, method), seat)

    def collect(self, method: str) -> Any:
        return self.call(method, getattr(self.agent, method))

    def distribute(self, method: str, collected: Any) -> None:
        self._widen()
        self.call(method, getattr(self.agent, method), collected)
