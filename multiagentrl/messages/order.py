"""What may come when: one table for a session, and one for an agent in a game."""

from enum import Enum, IntEnum

import numpy as np

from multiagentrl.messages import requests


class Stage(Enum):
    """Where a session stands. The value ends the sentence "X cannot come ..."."""

    NEW = "before Open"
    DECLARING = "between Open and the first NextGames"
    PLAYING = "after the first NextGames"
    TOO_LATE = "after the experiment has finished"
    CLOSED = "after the session has ended"


_BEFORE_GAMES = (
    requests.StatusMessage,
    requests.OpenMessage,
    requests.PolicyMessage,
    requests.StartExperimentMessage,
)
_REQUESTS = [kind for name, kind in vars(requests).items() if name.endswith("Message") and name != "Message"]

# The messages that each stage allows, and the stage that each leads to.
STAGES: dict[Stage, dict[type, Stage]] = {
    Stage.NEW: {requests.StatusMessage: Stage.CLOSED, requests.OpenMessage: Stage.DECLARING},
    Stage.DECLARING: {
        requests.PolicyMessage: Stage.DECLARING,
        requests.StartExperimentMessage: Stage.DECLARING,
        requests.NextGamesMessage: Stage.PLAYING,
        requests.FinishExperimentMessage: Stage.DECLARING,  # without an agent id, it closes the session
    },
    Stage.PLAYING: {kind: Stage.PLAYING for kind in _REQUESTS if kind not in _BEFORE_GAMES},
    Stage.TOO_LATE: {requests.FinishExperimentMessage: Stage.TOO_LATE},
    Stage.CLOSED: {},
}


class Status(IntEnum):
    """Where an agent stands in a game. A transition is open from a decision that is learned from."""

    ABSENT = 0
    PRESENT = 1  # with no open transition
    ACTED = 2  # its transition is open, and no state has come since
    SHOWN = 3  # its transition is open, and has its next state


REFUSED = -1
_ABSENT, _PRESENT, _ACTED, _SHOWN = Status

# The status that each event leads to. NumPy looks up one agent or many alike.
# fmt: off
JOIN, REWARD, STATE, DECISION, TERMINATION, TRUNCATION, END_OF_LEARNING = np.array([
    # ABSENT   PRESENT   ACTED     SHOWN
    [_PRESENT, REFUSED,  REFUSED,  REFUSED],   # JOIN
    [REFUSED,  _PRESENT, _ACTED,   _SHOWN],    # REWARD
    [REFUSED,  _PRESENT, _SHOWN,   _SHOWN],    # STATE
    [REFUSED,  _ACTED,   REFUSED,  _ACTED],    # DECISION, while learning
    [REFUSED,  _ABSENT,  _ABSENT,  _ABSENT],   # TERMINATION
    [REFUSED,  _ABSENT,  REFUSED,  _ABSENT],   # TRUNCATION, which needs the final state's value
    [_ABSENT,  _PRESENT, _PRESENT, _PRESENT],  # END_OF_LEARNING
], np.intp)
# fmt: on

# Why an event is refused in each status.
REFUSALS = {
    _ABSENT: "is not in game {game}: it has finished, or never started",
    _PRESENT: "is in game {game} already",
    _ACTED: "in {phase} game {game} was truncated without a final state, which learning needs: "
    "send its State, with wants_action false, before it finishes",
}
