"""An experiment as the adapter sees it: open it, play each deal of games, and take the results."""

import contextlib
import csv
import logging
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from multiagentrl.adapters.client import Client, Link
from multiagentrl.common.errors import CrashError, LinkError, MultiagentError, StoppedError, require, unknown
from multiagentrl.common.terms import PHASES, Array, Phase
from multiagentrl.messages.replies import GamesMessage, PlanMessage
from multiagentrl.messages.requests import (
    FinishExperimentMessage,
    NextGamesMessage,
    OpenMessage,
    PolicyMessage,
)
from multiagentrl.storage.tables import as_text

log = logging.getLogger("multiagentrl")

_WAIT_FOR_OTHERS_SECONDS = 0.005
_POLICY_PIECE_BYTES = 2**25


class Watcher:
    """Told how an experiment is going. Override what matters."""

    wants_frames = False  # of every test game, as it is played
    wants_restarts = True  # of a simulator that crashes. Otherwise the crash ends the experiment
    wants_to_stop = False  # set it, and the experiment is saved once the games that were dealt have finished

    @property
    def wants_figures(self) -> bool:
        return type(self).on_figures is not Watcher.on_figures

    def on_plan(self, plan: PlanMessage) -> None:
        pass

    def on_deal(self, deal: GamesMessage) -> None:
        pass

    def on_games_finished(self, count: int) -> None:
        pass

    def on_steps(self, count: int) -> None:
        """So many more actions have been taken, by all agents together."""

    def on_evaluation(self, evaluation: dict[str, Any]) -> None:
        """It has the learn phase's `steps`, `games` and `seconds`, and `teams` as a summary has them."""

    def on_figures(self, steps: int, figures: dict[str, float]) -> None:
        """Means over some learn games, under the names that they have in TensorBoard."""

    def on_frame(self, frame: dict[str, Any]) -> None:
        pass


class Progress:
    """How far learning has come within a deal, by this adapter's own count."""

    def __init__(self, plan: PlanMessage, deal: GamesMessage) -> None:
        self._plan, self._deal = plan, deal
        self.steps = 0

    def at(self, game: int) -> float:
        plan = self._plan
        by_steps = self._deal.progress + self.steps / plan.learn_steps if plan.learn_steps else 0.0
        by_games = game / plan.learn_games if plan.learn_games else 0.0
        return min(1.0, max(by_games, by_steps)) if self._deal.phase == "learn" else 1.0


class Adapter(ABC):
    """Plays one simulator's games through a client."""

    @abstractmethod
    def declare(self, client: Client, settings: OpenMessage, watcher: Watcher) -> None:
        """Queue a StartExperiment for each agent."""

    @abstractmethod
    def play(self, plan: PlanMessage, deal: GamesMessage) -> None:
        """Play these games to their ends. The last messages may stay queued."""

    def finish(self) -> None:
        """Called after the last game."""


@dataclass(frozen=True)
class Result:
    folder: Path  # on the controller's machine
    agents: dict[str, str]  # by team
    summary: dict[str, Any]  # as in summary.json

    def returns(self, team: str, phase: str = "test") -> Array:
        """One agent's mean return in each game, read from the run folder."""
        require(phase in PHASES, unknown("phase", phase, map(str, PHASES)))
        teams = [name for own in PHASES for name in self.summary[own]["teams"]]
        require(team in teams, unknown("team", team, set(teams)))
        written = as_text(team)
        with (self.folder / "games.csv").open(encoding="utf-8", newline="") as file:
            rows = [row for row in csv.DictReader(file) if (row["phase"], row["team"]) == (phase, written)]
        _, games = np.unique([int(row["game"]) for row in rows], return_inverse=True)
        return np.bincount(games, [float(row["return"] or "nan") for row in rows]) / np.bincount(games)


def drive(
    adapter: Adapter,
    link: Link,
    settings: OpenMessage,
    policies: Mapping[str, Path],
    watcher: Watcher,
    on_saving: Callable[[], None] = lambda: None,
) -> Result:
    """`policies` has the file that each team starts from."""
    client, plan = Client(link, watcher.on_frame), None
    try:
        client.queue(settings.replace(wants_figures=watcher.wants_figures, can_pause=True).fields())
        _send_policies(client, policies)
        adapter.declare(client, settings, watcher)
        plan, *needs, deal = client.exchange(NextGamesMessage())
        client.needs_global_state = any(own.global_state for own in needs)
        client.needs_figures = [name for own in needs for name in own.figures]
        watcher.on_plan(plan)
        last_played = time.monotonic()
        has_crashed_at_the_end = bool(settings.crashes) and deal.phase is None
        while _tell(watcher, deal):
            if deal.games:
                client.awaited = f"actions in {deal.phase} games {deal.games[0]} to {deal.games[-1]}"
                adapter.play(plan, deal)
                last_played = time.monotonic()
            elif time.monotonic() - last_played > link.timeout:
                raise MultiagentError(f"waited {link.timeout:g} s for other adapters to finish their games")
            else:
                time.sleep(_WAIT_FOR_OTHERS_SECONDS)
            if watcher.wants_to_stop:
                break
            client.awaited, client.is_paused, client.has_enough = "the next games", False, False
            [deal] = client.exchange(NextGamesMessage())
        if not has_crashed_at_the_end:
            adapter.finish()
        on_saving()
        client.awaited = "the results"
        [results] = client.exchange(FinishExperimentMessage())
    except BaseException as error:
        if isinstance(error, LinkError):
            error.folder = plan and Path(plan.folder)
        else:
            with contextlib.suppress(Exception):  # the first error is the one to report
                client.leave(None if isinstance(error, KeyboardInterrupt) else _reason(error), on_saving)
        raise
    if not results.finished:
        raise StoppedError(f"the experiment was stopped, and is saved in {plan.folder}")
    for notice in results.notices:
        log.warning("%s", notice)
    return Result(Path(plan.folder), plan.agents, results.summary)


def restart_notice(crash: CrashError) -> str:
    return f"The simulator is started again: {crash}"


def phase_of(deal: GamesMessage) -> Phase:
    return Phase.EVALUATE if deal.is_evaluation else Phase(str(deal.phase))


def _tell(watcher: Watcher, deal: GamesMessage) -> bool:
    """Whether to play the deal."""
    for steps, figures in deal.figures:
        watcher.on_figures(steps, figures)
    for evaluation in deal.evaluations:
        watcher.on_evaluation(evaluation)
    if deal.phase is None or (watcher.wants_to_stop and (deal.figures or deal.evaluations)):
        return False
    watcher.on_deal(deal)
    return True


def _send_policies(client: Client, policies: Mapping[str, Path]) -> None:
    for team, path in policies.items():
        with path.open("rb") as file:
            while piece := file.read(_POLICY_PIECE_BYTES):
                client.exchange(PolicyMessage(team, piece))


def _reason(error: BaseException) -> str:
    text = "".join(traceback.format_exception(error, limit=-3 * (not isinstance(error, MultiagentError))))
    return text.strip()[-10_000:].encode(errors="replace").decode()
