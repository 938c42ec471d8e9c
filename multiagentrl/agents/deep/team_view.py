"""What a team's critic or mixer sees beyond one agent's state. No policy gets any of it."""

from typing import Any

import numpy as np

from multiagentrl.agents.batch import Decisions
from multiagentrl.agents.deep.encoding import StateEncoder
from multiagentrl.agents.deep.state_parts import UNKNOWN
from multiagentrl.agents.deep.tensors import summarise_rows, summary_size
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
        """Format 1 learned without a global state, so a run that goes on from it keeps to that."""
        return {} if self._is_ignored else {"global_state": self._encoder and self._encoder.save()}

    def set_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._is_ignored = "global_state" not in checkpoint
        if saved := checkpoint.get("global_state"):
            self._use(StateEncoder.load(saved))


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
