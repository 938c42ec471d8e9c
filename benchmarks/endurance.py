"""The endurance trials at full size; the tests run them small. Each raises if it fails.

python -m benchmarks.endurance [TRIAL ...]

cuts          A relay cuts the link 200 times. `games.csv` equals the undisturbed run's.
kills         Either process is killed 50 times. `games.csv` and the policy equal the unbroken run's.
slow          A slow run is killed or stopped 50 times. Only games in flight or not yet saved are lost.
flood         100,000 bad requests reach a controller of 1 GB. Each is answered, and a neighbour is unharmed.
crowd         200 adapters connect at once. Each gets the result that it gets alone.
churn         After 2,000 experiments, the controller's memory and descriptors are level.
cluster       One of two Dask workers is killed during a comparison. The ranking equals the local pool's.
crashes       A simulator is killed 100 times. The run ends by itself, with every game once.
workers       The rate of eight workers beside one.
dask-workers  The same on Dask, in another network namespace.
long-table    The memory and seconds of a resume after ten million rows.
"""

import contextlib
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import multiagentrl
from benchmarks import ours, subjects
from multiagentrl import core
from multiagentrl.storage.run_folder import RunFolder
from tests.support import trials
from tests.support.network import SCHEDULER, dask_across
from tests.support.processes import CORRIDOR, ControllerProcess, command


def _cap_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))


@contextlib.contextmanager
def _controller(folder):
    controller = ControllerProcess(folder / "runs", preexec_fn=_cap_memory)
    try:
        yield controller
    finally:
        controller.kill()


def _workers(folder):
    """How much faster eight adapters learn than one, when a step sleeps 5 ms."""

    def rate(workers):
        settings = {
            "options": {"pause": 0.005},
            "learn_games": 250 * workers,
            "test_games": 0,
            "in_process": False,
        }
        totals = multiagentrl.run(
            CORRIDOR, "q-learning", workers=workers, out=folder / str(workers), **settings
        )
        return totals.summary["learn"]["steps"] / totals.summary["learn"]["seconds"]

    return f"{rate(8) / rate(1):.2f} times"


def _dask_workers(folder):
    """The same on Dask, with the workers in another network namespace."""
    (project := folder / "project").mkdir()
    simulator = shutil.copy(CORRIDOR, project)

    def rate(workers):
        words = (
            "--agent=q-learning",
            "--set=pause=0.005",
            f"--learn-games={250 * workers}",
            "--test-games=0",
        )
        run = command(
            "run", simulator, *words, f"--workers={workers}", "--cluster", SCHEDULER, f"--out={workers}"
        )
        subprocess.run([*near, *run], cwd=folder, check=True, capture_output=True)
        learned = RunFolder(folder / str(workers)).read_summary()["learn"]
        return learned["steps"] / learned["seconds"]

    with dask_across(folder, project, workers=2, threads=4) as (near, _):
        return f"{rate(8) / rate(1):.2f} times"


def _long_table(folder):
    """Memory and seconds of a resume that plays few games, after ten thousand rows and ten million."""
    found = []
    for rows in (10**4, 10**7):
        watcher, out = core.Watcher(), folder / str(rows)
        watcher.on_deal = lambda deal, own=watcher: setattr(own, "wants_to_stop", deal.phase == "test")
        settings = {"learn_games": rows, "test_games": 70_000, "parallel": 4096, "record": 0}
        with contextlib.suppress(core.StoppedError):
            multiagentrl.run(subjects.Instant, "random", out=out, watcher=watcher, **settings)
        (script := folder / "resume.py").write_text(
            f"import multiagentrl, benchmarks.subjects as s\nmultiagentrl.resume({str(out)!r}, s.Instant)"
        )
        seconds, megabytes = ours.timed([sys.executable, script])
        found.append(f"{rows:,} rows: {megabytes:.0f} MB, {seconds:.1f} s with its report")
    return "; ".join(found)


def _slow(folder):
    """The most work that one interruption lost, when a step takes 10 ms and saves are a second apart."""
    lost = trials.interrupt_slow_run(folder, 50, save_seconds=1, pause=0.01)
    return "Most work lost: " + "; ".join(f"{kind}, {steps / 100:.2f} s" for kind, steps in lost.items())


TRIALS = {
    "cuts": lambda controller, folder: trials.cut_links(controller, folder, 200),
    "kills": lambda controller, folder: trials.kill_and_resume(folder, 50, slowly=False),
    "slow": lambda controller, folder: _slow(folder),
    "flood": lambda controller, folder: trials.flood(controller, folder, 100_000),
    "crowd": lambda controller, folder: trials.crowd(controller, folder, 200),
    "churn": lambda controller, folder: trials.churn(controller, 2000),
    "cluster": lambda controller, folder: f"{len(trials.sweep_on_a_cluster(folder, seeds=6))} rankings",
    "crashes": lambda controller, folder: trials.kill_simulator(folder, 100, pause=0.02, eval_games=60),
    "dask-workers": lambda controller, folder: _dask_workers(folder),
    "long-table": lambda controller, folder: _long_table(folder),
    "workers": lambda controller, folder: _workers(folder),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or TRIALS:
        with tempfile.TemporaryDirectory() as scratch, _controller(Path(scratch)) as process:
            started = time.perf_counter()
            found = TRIALS[name](process, Path(scratch))
            print(f"{name}: holds, in {time.perf_counter() - started:.0f} s.", found or "", flush=True)
