"""Draws a recorded game of a Gymnasium or PettingZoo environment, by playing its actions again.

Rendering takes far longer than playing, and may crash a machine that has no screen, so a run does none.
"""

import contextlib
import logging
import re
import tempfile
import threading
import time
from collections import defaultdict, deque
from pathlib import Path
from typing import Any

import numpy as np

from multiagentrl.agents.base import BaseControllerAgent
from multiagentrl.common.errors import MultiagentError, require
from multiagentrl.common.images import GameImages, is_image
from multiagentrl.common.options import parse_value
from multiagentrl.common.seeds import world_seeds
from multiagentrl.common.settings import Settings
from multiagentrl.common.terms import Phase
from multiagentrl.launch.children import Child, answer
from multiagentrl.launch.experiment_file import read_settings
from multiagentrl.launch.simulators import Found
from multiagentrl.messages.replies import GamesMessage
from multiagentrl.storage.run_folder import RunFolder
from multiagentrl.viewer.single_game import GameObserver, play

_SECONDS = 300
_ARRAY_VALUES = re.compile(r"(<\w+ [\dx]+): [^>]*>?")


def redraw(folder: RunFolder, game: int, cancelled: threading.Event) -> list[Any]:
    """A picture for each of the game's frames."""
    deadline = time.monotonic() + _SECONDS
    with tempfile.TemporaryDirectory(prefix="multiagentrl-") as scratch:
        task = {"folder": str(folder.path.resolve()), "game": game, "scratch": scratch}
        child = Child(f"{__name__}:_child_main", task, quiet=True)
        try:
            while not cancelled.is_set() and time.monotonic() < deadline:
                with contextlib.suppress(TimeoutError):
                    return child.next_answer(0.2)  # type: ignore[no-any-return]
        finally:
            child.close(grace=0)
    raise MultiagentError(f"it took over {_SECONDS} s")


class _Redrawer(GameObserver):
    def __init__(self, frames: list[dict[str, Any]], saved: Settings, game: int) -> None:
        self._frames, self._saved, self._game = frames, saved, game
        self.images, self.texts = GameImages(), list[str | None]()

    def _seed(self, game: int) -> int:
        return int(world_seeds(self._saved.seed or 0, Phase.TEST, np.array([game]))[0])

    def prepare(self, settings: Settings, found: Found, simulator: Any) -> Settings:
        """In a vector, each of the loop's two batches began together, from the seed of its first game."""
        if settings.options.get("vector"):
            parallel = self._saved.parallel or 1
            half = (min(parallel, self._saved.test_games or 1) + 1) // 2
            first, slots = (0, (parallel + 1) // 2) if self._game < half else (half, parallel // 2)
            require(self._game - first < slots, "in a vector, its start depended on the games before it")
            simulator.start_as = self._game - first, slots, self._seed(first)
        return settings

    def on_deal(self, deal: GamesMessage) -> None:
        deal.seeds[:] = [self._seed(self._game)]

    def on_frame(self, frame: dict[str, Any]) -> None:
        step, picture = len(self.texts), frame["picture"]
        is_same = step < len(self._frames) and _is_same(frame, self._frames[step])
        require(is_same, f"played again from the same seed, the environment differs at step {step}")
        self.texts.append(picture if isinstance(picture, str) else None)
        if is_image(picture):
            self.images.add(step, picture, is_last=bool(frame["endings"]))


def _is_same(frame: dict[str, Any], recorded: dict[str, Any]) -> bool:
    """A recording may give an array only by its type and shape."""
    states, known = ({move["agent"]: move["state"] for move in own["moves"]} for own in (frame, recorded))
    shapes = {agent: _ARRAY_VALUES.sub(r"\1>", state) for agent, state in states.items()}
    scores = [[(one["agent"], f"{one['return']:.4g}") for one in own["scores"]] for own in (frame, recorded)]
    return known in (states, shapes) and dict(scores[0]) == dict(scores[1])


def _child_main(task: dict[str, Any], stop: threading.Event) -> None:
    logging.disable()  # the terminal has no use for news of a scratch run
    folder, game = RunFolder(Path(task["folder"])), task["game"]
    saved, frames = read_settings(folder.settings), folder.read_replay(game)
    actions: dict[str, deque[Any]] = defaultdict(deque)
    for move in (move for frame in frames for move in frame["moves"]):
        actions[move["agent"]].append(move["value"] if "value" in move else parse_value(move["action"]))

    class Recorded(BaseControllerAgent):
        learns = False

        def act(self, state: Any, legal_actions: Any, explore: bool) -> Any:
            require(actions[str(self.agent_id)], "played again, the game outlasts its recording")
            return actions[str(self.agent_id)].popleft()

    settings = Settings(
        saved.simulator,
        options={name: value for name, value in saved.options.items() if name != "render_mode"},
        agents=dict.fromkeys(saved.agents, "recorded"),
        regroup=saved.regroup,
        test_game_steps=saved.test_game_steps,
    )
    redrawer = _Redrawer(frames, saved, game)
    try:
        play(settings, redrawer, Path(task["scratch"]), classes={"recorded": Recorded})
    except Exception as error:  # the environment's own, such as a missing screen
        raise MultiagentError(str(error).partition("\n")[0] or repr(error)) from None
    require(redrawer.images.by_step or any(redrawer.texts), "the environment renders nothing")
    answer([text or redrawer.images.picture(step) for step, text in enumerate(redrawer.texts)])
