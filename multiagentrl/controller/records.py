"""Writes an experiment's run folder as it goes: its settings, tables, policies and checkpoints."""

import contextlib
import itertools
import logging
import math
import platform
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from multiagentrl.common import limits
from multiagentrl.common.errors import AgentError, MultiagentError, UsageError, require
from multiagentrl.common.loading import library_versions
from multiagentrl.common.settings import SETTINGS
from multiagentrl.common.terms import OUTCOMES, PHASES, Array, Phase
from multiagentrl.controller.curves import Curves
from multiagentrl.controller.identity import Identity
from multiagentrl.controller.league import Rating
from multiagentrl.controller.plan import Plan
from multiagentrl.controller.position import Checkpoint, Position
from multiagentrl.controller.results import GAME_ROW, BlockRows, PhaseTotals
from multiagentrl.messages.codec import UnsendableError
from multiagentrl.storage import tables
from multiagentrl.storage.policies import Experience, SavedPolicy
from multiagentrl.storage.run_folder import RunFolder, RunState, RunStatus, read_policy
from multiagentrl.storage.tables import GameTable, StepTable, as_text, read_rows
from multiagentrl.version import __version__

# The clock decides only when things are written, and so how much a kill can lose.
CHECKPOINT_SECONDS = 5.0  # the least time between checkpoints at the ends of blocks
_SAVE_WITHIN_BLOCK_AFTER = 5  # times as long
_MOST_TIME_SAVING = 0.1  # as a share of the run
_FLUSH_SECONDS = 4.0  # between writing finished games, within a block
_PROGRESS_SECONDS = 0.05, 60.0  # rows of progress.csv are a hundredth of the time so far apart, within these
_RECOUNTED_GAMES = 20_000  # at a time

PolicyOf = Callable[[str], SavedPolicy]  # a team's, as it is now


