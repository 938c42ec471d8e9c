"""The baseline vacuum."""

from collections.abc import Mapping
from typing import Any

from multiagentrl.agents.vacuum.cleaner import Cleaner
from multiagentrl.simulators.vacuum import MOVES


class RandomVacuum(Cleaner):
    """Sucks on dirt, and otherwise moves at random."""

    def move_on(self, state: Mapping[str, Any]) -> str:
        return list(MOVES)[self.rng.integers(len(MOVES))]

    def why_move_on(self) -> str:
        return "This cell is clean, so I move at random."
