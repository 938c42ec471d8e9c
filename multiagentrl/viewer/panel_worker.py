"""A panel's process. It takes commands from the server, plays games, and answers with events.

The command `play` ends any game and starts another, with the given settings. `seen` says which frame
the page has reached, and `choice` is a person's move. Each game's events run from `started` to `over`.
"""

import copy
import json
import logging
import os
import threading
import traceback
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from multiagentrl.common.errors import MultiagentError
from multiagentrl.common.settings import Settings
from multiagentrl.launch.children import answer, parent
from multiagentrl.viewer.frame_encoder import FrameEncoder
from multiagentrl.viewer.single_game import GameObserver, play

# A game is played this far ahead of the page, so that the length of most is known from the start.
FRAMES_AHEAD = 2500
BYTES_AHEAD = 4 * 2**20
_MIN_FRAMES_AHEAD = 30


class _GameReplaced(KeyboardInterrupt):
    """Ends the current game. Like Ctrl-C, it is not blamed on the agent that it interrupts."""


class PanelWorker(GameObserver):
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._changed = threading.Condition()
        self._next: dict[str, Any] | None = None
        self._round = self._seen = self._turn = 0
        self._choice: object = None

    def take(self, command: dict[str, Any]) -> None:
        with self._changed:
            if "play" in command:
                self._next = command
            elif command["round"] == self._round:
                self._seen = max(self._seen, command.get("seen", 0))
                if command.get("turn") == self._turn:
                    self._choice = command["choice"]
            self._changed.notify_all()

    def emit(self, **event: Any) -> int:
        """Send an event to the page, and return its size."""
        line = json.dumps(event | {"round": self._round}, separators=(",", ":"), allow_nan=False)
        answer(line)
        return len(line)

    def run(self) -> None:
        while True:
            with self._changed:
                command, self._next = self._changed.wait_for(lambda: self._next), None
                if command is None or command["play"] is None:
                    return
                self._round, self._seen = command["round"], 0
            self._encoder, self._sent, self._unseen_bytes = FrameEncoder(), 0, 0
            self._unseen = deque[int]()  # each frame's size
            self.emit(started=self._round)
            problem = None
            try:
                settings = Settings(**command["play"])
                play(settings, self, self._scratch)
            except _GameReplaced:
                pass
            except MultiagentError as error:
                problem = "\n".join([str(error), *getattr(error, "__notes__", ())])
            except Exception as error:  # the simulator's
                problem = "".join(traceback.format_exception(error, limit=-3))
            self.emit(over=True, problem=problem)

    def _wait_for(self, condition: Callable[[], bool]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._next is not None or condition())
            if self._next is not None:
                raise _GameReplaced

    def on_step_limit(self, steps: int) -> None:
        self.emit(limit=steps)

    def on_frame(self, frame: dict[str, Any]) -> None:
        self._unseen.append(self.emit(frame=self._encoder.encode(frame)))
        self._sent += 1
        self._unseen_bytes += self._unseen[-1]
        self._wait_for(lambda: bool(frame["endings"]) or self._has_room())

    def _has_room(self) -> bool:
        while len(self._unseen) > max(0, self._sent - self._seen):
            self._unseen_bytes -= self._unseen.popleft()
        most = FRAMES_AHEAD if self._unseen_bytes < BYTES_AHEAD else _MIN_FRAMES_AHEAD
        return len(self._unseen) < most

    def choose(self, turn: dict[str, Any], frame: dict[str, Any]) -> int:
        with self._changed:
            self._turn, self._choice = self._turn + 1, None
        self.emit(turn=turn | {"number": self._turn, "frame": copy.copy(self._encoder).encode(frame)})
        legal = [place for place, choice in enumerate(turn["choices"]) if choice["legal"]]
        self._wait_for(lambda: self._choice in legal)
        return legal[legal.index(self._choice)]  # type: ignore[arg-type]


class _LogToPage(logging.Handler):
    """Passes on what the package logs, such as that it is compiling."""

    def __init__(self, worker: PanelWorker) -> None:
        super().__init__()
        self._worker = worker
        self.addFilter(lambda record: record.name != "multiagentrl.controller")

    def emit(self, record: logging.LogRecord) -> None:
        self._worker.emit(note=record.getMessage())


def work(task: dict[str, Any], stop: threading.Event) -> None:
    os.dup2(2, 1)  # what agents print must not land in the middle of an event
    if hasattr(os, "nice"):
        os.nice(5)  # playing ahead must not starve the browser
    worker = PanelWorker(Path(task["scratch"]))
    logging.getLogger("multiagentrl").handlers = [_LogToPage(worker)]

    def read_commands() -> None:
        for command in iter(parent().inbox.get, None):
            worker.take(command)
        worker.take({"play": None})  # the server has gone, or wants no more games

    threading.Thread(target=read_commands, daemon=True).start()
    worker.run()
