"""The agents of Vacuum World."""

import math
from abc import abstractmethod
from collections import deque
from collections.abc import Mapping
from typing import Any

from multiagentrl.agents.base import BaseControllerAgent
from multiagentrl.simulators.vacuum import MOVES, Cell, beside

# Ties go to the earlier move. That heads for one corner and sweeps away from it, leaving few gaps.
PREFERENCE = ("MoveLeft", "MoveDown", "MoveRight", "MoveUp")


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


class RandomVacuum(Cleaner):
    """Sucks on dirt, and otherwise moves at random."""

    def move_on(self, state: Mapping[str, Any]) -> str:
        return list(MOVES)[self.rng.integers(len(MOVES))]

    def why_move_on(self) -> str:
        return "This cell is clean, so I move at random."


class ReflexVacuum(Cleaner):
    """Sucks on dirt, and otherwise goes up, right, down and left along the walls. It has no memory."""

    def move_on(self, state: Mapping[str, Any]) -> str:
        walls = state["walls"]
        if walls["up"] and not walls["right"]:
            return "MoveRight"
        if walls["right"] and not walls["down"]:
            return "MoveDown"
        if walls["down"] and not walls["left"]:
            return "MoveLeft"
        return "MoveUp"

    def why_move_on(self) -> str:
        return {
            "MoveUp": "No wall turns me aside, so I go up.",
            "MoveRight": "The top wall is here, so I follow it to the right.",
            "MoveDown": "The right wall is here, so I follow it down.",
            "MoveLeft": "The bottom wall is here, so I follow it to the left.",
        }[self.last_action]


class ModelBasedVacuum(Cleaner):
    """Walks to the nearest unexplored cell, finds the walls by bumping, and stops when none is left."""

    def start_game(self) -> None:
        super().start_game()
        self.clean: set[Cell] = set()  # every cell that it has explored
        self.left = self.bottom = -math.inf  # the outermost columns and rows, once a bump has shown them
        self.right = self.top = math.inf
        self.target: Cell | None = None
        self.path: list[str] = []  # the moves to the target, last first

    def move_on(self, state: Mapping[str, Any]) -> str:
        position = state["position"]
        self.clean.add(position)
        if state["bumped"]:
            self._note_wall(position)
        if not self.path:
            self.target, self.path = self._nearest_unexplored(position)
        return self.path.pop() if self.path else "NoOp"

    def _note_wall(self, position: Cell) -> None:
        match self.last_action:
            case "MoveLeft":
                self.left = position[0]
            case "MoveRight":
                self.right = position[0]
            case "MoveDown":
                self.bottom = position[1]
            case "MoveUp":
                self.top = position[1]

    def _may_exist(self, cell: Cell) -> bool:
        return self.left <= cell[0] <= self.right and self.bottom <= cell[1] <= self.top

    def _nearest_unexplored(self, start: Cell) -> tuple[Cell | None, list[str]]:
        """Breadth-first search. It stops at the first find, which is nearly always one move away."""
        came_from: dict[Cell, tuple[Cell, str] | None] = {start: None}
        queue = deque([start])
        while queue:
            cell = queue.popleft()
            for move in PREFERENCE:
                neighbour = beside(cell, move)
                if neighbour in came_from or not self._may_exist(neighbour):
                    continue
                came_from[neighbour] = cell, move
                if neighbour not in self.clean:
                    return neighbour, _moves_back_from(neighbour, came_from)
                queue.append(neighbour)
        return None, []

    def why_move_on(self) -> str:
        if self.target is None:
            return "I have met all four walls and every cell between them is clean, so I stop."
        return f"I head for {self.target}, the nearest unexplored cell, unless a wall is in the way."

    def closing_thought(self) -> str:
        if self.last_action != "NoOp":
            return super().closing_thought()
        width, height = self.right - self.left + 1, self.top - self.bottom + 1
        return f"The grid is {width}x{height}, and I have seen all of it clean."

    def final_report(self) -> str:
        walls = sum(map(math.isfinite, (self.left, self.right, self.bottom, self.top)))
        return f"{super().final_report()} Cells mapped: {len(self.clean)}. Walls found: {walls} of 4."


def _moves_back_from(cell: Cell, came_from: Mapping[Cell, tuple[Cell, str] | None]) -> list[str]:
    moves = []
    while step := came_from[cell]:
        cell, move = step
        moves.append(move)
    return moves


AGENTS = {
    "vacuum": {
        "model-based": "multiagentrl.agents.vacuum:ModelBasedVacuum",
        "reflex": "multiagentrl.agents.vacuum:ReflexVacuum",
        "random": "multiagentrl.agents.vacuum:RandomVacuum",
    }
}
