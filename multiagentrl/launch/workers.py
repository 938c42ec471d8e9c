"""Plays an experiment's games in worker processes, and starts a worker again when it dies.

A worker holds a simulator and its adapter. It tells the command what a `Watcher` would be told.
"""

import contextlib
import dataclasses
import logging
import queue
import secrets
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import msgspec

from multiagentrl.adapters.driver import Result, Watcher, drive, restart_notice
from multiagentrl.common.errors import (
    CrashError,
    LinkError,
    MultiagentError,
    SimulatorError,
    StoppedError,
    error_of,
    path_error,
    traceback_after,
)
from multiagentrl.common.settings import STAND_INS, Settings
from multiagentrl.launch.children import EndedError, answer, on_stop_signals, parent
from multiagentrl.launch.cluster import with_user_paths
from multiagentrl.launch.experiment_file import sendable
from multiagentrl.launch.hosting import Address, PrivateController, connected
from multiagentrl.launch.playing import opened_simulator
from multiagentrl.launch.stopping import KILL_SECONDS, Stopper
from multiagentrl.messages.replies import SESSION_UNKNOWN, GamesMessage, PlanMessage
from multiagentrl.messages.requests import CrashMessage

log = logging.getLogger("multiagentrl")

WORK = f"{__name__}:work"
_POLL_SECONDS = 0.1
_LEAVING_SECONDS = 0.5  # for the other workers, once the run is over
_CLOSING_SECONDS = 10.0  # for a simulator to close
_START_SECONDS = 30.0  # in all, for a simulator that crashes before the run has begun
_FAILED_STARTS, _KILLED_STARTS = 3, 15  # in a row, of one worker, before it has joined the experiment


class Worker(Protocol):
    """A `Child` that runs `work`, here or on a cluster."""

    def next_answer(self, timeout: float | None = None) -> Any: ...

    def send(self, value: Any) -> None: ...

    def ask_to_stop(self) -> None: ...

    def close(self, grace: float = ...) -> None: ...


@dataclasses.dataclass
class _Place:
    """One of the run's workers, through all its restarts."""

    number: int
    worker: Worker | None = None
    stage: str = "starting"  # then "made", "opened", "playing", "saving" and "closing"
    started: float = 0.0
    failure: MultiagentError | None = None  # told before its simulator closes, which may crash or hang
    crashes: list[CrashMessage] = dataclasses.field(default_factory=list)  # since it last joined


