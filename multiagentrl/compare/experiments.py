"""Plays the experiments that a comparison's folder lacks, under the same conditions for all entries.

Left alone, the controller fits the learning budget and the games in flight to an experiment's agents.
So each entry's first experiment stops before it learns, and reports the controller's plan. The plans
of one ranking are merged, and all its entries then play by the merged plan. An experiment in which
nobody learns has nothing to agree on, and plays to its end at once.
"""

import hashlib
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from multiagentrl import __version__
from multiagentrl.common.errors import UsageError
from multiagentrl.compare.entries import Entry
from multiagentrl.compare.executors import PlayAll
from multiagentrl.compare.faults import ENTRY, Fault, without_folders
from multiagentrl.compare.job import Job, Plan
from multiagentrl.compare.opened_files import RECORD, has_changed_inputs, with_versions
from multiagentrl.launch.input_files import InputFiles
from multiagentrl.report.ranking import ENTRIES_FOLDER
from multiagentrl.storage.files import DRAFT_SUFFIX, naming
from multiagentrl.storage.run_folder import RunFolder, slug

TOURNAMENT_SECONDS = 300.0


@dataclass
class EntryJobs:
    """An entry's experiments, and what has come of them."""

    label: str
    jobs: dict[str, Job] = field(default_factory=dict)  # one for each seed, by its run folder's name
    is_built_in: bool = False
    plan: Plan | None = None  # None if nobody learns
    faults: dict[str, Fault] = field(default_factory=dict)  # by run folder

    @classmethod
    def of(cls, entry: Entry, team: str, inputs: InputFiles, time_limit: float | None) -> "EntryJobs":
        files = inputs.of_settings(entry.experiments[0])
        for file in filter(None, (entry.file, entry.rival and entry.rival[1])):
            time_limit = time_limit or TOURNAMENT_SECONDS
            try:
                files |= inputs.of_entry(file)
            except UsageError as error:
                return cls(entry.label, faults={"": Fault(ENTRY, without_folders(str(error), [file]))})
        jobs = (
            Job(settings, team, entry.file, files, time_limit, stops_before_learning=True, rival=entry.rival)
            for settings in entry.experiments
        )
        return cls(entry.label, {_run_name(entry.label, job): job for job in jobs}, entry.is_built_in)

    def runs(self, out: Path) -> list[str]:
        """The run folders that are complete."""
        return [run for run in self.jobs if RunFolder(out / run).summary.exists()]

    def failures(self) -> list[tuple[int | None, Fault]]:
        """Each fault with its seed, in the order of the seeds. A file that cannot be read has none."""
        seeds = {"": None} | {run: job.settings.seed for run, job in self.jobs.items()}
        return [(seed, self.faults[run]) for run, seed in seeds.items() if run in self.faults]

    def change(self, stops_before_learning: bool, **settings: Any) -> None:
        jobs = (
            replace(
                job, settings=job.settings.replace(**settings), stops_before_learning=stops_before_learning
            )
            for job in self.jobs.values()
        )
        self.jobs = {_run_name(self.label, job): job for job in jobs}


