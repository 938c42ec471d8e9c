"""PPO with a critic that sees the whole team (Yu et al. 2022)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from torch import nn

from multiagentrl.agents.batch import Decisions
from multiagentrl.agents.deep.agent import LARGE_TEAM, NeuralAgent
from multiagentrl.agents.deep.ppo import PPO
from multiagentrl.agents.deep.rollout import Rollout
from multiagentrl.agents.deep.scaling import summarise_rows, summary_size
from multiagentrl.agents.deep.states import StateEncoder
from multiagentrl.agents.deep.team import TeamLearner
from multiagentrl.common.terms import AgentId, Array, Phase


@dataclass
class MAPPO(PPO, TeamLearner):
    """PPO for cooperation: each agent acts on its own state, and the critic sees the whole team.

    The critic sees each ally's latest state from before the game's next action. A later one could
    reveal that action, and a baseline that knows the action leaves it no advantage to learn from.
    """

    # A critic that sees the team can be trusted sooner, which leaves out the noise of allies' later moves.
    discount: float = 0.99
    trace: float = 0.7

    def make_critic(self, inputs: int) -> nn.Module:
        """The built-in network, since a module written for one state would not fit a team's."""
        return NeuralAgent.make_network(self, inputs, 1)

    def prepare(self) -> None:
        super().prepare()
        self._truncated: list[Rollout] = []  # last steps, whose allies' final states may be yet to come

    def _build_policy(self, states: StateEncoder, learned_for: Sequence[AgentId], has_flags: bool) -> None:
        super()._build_policy(states, learned_for, has_flags)
        size, is_pooled = summary_size(states.size, states.whole_parts), self._team_size > LARGE_TEAM
        self._latest = GroupStates(self.slot_count, self._team_size, size, is_pooled and not has_flags)

    def start_games(self, slots: Array) -> None:
        self.catch_up()
        self._release_truncated(slots)
        super().start_games(slots)
        if self._has_policy:
            self._latest.clear(slots)

    def perceive(self, decisions: Decisions) -> Array:
        self.catch_up()
        rows = self._see(decisions)
        self._learner()
        return self._encoder.complete(rows, decisions.seats, self._members[decisions.members])

    def _learner(self) -> Self:
        if self._follow_team():
            size = self._context(self._seats[0, :1]).shape[1]
            self._last_context, self._truncated = np.zeros((self.seat_count, size), np.float32), []
        return self

    def perceive_waiting(self, waiting: Decisions) -> None:
        """Teammates' states that have come, but whose agents will be asked in a later call."""
        self._see(waiting)

    def _see(self, decisions: Decisions) -> Array:
        rows = self._encode(decisions.states)
        if self.phase is Phase.LEARN:
            self._global.see(decisions)
            self._latest.set(
                *self._places(decisions.seats), summarise_rows(rows, self._encoder.states.whole_parts)
            )
        return rows

    def _places(self, seats: Array) -> tuple[Array, Array]:
        slots, members = np.divmod(seats, len(self.agent_ids))
        return slots, self._team_index[members]

    def _context(self, seats: Array) -> Array:
        """The global state, and the latest states of each group."""
        slots, places = self._places(seats)
        groups = (mate._latest.seen_from(slots, places if mate is self else None) for mate in self._groups)
        return np.hstack([self._global.latest[slots, : self._global_size], *groups])

    def act(self, decisions: Decisions, explore: bool) -> Array:
        if self.phase is Phase.LEARN:
            for mate, seats in [(mate, mate._release_truncated(decisions.slots)) for mate in self._groups]:
                if len(seats):
                    mate._latest.set(*mate._places(seats), None)
            self._last_context[decisions.seats] = self._context(decisions.seats)
        return super().act(decisions, explore)

    def finish_games(self, slots: Array) -> Mapping[str, Any] | None:
        self.catch_up()
        self._release_truncated(slots)
        return super().finish_games(slots)

    def _gather(self, piece: Rollout) -> None:
        """A truncated step waits for its allies' final states, since agents may finish one at a time."""
        if piece.terminated.any():
            self._latest.set(*self._places(piece.seats[piece.terminated]), None)
        if piece.truncated.any():
            self._truncated.append(piece.select(piece.truncated))
            piece = piece.select(~piece.truncated)
        super()._gather(piece)

    def _release_truncated(self, slots: Array) -> Array:
        """These games act again or are over, so all the states of their last step have come."""
        if not self._truncated:
            return slots[:0]
        waiting = Rollout.join(self._truncated)
        is_ready = np.isin(waiting.seats // len(self.agent_ids), slots)
        ready = waiting.select(is_ready)
        self._truncated = [] if is_ready.all() else [waiting.select(~is_ready)]
        super()._gather(ready._replace(next_context=self._context(ready.seats)))
        return ready.seats


class GroupStates:
    """The latest state of each agent of one group in each game, and zeros for the absent."""

    def __init__(self, slot_count: int, agent_count: int, size: int, is_pooled: bool) -> None:
        """A pooled group shows only its agents' mean state, and the share of them that is present."""
        self._latest = np.zeros((slot_count, agent_count, size + is_pooled), np.float32)
        self._sums = np.zeros((slot_count, size + 1)) if is_pooled else None

    def clear(self, slots: Array) -> None:
        self._latest[slots] = 0
        if self._sums is not None:
            self._sums[slots] = 0

    def set(self, slots: Array, places: Array, rows: Array | None) -> None:
        """None stands for agents that have left."""
        if self._sums is not None:
            before = self._latest[slots, places]
            rows = np.zeros_like(before) if rows is None else np.column_stack([rows, np.ones(len(rows), "f")])
            np.add.at(self._sums, slots, rows.astype(float) - before)
        self._latest[slots, places] = 0 if rows is None else rows

    def seen_from(self, slots: Array, places: Array | None) -> Array:
        """By the group's own agents in `places`, each of which sees the others in turn, or by outsiders."""
        _, count, size = self._latest.shape
        if self._sums is not None:
            sums = self._sums[slots]
            return np.hstack([sums[:, :-1] / sums[:, -1:].clip(min=1), sums[:, -1:] / count], dtype="f")
        if places is None:
            return np.asarray(self._latest[slots].reshape(len(slots), count * size))
        others = (places[:, None] + np.arange(1, count)) % count
        return np.asarray(self._latest[slots[:, None], others].reshape(len(slots), (count - 1) * size))
