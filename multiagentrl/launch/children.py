"""Runs a function in a child process, exchanges values with it, and passes on its log and its output."""

import codecs
import contextlib
import faulthandler
import logging
import os
import pickle
import queue
import re
import signal
import socket
import struct
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from multiagentrl.common.errors import MultiagentError, error_of
from multiagentrl.common.launcher import GRACE_SECONDS
from multiagentrl.common.loading import load
from multiagentrl.common.processes import Ending, Process, owned_socket_pair
from multiagentrl.messages.codec import Decoder, Encoder

log = logging.getLogger("multiagentrl")

_LENGTH = struct.Struct("<Q")
_TAIL_CHARACTERS, _TAIL_LINES = 4000, 12
_OUTPUT_SECONDS = 0.5  # for its last output, since a process that has left its group may keep the pipe open


class EndedError(MultiagentError):
    """A child has ended, and has nothing more to say."""

    def __init__(self, ending: Ending, last_output: str = "") -> None:
        super().__init__(f"the process {ending}")
        self.ending, self.last_output = ending, last_output


class Channel:
    """Whole messages over a socket, with one system call for each. Those are most of a small one's cost."""

    def __init__(self, end: socket.socket) -> None:
        self._socket, self._lock = end, threading.RLock()

    def send(self, message: bytes) -> None:
        with self._lock, contextlib.suppress(OSError):  # the other side has gone, which its reader finds
            self._socket.sendall(_LENGTH.pack(len(message)) + message)

    def __iter__(self) -> Iterator[bytes]:
        with contextlib.suppress(OSError), self._socket.makefile("rb") as file:
            while len(header := file.read(_LENGTH.size)) == _LENGTH.size:
                if len(message := file.read(size := _LENGTH.unpack(header)[0])) == size:
                    yield message

    def values(self) -> Iterator[Any]:
        """Of messages in the codec's form, which can hold no code."""
        with contextlib.suppress(MultiagentError):
            yield from map(Decoder(max_items=float("inf")).decode, self)

    def shut(self, way: int) -> None:
        """Also wakes a thread that waits on it."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(way)


def handle_of(end: socket.socket) -> int | str:
    """For a child's `channel_at`. It inherits a descriptor, but Windows hands a socket over as data."""
    if sys.platform == "win32":
        from multiprocessing.reduction import ForkingPickler

        return bytes(ForkingPickler.dumps(end)).hex()
    return end.fileno()


def channel_at(handle: int | str) -> Channel:
    end = socket.socket(fileno=handle) if isinstance(handle, int) else pickle.loads(bytes.fromhex(handle))
    return Channel(end)


