"""A vacuum that maps the grid, and so can prove that its job is done."""

import math
from collections import deque
from collections.abc import Mapping
from typing import Any

from multiagentrl.agents.vacuum.cleaner import Cleaner
from multiagentrl.simulators.vacuum import Cell, beside

# Ties go to the earlier move. That heads for one corner and sweeps away from it, leaving few gaps.
PREFERENCE = ("MoveLeft", "MoveDown", "MoveRight", "MoveUp")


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
