"""Plays each entry with each seed, in a process of its own, and brings the run folders back."""

import contextlib
import hashlib
import logging
import logging.handlers
import math
import shutil
import tomllib
import traceback
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from multiagentrl.adapters.driver import Watcher
from multiagentrl.common.errors import MultiagentError, ProtocolError, SimulatorError, UsageError
from multiagentrl.common.settings import Settings
from multiagentrl.compare import agent_process
from multiagentrl.compare.entries import Entry, Fault, Setup
from multiagentrl.compare.files import note_progress
from multiagentrl.compare.tournament import DEFAULT_TIME_LIMIT, without_folders
from multiagentrl.controller.registry import Registry
from multiagentrl.launch.cluster import Finished, RunAll, Task
from multiagentrl.launch.hosting import write_report
from multiagentrl.launch.input_files import InputFiles
from multiagentrl.launch.running import Deployment, run_experiment
from multiagentrl.storage.files import DRAFT_SUFFIX, naming, write_whole
from multiagentrl.storage.run_folder import ENTRIES_FOLDER, RANKING_FILE, RunFolder, slug
from multiagentrl.version import __version__

log = logging.getLogger("multiagentrl")

_RUN = f"{ENTRIES_FOLDER}/run/"  # in a task's folder
Agents = dict[str, tuple[int, Any]]  # by name, each one's place in `agents_from` and its description


class Experiments:
    def __init__(
        self, setup: Setup, out: Path, run_all: RunAll, on_progress: Callable[[int, int], None]
    ) -> None:
        self._setup, self._out, self._run_all, self._on_progress = setup, out, run_all, on_progress
        self._inputs, self._own_agents = InputFiles(), _describe_all(setup.registry.sources)
        self.played = 0

    def play(self, entries: Sequence[Entry]) -> None:
        """All play the first seed ahead of the rest, so that an entry that fails is not played on."""
        seeds = self._setup.seeds
        names = {entry: self._run_names(entry) for entry in entries if not entry.faults}
        for entry, runs in names.items():
            entry.runs = {
                seed: run for seed, run in runs.items() if RunFolder(self._out / run).summary.exists()
            }
        for wanted in (seeds[:1], seeds):
            missing = [
                (own, seed) for own in names for seed in seeds if not own.faults and seed not in own.runs
            ]
            total = self.played + len(missing)
            due = {names[entry][seed]: (entry, seed) for entry, seed in missing if seed in wanted}
            note_progress(self._out, f"{self.played} of {total} experiments played")
            for run, finished in self._run_all({run: self._task(*own, run) for run, own in due.items()}):
                self._take(finished, *due[run], run)
                self.played += 1
                note_progress(self._out, f"{self.played} of {total} experiments played")
                self._on_progress(self.played, total)

    def _run_names(self, entry: Entry) -> dict[int, str]:
        """By seed. A name changes with the settings, the code and the policies, so --reuse can go by it."""
        settings = {
            name: sorted(value.items()) if type(value) is dict else value
            for name, value in msgspec.structs.asdict(entry.settings).items()
        }
        digest = hashlib.sha256(repr([__version__, settings, entry.label]).encode())
        for name, data in self._inputs.of_code_and_policies(entry.settings).items():
            digest.update(f"{name}:{len(data)}:".encode(errors="replace"))
            digest.update(data)
        stem = f"{ENTRIES_FOLDER}/{slug(entry.label.replace('/', ' '))}"
        return {seed: f"{stem}-seed{seed}-{digest.hexdigest()[:12]}" for seed in self._setup.seeds}

    def _time_limit(self, entry: Entry) -> float | None:
        return self._setup.asked.time_limit or (DEFAULT_TIME_LIMIT if entry.submissions else None)

    def _task(self, entry: Entry, seed: int, run: str) -> Task:
        settings, agents, time_limit = entry.settings, dict(self._own_agents), self._time_limit(entry)
        for place, (team, submission) in enumerate(
            entry.submissions.items(), len(self._setup.registry.sources)
        ):
            agents[settings.agents[team]] = place, msgspec.to_builtins(submission.description)
        arguments = {"agents": agents, "time_limit": time_limit, "destination": str(self._out / run)}
        seconds = agent_process.hang_seconds(time_limit, 1 + len(settings.agents | settings.policies))
        return Task(f"{__name__}:_play", settings.replace(seed=seed), arguments, seconds)

    def _take(self, finished: Finished, entry: Entry, seed: int, run: str) -> None:
        if finished.failure is not None:  # users' agents are in other processes, so it was none of them
            ending = agent_process.explain_ending(finished.failure, self._time_limit(entry))
            entry.faults[seed] = Fault(None, f"the experiment itself failed: {ending}")
        elif "reason" in finished.value:
            team, reason = finished.value["team"], finished.value["reason"]
            if team in entry.submissions:
                reason = reason.replace(
                    f"{entry.settings.agents[team]} (", f"{entry.submissions[team].label} (", 1
                )
            entry.faults[seed] = Fault(team, without_folders(reason, entry.settings.agents_from))
        else:
            _write_run_folder(finished.files, self._out / run)
            entry.runs[seed] = run
            for notice in finished.value["notices"]:
                log.warning("%s", notice)