class Records:
    def __init__(
        self,
        folder: RunFolder,
        plan: Plan,
        identity: Identity,
        checkpoint_seconds: float,
        write_report: Callable[[Path], object],
    ) -> None:
        self.folder, self._plan, self.identity = folder, plan, identity
        self._checkpoint_seconds, self._write_report = checkpoint_seconds, write_report
        self.curves = Curves(plan.settings.tensorboard)
        self._games = GameTable(folder.games, tables.GAMES_HEADER)
        self._figures = GameTable(folder.figures, tables.FIGURES_HEADER)
        self._worlds = GameTable(folder.worlds, tables.WORLDS_HEADER)
        self._progress = StepTable(folder.progress, tables.PROGRESS_HEADER)
        self._evaluations = StepTable(folder.evaluations, tables.EVALUATIONS_HEADER)
        self._ratings = StepTable(folder.ratings, tables.RATINGS_HEADER)
        self._opponents = StepTable(folder.opponents, tables.OPPONENTS_HEADER)
        self._rewards = StepTable(folder.rewards, tables.REWARDS_HEADER)
        self._cut_off = StepTable(folder.cut_off, tables.CUT_OFF_HEADER)
        self._settings: dict[str, Any] = {}  # as experiment.toml has them
        self._cut_off_games: list[int] = []  # of the present block
        self._written, self._followed = (0, 0, 0), (0, 0)  # of the present block's scores, figures and worlds
        self._best: dict[str, tuple[float, int]] = {}  # each learning team's mean, and its steps then
        self.evaluated_at, self._progress_seconds = 0, 0.0
        self._saved_at, self._rest = time.monotonic(), 0.0  # the rest keeps saving within its share of time
        self.next_flush = time.monotonic() + min(_FLUSH_SECONDS, checkpoint_seconds + 0.1)

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """The folder stays locked afterwards, unless something is raised."""
        self._lock = self.folder.lock()
        try:
            yield
        except BaseException:
            self.curves.close()
            self._lock.release()
            raise

    def restore(
        self, position: Position, marks: Mapping[str, tuple[int, int]], block: BlockRows, was_finished: bool
    ) -> None:
        """Cut every table back to `position`."""
        folder, steps = self.folder, position.steps
        next_games = {phase.value: position.first[phase] for phase in PHASES}
        next_games[Phase.LEARN.value] += limits.GAMES * was_finished  # its last games may have had gaps
        rows = self._games.cut_back(marks.get(folder.games.name), next_games)
        self._figures.cut_back(marks.get(folder.figures.name), next_games)
        self._worlds.cut_back(marks.get(folder.worlds.name), next_games)
        if was_finished:
            self._recount(position, block)
        expected = sum(position.totals[phase].rows for phase in PHASES)
        require(
            rows in (None, expected),
            f"{folder.games} is damaged: it has {rows} of the checkpoint's {expected} rows",
        )
        names = {as_text(name): name for name in self._plan.teams}
        for row in self._evaluations.cut_back(steps):
            mean = float(row["mean"] or "nan") if float(row.get("met") or 1) else math.nan
            self._note_evaluation(names.get(row["team"], ""), mean, int(row["steps"]))
        ratings = self._ratings.cut_back(steps)
        self.last_ratings = {names.get(row["team"], ""): float(row["rating"]) for row in ratings}
        for table in (self._progress, self._opponents, self._rewards, self._cut_off):
            table.cut_back(steps)
        self._followed = len(block.scores), len(block.figures)
        self.curves.open(folder.tensorboard, steps)
        policies = ((team, read_policy(file)) for team, file in folder.policy_files().items())
        self._steps_saved = {team: (policy.experience or Experience()).steps for team, policy in policies}

    def _recount(self, position: Position, block: BlockRows) -> None:
        """A finished run has no checkpoint, so its learn games are counted from games.csv."""
        totals, teams = PhaseTotals(), {as_text(team): team for team in block.seats}
        declared = {(as_text(one), as_text(team)): number for number, (one, team) in enumerate(block.agents)}
        rows = read_rows(self.folder.games, tables.GAMES_HEADER)
        try:
            for _, texts in itertools.groupby(rows, lambda row: int(row[1]) // _RECOUNTED_GAMES):
                numbers, values, paid = dict(declared), [], set()
                for _, game, agent_id, team, total, steps, illegal, outcome in texts:
                    if (agent_id, team) not in numbers:  # it was born
                        numbers[agent_id, team] = len(block.agents)
                        block.agents.append((agent_id, teams[team]))
                    scores = float(total or 0), int(steps), int(illegal), OUTCOMES.index(outcome), 0
                    values.append((int(game), numbers[agent_id, team], *scores))
                    paid |= {teams[team]} if total else set()
                totals.add_games(block, np.array(values, GAME_ROW), games=0)
                totals.mark_paid(block.seats, paid)
                position.first[Phase.LEARN] = max(position.first[Phase.LEARN], values[-1][0] + 1)
                block.clear()
        except (KeyError, ValueError) as error:
            raise UsageError(f"{self.folder.games} is damaged: {error!r}") from None
        learned = position.totals[
            Phase.LEARN
        ]  # its games and steps stay, since a league's opponents have no rows
        learned.teams, learned.seats = totals.teams, totals.seats

    def write_settings(self, agents_from: Sequence[str]) -> None:
        plan, folder = self._plan, self.folder
        agents = {name: team.text for name, team in plan.teams.items() if len(team.distinct) == 1}
        settings = plan.settings.replace(
            agents=agents, agents_from=list(agents_from), workers=plan.settings.workers or 1
        )
        names = ["simulator", *(name for name, setting in SETTINGS.items() if setting.is_recorded)]
        values = {name: getattr(settings, name) for name in names}
        self._settings = {
            name: value for name, value in values.items() if value is not None and value is not False
        }
        ours = {"multiagentrl": __version__, "python": platform.python_version()}
        self._settings["versions"] = (
            ours | dict(sorted((settings.versions | library_versions()).items())) | ours
        )
        folder.write_identity(msgspec.structs.asdict(self.identity))
        if not folder.checkpoint.exists():
            folder.write_checkpoint(Checkpoint().plain())
        folder.write_settings(self._settings)
        self._write_status("running")

    def write_settled(self, settled: dict[str, dict[str, Any]]) -> None:
        if settled != (known := self._settings.get("settled", {})):
            self._settings["settled"] = settled
            self.folder.write_settings(self._settings)
            for name, own in settled.items():
                if "state" in own and "state" not in known.get(name, {}):
                    logging.getLogger("multiagentrl").info("%s reads its state as %s.", name, own["state"])

    def _write_status(self, state: RunState, reason: str = "") -> None:
        digest = self.identity.digest(self._plan.settings.name)
        self.folder.write_status(RunStatus(state, reason, time.time(), digest))

    # Games

    def add_cut_off(self, games: Array, steps: int) -> None:
        self._cut_off_games += games.tolist()
        self._cut_off.append({"steps": steps, "game": game} for game in games.tolist())

    def add_rewards(self, steps: int, means: Mapping[str, float]) -> None:
        self._rewards.append({"steps": steps, "team": team, "reward": mean} for team, mean in means.items())

    def follow_learning(self, block: BlockRows, totals: PhaseTotals, steps: int) -> None:
        new = block.scores[self._followed[0] :], block.figures[self._followed[1] :]
        self._followed = len(block.scores), len(block.figures)
        whole = (
            [rows[~np.isin(rows["game"], self._cut_off_games)] for rows in new]
            if self._cut_off_games
            else new
        )
        self.curves.add_games(block, whole[0], whole[1], steps)
        gap = float(np.clip(self._progress_seconds / 100, *_PROGRESS_SECONDS))
        self._add_progress(totals.games + block.count, steps, totals.seconds, gap)

    def _add_progress(self, games: int, steps: int, seconds: float, gap: float) -> None:
        if seconds > self._progress_seconds + gap and steps:
            self._progress_seconds, row = (
                seconds,
                {"phase": Phase.LEARN.value, "games": games, "steps": steps},
            )
            self._progress.append([row | {"seconds": round(seconds, 3)}])

    def flush(self, phase: Phase, block: BlockRows) -> None:
        """Write the games that have finished since the last time, ahead of their block's end."""
        self.next_flush = time.monotonic() + min(_FLUSH_SECONDS, self._checkpoint_seconds + 0.1)
        if phase in PHASES:
            self._games.append(block.score_lines(phase.value, self._written[0]))
            self._figures.append(block.figure_lines(phase.value, self._written[1]))
            self._worlds.append(block.world_lines(phase.value, self._written[2]))
            self._written = len(block.scores), len(block.figures), len(block.worlds)
        self._write_status("running")

    def close_block(self, phase: Phase, block: BlockRows) -> None:
        if phase in PHASES:
            self._games.settle(block.score_lines(phase.value))
            self._figures.settle(block.figure_lines(phase.value))
            self._worlds.settle(block.world_lines(phase.value))
        self._written, self._followed = (0, 0, 0), (0, 0)
        self._cut_off_games.clear()

    # Evaluations and ratings

    def _note_evaluation(self, team: str, mean: float, steps: int) -> bool:
        """Whether it is the team's best. Of equals the later wins, as when a team plays itself."""
        self.evaluated_at, mean = steps, round(mean, 9)
        competes = team in self._plan.teams and self._plan.teams[team].learns
        competes &= steps >= self.identity.compared_from
        if is_best := competes and mean >= self._best.get(team, (-math.inf, 0))[0]:
            self._best[team] = mean, steps
        return is_best

    def add_evaluation(
        self, evaluation: dict[str, Any], baseline: Mapping[str, float], policy_of: PolicyOf
    ) -> None:
        """best/ has the frozen teams and the settings too, so that it plays as it was evaluated."""
        teams, steps, best = evaluation["teams"], evaluation["steps"], self.folder.best
        means = {team: own["mean"] for team, own in teams.items() if own["mean"] is not None}
        verdicts = [own["met"] for own in evaluation.get("requirements", ())]
        counted = means if all(verdicts) else {}
        improved = [team for team in teams if self._note_evaluation(team, counted.get(team, math.nan), steps)]
        for team in self._plan.teams if improved else ():
            if team in improved or team not in self._best:
                self._write_policy(best, team, policy_of(team))
        if improved and best.path.exists():
            best.write_settings(self._settings)
        more: dict[str, Any] = {"met": int(all(verdicts))} if verdicts else {}
        points = {f"evaluation/{team}": mean for team, mean in means.items()}
        for team, own in teams.items():
            points |= {f"evaluation/{team}/win_rate": own["win_rate"]} if evaluation["has_winners"] else {}
            if (level := baseline.get(f"return/{team}")) is not None:
                more["baseline"] = points[f"evaluation/{team}/baseline"] = level
        for name, own in evaluation["figures"].items():
            more[f"figures/{name}"] = points[f"evaluation/figures/{name}"] = own["mean"]
            if (level := baseline.get(f"figures/{name}")) is not None:
                more[f"baseline/{name}"] = points[f"evaluation/figures/{name}/baseline"] = level
        self._evaluations.widen(more)
        rows = (
            evaluation | own | more | {"team": team, "baseline": baseline.get(f"return/{team}")}
            for team, own in teams.items()
        )
        self._evaluations.append(rows, durably=True)
        self.curves.add(steps, {name: value for name, value in points.items() if value is not None})

    def evaluation_notices(self) -> list[str]:
        within = " that met the requirements" * bool(self._plan.requirements)
        return [
            f"The test played the final policy. The best evaluation of {team}{within} was {mean:.4g}, after "
            f"{steps:,} steps: --policy {self.folder.best.path} loads that policy."
            for team, (mean, steps) in self._best.items()
            if steps < self.evaluated_at
        ]

    def add_ratings(self, steps: int, ratings: list[Rating]) -> None:
        if ratings:
            rows = ({"team": own.team, "rating": round(own.rating, 1), "games": own.games} for own in ratings)
            self._ratings.append(row | {"steps": steps} for row in rows)
            self._opponents.append(
                {"steps": steps, "team": own.team, "opponent": name, "score": points / games, "played": games}
                for own in ratings
                for name, points, games in own.against
            )
            self.curves.add(steps, {f"rating/{own.team}": own.rating for own in ratings})

    # Checkpoints and policies

    def is_save_due(self, between_blocks: bool) -> bool:
        every = self._checkpoint_seconds
        wait = every if between_blocks else max(0.2, _SAVE_WITHIN_BLOCK_AFTER * every)
        return time.monotonic() - self._saved_at >= max(wait, self._rest)

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        self._saved_at = time.monotonic()
        self._rest = min(self._checkpoint_seconds, 1) * (self._saved_at - started) / _MOST_TIME_SAVING

    def sync(self, phase: Phase, block: BlockRows) -> dict[str, tuple[int, int]]:
        """Put the tables on disk, so that a checkpoint may count on their rows."""
        if block.count:
            self.flush(phase, block)
        folder = self.folder
        files = {folder.games: self._games, folder.figures: self._figures, folder.worlds: self._worlds}
        return {path.name: table.sync() for path, table in files.items()}

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        with _sendable("an agent's checkpoint"):
            is_exact = checkpoint.position is None or not checkpoint.position.end
            self.folder.write_checkpoint(checkpoint.plain(), is_exact)

    def write_policies(self, policy_of: PolicyOf, is_final: bool = False) -> None:
        """After `resume --exact` a saved policy may have learned more. Only the final one replaces it."""
        for team in self._plan.teams:
            policy = policy_of(team)
            if is_final or (policy.experience or Experience()).steps >= self._steps_saved.get(team, 0):
                self._write_policy(self.folder, team, policy)

    def _write_policy(self, folder: RunFolder, team: str, policy: SavedPolicy) -> None:
        if any(group.policy is not None for group in policy.groups):
            with _sendable(f"the policy of {self._plan.teams[team].label}"):
                folder.write_policy(team, policy)

    # Endings

    def end_learning(self, totals: PhaseTotals, steps: int, policy_of: PolicyOf) -> None:
        self.write_policies(policy_of, is_final=True)
        self._add_progress(totals.games, steps, totals.seconds, gap=0)

    def finish(self, position: Position, summary: dict[str, Any]) -> None:
        self._games.append([], even_none=True)  # an experiment of no games still has the file
        self._games.sync()
        # A team that got no Reward in a whole phase has unknown returns, not zero ones.
        if unpaid := {(own.value, as_text(team)) for own in PHASES for team in position.totals[own].unpaid}:
            rows = read_rows(self.folder.games, tables.GAMES_HEADER)
            self._games.rewrite(
                [*row[:4], "", *row[5:]] if (row[0], row[3]) in unpaid else row for row in rows
            )
        self.folder.write_summary(summary)
        self.close("finished")

    def close(self, state: RunState, reason: str = "") -> None:
        self.curves.close()
        with contextlib.suppress(MultiagentError):  # the disk may be the trouble
            self._write_status(state, reason)
        self._lock.release()
        if state == "finished":
            self.folder.remove_working_files()
        self._write_report(self.folder.path)


@contextlib.contextmanager
def _sendable(what: str) -> Iterator[None]:
    try:
        yield
    except UnsendableError as error:
        raise AgentError(f"{what} cannot be saved: {error}") from None
