"""A game's rendered images, as PNG files."""

import math
import struct
import zlib

import numpy as np

from multiagentrl.common.terms import Array

GAME_BYTES = 32 * 2**20
_IMAGE_SIDE = 1000


class GameImages:
    """The images of a whole game. When they outgrow their limit, every second one is dropped."""

    def __init__(self) -> None:
        self.by_step: dict[int, bytes] = {}
        self._stride, self._size = 1, 0

    def add(self, step: int, image: Array, is_last: bool) -> None:
        if step % self._stride and not is_last:
            return
        self.by_step[step] = png(image)
        self._size += len(self.by_step[step])
        if self._size > GAME_BYTES and not is_last:
            self._stride *= 2
            self.by_step = {own: data for own, data in self.by_step.items() if own % self._stride == 0}
            self._size = sum(map(len, self.by_step.values()))

    def picture(self, step: int) -> dict[str, bytes | None]:
        """As a frame holds it. None stands for the image before."""
        return {"png": self.by_step.get(step)}


def is_image(picture: object) -> bool:
    """Grey, RGB or RGBA pixels, from 0 to 255, or as fractions."""
    if not (isinstance(picture, np.ndarray) and picture.size and picture.dtype.kind in "biuf"):
        return False
    return picture.ndim == 2 or (picture.ndim == 3 and picture.shape[2] in (1, 3, 4))


def png(image: Array) -> bytes:
    if not is_image(image):
        raise ValueError(f"an image has rows, columns and 3 colours, not the shape {image.shape}")
    image = np.atleast_3d(image)
    stride = math.ceil(max(image.shape[:2]) / _IMAGE_SIDE)
    image = image[::stride, ::stride]
    if image.dtype != np.uint8:
        scale = 255 if image.dtype.kind in "fb" and image.max() <= 1 else 1
        image = np.nan_to_num(image * float(scale)).clip(0, 255).astype(np.uint8)
    height, width, colors = image.shape
    rows = np.pad(image.reshape(height, -1), ((0, 0), (1, 0)))  # each starts with its filter: none
    header = b"IHDR" + struct.pack(">IIBB3x", width, height, 8, {1: 0, 3: 2, 4: 6}[colors])
    chunks = (header, b"IDAT" + zlib.compress(rows.tobytes(), 1), b"IEND")
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)
