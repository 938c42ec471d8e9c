"""Vacuum World: clean a grid of unknown size, and say when the job is done."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from multiagentrl.common.errors import require
from multiagentrl.common.pictures import Grid, Layer
from multiagentrl.common.terms import AgentId, Outcome
from multiagentrl.simulators.base import Game, Simulator, Step

Cell: TypeAlias = tuple[int, int]  # column and row, from the bottom left

VACUUM: AgentId = 0
MOVES = {"MoveUp": (0, 1), "MoveDown": (0, -1), "MoveLeft": (-1, 0), "MoveRight": (1, 0)}
CLEANING_REWARD = 10
MOVE_COST = 1
UNKNOWN_ACTION_COST = 1
MAX_SIDE = 1000
CELLS_IN_FLIGHT = 640_000  # agents keep maps, so fewer games of a huge grid are played at once


def beside(cell: Cell, move: str) -> Cell:
    """Where a move leads if no wall is in the way."""
    dx, dy = MOVES[move]
    return cell[0] + dx, cell[1] + dy


class VacuumWorld(Simulator):
    """Clean a grid of unknown size, and say when the job is done."""

    game = "vacuum"
    teams = {VACUUM: "vacuum"}
    actions = ("Suck", *MOVES, "NoOp")
    allow_illegal = True
    default_agents = {"vacuum": "model-based"}

    def __init__(self, width: int = 5, height: int = 5, dirt: float = 0.5, max_steps: int | None = None):
        for name, side in (("width", width), ("height", height)):
            require(1 <= side <= MAX_SIDE, f"{name} must be from 1 to {MAX_SIDE}, not {side}")
        require(0 <= dirt <= 1, f"dirt is each cell's chance, from 0 to 1, not {dirt}")
        require(max_steps is None or max_steps >= 1, f"max_steps must be at least 1, not {max_steps}")
        self.width, self.height, self.dirt_chance = width, height, dirt
        self.max_steps = self.max_game_steps = max_steps or 4 * width * height + 10
        self.parallel = max(1, min(self.parallel, CELLS_IN_FLIGHT // (width * height)))

    def reset(self, game: Game) -> Step:
        self.dirt = game.rng.random((self.width, self.height)) < self.dirt_chance
        self.position = int(game.rng.integers(self.width)), int(game.rng.integers(self.height))
        self.visited = np.zeros_like(self.dirt)
        self.visited[self.position] = True
        self.bumped = False
        self.steps = 0
        return Step({VACUUM: self.state()})

    def step(self, actions: Mapping[AgentId, Any]) -> Step:
        self.steps += 1
        self.bumped = done = False
        match actions[VACUUM]:  # any value at all, so its type is checked first
            case str("Suck"):
                reward = CLEANING_REWARD if self.dirt[self.position] else 0
                self.dirt[self.position] = False
            case str(move) if move in MOVES:
                reward = -MOVE_COST
                self._move(move)
            case str("NoOp"):
                reward, done = 0, True
            case _:
                reward = -UNKNOWN_ACTION_COST

        states, rewards = {VACUUM: self.state()}, {VACUUM: reward}
        if not done and self.steps < self.max_steps:
            return Step(states, rewards)
        failure = Outcome.LOST if done else Outcome.TIMEOUT
        outcome = failure if self.dirt.any() else Outcome.WON
        return Step(states, rewards, terminated=done, truncated=not done, outcomes={VACUUM: outcome})

    def _move(self, move: str) -> None:
        x, y = beside(self.position, move)
        self.bumped = not (0 <= x < self.width and 0 <= y < self.height)
        if not self.bumped:
            self.position = x, y
            self.visited[x, y] = True

    def state(self) -> dict[str, Any]:
        x, y = self.position
        return {
            "position": self.position,
            "dirty": bool(self.dirt[x, y]),
            "walls": {
                "up": y == self.height - 1,
                "right": x == self.width - 1,
                "down": y == 0,
                "left": x == 0,
            },
            "bumped": self.bumped,
        }

    def picture(self) -> Grid:
        dirt, visited = np.argwhere(self.dirt), np.argwhere(self.visited)
        layers = [
            Layer("visited", visited, "tile", "#5b6478", "."),
            Layer("dirt", dirt, "specks", "#c9954c", "*", size=0.8),
            Layer("vacuum", [self.position], "ring", "#4c8dff", "V", size=0.8),
        ]
        caption = f"Dirty cells: {len(dirt)}. Visited: {len(visited)} of {self.dirt.size}."
        return Grid(self.width, self.height, layers, caption + " Bumped a wall." * self.bumped, numbered=True)
