"""What the controller answers. docs/protocol.md describes each field."""

from typing import Any, Self

from multiagentrl.common.errors import MultiagentError
from multiagentrl.common.terms import AgentId
from multiagentrl.messages.message import Column, Message

SERVED_NOTICE = "Nothing is learned or written."
SESSION_UNKNOWN = "this session is unknown"
UNSAVED_NOTICE = "has no get_policy, so its learning will not be saved."


class AckMessage(Message):
    """The whole reply when nothing in the request needed an answer."""


class ErrorMessage(Message):
    """The whole reply when a request failed. The session is over."""

    code: str
    text: str

    @classmethod
    def of(cls, error: MultiagentError, place: str = "") -> Self:
        """An error may quote a file's name that is not valid Unicode, which msgpack would refuse."""
        return cls(error.code, f"{place}{error}".encode(errors="replace").decode())


class PlanMessage(Message):
    """What the controller made of the settings. Comes before the first Games."""

    folder: str
    agents: dict[str, str]
    learn_games: int | None  # None when the budget is in steps
    learn_steps: int | None
    test_games: int
    parallel: int
    notices: list[str]


class NeedsMessage(Message, omit_defaults=True):
    """Comes after Plan, for an adapter that said that it has a global state, which may be costly to send."""

    global_state: bool
    figures: list[str] = []  # those that are best sent at each step of a learn game


class GamesMessage(Message, omit_defaults=True):  # a client may refuse fields that it did not ask for
    """Games to play. With none, ask again shortly; with no phase, the experiment is over."""

    phase: str | None
    games: list[int]
    seeds: list[int]
    parallel: int  # how many of them may be in flight at once
    watched: int  # games below this number want Pictures
    progress: float  # how much of the phase is over
    is_evaluation: bool = False  # if so, the phase is test, but learning goes on afterwards
    evaluations: list[Any] = []  # those that have ended since this adapter's last Games
    figures: list[Any] = []  # likewise, if it asked: pairs of steps and means by name
    is_baseline: bool = False  # if so, the baseline plays them


class ActionMessage(Message):
    game: int
    agent_id: AgentId
    action: Any


class ActionsMessage(Message):
    actions: Column  # a list of actions; for records, an array of their places


class EnoughMessage(Message):
    """The budget of steps is spent, so games in hand that have not started may be dropped."""


class PauseMessage(Message):
    """Something is due: the games in flight are played to their ends, and no more of this deal start."""


class FrameMessage(Message):
    """One moment of a watched game, for an adapter that asked to follow it live."""

    frame: dict[str, Any]


class ResultsMessage(Message):
    finished: bool
    summary: dict[str, Any]
    notices: list[str]


class ActivityMessage(Message):
    version: str
    experiments: list[Any]
