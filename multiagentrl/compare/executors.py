"""Where a comparison's jobs are played: in local processes, or on a Dask cluster."""

import contextlib
import logging
import pickle
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed

from multiagentrl import __version__
from multiagentrl.common.cores import usable_cores
from multiagentrl.common.errors import LinkError, UsageError
from multiagentrl.common.loading import load
from multiagentrl.compare.job import Job, JobResult, play

_CONNECT_SECONDS = 15

# Takes jobs by name, and yields each name with its result as it finishes.
PlayAll = Callable[[Mapping[str, Job]], Iterator[tuple[str, JobResult]]]


@contextlib.contextmanager
def local_processes(count: int | None) -> Iterator[PlayAll]:
    cancelled = threading.Event()
    pool = ThreadPoolExecutor(count or usable_cores())  # each thread waits on a process

    def play_all(jobs: Mapping[str, Job]) -> Iterator[tuple[str, JobResult]]:
        names = {pool.submit(play, job, cancelled): name for name, job in jobs.items()}
        for future in as_completed(names):
            yield names.pop(future), future.result()

    try:
        yield play_all
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def dask_cluster(address: str) -> Iterator[PlayAll]:
    """Dask plays a lost worker's job again."""
    connect = load("distributed:Client")
    # Dask logs tracebacks for the failures that the errors below explain.
    for logger in ("distributed", "distributed.client"):
        logging.getLogger(logger).setLevel(logging.CRITICAL)
    try:
        client = connect(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise LinkError(f"cannot reach a Dask scheduler at {address}: {error}") from None

    # Dask sends a nested function's code, and the job travels as bytes. So the scheduler needs
    # nothing of this package, and a worker that lacks it can say so.
    def play_on_worker(pickled_job: bytes, version: str) -> bytes | str:
        try:
            import multiagentrl

            if multiagentrl.__version__ != version:
                return f"has multiagentrl {multiagentrl.__version__}"
            from multiagentrl.compare import job
        except (ImportError, AttributeError) as error:
            return f"cannot import multiagentrl ({error})"
        return pickle.dumps(job.play(pickle.loads(pickled_job)))

    def answers(jobs: Mapping[str, Job]) -> Iterator[tuple[str, bytes | str]]:
        try:
            executor = client.get_executor(pure=False)
            names = {
                executor.submit(play_on_worker, pickle.dumps(job), __version__): name
                for name, job in jobs.items()
            }
            for future in as_completed(names):
                yield names.pop(future), future.result()
        except Exception as error:  # Dask has many kinds, and they differ between its versions
            problem = (
                f"failed with {error!r:.300}" if client.status == "running" else "has lost its scheduler"
            )
            raise LinkError(
                f"the Dask cluster at {address} {problem}. "
                "The finished experiments are kept, and the same command plays the rest"
            ) from None

    def play_all(jobs: Mapping[str, Job]) -> Iterator[tuple[str, JobResult]]:
        for name, reply in answers(jobs):
            if isinstance(reply, str):
                raise UsageError(f"a Dask worker {reply}: install multiagentrl {__version__} on every worker")
            yield name, pickle.loads(reply)

    with client:
        if not client.nthreads():
            logging.getLogger("multiagentrl").warning("Waiting for a worker to join the Dask cluster.")
        yield play_all
