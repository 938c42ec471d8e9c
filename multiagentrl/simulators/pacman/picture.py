"""A game as an onlooker sees it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from multiagentrl.common.pictures import Grid, Layer
from multiagentrl.simulators.pacman.games import PACMAN, food_places

_DEGREES = (90.0, 270.0, 0.0, 180.0, 0.0)  # by heading
_GHOST_COLORS = ("#ff5252", "#ff9ff3", "#34d6eb", "#ffa640")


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
