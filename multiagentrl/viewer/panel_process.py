"""The process that plays one panel's game. Each game has a new one, so it runs the files as they now are.

It first answers with the simulator's options, and then with the page's events, of which the last is `over`.
It is told which frame the page has `seen`, and a person's `choice`.
"""

import copy
import json
import logging
import os
import sys
import sysconfig
import threading
import traceback
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import multiagentrl
from multiagentrl.common.errors import AgentError, MultiagentError, UsageError
from multiagentrl.common.settings import Settings
from multiagentrl.launch.children import answer, parent
from multiagentrl.launch.policies import team_names
from multiagentrl.launch.simulators import Found
from multiagentrl.viewer.frame_encoder import FrameEncoder
from multiagentrl.viewer.panels import as_field
from multiagentrl.viewer.single_game import GameObserver, play

# A game is played this far ahead of the page, so that the length of most is known from the start.
FRAMES_AHEAD = 2500
BYTES_AHEAD = 4 * 2**20
_MIN_FRAMES_AHEAD = 30


class _Stopped(KeyboardInterrupt):
    """Like Ctrl-C, it is not blamed on the agent that it interrupts."""


class _Panel(GameObserver):
    def __init__(self, heading: dict[str, int]) -> None:
        self._heading, self._encoder = heading, FrameEncoder()
        self._changed = threading.Condition()
        self._unseen = deque[int]()  # each frame's size
        self._sent = self._seen = self._unseen_bytes = self._turn = 0
        self._choice: object = None
        self._is_stopped = self.has_begun = False

    def read_commands(self) -> None:
        while not self._is_stopped:
            command = parent().inbox.get()
            with self._changed:
                self._is_stopped, command = command is None, command or {}
                self._seen = max(self._seen, command.get("seen", 0))
                if command.get("turn") == self._turn:
                    self._choice = command["choice"]
                self._changed.notify_all()

    def emit(self, **event: Any) -> int:
        """Send an event to the page, and return its size. It is text, so that the server need not read it."""
        answer(line := json.dumps(event | self._heading, separators=(",", ":"), allow_nan=False))
        return len(line)

    def prepare(self, settings: Settings, found: Found, simulator: Any) -> Settings:
        """A changed option may have taken teams out of the game."""
        teams = team_names(
            simulator, [*settings.agents, *settings.policies, *settings.frozen], settings.regroup
        )
        answer({name: as_field(value) for name, value in found.options.items()})
        self.has_begun = True
        if type(limit := getattr(simulator, "max_steps", None)) is int:
            self.emit(limit=limit)
        return settings.replace(
            agents={team: text for team, text in settings.agents.items() if team in ("", *teams)},
            policies={team: folder for team, folder in settings.policies.items() if team in teams},
            frozen=[team for team in settings.frozen if team in teams],
        )

    def _wait_for(self, condition: Callable[[], bool]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._is_stopped or condition())
            if self._is_stopped:
                raise _Stopped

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


def work(task: dict[str, Any], stop: threading.Event) -> None:
    sys.dont_write_bytecode = True  # Python would miss a second edit within the same second
    if hasattr(os, "nice"):
        os.nice(5)  # playing ahead must not starve the browser
    panel, notes, problem = _Panel(task["heading"]), logging.Handler(), None
    # Such as that it is compiling.
    notes.emit = lambda record: panel.emit(note=record.getMessage())  # type: ignore[method-assign,assignment]
    notes.addFilter(lambda record: record.name != "multiagentrl.controller")
    logging.getLogger("multiagentrl").handlers = [notes]
    threading.Thread(target=panel.read_commands, daemon=True).start()
    try:
        play(Settings(**task["settings"]), panel, Path(task["scratch"]))
    except _Stopped:
        return
    except (Exception, SystemExit) as error:
        problem = _explain(error)
    if not panel.has_begun:
        raise UsageError(problem)
    panel.emit(over=True, problem=problem)


def _explain(error: BaseException) -> str:
    """What went wrong, and then the lines of the user's own files that led to it."""
    text = "".join(traceback.format_exception_only(error)).rstrip()
    if isinstance(error, MultiagentError):
        text = "\n".join([str(error), *getattr(error, "__notes__", ())])
    libraries = ("<", *multiagentrl.__path__, *map(sysconfig.get_path, ("stdlib", "purelib")))
    frames, cause = list[traceback.FrameSummary](), None if isinstance(error, AgentError) else error
    while cause is not None:  # an agent's error has its lines already
        frames, cause = frames + traceback.extract_tb(cause.__traceback__), cause.__cause__
    own = [frame for frame in frames if not frame.filename.startswith(libraries)]
    shown = own or ([] if isinstance(error, MultiagentError) else frames)
    return "\n".join([text, "".join(traceback.format_list(shown[-8:]))]).rstrip()
