"""Draws a recorded game of a Gymnasium or PettingZoo environment, by playing its actions again.

Rendering takes far longer than playing, and may crash a machine that has no screen, so a run does none.
"""

import base64
import logging
import re
import tempfile
import threading
import time
from collections import defaultdict, deque
from pathlib import Path
from typing import Any

import numpy as np

from multiagentrl import catalog
from multiagentrl.agents.base import BaseControllerAgent
from multiagentrl.common.errors import MultiagentError, require
from multiagentrl.common.images import GameImages, is_image
from multiagentrl.common.options import parse_value
from multiagentrl.common.seeds import world_seeds
from multiagentrl.common.settings import Settings
from multiagentrl.common.terms import Phase
from multiagentrl.launch.children import Child, answer
from multiagentrl.launch.experiment_file import read_settings
from multiagentrl.messages.replies import GamesMessage
from multiagentrl.storage.run_folder import RunFolder
from multiagentrl.viewer.option_form import is_plain
from multiagentrl.viewer.single_game import GameObserver, play

_SECONDS = 300
_LIBRARIES_OWN = re.compile(r"gym:[\w/-]+|pettingzoo:(classic|butterfly|sisl|atari|mpe2?)[./](?!py$)[\w-]+")


def can_redraw(settings: Settings) -> bool:
    return settings.simulator.partition(":")[0] in catalog.BRIDGES


def runs_only_libraries(settings: Settings) -> bool:
    """Otherwise the user is asked first, since looking at someone's run must not run their code."""
    return bool(_LIBRARIES_OWN.fullmatch(settings.simulator)) and is_plain(list(settings.options.values()))


def redraw(folder: RunFolder, game: int, cancelled: threading.Event) -> list[Any]:
    """A picture for each of the game's frames."""
    deadline = time.monotonic() + _SECONDS
    with tempfile.TemporaryDirectory(prefix="multiagentrl-") as scratch:
        task = {"folder": str(folder.path.resolve()), "game": game, "scratch": scratch}
        child = Child(f"{__name__}:_child_main", task, quiet=True)
        try:
            while not cancelled.is_set() and time.monotonic() < deadline:
                try:
                    pictures = child.next_answer(0.2)
                except TimeoutError:
                    continue
                return [_with_png(picture, base64.b64decode) for picture in pictures]
        finally:
            child.close(grace=0)
    raise MultiagentError(f"it took over {_SECONDS} s")


def _with_png(picture: Any, convert: Any) -> Any:
    """A child answers in JSON, which has no bytes."""
    return {"png": picture["png"] and convert(picture["png"])} if isinstance(picture, dict) else picture


class _Redrawer(GameObserver):
    def __init__(self, frames: list[dict[str, Any]], world_seed: int) -> None:
        self._frames, self._world_seed = frames, world_seed
        self.images, self.texts = GameImages(), list[str | None]()

    def on_deal(self, deal: GamesMessage) -> None:
        deal.seeds[:] = [self._world_seed]

    def on_frame(self, frame: dict[str, Any]) -> None:
        step, picture = len(self.texts), frame["picture"]
        is_same = step < len(self._frames) and _facts(frame) == _facts(self._frames[step])
        require(is_same, f"played again from the same seed, the environment differs at step {step}")
        self.texts.append(picture if isinstance(picture, str) else None)
        if is_image(picture):
            self.images.add(step, picture, is_last=bool(frame["endings"]))


def _facts(frame: dict[str, Any]) -> tuple[dict[str, str], dict[str, str]]:
    states = {move["agent"]: move["state"] for move in frame["moves"]}
    return states, {score["agent"]: f"{score['return']:.4g}" for score in frame["scores"]}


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
    redrawer = _Redrawer(frames, int(world_seeds(saved.seed or 0, Phase.TEST, np.array([game]))[0]))
    try:
        play(settings, redrawer, Path(task["scratch"]), classes={"recorded": Recorded})
    except Exception as error:  # the environment's own, such as a missing screen
        raise MultiagentError(str(error).partition("\n")[0] or repr(error)) from None
    require(redrawer.images.by_step or any(redrawer.texts), "the environment renders nothing")
    pictures = (text or redrawer.images.picture(step) for step, text in enumerate(redrawer.texts))
    answer([_with_png(picture, lambda data: base64.b64encode(data).decode()) for picture in pictures])
