"""What the vacuum agents share: they suck up dirt wherever they find it."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

from multiagentrl.agents.base import BaseControllerAgent


class Cleaner(BaseControllerAgent):
    """A subclass writes `move_on`. The counts are for the report, and no decision reads them."""

    learns = False

    def start_game(self) -> None:
        self.cleaned = self.moves = 0
        self.last_action = ""

    def act(self, state: Mapping[str, Any], legal_actions: Any, explore: bool) -> str:
        self.last_action = "Suck" if state["dirty"] else self.move_on(state)
        self.cleaned += self.last_action == "Suck"
        self.moves += self.last_action.startswith("Move")
        return self.last_action

    @abstractmethod
    def move_on(self, state: Mapping[str, Any]) -> str:
        """The action to take on a clean cell."""

    @abstractmethod
    def why_move_on(self) -> str:
        """The reason for the last answer of `move_on`."""

    def thought(self) -> str:
        return "This cell is dirty, so I clean it." if self.last_action == "Suck" else self.why_move_on()

    def closing_thought(self) -> str:
        return "Time is up, and I cannot tell whether everything is clean."

    def final_report(self) -> str:
        return f"Cells cleaned: {self.cleaned}. Moves: {self.moves}."

    def figures(self) -> Mapping[str, float]:
        return {"cleaned": self.cleaned, "moves": self.moves}
