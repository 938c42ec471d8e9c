"""One running program: sends it lines, reads its answers, and says what went wrong with it."""

import codecs
import contextlib
import os
import shlex
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any

from multiagentrl.adapters.exec.guard import GUARD
from multiagentrl.common.errors import SimulatorError, UsageError
from multiagentrl.common.processes import describe_exit, kill_group

TIMEOUT_SECONDS = 60.0  # for the first line, and for each answer unless that line gives another
OUTPUT_BYTES = 64 * 2**20  # of an answer, with all that is printed before it
_LEAVING_SECONDS = 2.0
_SECONDS_AFTER_STRAY_TEXT = 3.0  # for a true answer, since that line may only have logged it
_POLL_SECONDS = 0.25
_TAIL_BYTES = 2000


class Program:
    """It leads its own process group, so Ctrl-C does not reach it and what it starts ends with it."""

    def __init__(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        self.timeout, self._name = TIMEOUT_SECONDS, excerpt(os.fsencode(shlex.join(command)))
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        try:
            self._process = subprocess.Popen(
                command, bufsize=0, env={**os.environ, **variables}, start_new_session=True, **pipes
            )
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            raise UsageError(f"cannot start {command[0]!r:.200}, the program of exec: {reason}") from None
        GUARD.add(self._process.pid)
        assert self._process.stdin
        assert self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        self._answers: deque[bytes] = deque()
        self._unfinished_line = bytearray()
        self._output_tail = self._error_tail = b""
        self._wait: object = None  # a new object for each read or write, while it lasts
        self._has_stalled = False
        self._spoiled_answer = b""  # a line in which other text comes before what is awaited
        self._failure = ""
        self._closed = threading.Event()
        self._error_reader = threading.Thread(
            target=self._read_errors, args=[self._process.stderr], daemon=True
        )
        self._error_reader.start()
        threading.Thread(target=self._watch, daemon=True).start()

    def send(self, line: bytes) -> None:
        if self._failure:
            raise SimulatorError(self._failure)
        if self._answers:  # it would be taken for the answer to this request
            raise self.failure(f"wrote a line that nothing asked for: {excerpt(self._answers[0])}")
        self._wait, rest = object(), memoryview(line + b"\n")
        with contextlib.suppress(OSError):  # it has died, which `receive` reports
            while rest:
                rest = rest[self._input.write(rest) :]
        self._wait = None

    def receive(self, is_answer: Callable[[bytes], bool]) -> bytes:
        """The next line that starts with a brace."""
        self._wait, size = object(), 0
        while not self._answers:
            if not (chunk := self._output.read(2**16)):
                raise self._ending()
            if (size := size + len(chunk)) > OUTPUT_BYTES:
                raise self.failure(f"wrote more than the limit of {OUTPUT_BYTES:,} bytes for one answer")
            self._output_tail = (self._output_tail + chunk)[-_TAIL_BYTES:]
            self._unfinished_line += chunk
            if b"\n" in chunk:
                lines, _, self._unfinished_line = self._unfinished_line.rpartition(b"\n")
                for line in bytes(lines).split(b"\n") if b"{" in lines else ():
                    line = line.removeprefix(codecs.BOM_UTF8)  # .NET starts its output with one
                    if line.startswith(b"{"):
                        self._answers.append(line)
                    elif b"{" in line and is_answer(line[line.index(b"{") :]):
                        self._wait, self._spoiled_answer = object(), line
        self._wait, self._spoiled_answer = None, b""
        return self._answers.popleft()

    def _ending(self) -> SimulatorError:
        if self._spoiled_answer:
            stray = self._spoiled_answer.partition(b"{")[0][-200:].decode(errors="replace")
            return self.failure(
                f"wrote {stray!r} before its answer, on the same line. An answer must start its line: "
                "end other text with a line break, or write it to the error output"
            )
        if self._has_stalled:
            return self.failure(
                f"did not answer within {self.timeout:g} s. It must end each answer with a line break, and "
                "flush it. If it is only slow, give a longer `timeout` in its first line"
            )
        try:
            return self.failure(f"{describe_exit(self._process.wait(_LEAVING_SECONDS))} before it answered")
        except subprocess.TimeoutExpired:
            return self.failure("closed its output before it answered")

    def failure(self, what_it_did: str) -> SimulatorError:
        """Ends the program. The error has the end of all that it wrote."""
        self.close(grace=0)
        self._error_reader.join(_LEAVING_SECONDS)
        text = f"the program `{self._name}` {what_it_did}"
        for stream, tail in (("output", self._output_tail), ("error output", self._error_tail)):
            if lines := tail.decode(errors="replace").strip().splitlines()[-10:]:
                text += "\n  ".join([f"\nThe end of its {stream}:", *lines])
        self._failure = text
        return SimulatorError(text)

    def _read_errors(self, errors: IO[bytes]) -> None:
        with errors:
            while chunk := errors.read(2**16):
                self._error_tail = (self._error_tail + chunk)[-_TAIL_BYTES:]

    def _watch(self) -> None:
        """Killing the group ends a blocked read or write. Counting polls leaves out time spent suspended."""
        seen, waited = None, 0.0
        while not self._closed.wait(_POLL_SECONDS):
            seen, waited = self._wait, waited + _POLL_SECONDS if seen and seen is self._wait else 0.0
            self._has_stalled = waited >= (
                _SECONDS_AFTER_STRAY_TEXT if self._spoiled_answer else self.timeout
            )
            if self._has_stalled or self._process.poll():  # a dead program's children may hold the pipe open
                self._kill()
                return

    def _kill(self) -> None:
        kill_group(self._process.pid)
        self._process.kill()  # where there are no process groups

    def close(self, grace: float = _LEAVING_SECONDS) -> None:
        if self._closed.is_set():
            return
        self._closed.set()
        try:
            self._input.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(grace)
        finally:
            self._kill()
            self._process.wait()
            self._output.close()
            GUARD.remove(self._process.pid)


def excerpt(line: bytes) -> str:
    return line[:200].decode(errors="replace").rstrip() + "..." * (len(line) > 200)
