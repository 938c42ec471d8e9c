"""Helper processes that never outlive the one that started them."""

import contextlib
import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from multiagentrl.common.errors import LinkError, MultiagentError, UsageError
from multiagentrl.common.loading import load
from multiagentrl.messages.codec import Encoder, decode

GRACE_SECONDS = 15.0  # to save, once told to stop
_LONGEST_LINE = 2**20
_ANSWER = "\x1emultiagentrl "  # sets a child's answers apart from what its agents print


class Child:
    """Runs `module:function(task, stop)` in a new interpreter. Closing its standard input stops it."""

    def __init__(self, function: str, task: dict[str, Any], quiet: bool = False) -> None:
        """What a `quiet` child prints is dropped."""
        self._quiet = quiet
        # JSON alone would turn tuples into lists.
        given = json.dumps({"path": sys.path, "task": Encoder().encode(task).hex()})
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-X", "utf8", "-m", __name__, function],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if quiet else None,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,  # Ctrl-C reaches only the parent, which stops things in order
        )
        self._answers: deque[dict[str, Any]] = deque()
        self._changed = threading.Condition()
        self._is_silent = False
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()
        assert self._process.stdin is not None
        self._input = self._process.stdin
        print(given, file=self._input, flush=True)

    def _read_output(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in iter(lambda: lines.readline(_LONGEST_LINE), ""):
                printed, is_answer, text = line.partition(_ANSWER)
                if printed and not self._quiet:
                    with contextlib.suppress(OSError, ValueError):  # nobody reads our output any more
                        sys.stdout.write(printed)
                if is_answer:
                    self._take(json.loads(text))
        with self._changed:
            self._is_silent = True
            self._changed.notify_all()

    def _take(self, answer: dict[str, Any]) -> None:
        if "log" in answer:
            logging.getLogger("multiagentrl").log(answer["level"], "%s", answer["log"])
            return
        with self._changed:
            self._answers.append(answer)
            self._changed.notify_all()

    def next_answer(self, timeout: float | None = None) -> Any:
        """What the child gives to `answer`, or its error. Raises TimeoutError."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._answers or self._is_silent, timeout):
                raise TimeoutError
        if not self._answers:
            raise MultiagentError(f"the process {_ending(self._process.wait())}")
        given = self._answers.popleft()
        if "error" in given:
            raise (UsageError if given["usage"] else MultiagentError)(given["error"])
        return given["value"]

    def bad_ending(self) -> str | None:
        return _ending(code) if (code := self._process.poll()) else None

    def check_alive(self) -> None:
        if (code := self._process.poll()) is not None:
            raise LinkError(f"the controller's process {_ending(code)}")

    def ask_to_stop(self) -> None:
        with contextlib.suppress(OSError):
            self._input.close()

    def close(self, grace: float = GRACE_SECONDS) -> None:
        self.ask_to_stop()
        try:
            self._reader.join(grace)  # unlike `wait`, this does not poll
            self._process.wait(min(grace, 1))
        except subprocess.TimeoutExpired:
            pass
        finally:
            self._process.kill()
            self._process.wait()


def _ending(code: int) -> str:
    return f"was ended by {signal.Signals(-code).name}" if code < 0 else f"ended with exit code {code}"


def answer(value: Any) -> None:
    """In a child: give the parent a value."""
    _tell({"value": value})


def _tell(content: dict[str, Any]) -> None:
    with contextlib.suppress(OSError):
        os.write(1, (_ANSWER + json.dumps(content) + "\n").encode())


class _LogToParent(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _tell({"log": record.getMessage(), "level": record.levelno})


@contextlib.contextmanager
def on_stop_signals(handler: Any) -> Iterator[None]:
    """Call `handler(signal number, frame)` on Ctrl-C and SIGTERM, where this thread may."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, old_handler in earlier.items():
            signal.signal(number, old_handler)


def _stop_with_parent(lifeline: int, stop: threading.Event) -> None:
    os.read(lifeline, 1)  # returns when the parent closes the pipe or dies
    stop.set()
    time.sleep(GRACE_SECONDS)
    os._exit(1)  # an agent is stuck


def _main() -> None:
    given = json.loads(sys.stdin.readline() or sys.exit())
    sys.path[:] = given["path"]
    lifeline, stop = os.dup(0), threading.Event()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # an agent that calls input() must fail, not hang
    threading.Thread(target=_stop_with_parent, args=(lifeline, stop), daemon=True).start()
    log = logging.getLogger("multiagentrl")
    log.addHandler(_LogToParent())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with on_stop_signals(lambda *_: stop.set()):
            load(sys.argv[1])(decode(bytes.fromhex(given["task"])), stop)
    except MultiagentError as error:
        _tell({"error": str(error)[:50_000], "usage": isinstance(error, UsageError)})


if __name__ == "__main__":
    _main()
