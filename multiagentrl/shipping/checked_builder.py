"""Test games end at a bad state. A shipped policy refuses it, and must then go on as before."""

from typing import Any

import numpy as np

from multiagentrl.agents.batch import BatchAgent
from multiagentrl.controller.action_codecs import ActionTable
from multiagentrl.controller.hosted_agent import HostedAgent
from multiagentrl.controller.slots import Slots
from multiagentrl.controller.transitions import NO_STATE, TransitionBuilder


def checked_builder(hosted: HostedAgent, slots: Slots) -> TransitionBuilder:
    """Most agents refuse a bad state by themselves, with no trace of it, and pay for nothing more."""
    checks_states = type(hosted.agent).check_states is not BatchAgent.check_states
    is_needed = checks_states or hosted.group.actions is None
    return (_CheckedBuilder if is_needed else TransitionBuilder)(hosted, slots)


class _CheckedBuilder(TransitionBuilder):
    _known_actions: int | None = None  # how many there were, before the states that await a decision

    def report(
        self, seats: Any, rewards: Any, states: Any = NO_STATE, legal: Any = None, is_due: bool = False
    ) -> None:
        if is_due:
            rows = np.fromiter([states], object, 1) if type(seats) is int else states
            self.hosted.call("check_states", self._agent.check_states, rows)
        if self._known_actions is None:
            self._known_actions = self._actions.codec.width
        try:
            super().report(seats, rewards, states, legal, is_due)
        except Exception:
            self._forget_new_actions()
            raise

    def decide(self, seats: Any, explore: bool) -> Any:
        try:
            replies = super().decide(seats, explore)
        except Exception:
            self._forget_new_actions()
            raise
        self._known_actions = None
        return replies

    def _forget_new_actions(self) -> None:
        """Undeclared actions are numbered as they are met, and a network has room for only so many."""
        if isinstance(table := self._actions.codec, ActionTable) and self._known_actions is not None:
            table.truncate(self._known_actions)
            self._actions.fit_width()