class Supervisor:
    def __init__(
        self, settings: Settings, watcher: Watcher, start: Callable[[dict[str, Any]], Worker]
    ) -> None:
        """`start` is given the task for `work`."""
        self._settings, self._watcher, self._start_worker = settings, watcher, start
        self._places = [_Place(number) for number in range(settings.workers or 1)]
        self._events = queue.SimpleQueue[tuple[_Place, Any]]()
        self._stop_at: float | None = None
        self.plan: PlanMessage | None = None
        self.is_controller_stuck = False

    def run(self, address: Address | None, controller: PrivateController | None, **task: Any) -> Result:
        """Give an address or a private controller. `task` has `timeout` and `expected`."""
        wishes = {"wants_frames": self._watcher.wants_frames, "wants_figures": self._watcher.wants_figures}
        self._task = task | wishes | {"command": secrets.token_hex(8)}
        self._address, self._controller = address, controller
        with on_stop_signals(self._on_signal):
            try:
                self._start(self._places[0])  # the others wait for the verdict of its trial
                return self._follow()
            finally:
                self._close_all()

    def _start(self, place: _Place) -> None:
        own: dict[str, Any] = {
            "settings": sendable(self._settings),
            "worker": place.number,
            "crashes": msgspec.to_builtins(place.crashes),
        }
        own["is_repeat"] = self.plan is not None or place.number > 0
        place.stage, place.started, place.failure = "starting", time.monotonic(), None
        place.worker = self._start_worker(self._task | own)
        threading.Thread(target=self._pass_events, args=(place, place.worker), daemon=True).start()

    def _pass_events(self, place: _Place, worker: Worker) -> None:
        try:
            while True:
                self._events.put((place, worker.next_answer()))
        except MultiagentError as error:
            self._events.put((place, error))

    def _on_signal(self, *_: object) -> None:
        if self._watcher.wants_to_stop:
            raise KeyboardInterrupt
        self._watcher.wants_to_stop = True

    def _follow(self) -> Result:
        while True:
            if self._controller is not None:
                self._controller.check_alive()
            if self._watcher.wants_to_stop:
                self._wind_down()
            try:
                place, event = self._events.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            if isinstance(event, MultiagentError):
                self._on_ending(place, event)
            elif event[0] == "result":
                self._let_close()
                return Result(Path(event[1]), *event[2:])
            else:
                self._on_event(place, *event)

    def _wind_down(self) -> None:
        places = [place for place in self._places if place.worker is not None]
        if self._stop_at is None:
            self._stop_at = time.monotonic() + KILL_SECONDS
            for place in places:
                assert place.worker is not None
                place.worker.ask_to_stop()
        if time.monotonic() > self._stop_at and not any(place.stage == "saving" for place in places):
            raise next((place.failure for place in places if place.failure), KeyboardInterrupt())

    def _let_close(self) -> None:
        """The controller tells every worker that the run is over."""
        for place in self._places:
            place.stage = "closing" if place.stage in ("opened", "playing") else place.stage

    def _on_event(self, place: _Place, kind: str, *content: Any) -> None:
        watcher = self._watcher
        if kind == "stage":
            [place.stage] = content
        elif kind == "opened":
            place.stage, self._settings = kind, self._settings.replace(instances=content[0])
            if self._address is None and self._controller is not None:  # it has started meanwhile
                self._address = self._controller.address()
            assert place.worker is not None
            assert self._address is not None
            place.worker.send(self._address.plain())
            for other in self._places:
                if not other.started and not watcher.wants_to_stop:
                    self._start(other)
        elif kind == "plan":
            place.stage, place.crashes = "playing", []
            if self.plan is None:
                self.plan = msgspec.convert(content[0], PlanMessage)
                watcher.on_plan(self.plan)
        elif kind == "deal":
            watcher.on_deal(msgspec.convert(content[0], GamesMessage))
        elif kind == "failure":
            place.stage, place.failure = "closing", error_of(*content)
        elif kind == "stuck":
            self.is_controller_stuck = True
        else:
            getattr(watcher, f"on_{kind}")(*content)
            if kind in ("evaluation", "figures") and place.worker is not None:
                place.worker.send(watcher.wants_to_stop)

    def _on_ending(self, place: _Place, error: MultiagentError) -> None:
        assert place.worker is not None
        worker, place.worker = place.worker, None
        worker.close(_LEAVING_SECONDS)
        if isinstance(error, EndedError):
            error = place.failure or error
        has_died = isinstance(error, EndedError) or SESSION_UNKNOWN in str(error)
        if self._watcher.wants_to_stop and (has_died or isinstance(error, StoppedError)):
            if any(other.worker for other in self._places):
                return  # the last to leave has the experiment saved
            raise error if isinstance(error, StoppedError) else KeyboardInterrupt
        if not has_died:
            if not isinstance(error, LinkError):
                self._let_close()
            raise error
        crash = _crash_of(error, time.monotonic() - place.started)
        place.crashes.append(CrashMessage.of(crash))
        failed = [own for own in place.crashes if not own.was_killed]
        is_hopeless = len(failed) >= _FAILED_STARTS or len(place.crashes) >= _KILLED_STARTS
        if is_hopeless or (
            self.plan is None and len(failed) > 1 and sum(own.seconds for own in failed) > _START_SECONDS
        ):
            raise SimulatorError(f"the simulator keeps crashing before its first game: {crash}")
        if place.stage == "made":  # in the trial, which may have made a second instance
            self._settings = self._settings.replace(instances=self._settings.instances or "one")
        log.warning("%s", restart_notice(crash))
        self._start(place)

    def _close_all(self) -> None:
        workers = [(place.worker, place.stage) for place in self._places if place.worker is not None]
        for worker, _ in workers:
            worker.ask_to_stop()
        started = time.monotonic()
        with contextlib.ExitStack() as stack:  # another Ctrl-C must not leave any behind
            for worker, stage in workers:
                stack.callback(worker.close, 0)
                seconds = _CLOSING_SECONDS if stage in ("closing", "saving") else _LEAVING_SECONDS
                worker.close(0 if self._stop_at else max(0.0, started + seconds - time.monotonic()))


def _crash_of(error: MultiagentError, seconds: float) -> CrashError:
    if not isinstance(error, EndedError):
        return CrashError("it kept the other workers waiting, so the controller gave it up", was_killed=True)
    output = "\n  ".join([". Its last output:", *error.last_output.splitlines()]) if error.last_output else ""
    return CrashError(f"its process {error.ending}{output}", error.ending.was_killed, seconds)


