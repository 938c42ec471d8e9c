"""Follows the learn phase by steps and seconds: for progress.csv, TensorBoard and watchers."""

import importlib.util
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from multiagentrl.common.errors import require
from multiagentrl.common.terms import Array, Phase
from multiagentrl.controller.records.block_rows import BlockRows
from multiagentrl.storage.files import naming
from multiagentrl.storage.run_folder import RunFolder
from multiagentrl.storage.tables import PROGRESS_HEADER, RATINGS_HEADER, StepTable

_MOST_POINTS = 16  # from the games that are written at one time
# Rows of progress.csv are a hundredth of the time so far apart, within these bounds.
_LEAST_SECONDS, _MOST_SECONDS = 0.05, 60.0

Listener = Callable[[int, dict[str, float]], None]  # is given the steps, and figures by name


def require_tensorboard() -> None:
    require(
        importlib.util.find_spec("tensorboardX"),
        "--tensorboard needs a library on the controller: pip install 'multiagentrl[tensorboard]'",
    )


class Curves:
    def __init__(self, folder: RunFolder, steps: int, has_tensorboard: bool) -> None:
        """`steps` is how far the learn phase has come. What was written of later steps is withdrawn."""
        self._progress = StepTable(folder.progress, PROGRESS_HEADER)
        self._ratings = StepTable(folder.ratings, RATINGS_HEADER)
        self._progress.cut_back(steps)
        self.last_ratings = {row["team"]: float(row["rating"]) for row in self._ratings.cut_back(steps)}
        self._steps, self._seconds = steps, 0.0
        self.listeners: dict[object, Listener] = {}
        self._writer: Any = None
        if has_tensorboard:
            from tensorboardX import SummaryWriter

            # The library names a file by the second, so a quick resume would overwrite the last one.
            options = {"purge_step": steps + 1, "flush_secs": 5, "filename_suffix": f".{time.time_ns()}"}
            with naming(folder.tensorboard):
                self._writer = SummaryWriter(str(folder.tensorboard), **options)

    def add_progress(self, games: int, steps: int, seconds: float, is_last: bool = False) -> None:
        gap = min(max(_LEAST_SECONDS, self._seconds / 100), _MOST_SECONDS)
        if seconds > self._seconds + gap * (not is_last) and steps:
            self._seconds, row = seconds, {"phase": Phase.LEARN.value, "games": games, "steps": steps}
            self._progress.append([row | {"seconds": round(seconds, 3)}])

    def add_games(self, block: BlockRows, scores: Array, figures: Array, steps: int) -> None:
        """These rows are of the games that have finished since the last time."""
        if not (len(scores) and (self._writer or self.listeners)):
            return
        games = np.unique(scores["game"])
        parts, before = np.array_split(games, min(_MOST_POINTS, len(games))), self._steps
        for part in parts:
            share = scores["steps"][scores["game"] <= part[-1]].sum() / max(1, scores["steps"].sum())
            own = (rows[(rows["game"] >= part[0]) & (rows["game"] <= part[-1])] for rows in (scores, figures))
            self._add(before + round(share * (steps - before)), block.means(*own))
        self._steps = steps

    def add_evaluation(self, evaluation: dict[str, Any]) -> None:
        means = {f"evaluation/{team}": own["mean"] for team, own in evaluation["teams"].items()}
        self._add(evaluation["steps"], {name: mean for name, mean in means.items() if mean is not None})

    def add_ratings(self, steps: int, ratings: Mapping[str, float]) -> None:
        self._ratings.append(
            [{"steps": steps, "team": team, "rating": round(rating, 1)} for team, rating in ratings.items()]
        )
        self._add(steps, {f"rating/{team}": rating for team, rating in ratings.items()})

    def _add(self, steps: int, figures: dict[str, float]) -> None:
        for name, value in figures.items() if self._writer else ():
            self._writer.add_scalar(name, value, steps)
        for listener in self.listeners.values():
            listener(steps, figures)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None
