"""What the learners for cooperation share: their team's other groups, and its global state."""

from collections.abc import Sequence
from typing import Any, Self, cast

from multiagentrl.agents.batch import Decisions
from multiagentrl.agents.deep.agent import LARGE_TEAM
from multiagentrl.agents.deep.learner import NeuralLearner
from multiagentrl.agents.deep.team_view import GlobalState
from multiagentrl.common.terms import Array


class TeamLearner(NeuralLearner[Any]):
    """A group's size is known at its first state. If that comes late, the critic or mixer starts again."""

    uses_global_state = True
    _global: GlobalState

    def prepare(self) -> None:
        super().prepare()
        is_large = len(self.group_info.team_ids) > LARGE_TEAM
        first = cast(Self, self.team_agents[0])
        self._global = (
            GlobalState(self.slot_count, self.vocabulary, is_large) if first is self else first._global
        )
        self._groups: list[Any] = []  # those that the critic or mixer was made for
        self._global_size = 0

    def _playing_groups(self) -> list[Self]:
        return [mate for mate in cast(Sequence[Self], self.team_agents) if mate._has_policy]

    def _follow_team(self) -> bool:
        """Whether another group or a global state has appeared since the last call."""
        groups, size = self._playing_groups(), self._global.latest.shape[1]
        if (len(groups), size) == (len(self._groups), self._global_size):
            return False
        self._groups, self._global_size, self._is_learning = groups, size, False
        return True

    def start_games(self, slots: Array) -> None:
        super().start_games(slots)
        self._global.clear(slots)

    def perceive(self, decisions: Decisions) -> Array:
        self._global.see(decisions)
        return super().perceive(decisions)

    def get_checkpoint(self) -> dict[str, Any] | None:
        checkpoint = super().get_checkpoint()
        return checkpoint and checkpoint | self._global.get_checkpoint()

    def set_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().set_checkpoint(checkpoint)
        self._global.set_checkpoint(checkpoint)
