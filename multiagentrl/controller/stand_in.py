"""In a league, a frozen opponent stands in for some of a group's agents, for one block."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from multiagentrl.common.terms import AgentId, Array
from multiagentrl.controller.plan import TeamPlan
from multiagentrl.controller.transitions import NO_STATE, Finished, TransitionBuilder


@dataclass(frozen=True)
class Lineup:
    opponents: dict[str, TeamPlan] = field(default_factory=dict)  # by the team that each stands in for
    kept: AgentId | None = None  # the agent that stays with its learner, in a team that plays itself

    def replaces(self, agent_id: AgentId, team: str) -> bool:
        return team in self.opponents and agent_id != self.kept


class ReplaceableBuilder(TransitionBuilder):
    """It keeps the accounts of all seats. The opponent's builder follows the games too, and never learns."""

    _opponent: TransitionBuilder | None = None

    def set_opponent(self, opponent: TransitionBuilder | None, lineup: Lineup) -> None:
        replaced = [lineup.replaces(agent_id, self.group.team) for agent_id in self.group.agent_ids]
        self._opponent, self._is_replaced = opponent, np.array(replaced)[self._member_of]

    def start_games(self, slots: Array) -> None:
        super().start_games(slots)
        if self._opponent:
            self._opponent.start_games(slots)

    def join(self, seats: Array) -> None:
        super().join(seats)
        if self._opponent:
            self._opponent.join(seats)

    def give_birth(self, slot: int, agent_id: AgentId, member: int | None) -> None:
        if self._opponent:
            self._opponent.begin_life(slot, agent_id, member)
        super().give_birth(slot, agent_id, member)

    def report(
        self, seats: Any, rewards: Any, states: Any = NO_STATE, legal: Any = None, is_due: bool = False
    ) -> None:
        super().report(seats, rewards, states, legal, is_due)
        if self._opponent and is_due:
            self._opponent.report(seats, None, states, legal, is_due)

    def decide(self, seats: Any, explore: bool) -> Any:
        if not self._opponent:
            return super().decide(seats, explore)
        rows = np.atleast_1d(seats)
        is_replaced = self._is_replaced[rows]
        if not (count := int(np.count_nonzero(is_replaced))):
            return super().decide(seats, explore)
        theirs = seats if count == len(rows) else rows[is_replaced]
        replies = self._opponent.decide(theirs, explore)
        self.accounts.steps[theirs] += 1
        self.steps_taken += count
        if count == len(rows):
            return replies
        both = [*super().decide(rows[~is_replaced], explore), *replies]
        merged = [both[place] for place in np.argsort(np.argsort(is_replaced, kind="stable")).tolist()]
        return merged if self.group.state_dtype is None else np.array(merged)

    def leave(self, seats: Array, truncated: Array, outcomes: Array) -> None:
        super().leave(seats, truncated, outcomes)
        if self._opponent:
            self._opponent.leave(seats, truncated, outcomes)

    def finish_games(self, slots: Array, truncated: Array, outcomes: Array) -> Finished:
        finished = super().finish_games(slots, truncated, outcomes)
        if self._opponent:
            self._opponent.finish_games(slots, truncated, outcomes)
        return finished
