"""What the controller answers. docs/protocol.md describes each field."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from multiagentrl.common.terms import AgentId

UNSAVED_NOTICE = "has no get_policy, so its learning will not be saved."


@dataclass(slots=True)
class AckMessage:
    """The whole reply when nothing in the request needed an answer."""


@dataclass(slots=True)
class ErrorMessage:
    """The whole reply when a request failed. The session is over."""

    code: str
    text: str


@dataclass(slots=True)
class PlanMessage:
    """What the controller made of the settings. Comes before the first Games."""

    folder: str
    agents: dict[str, str]
    learn_games: int | None  # None when the budget is in steps
    learn_steps: int | None
    test_games: int
    parallel: int
    notices: list[str]


@dataclass(slots=True)
class GamesMessage:
    """Games to play. With none, ask again shortly; with no phase, the experiment is over."""

    phase: str | None
    games: list[int]
    seeds: list[int]
    parallel: int  # how many of them may be in flight at once
    watched: int  # games below this number want Pictures
    progress: float  # how much of the phase is over


@dataclass(slots=True)
class ActionMessage:
    game: int
    agent_id: AgentId
    action: Any


@dataclass(slots=True)
class ActionsMessage:
    actions: np.ndarray | list[Any]  # a list of actions; for records, an array of their places


@dataclass(slots=True)
class EnoughMessage:
    """The budget of steps is spent, so games in hand that have not started may be dropped."""


@dataclass(slots=True)
class FrameMessage:
    """One moment of a watched game, for an adapter that asked to follow it live."""

    frame: dict[str, Any]


@dataclass(slots=True)
class ResultsMessage:
    finished: bool
    summary: dict[str, Any]
    notices: list[str]


@dataclass(slots=True)
class ActivityMessage:
    version: str
    experiments: list[Any]
