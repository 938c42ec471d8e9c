"""Two machines on one: network namespaces that are joined by a cable, and a Dask cluster across them."""

import contextlib
import os
import subprocess
import sys

import pytest

from tests.support.processes import needs

NEAR, FAR = "10.231.0.1", "10.231.0.2"  # they exist only inside the two namespaces
SCHEDULER = f"tcp://{NEAR}:8786"


@contextlib.contextmanager
def two_machines():
    """Yields the words that run a command on the near one, and those for the far one."""
    ip, names = needs("ip"), [f"multiagentrl-{os.getpid()}-{side}" for side in ("near", "far")]
    if subprocess.run([ip, "netns", "add", names[0]], capture_output=True).returncode:
        assert not os.environ.get("CI"), "CI must be able to make network namespaces"
        pytest.skip("only root can make network namespaces")
    try:
        commands = [
            f"netns add {names[1]}",
            f"link add cable netns {names[0]} type veth peer cable netns {names[1]}",
        ]
        for name, address in zip(names, (NEAR, FAR), strict=True):
            commands += [
                f"-n {name} {own}"
                for own in (f"address add {address}/24 dev cable", "link set cable up", "link set lo up")
            ]
        for command in commands:
            subprocess.run([ip, *command.split()], check=True)
        yield [[ip, "netns", "exec", name] for name in names]
    finally:
        for name in names:
            subprocess.run([ip, "netns", "delete", name], capture_output=True)


@contextlib.contextmanager
def dask_across(folder, hidden, workers, threads):
    """A scheduler on the near machine, and workers on the far one, which cannot see the folder `hidden`.

    Yields the words for the near machine, and the workers.
    """
    dask, common = [sys.executable, "-m", "dask"], ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    quiet = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    blind = ["sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(hidden)]  # `ip` gives it its own mounts
    with two_machines() as (near, far):
        processes = [subprocess.Popen([*near, *dask, "scheduler", *common, "--host", NEAR], **quiet)]
        worker = [*dask, "worker", SCHEDULER, *common, "--host", FAR, f"--nthreads={threads}", "--no-nanny"]
        processes += [subprocess.Popen([*far, *blind, *worker], **quiet) for _ in range(workers)]
        try:
            yield near, processes[1:]
        finally:
            for process in processes:
                process.kill()
                process.wait()
