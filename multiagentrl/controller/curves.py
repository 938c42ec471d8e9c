"""Follows the learn phase by its steps, for TensorBoard and for watchers."""

import importlib.util
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from multiagentrl.common.errors import require
from multiagentrl.common.terms import Array
from multiagentrl.controller.results import BlockRows
from multiagentrl.storage.files import naming

_MOST_POINTS = 16  # from the games that are written at one time

Listener = Callable[[int, dict[str, float]], None]  # is given the steps, and figures by name


class Curves:
    def __init__(self, has_tensorboard: bool) -> None:
        require(
            not has_tensorboard or importlib.util.find_spec("tensorboardX"),
            "--tensorboard needs a library on the controller: pip install 'multiagentrl[tensorboard]'",
        )
        self._has_tensorboard, self._steps = has_tensorboard, 0
        self.listeners: dict[object, Listener] = {}
        self._writer: Any = None

    def open(self, folder: Path, steps: int) -> None:
        """`steps` is how far the learn phase has come. What was written of later steps is withdrawn."""
        self._steps = steps
        if self._has_tensorboard:
            from tensorboardX import FileWriter
            from tensorboardX.proto.event_pb2 import Event, SessionLog

            # The library names a file by the second, so a quick resume would overwrite the last one.
            with naming(folder):
                self._writer = FileWriter(str(folder), flush_secs=5, filename_suffix=f".{time.time_ns()}")
            self._writer.add_event(Event(session_log=SessionLog(status=SessionLog.START)), steps + 1)

    def add_games(self, block: BlockRows, scores: Array, figures: Array, steps: int) -> None:
        """These rows are of the games that have finished since the last time."""
        if not (len(scores) and (self._writer or self.listeners)):
            return
        games = np.unique(scores["game"])
        parts, before = np.array_split(games, min(_MOST_POINTS, len(games))), self._steps
        for part in parts:
            share = scores["steps"][scores["game"] <= part[-1]].sum() / max(1, scores["steps"].sum())
            own = (rows[(rows["game"] >= part[0]) & (rows["game"] <= part[-1])] for rows in (scores, figures))
            self.add(before + round(share * (steps - before)), block.means(*own))
        self._steps = steps

    def add(self, steps: int, figures: dict[str, float]) -> None:
        if self._writer:
            from tensorboardX.proto.summary_pb2 import Summary

            # The library's `add_scalar` would turn each sign in a name into _, and so merge figures.
            values = [Summary.Value(tag=name, simple_value=value) for name, value in figures.items()]
            self._writer.add_summary(Summary(value=values), steps)
        for listener in self.listeners.values():
            listener(steps, figures)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None
