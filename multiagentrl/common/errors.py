"""The errors that users are meant to read. Anything else is a fault and keeps its traceback."""

import difflib
import os
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path

_OWN_PACKAGES = {"multiagentrl", "click", "filelock", "typer", *sys.stdlib_module_names}
_SHOWN_PATH = 200  # characters


class MultiagentError(Exception):
    """`code` names the kind on the wire."""

    code = "failed"
    team: str | None = None  # whose agent is at fault, where the controller runs in this process


class UsageError(MultiagentError, ValueError):
    """A bad name, option or file, found before anything runs."""

    code = "usage"


class ProtocolError(MultiagentError):
    """A message that is malformed, or comes at the wrong time."""

    code = "protocol"


class SimulatorError(MultiagentError):
    """A simulator broke the rules of its interface."""

    code = "simulator"


class CrashError(SimulatorError):
    """A simulator's process has died or timed out, so it can be started again."""

    def __init__(self, text: str, was_killed: bool = False, seconds: float = 0.0) -> None:
        """`was_killed` from outside, rather than by a fault of its own. It had been awaited for `seconds`."""
        super().__init__(text)
        self.was_killed, self.seconds = was_killed, seconds


class AgentError(MultiagentError):
    """An agent raised, or chose an illegal action."""

    code = "agent"


class LinkError(MultiagentError):
    """The other process cannot be reached, or has stopped answering."""

    code = "link"
    folder: Path | None = None  # of the run that it ended


class StoppedError(MultiagentError):
    """The experiment was stopped on request before its end."""

    code = "stopped"


def error_of(code: str, text: str) -> MultiagentError:
    """An error that has come from another process."""
    kinds = {kind.code: kind for kind in MultiagentError.__subclasses__() if "code" in vars(kind)}
    return kinds.get(code, MultiagentError)(text)


def packages_in(error: BaseException) -> list[str]:
    """Of each frame of its traceback."""
    frames = traceback.walk_tb(error.__traceback__)
    return [frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames]


def path_error(error: BaseException) -> UsageError | None:
    """For a path that our own code could not use. If a user's code led there, they need the traceback."""
    if not (isinstance(error, OSError) and isinstance(error.filename, str | os.PathLike)):
        return None
    path = str(error.filename)
    shown = path if len(path) <= _SHOWN_PATH else f"{path[:_SHOWN_PATH]}..."
    return (
        UsageError(f"cannot use {shown}: {error.strerror}")
        if set(packages_in(error)) <= _OWN_PACKAGES
        else None
    )


def traceback_after(error: BaseException, *modules: str) -> str:
    """From the first frame whose module's name starts with none of these."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(modules):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames or error.__traceback__)).rstrip()


def unknown(kind: str, name: object, known: Iterable[object]) -> str:
    """Words for a name that is not among `known`, with the nearest match."""
    names = sorted(map(str, known))
    by_lower_case = {known_name.lower(): known_name for known_name in names}
    nearest = difflib.get_close_matches(str(name).lower()[:100], by_lower_case, n=1)
    hint = f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
    choices = f" Choose from: {', '.join(names[:30])}." if names else " There are none to choose from."
    return f"unknown {kind} {name!r:.100}.{hint}{choices}"


def require(condition: object, message: str) -> None:
    """Refuse a bad option."""
    if not condition:
        raise UsageError(message)
