"""A panel's process. It reads orders and writes events, one JSON object a line.

Orders: `play` (settings) ends any game and starts another; `seen` says which frame the page has
reached; `choice` is a person's move. Each game's events run from `started` to `over`.
"""

import contextlib
import copy
import json
import logging
import os
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

from multiagentrl.common.errors import MultiagentError
from multiagentrl.launch.settings import Settings
from multiagentrl.viewer.film import Film
from multiagentrl.viewer.game import Audience, play

# A game is played this far ahead of the page, so that the length of most is known from the start.
FRAMES_AHEAD = 2500
BYTES_AHEAD = 4 * 2**20
_LEAST_FRAMES_AHEAD = 30
_LEAVING_SECONDS = 2.0


class _Replaced(BaseException):
    """Passes through the controller's handling of agents' faults."""


class Player(Audience):
    def __init__(self, events: TextIO, scratch: Path) -> None:
        self._events, self._scratch = events, scratch
        self._changed = threading.Condition()
        self._next: dict[str, Any] | None = None
        self._round = self._seen = self._turn = 0
        self._choice: object = None

    def take(self, order: dict[str, Any]) -> None:
        with self._changed:
            if "play" in order:
                self._next = order
            elif order["round"] == self._round:
                self._seen = max(self._seen, order.get("seen", 0))
                if order.get("turn") == self._turn:
                    self._choice = order["choice"]
            self._changed.notify_all()

    def tell(self, **event: Any) -> int:
        line = json.dumps(event | {"round": self._round}, separators=(",", ":"), allow_nan=False)
        print(line, file=self._events, flush=True)
        return len(line)

    def run(self) -> None:
        while True:
            with self._changed:
                order, self._next = self._changed.wait_for(lambda: self._next), None
                if order is None or order["play"] is None:
                    return
                self._round, self._seen = order["round"], 0
            self._film, self._sent, self._unseen_bytes = Film(), 0, 0
            self._unseen = deque[int]()  # each frame's size
            self.tell(started=self._round)
            problem = None
            try:
                settings = Settings(**order["play"] | {"base": Path(order["play"]["base"])})
                play(settings, self, self._scratch)
            except _Replaced:
                pass
            except MultiagentError as error:
                problem = "\n".join([str(error), *getattr(error, "__notes__", ())])
            except Exception as error:  # the simulator's
                problem = "".join(traceback.format_exception(error, limit=-3))
            self.tell(over=True, problem=problem)

    def _wait_for(self, condition: Callable[[], bool]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._next is not None or condition())
            if self._next is not None:
                raise _Replaced

    def on_step_limit(self, steps: int) -> None:
        self.tell(limit=steps)

    def on_frame(self, frame: dict[str, Any]) -> None:
        self._unseen.append(self.tell(frame=self._film.add(frame)))
        self._sent += 1
        self._unseen_bytes += self._unseen[-1]
        self._wait_for(lambda: bool(frame["endings"]) or self._has_room())

    def _has_room(self) -> bool:
        while len(self._unseen) > max(0, self._sent - self._seen):
            self._unseen_bytes -= self._unseen.popleft()
        most = FRAMES_AHEAD if self._unseen_bytes < BYTES_AHEAD else _LEAST_FRAMES_AHEAD
        return len(self._unseen) < most

    def choose(self, turn: dict[str, Any], frame: dict[str, Any]) -> int:
        with self._changed:
            self._turn, self._choice = self._turn + 1, None
        self.tell(turn=turn | {"number": self._turn, "frame": copy.copy(self._film).add(frame)})
        legal = [place for place, choice in enumerate(turn["choices"]) if choice["legal"]]
        self._wait_for(lambda: self._choice in legal)
        return legal[legal.index(self._choice)]  # type: ignore[arg-type]


class _Notes(logging.Handler):
    """Passes on what the package logs, such as that it is compiling."""

    def __init__(self, player: Player) -> None:
        super().__init__()
        self._player = player
        self.addFilter(lambda record: record.name != "multiagentrl.controller")

    def emit(self, record: logging.LogRecord) -> None:
        self._player.tell(note=record.getMessage())


def _main() -> None:
    # Agents may print, or call input(), so the two pipes move out of their way.
    orders, events = (os.fdopen(os.dup(0), encoding="utf-8"), os.fdopen(os.dup(1), "w", encoding="utf-8"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if hasattr(os, "nice"):
        os.nice(5)  # playing ahead must not starve the browser
    player = Player(events, Path(sys.argv[1]))
    log = logging.getLogger("multiagentrl")
    log.addHandler(_Notes(player))
    log.setLevel(logging.INFO)
    log.propagate = False

    def read_orders() -> None:
        for line in orders:
            player.take(json.loads(line))
        player.take({"play": None})  # the server has gone, or wants no more games
        time.sleep(_LEAVING_SECONDS)
        os._exit(1)  # an agent is stuck

    threading.Thread(target=read_orders, daemon=True).start()
    with contextlib.suppress(BrokenPipeError):
        player.run()
    os._exit(0)  # not waiting for any threads that an agent has started


if __name__ == "__main__":
    _main()
