"""Whose fault a failed experiment is. Only its own fault makes an entry forfeit."""

import re
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import FrameType

from multiagentrl.adapters.own_loop import OwnLoop
from multiagentrl.agents.base import Agent
from multiagentrl.common.errors import MultiagentError, ProtocolError, SimulatorError, UsageError
from multiagentrl.simulators.base import Rules

ENTRY, SIMULATOR = "the entry", "the simulator"
_SAMPLE_SECONDS = 0.1


@dataclass(frozen=True)
class Fault:
    culprit: str | None  # ENTRY, SIMULATOR, an opponent, or None if the failure does not tell
    reason: str

    @property
    def text(self) -> str:
        return self.reason if self.culprit in (ENTRY, None) else f"{self.culprit} failed: {self.reason}"


def fault_of(error: BaseException, team: str, entry_file: str | None) -> Fault:
    """`team` is the entry's."""
    if not isinstance(error, MultiagentError):  # the controller wraps all that agents raise
        return Fault(SIMULATOR, f"it raised {error!r}\n{''.join(traceback.format_exception(error))}")
    if error.team is not None:
        return Fault(_culprit(error.team, team), str(error))
    if isinstance(error, SimulatorError | ProtocolError):
        return Fault(SIMULATOR, str(error))
    is_import_error = isinstance(error, UsageError) and entry_file is not None and entry_file in str(error)
    return Fault(ENTRY if is_import_error else None, str(error))


def _culprit(failed_team: str, entry_team: str) -> str:
    return ENTRY if failed_team == entry_team else opponent_in(failed_team)


def opponent_in(team: str) -> str:
    return f"the opponent in team {team}"


def without_folders(text: str, files: Iterable[str]) -> str:
    """Files by their names alone: a forfeit goes to a student, who has no use for the instructor's paths."""
    for folder in sorted({re.sub(r"[^/\\]*$", "", file) for file in files}, key=len, reverse=True):
        text = text.replace(folder, "") if len(folder) > 1 else text
    return re.sub(r'(?<=File ")[^"\n]*[/\\]', "", text)


def sample_time_use(team: str, report: Callable[[str | None, float], None]) -> None:
    """From now on, `report` whose code the calling thread runs, with the seconds since the last sample."""
    thread = threading.get_ident()

    def sample() -> None:
        while True:
            started = time.monotonic()
            time.sleep(_SAMPLE_SECONDS)
            report(_owner(sys._current_frames().get(thread), team), time.monotonic() - started)

    threading.Thread(target=sample, daemon=True).start()


def _owner(frame: FrameType | None, team: str) -> str | None:
    """The outermost agent on the stack, since an agent may plan with a simulator. Or else the simulator."""
    owner = None
    while frame is not None:
        instance = frame.f_locals.get("self")
        if isinstance(instance, Agent):
            if "team" in vars(instance):  # its constructor has finished
                owner = _culprit(instance.team, team)
        elif isinstance(instance, Rules | OwnLoop):
            owner = owner or SIMULATOR
        frame = frame.f_back
    return owner
