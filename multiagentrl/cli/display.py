"""What a terminal shows: tables, watched games, and an experiment's plan, progress and result."""

import logging
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import compress
from typing import Any, Self

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from multiagentrl.adapters.driver import Result, Watcher
from multiagentrl.common.pictures import as_text
from multiagentrl.common.proof import proof_lines
from multiagentrl.common.self_play import returns_cancel
from multiagentrl.common.statistics import number, percent, with_interval
from multiagentrl.common.terms import PHASES, counted
from multiagentrl.messages.replies import GamesMessage, PlanMessage

_PLAIN_LINE_SECONDS = 10.0  # between lines, where there is no terminal to redraw
_BAR_SECONDS = 0.1
_VERBS = {"learn": "Learning", "test": "Testing"}


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int) -> None:
    """The first columns hold text, and the rest figures."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for place, heading in enumerate(headings):
        table.add_column(Text(heading), justify="left" if place < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))  # so that a name in brackets is not read as markup
    Console(width=None if sys.stdout.isatty() else 200).print(table)


class Tracer:
    """Games are printed one after another, though they may be played side by side."""

    def __init__(self) -> None:
        self._current: int | None = None
        self._held: dict[int, list[dict[str, Any]]] = defaultdict(list)
        self._ticks: Counter[int] = Counter()

    def add(self, frame: dict[str, Any]) -> None:
        self._held[frame["game"]].append(frame)
        while self._held:
            game = self._current = min(self._held) if self._current is None else self._current
            for held in self._held.pop(game, []):
                self._ticks[game] += 1
                print(describe(held, self._ticks[game]), end="\n\n")
                if held["endings"]:
                    self._current = None
            if self._current is not None:
                return


def describe(frame: dict[str, Any], tick: int) -> str:
    scores = {score["agent"]: score for score in frame["scores"]}

    def heading(agent: str, what: str) -> str:
        return f"{scores[agent]['team']} {agent}: {what}, score {scores[agent]['return']:g}"

    lines = [
        f"Game {frame['game']}, {'the end' if frame['endings'] else f'step {tick}'}",
    ]
    readings = ({"time": frame["time"]} if "time" in frame else {}) | frame.get("figures", {})
    lines += [", ".join(f"{name} {number(value)}" for name, value in readings.items())] * bool(readings)
    if board := as_text(frame["picture"]):
        lines.append(board)
    for move in frame["moves"]:
        lines += [heading(move["agent"], f"action {move['action']}"), f"  state: {move['state']}"]
        lines += [f"  thought: {move['thought']}"] * bool(move["thought"])
    for ending in frame["endings"]:
        lines.append(heading(ending["agent"], ending["outcome"]))
        lines += [f"  {name}: {ending[name]}" for name in ("thought", "report") if ending[name]]
    return "\n".join(lines)


class Notes(logging.Handler):
    """Prints what the package logs, but only once that it is compiling."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (text := record.getMessage()) not in self._said or record.levelno > logging.INFO:
            self._said.add(text)
            print(text, file=sys.stderr)

    def install(self) -> None:
        log = logging.getLogger("multiagentrl")
        log.addHandler(self)
        log.setLevel(logging.INFO)


