"""Tries a simulator before its first game: does its seed decide a game, and can instances share a process?

It plays the start of the first games at random, twice alone and then in turns with a second instance.
"""

import contextlib
import itertools
import signal
import sys
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from multiagentrl.adapters.random_play import play_randomly
from multiagentrl.common.errors import SimulatorError
from multiagentrl.common.hashing import hashable
from multiagentrl.messages.codec import encode
from multiagentrl.simulators.base import Game, Simulator, Step

_STEPS = 64  # in one trace, over as many games as it takes
_CONFIRMATIONS, _CONFIRMING_SECONDS = 8, 1.0  # chance alone can make one trace differ
_STALL_SECONDS, _STALL_FACTOR = 2.0, 5  # a stall lasts so long, plus so many times what the work took alone
_SINGLE_INSTANCE_LIBRARIES = ("libsumo",)


class Trace(NamedTuple):
    """In three parts, since a simulator that ignores its seed may still repeat one of them."""

    states: tuple[Hashable, ...]
    rewards: tuple[Hashable, ...]
    endings: tuple[Hashable, ...]


@dataclass
class Findings:
    is_repeatable: bool = True
    is_too_slow: bool = False  # to be tried side by side
    conflict: str = ""  # why a process can hold only one instance
    results_differ: bool = False  # that conflict is a silent one
    error: Exception | None = None  # which random actions caused, and the real agents may never

    def notices(self) -> list[str]:
        said = {
            f"Only one instance of the simulator fits in a process: {self.conflict}. Each process plays one "
            "game at a time, and --workers N starts more processes.": self.conflict,
            "The simulator ignores its seed, or carries state between games: the same seed and actions gave "
            "different games. Its results will not repeat.": not self.is_repeatable,
            "The simulator is too slow for a quick test of whether games that are played side by side affect "
            "each other. `multiagentrl check` tests that.": self.is_too_slow and not self.conflict,
        }
        return [notice for notice, applies in said.items() if applies]


def library_conflict() -> str:
    """A second instance of these would damage the first, so they are known by name."""
    return next((f"it uses {name}" for name in _SINGLE_INSTANCE_LIBRARIES if name in sys.modules), "")


class _StalledError(BaseException):
    """Not an Exception, which the simulator might catch and then wait on."""


class Probe:
    def __init__(
        self, simulator: Simulator, games: Sequence[Game], seconds: float, findings: Findings
    ) -> None:
        """Adds to `findings`. With a sound simulator, the trials take at most about `seconds`."""
        self._simulator, self._games = simulator, games
        self._trace_seconds = seconds / 4  # two alone, and one that is twice the work
        self._took = 0.0
        self._repeated: dict[int, tuple[Hashable, ...]] = {}  # the parts of a trace that came out twice
        self._length = 0
        self._is_quick = True
        self.findings = findings

    def try_alone(self) -> None:
        """Raises the simulator's own errors, unless the same random actions cause them again."""
        try:
            first = self._first_trace()
            if self._is_quick:
                pairs = enumerate(zip(first, self._trace(), strict=True))
                self._repeated = {part: own for part, (own, again) in pairs if own == again}
                self.findings.is_repeatable = len(self._repeated) == len(first)
        except SimulatorError:
            raise
        except Exception as error:
            if not self._recurs(error):
                error.add_note("in a trial game with random actions, before the first real one")
                raise
            self.findings.error = error

    def try_beside(self, make: Callable[[], Simulator], seconds_to_make: float) -> None:
        try:
            with _stall_limit(seconds_to_make):
                second = make()
        except (Exception, _StalledError) as error:
            self.findings.conflict = f"opening a second one {_outcome(error)}"
            return
        self.findings.is_too_slow = not self._is_quick
        if self._is_quick and self.findings.error is None:
            self._compare(second)

    def _compare(self, second: Simulator) -> None:
        started, failure = time.monotonic(), None
        for attempt in range(_CONFIRMATIONS):
            try:
                with _stall_limit(2 * self._took):
                    trace = self._trace(second)
            except (Exception, _StalledError) as error:
                if failure is None and isinstance(error, Exception):
                    failure = error
                    continue
                self.findings.conflict = f"playing two side by side {_outcome(error)}"
                return
            if all(trace[part] == own for part, own in self._repeated.items()):
                if failure is not None:
                    raise failure  # the second instance was not its cause
                self.findings.is_repeatable &= not attempt
                return
            if attempt and time.monotonic() - started > _CONFIRMING_SECONDS:
                break
        self.findings.conflict = "games affect each other when they are played side by side"
        self.findings.results_differ = True

    def _first_trace(self) -> Trace:
        """It sets the length of the others."""
        started, rows = time.monotonic(), []
        for step in itertools.islice(_steps(self._simulator, self._games), _STEPS):
            rows.append(_row(step))
            self._length, self._took = len(rows), time.monotonic() - started
            if self._took + (self._took / len(rows) if len(rows) > 1 else 0) > self._trace_seconds:
                break
        self._is_quick = len(rows) > 1 and self._took < 1.2 * self._trace_seconds
        return Trace(*zip(*rows, strict=True))

    def _trace(self, second: Simulator | None = None) -> Trace:
        others = (
            _steps(second, [*self._games[1:], self._games[0]])
            if second is not None
            else itertools.repeat(None)
        )
        steps = itertools.islice(_steps(self._simulator, self._games), self._length)
        rows = [row for row, _ in zip(map(_row, steps), others, strict=False)]
        return Trace(*zip(*rows, strict=True))

    def _recurs(self, error: Exception) -> bool:
        had_started, self._length = self._length > 0, 0
        try:
            self._first_trace()
        except Exception as again:
            return type(again) is type(error) and (self._length > 0) == had_started
        return False


def _steps(simulator: Simulator, games: Sequence[Game]) -> Iterator[Step]:
    for game in itertools.cycle(games):
        yield from play_randomly(simulator, replace(game), _STEPS)  # a copy has a new `rng`


def _row(step: Step) -> tuple[Hashable, Hashable, Hashable]:
    encode(list(step.states.values()))  # what cannot be sent cannot be compared either
    endings = [
        None if (own := step.named(flag)) is None else len(own) for flag in ("terminated", "truncated")
    ]
    return hashable(step.states), hashable(list((step.rewards or {}).values())), tuple(endings)


def _outcome(error: BaseException) -> str:
    reason = str(error).strip().partition("\n")[0]
    return "stalled" if isinstance(error, _StalledError) else f"raised {type(error).__name__}: {reason:.300}"


@contextlib.contextmanager
def _stall_limit(usual_seconds: float) -> Iterator[None]:
    """Only a signal interrupts both a loop and a wait, and only the main thread on Unix can take one."""
    if sys.platform == "win32" or threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        raise _StalledError

    handler = signal.signal(signal.SIGALRM, interrupt)
    timer = signal.setitimer(signal.ITIMER_REAL, _STALL_SECONDS + _STALL_FACTOR * usual_seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, *timer)