class _Relay(Watcher):
    """In a worker: tells the command's watcher."""

    def __init__(self, wants_frames: bool, wants_figures: bool) -> None:
        self.wants_frames, self._wants_figures = wants_frames, wants_figures
        self._untold, self._next_count = Counter[str](), 0.0

    @property
    def wants_figures(self) -> bool:
        return self._wants_figures

    def on_plan(self, plan: PlanMessage) -> None:
        answer(("plan", msgspec.to_builtins(plan)))

    def on_deal(self, deal: GamesMessage) -> None:
        self.tell_counts()
        answer(("deal", msgspec.structs.asdict(deal)))

    def on_games_finished(self, count: int) -> None:
        self._untold["games_finished"] += count

    def on_steps(self, count: int) -> None:
        self._untold["steps"] += count
        if time.monotonic() >= self._next_count:
            self.tell_counts()

    def tell_counts(self) -> None:
        for event in self._untold.items():
            answer(event)
        self._untold.clear()
        self._next_count = time.monotonic() + _POLL_SECONDS

    def on_evaluation(self, evaluation: dict[str, Any]) -> None:
        self._ask("evaluation", evaluation)

    def on_figures(self, steps: int, figures: dict[str, float]) -> None:
        self._ask("figures", steps, figures)

    def _ask(self, *event: Any) -> None:
        """The watcher may stop the run at this very point."""
        answer(event)
        if not self.wants_to_stop and parent().inbox.get() is not False:
            self.wants_to_stop = True

    def on_frame(self, frame: dict[str, Any]) -> None:
        answer(("frame", frame))


def work(task: dict[str, Any], stop: threading.Event) -> None:
    """The program of a worker."""
    relay = _Relay(task["wants_frames"], task["wants_figures"])
    stopper, settings = Stopper(relay), Settings(**task["settings"])
    signal.signal(signal.SIGINT, signal.default_int_handler)  # the stopper sends it
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # one from outside is a crash like any other

    def pass_on_stop() -> None:
        stop.wait()
        stopper.stop()

    threading.Thread(target=pass_on_stop, daemon=True).start()
    if task["is_repeat"]:  # another has given the simulator's notices
        log.setLevel(logging.ERROR)

    def on_saving() -> None:
        stopper.disarm()
        answer(("stage", "saving"))

    try:
        with contextlib.ExitStack() as stack:
            opened = opened_simulator(settings, {}, lambda: answer(("stage", "made")))
            adapter, message, policies = stack.enter_context(opened)
            answer(("opened", message.instances))
            if (plain := parent().inbox.get()) is None or relay.wants_to_stop:
                raise KeyboardInterrupt
            link = stack.enter_context(connected(address := Address.of(plain), task["timeout"]))
            log.setLevel(logging.INFO)
            user_paths = task.get("user_paths", {})
            named = {
                name: getattr(message, name) for name in ("simulator", "options", "policies", *STAND_INS)
            }
            message = message.replace(
                **with_user_paths(named, user_paths),
                saved_agents={
                    with_user_paths(text, user_paths): own for text, own in message.saved_agents.items()
                },
                live=relay.wants_frames,
                workers=task["expected"] or settings.workers,
                token=address.token,
                command=task["command"],
                worker=task["worker"],
                crashes=msgspec.convert(task["crashes"], list[CrashMessage]),
            )
            policies = {with_user_paths(name, user_paths): file for name, file in policies.items()}
            try:
                result = drive(adapter, link, message, policies, relay, on_saving)
            except BaseException as error:
                if not link.is_idle:
                    answer(("stuck",))
                failure = _failure_of(error)
                answer(("failure", failure.code, str(failure).encode(errors="replace").decode()))
                raise
            relay.tell_counts()
            answer(("result", str(result.folder), result.agents, result.summary))
    except BaseException as error:
        raise _failure_of(error) from None


def _failure_of(error: BaseException) -> MultiagentError:
    if isinstance(error, MultiagentError | KeyboardInterrupt):
        return error if isinstance(error, MultiagentError) else StoppedError("")
    trace = traceback_after(error, "multiagentrl.", "contextlib")
    return path_error(error) or SimulatorError(f"the simulator raised {error!r:.300}\n{trace}")
