"""Ends the programs of an adapter that is killed, even those that do not notice their input closing."""

import contextlib
import subprocess
import sys
import threading

# Each line is the whole list of process groups. The input ends when the adapter does.
_SCRIPT = """
import contextlib, os, signal, sys, time
groups = []
for line in sys.stdin:
    groups = line.split()
time.sleep(1 if groups else 0)
for group in groups:
    with contextlib.suppress(OSError):
        os.killpg(int(group), signal.SIGKILL)
"""


class Guard:
    """One small process, which runs for as long as there is a program to guard."""

    def __init__(self) -> None:
        self._groups: set[int] = set()
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.RLock()  # the garbage collector may close a program at any moment

    def add(self, group: int) -> None:
        with self._lock:
            self._groups.add(group)
            if self._process is None and sys.platform != "win32":
                command = [sys.executable, "-I", "-S", "-c", _SCRIPT]
                self._process = subprocess.Popen(command, 0, stdin=subprocess.PIPE, start_new_session=True)
            self._tell()

    def remove(self, group: int) -> None:
        with self._lock:
            self._groups.discard(group)
            self._tell()
            if self._process is not None and not self._groups:
                process, self._process = self._process, None
                process.kill()
                process.communicate()

    def _tell(self) -> None:
        if self._process is not None and self._process.stdin is not None:
            with contextlib.suppress(OSError):
                self._process.stdin.write(f"{' '.join(map(str, self._groups))}\n".encode())


GUARD = Guard()
