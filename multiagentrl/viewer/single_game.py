"""One panel's experiment: a single test game, against a controller in this process. A person may play."""

import contextlib
import dataclasses
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from multiagentrl.adapters.driver import Result, Watcher, drive
from multiagentrl.agents.base import BaseControllerAgent
from multiagentrl.common.errors import UsageError
from multiagentrl.common.hashing import hashable
from multiagentrl.common.settings import Settings
from multiagentrl.common.terms import Box, Parts
from multiagentrl.controller.session import LocalLink
from multiagentrl.launch.hosting import controller_config
from multiagentrl.launch.playing import opening
from multiagentrl.launch.simulators import Found, adapter_for, agent_sources, find
from multiagentrl.simulators.base import Simulator

HUMAN = "human"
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


class GameObserver(Watcher):
    wants_frames, wants_restarts = True, False

    def prepare(self, settings: Settings, found: Found, simulator: Any) -> Settings:
        """The simulator has been made. Returns the settings to play it with."""
        return settings

    def choose(self, turn: dict[str, Any], frame: dict[str, Any]) -> int:
        """Show `frame` to the person, and return the index of the legal choice that they make."""
        raise NotImplementedError


def play(
    settings: Settings,
    observer: GameObserver,
    scratch: Path,
    games: int = 1,
    classes: dict[str, Any] | None = None,
) -> Result:
    """With no games, it only checks that the settings work. The run folder is gone afterwards."""
    settings = settings.without_learning_aids().replace(
        learn_games=0, learn_steps=None, test_games=games, parallel=1, record=0, share=False
    )
    found = find(settings)
    simulator = found.make()
    _let_seed_pick_world(simulator, settings.seed or 0)

    def frame_so_far() -> dict[str, Any]:
        """A frame is sent once everyone has acted, which is too late for a person."""
        assert link.experiment is not None
        return link.experiment.replays.frame_so_far(slot=0)

    hosted = {HUMAN: _human_agent(observer, frame_so_far), **(classes or {})}
    with (
        tempfile.TemporaryDirectory(dir=scratch) as out,
        adapter_for(simulator, found, lambda cls: hosted.update({cls.__name__: cls})) as adapter,
    ):
        settings = observer.prepare(settings, found, simulator)
        config = controller_config(out, agent_sources(settings), hosted)
        config.write_report = lambda folder: None
        message, policies = opening(settings, found, simulator)
        with contextlib.closing(LocalLink(config)) as link:
            return drive(adapter, link, message.replace(live=True), policies, observer)


def _let_seed_pick_world(simulator: Any, seed: int) -> None:
    """A simulator with a fixed list of worlds picks one by the game's number, which here is always 0."""
    if isinstance(simulator, Simulator) and (count := simulator.max_test_games):
        reset = simulator.reset
        simulator.reset = lambda game: reset(dataclasses.replace(game, number=seed % count))  # type: ignore[method-assign]


def _human_agent(observer: GameObserver, peek: Callable[[], dict[str, Any]]) -> type[BaseControllerAgent]:
    class Human(BaseControllerAgent):
        learns = False

        def act(self, state: Any, legal_actions: Any, explore: bool) -> Any:
            actions = self.actions or legal_actions
            if isinstance(actions, Parts):
                raise UsageError("a person cannot choose actions of so many parts")
            bindings = bind(actions)
            legal = None if isinstance(legal_actions, Box) else set(map(hashable, legal_actions))
            choices = [
                {"label": one.label, "key": one.key, "legal": legal is None or hashable(one.action) in legal}
                for one in bindings
            ]
            turn = {"agent": str(self.agent_id), "state": f"{state!s:.2000}", "choices": choices}
            return bindings[observer.choose(turn, peek())].action

    return Human


@dataclasses.dataclass(frozen=True)
class Binding:
    action: Any
    label: str
    key: str  # as a browser names it; "" once they have run out


def bind(actions: Sequence[Any] | Box) -> list[Binding]:
    """By their names: directions get arrows, the first other action Space, and the rest a letter or digit."""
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
