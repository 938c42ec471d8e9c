"""Starts and supervises child processes. `child_main.py` is what runs inside one.

A child leads its own process group, and the whole group ends with it. The pipe to its standard input
is its lifeline: when that closes, on request or because the parent has died, the child is asked to
stop, and is killed if it has not done so within `GRACE_SECONDS`.
"""

import contextlib
import functools
import json
import logging
import os
import queue
import subprocess
import sys
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from typing import IO, Any

from multiagentrl.common.errors import LinkError, MultiagentError, UsageError
from multiagentrl.common.processes import describe_exit, kill_group
from multiagentrl.launch.child_main import GRACE_SECONDS
from multiagentrl.messages.codec import Encoder, decode

_READ_CHARACTERS = 2**20  # at a time, so that output with no line breaks cannot fill the memory
_RECORD_MARK = "\x1emultiagentrl "  # sets a child's records apart from what its agents print
# Otherwise glibc returns each batch of pictures to the system, and faulting it back is a third of an update.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**27)}
_lifelines: weakref.WeakSet[IO[str]] = weakref.WeakSet()


class Child:
    """Runs `module:function(task, stop)` in a new interpreter. `stop` is a `threading.Event`."""

    def __init__(
        self, function: str, task: dict[str, Any], quiet: bool = False, pass_fds: Sequence[int] = ()
    ) -> None:
        """What a `quiet` child prints is dropped."""
        self._quiet = quiet
        self._outbox = queue.SimpleQueue[str | None]()
        first_lines = f"{json.dumps(sys.path)}\n{_as_line(task)}"
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-X", "utf8", "-m", "multiagentrl.launch.child_main", function],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if quiet else None,
            pass_fds=pass_fds,
            env=_KEEP_FREED_MEMORY | os.environ,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,  # Ctrl-C reaches only the parent, which stops things in order
        )
        assert self._process.stdin is not None
        _lifelines.add(self._process.stdin)
        self._answers: deque[dict[str, Any]] = deque()
        self._changed = threading.Condition()
        self._output_has_ended = False
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()
        with contextlib.suppress(OSError):  # it has died, which `next_answer` reports
            print(first_lines, file=self._process.stdin, flush=True)
        threading.Thread(target=self._write_input, args=(self._process.stdin,), daemon=True).start()

    def send(self, value: Any) -> None:
        """Put a value in the child's `parent().inbox`. This never waits, even for a child that is stuck."""
        self._outbox.put(_as_line(value))

    def _write_input(self, pipe: IO[str]) -> None:
        with contextlib.suppress(OSError), pipe:
            for line in iter(self._outbox.get, None):
                print(line, file=pipe, flush=True)

    def _read_output(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in iter(lambda: lines.readline(_READ_CHARACTERS), ""):
                printed, is_record, text = line.partition(_RECORD_MARK)
                if printed and not self._quiet:
                    with contextlib.suppress(OSError, ValueError):  # nobody reads our output any more
                        sys.stdout.write(printed)
                if is_record:
                    with contextlib.suppress(ValueError):  # the child died while writing it
                        self._take(json.loads(text if text.endswith("\n") else text + lines.readline()))
        with self._changed:
            self._output_has_ended = True
            self._changed.notify_all()

    def _take(self, record: dict[str, Any]) -> None:
        if "log" in record:
            logging.getLogger("multiagentrl").log(record["level"], "%s", record["log"])
            return
        with self._changed:
            self._answers.append(record)
            self._changed.notify_all()

    def next_answer(self, timeout: float | None = None) -> Any:
        """The next value that the child gave to `answer`. Raises the child's error, or TimeoutError."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._answers or self._output_has_ended, timeout):
                raise TimeoutError
        if not self._answers:
            raise MultiagentError(f"the process {describe_exit(self._process.wait())}")
        record = self._answers.popleft()
        if "error" in record:
            raise (UsageError if record["usage"] else MultiagentError)(record["error"])
        return record["value"]

    def bad_ending(self) -> str | None:
        return describe_exit(code) if (code := self._process.poll()) else None

    def check_alive(self) -> None:
        if (code := self._process.poll()) is not None:
            raise LinkError(f"the controller's process {describe_exit(code)}")

    def ask_to_stop(self) -> None:
        self._outbox.put(None)

    def close(self, grace: float = GRACE_SECONDS) -> None:
        """Ask the child to stop, and after at most `grace` seconds kill whatever is left of its group."""
        self.ask_to_stop()
        if self._process.returncode is not None:
            # Its id may be another process's by now. Its watchdog has dealt with the group.
            self._reader.join(grace)
            return
        try:
            self._reader.join(grace)  # the output ends when the child does; unlike `wait`, this does not poll
        finally:
            kill_group(self._process.pid)
            self._process.kill()  # where there are no process groups
            self._process.wait()


def _as_line(value: Any) -> str:
    return Encoder().encode(value).hex()  # JSON would turn tuples into lists


def _drop_lifelines() -> None:
    """A forked copy of the parent, such as a simulator's worker, must not keep its children alive."""
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        for pipe in _lifelines:
            if not pipe.closed:
                os.dup2(nowhere.fileno(), pipe.fileno(), inheritable=False)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_drop_lifelines)


class Parent(logging.Handler):
    """A child's side of the pipes. As a logging handler, it passes records to the parent's log."""

    def __init__(self) -> None:
        super().__init__()
        self.inbox = queue.SimpleQueue[Any]()  # what the parent sends, and then None
        self._output = os.dup(1)  # stays the pipe, even if standard output is redirected
        self._writing = threading.Lock()

    def read_input(self, lines: IO[str], stop: threading.Event) -> None:
        for line in lines:
            if line.endswith("\n"):
                self.inbox.put(decode(bytes.fromhex(line)))
        stop.set()
        self.inbox.put(None)

    def write(self, **record: Any) -> None:
        data = f"{_RECORD_MARK}{json.dumps(record)}\n".encode()
        with self._writing, contextlib.suppress(OSError):  # the parent has died
            while data:
                data = data[os.write(self._output, data) :]

    def emit(self, record: logging.LogRecord) -> None:
        self.write(log=record.getMessage(), level=record.levelno)


@functools.cache
def parent() -> Parent:
    """In a child: the process that started it."""
    return Parent()


def answer(value: Any) -> None:
    """In a child: give the parent a value that JSON can hold."""
    parent().write(value=value)
