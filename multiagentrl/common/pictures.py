"""How a simulator or an agent describes a board, for the terminal and the browser alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from multiagentrl.common.terms import Array

Shape: TypeAlias = Literal[
    "wall", "tile", "disc", "ring", "specks", "diamond", "arrow", "chomper", "ghost", "monster", "glyph"
]


@dataclass(frozen=True)
class Layer:
    """Things of one kind. `cells` holds (x, y) pairs, with (0, 0) at the bottom left."""

    name: str
    cells: ArrayLike
    shape: Shape = "disc"
    color: str = "#4c8dff"
    glyph: str = ""  # the character in a terminal; a layer with none is left out there
    size: float = 1.0  # as a share of a cell
    heading: float = 0.0  # degrees, anticlockwise from east
    strengths: ArrayLike | None = None  # each cell's opacity from 0 to 1, as for a heat map

    def plain(self) -> dict[str, Any]:
        strengths = None if self.strengths is None else np.asarray(self.strengths, np.float16)
        cells = np.asarray(self.cells, np.float32).reshape(-1, 2)
        return vars(self) | {"cells": cells, "strengths": strengths}


@dataclass(frozen=True)
class Grid:
    """A board. Later layers are drawn over earlier ones."""

    width: int
    height: int
    layers: Sequence[Layer]
    caption: str = ""
    numbered: bool = False  # whether the viewer numbers its columns and rows

    def plain(self) -> dict[str, Any]:
        return vars(self) | {"layers": [layer.plain() for layer in self.layers]}


Picture: TypeAlias = Grid | Array | str  # an array is an RGB image, as Gymnasium renders


def as_text(picture: Any) -> str:
    """A picture in its plain form, drawn with glyphs. An image has no text."""
    if not isinstance(picture, dict):
        return picture if isinstance(picture, str) else ""
    width, height = picture["width"], picture["height"]
    cells = [[" "] * width for _ in range(height)]
    for layer in picture["layers"]:
        for x, y in np.floor(layer["cells"] + 0.5).astype(int).tolist() if layer["glyph"] else ():
            if 0 <= x < width and 0 <= y < height:
                cells[y][x] = layer["glyph"]
    edge = "+" + "-" * (2 * width + 1) + "+"
    rows = (f"| {' '.join(row)} |" for row in reversed(cells))
    return "\n".join([edge, *rows, edge, picture["caption"]]).rstrip()