class Child:
    """Runs `module:function(task, stop)`. `stop` is a `threading.Event`, which is set when it should end."""

    def __init__(
        self,
        function: str,
        task: dict[str, Any],
        quiet: bool = False,
        pass_fds: Sequence[int] = (),
        preload: Sequence[str] = (),
        on_log: Callable[[int, str], None] = log.log,
    ) -> None:
        """What a `quiet` child prints is not passed on. `preload` has modules that children may share."""
        self._socket, theirs = owned_socket_pair()
        self._channel, self._tail, self._on_log = Channel(self._socket), "", on_log
        self._outbox, self._answers = queue.SimpleQueue[bytes | None](), queue.SimpleQueue[Any]()
        self.send(task)
        (output, stdout), (errors, stderr), (self._faults, faults) = os.pipe(), os.pipe(), os.pipe()
        with theirs:
            descriptors = {1: stdout, 2: stderr} | {own: own for own in (theirs.fileno(), faults, *pass_fds)}
            try:
                arguments = [function, handle_of(theirs), faults]
                self._process = Process.of_function(
                    f"{__name__}:_run", arguments, descriptors, [__name__, *preload]
                )
            finally:
                for descriptor in (stdout, stderr, faults):
                    os.close(descriptor)
        self._printers = [
            _started(self._read_output, output, None if quiet else "stdout"),
            _started(self._read_output, errors, None if quiet else "stderr"),
        ]
        self._reader = _started(self._read_answers)
        _started(self._write_input)
        _started(self._await_ending)

    def send(self, value: Any) -> None:
        """Put a value in the child's `parent().inbox`. This never waits, even for a child that is stuck."""
        self._outbox.put(Encoder().encode(value))

    def _write_input(self) -> None:
        for message in iter(self._outbox.get, None):
            self._channel.send(message)
        self._channel.shut(socket.SHUT_WR)

    def _read_output(self, pipe: int, stream: str | None) -> None:
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        with open(pipe, "rb", buffering=0) as file:
            while data := file.read(2**16):
                self._tail = (self._tail + (text := decode(data)))[-_TAIL_CHARACTERS:]
                with contextlib.suppress(OSError, ValueError):  # nobody reads our output any more
                    if stream is not None:
                        print(text, end="", file=getattr(sys, stream), flush=True)

    def _await_ending(self) -> None:
        self._process.wait()
        self._reader.join(_OUTPUT_SECONDS)
        self._channel.shut(socket.SHUT_RD)  # a helper that it forked may hold the other end open

    def _read_answers(self) -> None:
        for kind, *content in self._channel.values():
            if kind == "log":
                self._on_log(*content)
            else:
                self._answers.put(error_of(*content) if kind == "error" else content[0])
        ending = self._process.wait() or Ending(None)
        for printer in self._printers:
            printer.join(_OUTPUT_SECONDS)
        lines = self._tail.strip().splitlines()[-_TAIL_LINES:]
        with open(self._faults, "rb", buffering=0) as faults:  # noqa: PTH123
            if sys.platform != "win32":
                os.set_blocking(self._faults, False)
                frames = re.findall(
                    r"^ *(File .*)", (faults.read(2**16) or b"").decode(errors="replace"), re.M
                )
                lines += [f"It crashed at: {frame}" for frame in frames[:1]]
        self._answers.put(EndedError(ending, "\n".join(lines)))

    def next_answer(self, timeout: float | None = None) -> Any:
        """The next value that the child gave to `answer`. Raises its error, EndedError or TimeoutError."""
        try:
            value = self._answers.get(timeout=timeout)
        except queue.Empty:
            raise TimeoutError from None
        if isinstance(value, EndedError):
            self._answers.put(value)
        if isinstance(value, MultiagentError):
            raise value
        return value

    @property
    def ending(self) -> Ending | None:
        return self._process.wait(0)

    def ask_to_stop(self) -> None:
        self._outbox.put(None)

    def close(self, grace: float = GRACE_SECONDS) -> None:
        """Ask the child to stop, and after at most `grace` seconds kill whatever is left of its group."""
        self.ask_to_stop()
        try:
            self._reader.join(grace)
        finally:
            self._process.kill()
        self._reader.join()
        self._process.close()
        self._socket.close()


def _started(function: Callable[..., None], *arguments: Any) -> threading.Thread:
    (thread := threading.Thread(target=function, args=arguments, daemon=True)).start()
    return thread


class Parent(logging.Handler):
    """A child's side of the channel. As a logging handler, it passes records to the parent's log."""

    current: "Parent"

    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self._channel = channel
        self.inbox = queue.SimpleQueue[Any]()  # what the parent sends, and then None

    def read_input(self, stop: threading.Event) -> None:
        for value in self._channel.values():
            self.inbox.put(value)
        stop.set()
        self.inbox.put(None)

    def write(self, *record: Any) -> None:
        self._channel.send(Encoder().encode(record))

    def emit(self, record: logging.LogRecord) -> None:
        self.write("log", record.levelno, _valid(record.getMessage()))


def _valid(text: str) -> str:
    return text.encode(errors="replace").decode()


def parent() -> Parent:
    """In a child: the process that started it."""
    return Parent.current


def answer(value: Any) -> None:
    """In a child: give the parent a value."""
    parent().write("value", value)


def _run(function: str, handle: int | str, faults: int) -> None:
    if sys.platform != "win32":
        faulthandler.enable(faults, all_threads=False)
    Parent.current, stop = Parent(channel_at(handle)), threading.Event()
    log.addHandler(parent())
    log.setLevel(logging.INFO)
    log.propagate = False
    _started(parent().read_input, stop)
    try:
        with on_stop_signals(lambda *_: stop.set()):
            if (task := parent().inbox.get()) is not None:
                load(function)(task, stop)
    except MultiagentError as error:
        parent().write("error", error.code, _valid("\n".join([str(error), *getattr(error, "__notes__", ())])))


@contextlib.contextmanager
def on_stop_signals(handler: Any) -> Iterator[None]:
    """Call `handler(signal number, frame)` on Ctrl-C and SIGTERM. Only the main thread can set this up."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, old_handler in earlier.items():
            signal.signal(number, old_handler)