class Display(Watcher):
    def __init__(self, trace: bool) -> None:
        self.wants_frames, self._tracer = trace, Tracer()
        self.plan: PlanMessage | None = None
        self._bars = None
        if sys.stderr.isatty() and not trace:
            columns = (
                TextColumn("{task.description:8}"),
                BarColumn(),
                TaskProgressColumn(),
                TextColumn("{task.fields[steps]}"),
                TimeElapsedColumn(),
            )
            self._bars = Progress(
                *columns,
                console=Console(stderr=True),
                refresh_per_second=4,
                redirect_stdout=sys.stdout.isatty(),
            )
        self._tasks: dict[str, TaskID] = {}
        self._phase, self._is_evaluating = "learn", False
        self._progress = [0.0, 0.0]  # of the phase: by its games, and by its steps
        self._next_update = time.monotonic() + (0 if self._bars else _PLAIN_LINE_SECONDS)

    def __enter__(self) -> Self:
        Notes().install()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if self._bars is not None and self._tasks:
            if failure is None:
                self._fill_bars()
            self._bars.stop()

    def on_plan(self, plan: PlanMessage) -> None:
        self.plan = plan
        players = ", ".join(f"{team}: {agent}" for team, agent in plan.agents.items())
        budget = (
            counted(plan.learn_steps or 0, "step")
            if plan.learn_games is None
            else counted(plan.learn_games, "game")
        )
        learning = "No learn phase" if plan.learn_games == 0 else f"Learning for {budget}"
        counts = f"{learning}, {counted(plan.test_games, 'test game')}, {plan.parallel:,} at a time."
        print(f"{players}. {counts}", *plan.notices, sep="\n", file=sys.stderr)

    def was_told(self, notice: str) -> bool:
        return self.plan is not None and any(notice in own for own in self.plan.notices)

    def on_deal(self, deal: GamesMessage) -> None:
        assert self.plan is not None
        self._is_evaluating = deal.is_evaluation
        if not deal.is_evaluation:
            self._phase, self._progress = str(deal.phase), [deal.progress] * 2
        if self._bars is not None and self._phase not in self._tasks:
            self._fill_bars()
            self._tasks[self._phase] = self._bars.add_task(_VERBS[self._phase], total=1.0, steps="")
            self._bars.start()
        self.on_games_finished(0)

    def on_evaluation(self, evaluation: dict[str, Any]) -> None:
        teams = evaluation["teams"].items()
        scores = ", ".join(f"{team} {_score_cells(own, own['mean'] is not None)[0]}" for team, own in teams)
        if any(
            own["win_rate"] and returns_cancel(own["mean"]) and returns_cancel(own["ci95"])
            for _, own in teams
        ):
            scores += " (it plays itself, so its returns cancel)"
        for own in evaluation.get("requirements", ()):
            verdict = "met" if own["met"] else "not met"
            scores += f"; {own['text']} is {verdict}, at {number(own['mean'], own['ci95'])}"
        print(f"Evaluation after {counted(evaluation['steps'], 'step')}: {scores}", file=sys.stderr)

    def on_games_finished(self, count: int) -> None:
        assert self.plan is not None
        self._advance(0, count, self.plan.learn_games if self._phase == "learn" else self.plan.test_games)

    def on_steps(self, count: int) -> None:
        assert self.plan is not None
        self._advance(1, count, self.plan.learn_steps if self._phase == "learn" else None)

    def _advance(self, unit: int, count: int, budget: int | None) -> None:
        if budget and not self._is_evaluating:
            self._progress[unit] += count / budget
        if (now := time.monotonic()) >= self._next_update and self.plan is not None:
            self._next_update = now + (_BAR_SECONDS if self._bars else _PLAIN_LINE_SECONDS)
            share, total = min(1.0, max(self._progress)), self.plan.learn_steps
            is_by_steps = self._phase == "learn" and self.plan.learn_games is None
            steps = f"{share * total:,.0f} of {counted(total, 'step')}" if total and is_by_steps else ""
            if self._bars is not None and self._phase in self._tasks:
                self._bars.update(self._tasks[self._phase], completed=share, steps=steps)
            elif not (self._bars or self.wants_frames):
                print(
                    f"{_VERBS[self._phase]}: {share:.0%}{steps and ', '}{steps}", file=sys.stderr, flush=True
                )

    def _fill_bars(self) -> None:
        assert self._bars is not None
        for task in self._tasks.values():
            self._bars.update(task, completed=1.0, steps="")

    def on_frame(self, frame: dict[str, Any]) -> None:
        self._tracer.add(frame)


def _score_cells(scores: dict[str, Any], was_paid: bool) -> list[str]:
    score = with_interval(scores["mean"], scores["ci95"]) if was_paid else "no rewards sent"
    return [score, percent(scores["win_rate"]), f"{scores['illegal']:,}"]


def print_result(result: Result) -> None:
    rows, phases = [], {phase.value: result.summary[phase] for phase in PHASES}
    for phase, totals in phases.items():
        for team, own in totals["teams"].items():
            seats = totals.get("seats", {}).get(team, {})  # of a team that plays itself
            start = [phase, team, result.agents[team], f"{totals['games']:,}"]
            cancels = seats and returns_cancel(own["mean"])
            rows.append([*start, *(["", "", ""] if cancels else _score_cells(own, own["mean"] is not None))])
            for agent, scores in seats.items():
                rows.append(["", f"  seat {agent}", "", "", *_score_cells(scores, own["mean"] is not None)])
    headings = ["Phase", "Team", "Agent", "Games", "Return of one agent (95%)", "Won", "Illegal"]
    has_winners = any(totals.get("has_winners") for totals in phases.values())
    shown = [True] * 5 + [has_winners, any(row[-1] not in ("", "0") for row in rows)]
    print_table(list(compress(headings, shown)), [list(compress(row, shown)) for row in rows], text_columns=3)
    steps, seconds = (sum(totals[name] for totals in phases.values()) for name in ("steps", "seconds"))
    if seconds:
        print(f"{counted(steps, 'step')} in {seconds:.1f} s ({steps / seconds:,.0f} a second).")
    for line in proof_lines(result.summary):
        print(line)
