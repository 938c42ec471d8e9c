"""A link to a controller in the adapter's own process."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Any

from multiagentrl.controller.config import Config
from multiagentrl.controller.manager import ExperimentManager
from multiagentrl.controller.session import Session
from multiagentrl.messages import replies
from multiagentrl.messages.codec import Decoder, Encoder
from multiagentrl.messages.requests import StateMessage
from multiagentrl.messages.schema import REPLIES, read_message

_NUMBERS = frozenset({int, float, bool})


class LocalLink(Session):
    """Values are copied as a socket would copy them."""

    timeout = math.inf

    def __init__(self, config: Config) -> None:
        super().__init__(ExperimentManager(config), Encoder())
        self._decode, self._replies = Decoder(max_items=math.inf).decode, deque[list[Any]]()
        self.receive = self._replies.popleft

    @property
    def is_idle(self) -> bool:
        return not self._replies

    def send(self, encoded: list[bytes], last: Sequence[Any]) -> None:
        """The commonest request and reply hold nothing that could change, and need no copy."""
        messages = list(map(self._decode, encoded)) if encoded else []
        for message in last:
            messages.append(message if _is_constant(message) else self._decode(self._encode(message)))
        answers = self.answer(messages)
        if (
            len(answers) > 1
            or type(answers[0]) is not replies.ActionMessage
            or type(answers[0].action) not in (int, str)
        ):
            answers = [read_message(self._decode(answer), REPLIES) for answer in self.encode(answers)]
            if self.failure is not None:
                raise self.failure
        self._replies.append(answers)


def _is_constant(message: Any) -> bool:
    if type(message) is not StateMessage or message.legal_actions is not None:
        return False
    state = message.state
    return _NUMBERS.issuperset(map(type, state)) if type(state) is tuple else type(state) in _NUMBERS
