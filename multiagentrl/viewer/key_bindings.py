"""Gives each action a key, going by nothing but its name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from multiagentrl.common.terms import Box

_ARROWS = {
    "ArrowUp": {"up", "north", "forward"},
    "ArrowDown": {"down", "south", "back", "backward"},
    "ArrowLeft": {"left", "west"},
    "ArrowRight": {"right", "east"},
}
_ROWS = {2: ("ArrowLeft", "ArrowRight"), 3: ("ArrowLeft", "ArrowDown", "ArrowRight")}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SPARE_KEYS = "1234567890abcdefghijklmnopqrstuvwxyz"
_MAX_AXES = 16


@dataclass(frozen=True)
class Binding:
    action: Any
    label: str
    key: str  # as a browser names it; "" once they have run out


def bind(actions: Sequence[Any] | Box) -> list[Binding]:
    """Directions get arrows, the first other named action gets Space, and the rest a letter or digit."""
    labels, actions = _extremes(actions) if isinstance(actions, Box) else (list(map(str, actions)), actions)
    keys: dict[int, str] = {}  # by the action's place
    words = [{word.lower() for word in _WORD.findall(label)} for label in labels]
    for arrow, names in _ARROWS.items():
        fitting = [place for place, own in enumerate(words) if own & names and place not in keys]
        if fitting:
            keys[min(fitting, key=lambda place: len(words[place]))] = arrow  # Up, rather than UpLeft
    if not any(words):
        keys = dict(enumerate(_ROWS.get(len(labels), ())))
    has_arrows, taken = bool(keys), set(keys.values())
    for place, label in enumerate(labels):
        if place not in keys:
            wishes = " " * has_arrows + "".join(filter(_SPARE_KEYS.__contains__, label.lower())) + _SPARE_KEYS
            keys[place] = next((key for key in wishes if key not in taken), "")
            taken.add(keys[place])
    return [Binding(action, labels[place][:40], keys[place]) for place, action in enumerate(actions)]


def _extremes(box: Box) -> tuple[list[str], list[Any]]:
    """Continuous actions as a list: at rest, and each axis pushed to either end."""
    rest = np.zeros_like(box.low).clip(box.low, box.high)
    labels, actions = ["rest"], [rest]
    for axis in range(min(rest.size, _MAX_AXES)):
        words = (("left", "right"), ("down", "up"))[axis] if axis < 2 else (f"{axis} low", f"{axis} high")
        for word, bound, step in zip(words, (box.low.flat[axis], box.high.flat[axis]), (-1, 1), strict=True):
            labels.append(word)
            actions.append(np.array(rest))
            actions[-1].flat[axis] = bound if np.isfinite(bound) else rest.flat[axis] + step
    return labels, actions
