"""A team's discrete actions, each with its place."""

import reprlib
from collections.abc import Hashable
from typing import Any

from multiagentrl.common import limits
from multiagentrl.common.errors import ProtocolError
from multiagentrl.common.hashing import hashable


class ActionTable:
    """Holds the declared actions or, if there are none, each legal action in the order first seen."""

    def __init__(self, declared: list[Any] | None) -> None:
        self.values: list[Any] = []
        self._places: dict[Hashable, int] = {}
        self.is_declared = False
        if declared is not None:
            if not declared or len(set(self.places(declared))) < len(declared):
                raise ProtocolError(
                    f"a team's actions must be one or more, all different: {reprlib.repr(declared)}"
                )
            self.is_declared = True

    def find(self, action: Any) -> int | None:
        try:
            return self._places.get(hashable(action))
        except TypeError:  # an object that could never have been sent
            return None

    def places(self, actions: list[Any]) -> list[int]:
        try:
            return [self._places[action] for action in actions]
        except (KeyError, TypeError):
            return [self._place(action) for action in actions]

    def _place(self, action: Any) -> int:
        place = self.find(action)
        if place is None:
            if self.is_declared:
                raise ProtocolError(
                    f"{reprlib.repr(action)} is not among the declared actions {reprlib.repr(self.values)}"
                )
            if len(self.values) == limits.ACTIONS:
                raise ProtocolError(f"a team has more than the limit of {limits.ACTIONS:,} different actions")
            place = self._places[hashable(action)] = len(self.values)
            self.values.append(action)
        return place
