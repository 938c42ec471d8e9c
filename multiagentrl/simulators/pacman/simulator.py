"""Pac-Man as a batch simulator: its options, and what each team and an onlooker are shown."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from multiagentrl.common import seeds
from multiagentrl.common.errors import require
from multiagentrl.common.pictures import Grid, Layer
from multiagentrl.common.terms import Array, Outcome
from multiagentrl.simulators.batch import BatchSimulator, BatchStep
from multiagentrl.simulators.pacman.games import PACMAN, allocate_games, food_places, opening
from multiagentrl.simulators.pacman.layout import MAX_SIDE, load_layout
from multiagentrl.simulators.pacman.maze import ACTIONS, STOP, build_maze
from multiagentrl.simulators.pacman.rules import CAUGHT, CLEARED, PLAYING, WAITING, list_moves, play_ticks

MAX_GHOSTS = 16
MAX_MOVES = 1_000_000
_DEGREES = (90.0, 270.0, 0.0, 180.0, 0.0)  # by heading
_GHOST_COLORS = ("#ff5252", "#ff9ff3", "#34d6eb", "#ffa640")


class PacMan(BatchSimulator):
    """Pac-Man clears a maze of dots while ghosts hunt him.

    layout: small, medium, large, or a .lay file.
    ghosts: how many of the maze's ghosts play; all by default.
    max_moves: Pac-Man's moves before a timeout.
    noise: the ghosts see Pac-Man up to this many cells off on each axis.
    pacman_noise: the same for his view of them.
    """

    game = "pacman"
    actions = ACTIONS
    allow_illegal = True
    learn_games = 10_000
    test_games = 500
    parallel = 4096

    def __init__(
        self,
        layout: str | Path = "medium",
        ghosts: int | None = None,
        max_moves: int = 1000,
        noise: int = 0,
        pacman_noise: int = 0,
    ) -> None:
        plan = load_layout(layout)
        in_maze = len(plan.starts) - 1
        ghosts = in_maze if ghosts is None else ghosts
        require(0 <= ghosts <= in_maze, f"ghosts must be from 0 to the {in_maze} in {layout}, not {ghosts}")
        require(ghosts <= MAX_GHOSTS, f"{ghosts} ghosts are too many; set ghosts to {MAX_GHOSTS} or fewer")
        require(1 <= max_moves <= MAX_MOVES, f"max_moves must be from 1 to {MAX_MOVES:,}, not {max_moves}")
        noises = {"noise": noise, "pacman_noise": pacman_noise}
        for name, level in noises.items():
            require(0 <= level <= MAX_SIDE, f"{name} must be from 0 to {MAX_SIDE}, not {level}")

        self.constants = plan._replace(starts=plan.starts[: ghosts + 1])._asdict() | noises
        self.teams = {PACMAN: "pacman", **dict.fromkeys(range(1, ghosts + 1), "ghost")}
        self.default_agents = {"pacman": "cautious"} | ({"ghost": "learner"} if ghosts else {})
        self.map_width, self.map_height = plan.walls.shape
        self.max_moves, self.max_game_steps = max_moves, 2 * max_moves + 2
        self._maze = build_maze(self.constants)
        self._opening = opening(self.constants)
        for x, y in self._maze.starts[1:]:
            can_move = self._maze.exits[self._maze.cells[x, y]]
            require(can_move, f"{layout}: the ghost at ({x}, {y}) is walled in, and a ghost cannot stop")

        is_pacman = np.arange(ghosts + 1) == PACMAN
        self._movers = np.array([is_pacman, ~is_pacman, np.zeros_like(is_pacman)])  # him, them, nobody
        self._signs = np.where(is_pacman, 1.0, -1.0)
        self._outcomes = np.full((3, ghosts + 1), Outcome.TIMEOUT.code, np.int8)  # by ending
        self._outcomes[CLEARED] = np.where(is_pacman, Outcome.WON.code, Outcome.LOST.code)
        self._outcomes[CAUGHT] = np.where(is_pacman, Outcome.LOST.code, Outcome.WON.code)

    def state_dtype(self, team: str) -> np.dtype[Any]:
        return self._opening.dtype

    def allocate(self, slots: int) -> None:
        self._records, self._games = allocate_games(self._opening.dtype, slots)
        self._ticks = np.zeros(slots, np.int64)
        self._keys = np.zeros(slots, np.uint64)
        self._is_playing = np.zeros(slots, bool)

    def reset(self, slots: Array, seeds: Array) -> None:
        self._games.words[slots] = self._opening.view(np.uint32)
        # Games keep in step with each other, so that each tick asks one team, for twice the rows.
        self._is_playing[slots] = False
        other = self._is_playing.argmax()
        self._ticks[slots] = WAITING if self._is_playing[other] and self._ticks[other] % 2 else 0
        self._is_playing[slots] = True
        self._keys[slots] = seeds

    def due(self, slots: Array) -> Array:
        ticks = self._ticks[slots]
        return np.asarray(self._movers.take((ticks & 1) + (ticks == WAITING), axis=0))

    def observe(self, team: str, slots: Array, agents: Array) -> tuple[Array, Array]:
        slots, agents = np.array(slots, np.int64), np.array(agents, np.int64)
        legal = np.empty((len(slots), len(ACTIONS)), bool)
        list_moves(self._maze, self._games, slots, agents, legal)
        states = self._records.take(slots)
        if team == "pacman" and self.constants["pacman_noise"]:
            self._blur(states, slots, agents, np.arange(1, len(self.teams)), self.constants["pacman_noise"])
        elif team == "ghost" and self.constants["noise"]:
            self._blur(states, slots, agents, np.array([PACMAN]), self.constants["noise"])
            # A dot that vanishes would show just where he is.
            for trail in ("food", "dots_left", "score"):
                states[trail] = self._opening[trail]
        return states, legal

    def step(self, slots: Array, actions: Array) -> BatchStep:
        slots, executed = np.array(slots, np.int64), np.array(actions, np.int64, order="C")
        before = self._games.score[slots]
        endings = np.full(len(slots), PLAYING, np.int64)
        luck = (seeds.scramble(self._keys[slots], self._ticks[slots]) >> 1).astype(np.int64)
        play_ticks(self._maze, self._games, slots, self._ticks, luck, executed, endings)
        terminated = endings != PLAYING
        truncated = ~terminated & (self._ticks[slots] >= 2 * self.max_moves)
        self._is_playing[slots[terminated | truncated]] = False
        return BatchStep(
            rewards=np.outer(self._signs, self._games.score[slots] - before).T,
            terminated=terminated,
            truncated=truncated,
            outcomes=self._outcomes.take(endings, axis=0),
            executed=executed,
        )

    def picture(self, slot: int) -> Grid:
        return draw_game(self.constants, self._records[slot])

    def _blur(self, states: Array, slots: Array, viewers: Array, opponents: Array, noise: int) -> None:
        """Each look has its own errors, which depend only on the game's seed, the tick and who looks."""
        looks = seeds.scramble(seeds.scramble(self._keys[slots], self._ticks[slots]), viewers + 1)
        bits = seeds.scramble(looks[:, None], np.arange(1, 2 * len(opponents) + 1))
        errors = (bits % (2 * noise + 1)).astype(np.int64) - noise
        states["positions"][:, opponents] += errors.reshape(len(slots), len(opponents), 2)
        states["headings"][:, opponents] = STOP


def draw_game(constants: Mapping[str, Any], game: Any) -> Grid:
    dots, capsules = food_places(constants, game["food"])
    positions, headings = game["positions"].copy(), game["headings"]
    layers = [
        Layer("walls", np.argwhere(constants["walls"]), "wall", "#3b5bdb", "#"),
        Layer("dots", dots, "disc", "#f0c9a0", ".", size=0.2),
        Layer("capsules", capsules, "disc", "#f0c9a0", "o", size=0.55),
        Layer("Pac-Man", positions[:1], "chomper", "#ffd43b", "P", 0.9, _DEGREES[headings[PACMAN]]),
    ]
    for ghost in range(1, len(positions)):
        own_color = _GHOST_COLORS[(ghost - 1) % len(_GHOST_COLORS)]
        color, glyph = ("#91a7ff", "g") if game["scared"][ghost] else (own_color, "G")
        degrees = _DEGREES[headings[ghost]]
        layers.append(Layer(f"ghost {ghost}", positions[[ghost]], "ghost", color, glyph, 0.9, degrees))
    width, height = constants["walls"].shape
    return Grid(width, height, layers, f"score {game['score']}, {game['dots_left']} dots left")