class Experiments:
    def __init__(
        self,
        rankings: list[list[EntryJobs]],
        out: Path,
        play_all: PlayAll,
        on_progress: Callable[[int, int], None],
    ) -> None:
        self._rankings, self._out, self._play_all, self._on_progress = rankings, out, play_all, on_progress
        self._entries = [entry for ranking in rankings for entry in ranking]
        self._done = 0
        runs = (f"{ENTRIES_FOLDER}/{folder.name}" for folder in (out / ENTRIES_FOLDER).iterdir())
        self._outdated = {run for run in runs if has_changed_inputs(out / run)}

    def play(self) -> None:
        self._play(self._entries, first_seed_only=True)
        # A plan's games in flight depend on its budget, so an entry whose budget has changed plans again.
        changed = [entry for ranking in self._rankings for entry in _share_budget(ranking)]
        self._play(changed, first_seed_only=True)
        for ranking in self._rankings:
            _share_conditions(ranking)
        if not self._done:
            self._on_progress(0, len(self._missing(self._entries)))
        self._play(self._entries, first_seed_only=False)

    def _missing(self, entries: Iterable[EntryJobs]) -> dict[str, EntryJobs]:
        return {
            run: entry
            for entry in entries
            for run in entry.jobs
            if not entry.faults and (run in self._outdated or not RunFolder(self._out / run).summary.exists())
        }

    def _play(self, entries: list[EntryJobs], first_seed_only: bool) -> None:
        total, owners = self._done + len(self._missing(self._entries)), self._missing(entries)
        if first_seed_only:
            owners = {run: entry for run, entry in owners.items() if run == next(iter(entry.jobs))}
        jobs = {run: entry.jobs[run] for run, entry in owners.items()}
        for run, result in self._play_all(jobs):
            entry = owners[run]
            if result.plan is not None:
                entry.plan = result.plan
                continue
            if result.fault is None:
                record = with_versions(result.files[RECORD])
                _write_run_folder(result.files | {RECORD: record}, self._out / run)
                self._outdated.discard(run)
            else:
                entry.faults[run] = result.fault
                if first_seed_only:  # its other seeds will not be played
                    total -= len(entry.jobs) - 1
            self._done += 1
            self._on_progress(self._done, max(total, self._done))


def _plans(ranking: list[EntryJobs]) -> list[tuple[EntryJobs, Plan]]:
    return [(entry, entry.plan) for entry in ranking if entry.plan is not None and not entry.faults]


def learning_budget(ranking: list[EntryJobs]) -> dict[str, int | None] | None:
    """As it was played. None if nobody learns."""
    names = ("learn_games", "learn_steps", "parallel")
    return next(({name: getattr(plan, name) for name in names} for _, plan in _plans(ranking)), None)


def _share_budget(ranking: list[EntryJobs]) -> list[EntryJobs]:
    """Give every entry the same number of learn games, and return those whose number has changed.

    A slow built-in agent shortens learning for all. A user's agent cannot, or it could weaken its opponent.
    """
    planned = [(entry, plan.learn_games) for entry, plan in _plans(ranking) if plan.learn_games is not None]
    longest = max((games for _, games in planned), default=0)
    budget = min((games for entry, games in planned if entry.is_built_in), default=longest)
    changed = [entry for entry, games in planned if games != budget]
    for entry in changed:
        entry.change(stops_before_learning=True, learn_games=budget)
    return changed


def _share_conditions(ranking: list[EntryJobs]) -> None:
    """Give every entry the most games in flight that suit them all."""
    plans = _plans(ranking)
    parallel = min((plan.parallel for _, plan in plans), default=1)
    # If one entry's opponents get no learn phase, they must not gain from another entry's.
    freezes_opponents = any(entry.plan is None and not entry.faults for entry in ranking)
    for entry, plan in plans:
        entry.plan = replace(plan, parallel=parallel)
        job = next(iter(entry.jobs.values()))
        opponents = [team for team in plan.teams if team != job.team] if freezes_opponents else []
        frozen = sorted({*job.settings.frozen, *opponents})
        entry.change(
            stops_before_learning=False, learn_games=plan.learn_games, parallel=parallel, frozen=frozen
        )


def _run_name(label: str, job: Job) -> str:
    """It changes with anything that could change the result, so a folder of this name can be reused."""
    settings = {
        name: sorted(value.items()) if type(value) is dict else value
        for name, value in asdict(job.settings).items()
    }
    entry = job.entry_file and [job.entry_file, job.team]
    inputs = [__version__, settings, entry, job.stops_before_learning, *(job.rival or ())]
    digest = hashlib.sha256(repr(inputs).encode())
    for name, data in job.files.items():
        digest.update(f"{name}:{len(data)}:".encode(errors="replace"))
        digest.update(data)
    return f"{ENTRIES_FOLDER}/{slug(label)}-seed{job.settings.seed}-{digest.hexdigest()[:12]}"


def _write_run_folder(files: dict[str, bytes], folder: Path) -> None:
    draft = folder.with_name(folder.name + DRAFT_SUFFIX)
    for leftover in (draft, folder):  # from a comparison that was stopped while it wrote
        shutil.rmtree(leftover, ignore_errors=True)
    with naming(folder):
        for name, data in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(data)
        draft.rename(folder)
