"""Which request may come when."""

from enum import Enum
from typing import Any

from multiagentrl.common.errors import ProtocolError
from multiagentrl.messages import requests
from multiagentrl.messages.schema import name_of


class Stage(Enum):
    """Where a session stands. The value ends the sentence "X cannot come ..."."""

    NEW = "before Open"
    DECLARING = "between Open and the first NextGames"
    PLAYING = "after the first NextGames"
    CLOSED = "after the session has ended"


IN_GAME = (
    requests.StartGameMessage,
    requests.StartGamesMessage,
    requests.StateMessage,
    requests.StatesMessage,
    requests.RewardMessage,
    requests.RewardsMessage,
    requests.PictureMessage,
    requests.FinishGameMessage,
    requests.FinishAgentsMessage,
    requests.FinishGamesMessage,
)

_NEXT: dict[tuple[Stage, type], Stage] = {
    (Stage.NEW, requests.StatusMessage): Stage.CLOSED,
    (Stage.NEW, requests.OpenMessage): Stage.DECLARING,
    (Stage.DECLARING, requests.StartExperimentMessage): Stage.DECLARING,
    (Stage.DECLARING, requests.NextGamesMessage): Stage.PLAYING,
    (Stage.DECLARING, requests.FinishExperimentMessage): Stage.CLOSED,
    (Stage.PLAYING, requests.NextGamesMessage): Stage.PLAYING,
    **{(Stage.PLAYING, message_class): Stage.PLAYING for message_class in IN_GAME},
    (Stage.PLAYING, requests.FinishExperimentMessage): Stage.CLOSED,
}


def advance(stage: Stage, message: Any) -> Stage:
    """The stage after `message`."""
    following = _NEXT.get((stage, type(message)))
    if following is None:
        raise ProtocolError(f"{name_of(message)} cannot come {stage.value}")
    if type(message) is requests.FinishExperimentMessage and message.agent_id is not None:
        return stage  # one agent's goodbye
    return following
