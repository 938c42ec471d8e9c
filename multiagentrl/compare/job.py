"""One experiment of a comparison, played in a process of its own on whichever machine gets it."""

import contextlib
import dataclasses
import tempfile
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from multiagentrl.adapters.driver import Watcher
from multiagentrl.common.errors import MultiagentError, StoppedError
from multiagentrl.common.settings import Settings
from multiagentrl.compare.faults import ENTRY, Fault, fault_of, sample_time_use, without_folders
from multiagentrl.compare.opened_files import OpenedFiles
from multiagentrl.compare.staging import StagedFiles
from multiagentrl.launch.children import Child, answer
from multiagentrl.launch.experiment_file import sendable
from multiagentrl.launch.running import Deployment, run_experiment
from multiagentrl.report.ranking import ENTRIES_FOLDER, RANKING_FILE

_POLL_SECONDS = 0.2
_ENTRY_AGENT, _RIVAL_AGENT = "entry", "rival"  # for files' classes, whose own names may be the same


@dataclass(frozen=True)
class Job:
    settings: Settings
    team: str  # the entry's
    entry_file: str | None
    files: dict[str, bytes]  # by their paths on the user's machine
    time_limit: float | None
    stops_before_learning: bool = False  # if there is a learn phase, only report its plan
    rival: tuple[str, str] | None = None  # in cross-play, the other team and the file that plays it


@dataclass(frozen=True)
class Plan:
    """What the controller chose for an experiment that has a learn phase."""

    learn_games: int | None
    learn_steps: int | None
    parallel: int
    teams: list[str]


@dataclass(frozen=True)
class JobResult:
    """A job ends with a run folder, a plan or a fault."""

    files: dict[str, bytes] = field(default_factory=dict)  # the run folder's, by their paths in it
    plan: Plan | None = None
    fault: Fault | None = None


def play(job: Job, cancelled: threading.Event | None = None) -> JobResult:
    result = _play_in_child(job, cancelled)
    # Between two files a control game would prove nothing: either may fail only against the other.
    if result.fault is None or result.fault.culprit is not None or job.rival is not None:
        return result
    # Nothing says who failed, as when the process died. So see whether it also fails without the entry.
    policies = {team: folder for team, folder in job.settings.policies.items() if team != job.team}
    agents = job.settings.agents | {job.team: "random"}
    settings = job.settings.replace(agents=agents, policies=policies)
    control = _play_in_child(dataclasses.replace(job, settings=settings, entry_file=None), cancelled).fault
    fails_alike = control is not None and control.reason == result.fault.reason
    return JobResult(fault=Fault("the experiment itself" if fails_alike else ENTRY, result.fault.reason))


def _play_in_child(job: Job, cancelled: threading.Event | None) -> JobResult:
    with tempfile.TemporaryDirectory(prefix="multiagentrl-") as scratch:
        # Laid out as a comparison's folder is, so that the run's report links back to the ranking.
        Path(scratch, RANKING_FILE).touch()
        out = Path(scratch, ENTRIES_FOLDER, "run").resolve()
        staged = StagedFiles(job.files, Path(scratch, "files").resolve())
        task = {
            "settings": sendable(staged.local_settings(job.settings)),
            "team": job.team,
            "entry_file": staged.local_path(job.entry_file),
            "rival": job.rival and [job.rival[0], staged.local_path(job.rival[1])],
            "out": str(out),
            "has_time_limit": job.time_limit is not None,
            "stops_before_learning": job.stops_before_learning,
        }
        child = Child(f"{__name__}:_child_main", task, quiet=True)
        try:
            ending = _await_ending(child, job.time_limit, cancelled)
        finally:
            child.close(grace=0)
        if "reason" in ending:
            reason = without_folders(staged.with_user_paths(ending["reason"]), job.files)
            return JobResult(fault=Fault(ending["culprit"], reason))
        if "plan" in ending:
            return JobResult(plan=Plan(**ending["plan"]))
        paths = filter(Path.is_file, out.rglob("*"))
        files = {path.relative_to(out).as_posix(): path.read_bytes() for path in paths}
    files["experiment.toml"] = staged.toml_with_user_paths(files["experiment.toml"])
    return JobResult(files)


def _await_ending(
    child: Child, time_limit: float | None, cancelled: threading.Event | None
) -> dict[str, Any]:
    """The child's last answer: a fault's fields, a plan, or nothing if the experiment has finished."""
    started = time.monotonic()
    seconds_used: dict[str | None, float] = defaultdict(float)
    while cancelled is None or not cancelled.is_set():
        try:
            with contextlib.suppress(TimeoutError):
                message: dict[str, Any] = child.next_answer(_POLL_SECONDS)
                if "seconds" not in message:
                    return message
                seconds_used[message["owner"]] += message["seconds"]
        except MultiagentError as error:
            return vars(Fault(None, str(error)))
        if time_limit is not None and time.monotonic() - started > time_limit:
            return vars(_overrun(time_limit, seconds_used))
    raise StoppedError("the comparison was stopped")


def _overrun(time_limit: float, seconds_used: dict[str | None, float]) -> Fault:
    """It is the fault of whoever used most of the time."""
    slow = (owner for owner, seconds in seconds_used.items() if seconds > sum(seconds_used.values()) / 2)
    return Fault(next(slow, None), f"it overran the time limit of {time_limit:g} s")


class _PlanWatcher(Watcher):
    def __init__(self, stops_before_learning: bool) -> None:
        self._stops_before_learning = stops_before_learning

    def on_plan(self, plan: Any) -> None:
        if self._stops_before_learning and 0 not in (plan.learn_games, plan.learn_steps):
            answer({"plan": vars(Plan(plan.learn_games, plan.learn_steps, plan.parallel, list(plan.agents)))})
            raise StoppedError("only the plan was wanted")


def _child_main(task: dict[str, Any], stop: threading.Event) -> None:
    settings, team, entry_file = Settings(**task["settings"]), task["team"], task["entry_file"]
    files = {_ENTRY_AGENT: (team, entry_file), _RIVAL_AGENT: task["rival"] or ("", None)}
    for name, (own_team, file) in files.items():
        if file is not None:
            sources = [*settings.agents_from, f"{file}::{name}"]
            settings = settings.replace(agents=settings.agents | {own_team: name}, agents_from=sources)
    if task["has_time_limit"]:
        sample_time_use(team, lambda owner, seconds: answer({"owner": owner, "seconds": seconds}))
    watcher, out = _PlanWatcher(task["stops_before_learning"]), Path(task["out"])
    opened = OpenedFiles(scratch=out.parents[1])
    try:
        run_experiment(settings, Deployment(in_process=True, out=out), watcher)
        opened.write(out)
    except (Exception, SystemExit) as error:
        fault = fault_of(error, team, entry_file)
        reason = fault.reason
        for name, (_, file) in files.items():
            reason = reason.replace(f"{name} (agent", f"{Path(file).name} (agent", 1) if file else reason
        answer({"culprit": fault.culprit, "reason": reason[:50_000].encode(errors="replace").decode()})
    else:
        answer({})
