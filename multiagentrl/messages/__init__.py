"""Message types, their codec and the order in which they may come. No I/O."""

from multiagentrl.messages.replies import ActionMessage
from multiagentrl.messages.requests import (
    FinishExperimentMessage,
    FinishGameMessage,
    RewardMessage,
    StartExperimentMessage,
    StartGameMessage,
    StateMessage,
)

__all__ = [
    "ActionMessage",
    "FinishExperimentMessage",
    "FinishGameMessage",
    "RewardMessage",
    "StartExperimentMessage",
    "StartGameMessage",
    "StateMessage",
]
