"""One running program: sends it lines, reads its answers, and says what went wrong with it."""

import codecs
import contextlib
import io
import os
import re
import shlex
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import IO

from multiagentrl.common.errors import CrashError, SimulatorError, UsageError
from multiagentrl.common.processes import Process

TIMEOUT_SECONDS = 60.0  # for the first line, and for each answer unless that line gives another
OUTPUT_BYTES = 64 * 2**20  # of an answer, with all that is printed before it
_LEAVING_SECONDS = 2.0
_SECONDS_AFTER_STRAY_TEXT = 3.0  # for a true answer, since that line may only have logged it
_POLL_SECONDS = 0.25
_TAIL_BYTES = 2000
_ERROR_TAIL_BYTES = 2**15
# Node, Java and .NET write the message first, and a long stack would push it out of sight.
_DEEP_FRAMES = re.compile(rb"((?:^[ \t]+at .*\n){3})(?:^[ \t]+at .*\n)+", re.MULTILINE)


class Program:
    def __init__(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        self.timeout, self._name = TIMEOUT_SECONDS, excerpt(os.fsencode(shlex.join(command)))
        (stdin, ours), (output, stdout), (errors, stderr) = os.pipe(), os.pipe(), os.pipe()
        self._input, self._output, error_output = map(io.FileIO, (ours, output, errors), "wrr")
        try:
            self._process = Process.of_command(command, variables, {0: stdin, 1: stdout, 2: stderr})
        except OSError as error:
            for pipe in (self._input, self._output, error_output):
                pipe.close()
            raise UsageError(
                f"cannot start {command[0]!r:.200}, the program of exec: {error.strerror}"
            ) from None
        finally:
            for descriptor in (stdin, stdout, stderr):
                os.close(descriptor)
        self._answers: deque[bytes] = deque()
        self._unfinished_line = bytearray()
        self._output_tail = self._error_tail = b""
        self._wait: object = None  # a new object for each read or write, while it lasts
        self._has_stalled = False
        self._spoiled_answer = b""  # a line in which other text comes before what is awaited
        self._failure: SimulatorError | None = None
        self._closed = threading.Event()
        self._error_reader = threading.Thread(target=self._read_errors, args=[error_output], daemon=True)
        self._error_reader.start()
        threading.Thread(target=self._watch, daemon=True).start()

    def send(self, line: bytes) -> None:
        if self._failure is not None:
            raise self._failure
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
                "flush it. If it is only slow, give a longer `timeout` in its first line",
                partial(CrashError, seconds=self.timeout),
            )
        if (ending := self._process.wait(_LEAVING_SECONDS)) is None:
            return self.failure("closed its output before it answered")
        return self.failure(f"{ending} before it answered", partial(CrashError, was_killed=ending.was_killed))

    def failure(
        self, what_it_did: str, kind: Callable[[str], SimulatorError] = SimulatorError
    ) -> SimulatorError:
        """Ends the program. The error has the end of all that it wrote."""
        self.close(grace=0)
        self._error_reader.join(_LEAVING_SECONDS)
        text = f"the program `{self._name}` {what_it_did}"
        for stream, tail in (("error output", self._error_tail), ("output", self._output_tail)):
            tail = _DEEP_FRAMES.sub(rb"\1", tail)[-_TAIL_BYTES:]
            if lines := tail.decode(errors="replace").strip().splitlines()[-20:]:
                text += "\n  ".join([f"\nThe end of its {stream}:", *lines])
        self._failure = kind(text)
        return self._failure

    def _read_errors(self, errors: IO[bytes]) -> None:
        with errors:
            while chunk := errors.read(2**16):
                self._error_tail = (self._error_tail + chunk)[-_ERROR_TAIL_BYTES:]

    def _watch(self) -> None:
        """Killing the group ends a blocked read or write. Counting polls leaves out time spent suspended."""
        seen, waited = None, 0.0
        while not self._closed.wait(_POLL_SECONDS):
            seen, waited = self._wait, waited + _POLL_SECONDS if seen and seen is self._wait else 0.0
            self._has_stalled = waited >= (
                _SECONDS_AFTER_STRAY_TEXT if self._spoiled_answer else self.timeout
            )
            if self._has_stalled:
                self._process.kill()
                return

    def close(self, grace: float = _LEAVING_SECONDS) -> None:
        if self._closed.is_set():
            return
        self._closed.set()
        with self._output:
            self._input.close()
            self._process.close(grace)


def excerpt(line: bytes) -> str:
    return line[:200].decode(errors="replace").rstrip() + "..." * (len(line) > 200)