def _describe_all(sources: list[str]) -> Agents:
    agents = {}
    for place, source in enumerate(sources):
        registry = Registry([source])
        for name in registry.own_choices("", ""):
            with contextlib.suppress(UsageError):  # a base class, which planning lets nobody choose
                agents[name] = place, agent_process.describe(registry.find("", "", name))
    return agents


def _write_run_folder(files: dict[str, bytes], folder: Path) -> None:
    draft = folder.with_name(folder.name + DRAFT_SUFFIX)
    for leftover in (draft, folder):  # from a comparison that was stopped while it wrote
        shutil.rmtree(leftover, ignore_errors=True)
    with naming(folder):
        for name, data in files.items():
            if name.startswith(_RUN):
                (file := draft / name.removeprefix(_RUN)).parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(data)
        draft.rename(folder)


def _play(
    settings: Settings, folder: Path, agents: Agents, time_limit: float | None, destination: str
) -> dict[str, Any]:
    """In the experiment's process, which holds the simulator and the controller. Gives notices or a fault."""
    (folder / RANKING_FILE).touch()  # as in a comparison's folder, so that the run's report links back
    run, notices = RunFolder(folder / _RUN), logging.handlers.BufferingHandler(capacity=math.inf)  # type: ignore[arg-type]
    notices.setLevel(logging.WARNING)
    log.handlers[:] = [notices]
    agent_process.limit_processor_time(time_limit, for_good=False)
    with contextlib.ExitStack() as processes:

        @cache
        def process_for(name: str, team: str) -> agent_process.AgentProcess:
            process = agent_process.AgentProcess(settings.agents_from[agents[name][0]], name, time_limit)
            return processes.enter_context(contextlib.closing(process))

        try:
            classes = {
                name: agent_process.stand_in(
                    name, agent_process.read_description(fields), partial(process_for, name)
                )
                for name, (_, fields) in agents.items()
            }
            deployment = Deployment(in_process=True, out=run.path, classes=classes)
            run_experiment(settings.replace(agents_from=[]), deployment, Watcher())
        except (Exception, SystemExit) as error:
            return _fault(error)
    if settings.agents_from:  # so that `multiagentrl run experiment.toml` repeats it
        recorded = tomllib.loads(run.settings.read_text(encoding="utf-8"))
        write_whole(run.settings, tomli_w.dumps(recorded | {"agents_from": settings.agents_from}).encode())
        write_report(run.path)
    return {"notices": [own.getMessage().replace(str(run.path), destination) for own in notices.buffer]}


def _fault(error: BaseException) -> dict[str, Any]:
    team, reason = None, f"the experiment itself failed: {error}"
    if not isinstance(error, MultiagentError):  # the controller wraps all that agents raise
        reason = f"the simulator failed: it raised {error!r}\n{''.join(traceback.format_exception(error))}"
    elif error.team is not None:
        team, reason = error.team, str(error)
    elif isinstance(error, SimulatorError | ProtocolError):
        reason = f"the simulator failed: {error}"
    return {"team": team, "reason": reason[:50_000].encode(errors="replace").decode()}
