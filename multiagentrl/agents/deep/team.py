"""What the learners for cooperation share: their team's other groups, and its global state."""

from collections.abc import Sequence
from typing import Any, Self, cast

import numpy as np

from multiagentrl.agents.batch import Decisions
from multiagentrl.agents.deep.agent import LARGE_TEAM
from multiagentrl.agents.deep.learner import NeuralLearner
from multiagentrl.agents.deep.scaling import summarise_rows, summary_size
from multiagentrl.agents.deep.states import UNKNOWN, StateEncoder
from multiagentrl.common.errors import UsageError
from multiagentrl.common.terms import Array

_MOST_FOR_LARGE_TEAMS = 512  # numbers of global state, which is copied for each agent and grows with the team


class GlobalState:
    """Each game's latest global state, as a row. The rows are empty until a simulator sends one."""

    def __init__(self, slot_count: int, vocabulary: int, is_team_large: bool) -> None:
        self._vocabulary, self._is_team_large = vocabulary, is_team_large
        self._encoder: StateEncoder | None = None
        self._is_ignored = False
        self._encoded: list[Any] = [None] * slot_count
        self.latest = self._at_start = np.zeros((slot_count, 0), np.float32)
        self._has_acted = np.zeros(slot_count, bool)

    def _use(self, encoder: StateEncoder) -> None:
        self._encoder, encoder.takes_new_words = encoder, True
        self._full_size = size = summary_size(encoder.size, encoder.whole_parts)
        size = min(size, _MOST_FOR_LARGE_TEAMS) if self._is_team_large else size
        self.latest, self._at_start = np.zeros((2, len(self.latest), size), np.float32)

    def clear(self, slots: Array) -> None:
        self.latest[slots], self._has_acted[slots] = 0, False
        for slot in slots.tolist():
            self._encoded[slot] = None

    def see(self, decisions: Decisions) -> None:
        if decisions.global_states is None or self._is_ignored:
            return
        by_slot = dict(zip(decisions.slots.tolist(), decisions.global_states.tolist(), strict=True))
        new = {
            slot: own for slot, own in by_slot.items() if own is not None and own is not self._encoded[slot]
        }
        if new:
            try:
                rows = self._encode(np.fromiter(new.values(), object, len(new)))
            except UsageError as error:
                raise UsageError(f"in the global state: {error}") from None
            self.latest[list(new)] = rows
            for slot, own in new.items():
                self._encoded[slot] = own

    def note_actions(self, slots: Array) -> None:
        """A game's first step starts at its first action."""
        if self.latest.size:
            first = slots[~self._has_acted[slots]]
            self._at_start[first], self._has_acted[first] = self.latest[first], True

    def end_steps(self, slots: Array) -> tuple[Array, Array]:
        """The rows from the start and from the end of these games' steps. Their next steps start here."""
        start, end = self._at_start[slots], self.latest[slots]
        self._at_start[slots] = end
        return start, end

    def _encode(self, states: Array) -> Array:
        if (encoder := self._encoder) is None:
            encoder = StateEncoder(UNKNOWN, self._vocabulary)
            encoder.fit(states)
            self._use(encoder)
        rows, size = summarise_rows(encoder(states), encoder.whole_parts), self.latest.shape[1]
        if size == self._full_size:
            return rows
        return np.asarray(np.add.reduceat(rows, np.arange(size) * self._full_size // size, axis=1))

    def get_checkpoint(self) -> dict[str, Any]:
        return {
            "global_state": self._encoder and self._encoder.save(),
            "ignores_global_state": self._is_ignored,
        }

    def set_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._is_ignored = checkpoint["ignores_global_state"]
        if saved := checkpoint["global_state"]:
            self._use(StateEncoder.load(saved))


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

    def _follow_team(self) -> bool:
        """Whether another group or a global state has appeared since the last call."""
        groups = [mate for mate in cast(Sequence[Self], self.team_agents) if mate._has_policy]
        size = self._global.latest.shape[1]
        if (len(groups), size) == (len(self._groups), self._global_size):
            return False
        self._groups, self._global_size = groups, size
        self._is_learning, self._has_news, self._updating = False, False, None
        return True

    def start_games(self, slots: Array) -> None:
        super().start_games(slots)
        self._global.clear(slots)

    def perceive(self, decisions: Decisions) -> Array:
        self.catch_up()
        self._global.see(decisions)
        return super().perceive(decisions)

    def get_checkpoint(self) -> dict[str, Any] | None:
        checkpoint = super().get_checkpoint()
        return checkpoint and checkpoint | self._global.get_checkpoint()

    def set_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().set_checkpoint(checkpoint)
        self._global.set_checkpoint(checkpoint)
