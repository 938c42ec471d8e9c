"""Turns a game's frames into JSON for the page, where most frames hold only what has changed."""

import base64
import math
import re
from typing import Any

import numpy as np

from multiagentrl.common.images import png
from multiagentrl.common.terms import Array

KEYFRAME_INTERVAL = 200  # frames; the page rebuilds any frame from the whole one before it
_TEXT_LENGTH = 50_000
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class FrameEncoder:
    """Encodes one game's frames in order.

    It replaces its state rather than changing it in place, so a shallow copy can encode a frame without
    affecting the original.
    """

    def __init__(self) -> None:
        self._count = 0
        self._cells: list[Array] = []  # of each layer in the last frame
        self._beliefs: dict[str, list[dict[str, Any]]] = {}  # each agent's overlay, kept until it next moves

    def encode(self, frame: dict[str, Any]) -> dict[str, Any]:
        is_keyframe, self._count = self._count % KEYFRAME_INTERVAL == 0, self._count + 1
        earlier, self._cells = [] if is_keyframe else self._cells, []
        latest = {move["agent"]: move["overlay"] for move in frame["moves"]}
        self._beliefs = {} if frame["endings"] else self._beliefs | latest
        try:
            picture = self._picture(frame["picture"], earlier)
        except (LookupError, TypeError, ValueError) as error:  # an adapter may send anything
            self._cells, picture = [], {"text": f"This picture cannot be drawn: {error!r:.200}"}
        kept: dict[str, Any] = {
            key: frame[key] for key in ("scores", "endings", "time", "figures", "world") if key in frame
        }
        return {
            **picture,
            **kept,
            "whole": is_keyframe,
            "moves": [
                {key: move[key] for key in move if key not in ("overlay", "value")} for move in frame["moves"]
            ],
        }

    def _picture(self, picture: Any, earlier: list[Array]) -> dict[str, Any]:
        if picture is None:
            return {}
        if isinstance(picture, str):
            return {"text": _TERMINAL_CODE.sub("", picture[:_TEXT_LENGTH])}
        if is_png(picture) or not isinstance(picture, dict):
            data = picture["png"] if is_png(picture) else png(np.asarray(picture))
            return {"image": data and "data:image/png;base64," + base64.b64encode(data).decode()}
        beliefs = [layer | {"belief": True} for layers in self._beliefs.values() for layer in layers]
        layers, cells = [], []
        for place, layer in enumerate([*picture["layers"], *beliefs]):
            cells.append(np.asarray(layer["cells"], np.float32).reshape(-1, 2))
            layers.append(_style(layer) | _delta(earlier[place] if place < len(earlier) else None, cells[-1]))
        self._cells = cells
        width, height = (max(1, int(picture[side])) for side in ("width", "height"))
        caption = str(picture.get("caption", ""))[:_TEXT_LENGTH]
        board = {"width": width, "height": height, "caption": caption, "layers": layers}
        return {"board": board | {"numbered": bool(picture.get("numbered"))}}


def is_png(picture: Any) -> bool:
    """Whether it is an image as a replay keeps it."""
    return isinstance(picture, dict) and "png" in picture


def _style(layer: dict[str, Any]) -> dict[str, Any]:
    style: dict[str, Any] = {
        key: str(layer[key]) for key in ("name", "shape", "color", "glyph") if key in layer
    }
    style |= {
        key: float(layer[key]) for key in ("size", "heading") if math.isfinite(layer.get(key, math.nan))
    }
    if layer.get("strengths") is not None:
        style["strengths"] = _numbers(np.asarray(layer["strengths"], float).clip(0, 1))
    return style | ({"belief": True} if "belief" in layer else {})


def _delta(old: Array | None, new: Array) -> dict[str, Any]:
    """The cells that have changed. `keep` counts the old cells that stay before and after them."""
    if old is None:
        return {"cells": _numbers(new)}
    shared = min(len(old), len(new))
    head = _common_prefix(old[:shared], new[:shared])
    tail = _common_prefix(old[len(old) - shared + head :][::-1], new[len(new) - shared + head :][::-1])
    return {"cells": _numbers(new[head : len(new) - tail]), "keep": [head, tail]}


def _common_prefix(old: Array, new: Array) -> int:
    """How many cells at the start are the same."""
    differs = (old != new).ravel()
    return int(differs.argmax()) // 2 if differs.any() else len(old)


def _numbers(values: Array) -> list[Any]:
    finite = np.where(np.isfinite(values), values, 0).ravel().astype(float).clip(-1e9, 1e9)
    whole = finite.astype(int)
    return (whole if (whole == finite).all() else finite.round(3)).tolist()  # type: ignore[no-any-return]
