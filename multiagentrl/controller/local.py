"""A link to a controller in the adapter's own process. Requests keep the order that a socket gives them."""

import math
from collections import deque
from typing import Any

from multiagentrl.controller.experiment import Config
from multiagentrl.controller.experiments import Experiments
from multiagentrl.controller.session import Session
from multiagentrl.messages.codec import Decoder, Encoder
from multiagentrl.messages.replies import ActionMessage
from multiagentrl.messages.schema import REPLIES, read_message


class LocalLink:
    timeout = math.inf

    def __init__(self, config: Config) -> None:
        self.experiments = Experiments(config)
        self._session = Session(self.experiments, Encoder())
        self._decode = Decoder(max_items=math.inf).decode
        self._replies: deque[list[Any]] = deque()
        self.receive, self.close = self._replies.popleft, self._session.close

    def send(self, messages: list[bytes]) -> None:
        replies = self._session.answer(list(map(self._decode, messages)))
        only = replies[0]
        # The commonest reply holds nothing that could change, and needs no copy.
        if len(replies) > 1 or type(only) is not ActionMessage or type(only.action) not in (int, str):
            replies = [read_message(self._decode(reply), REPLIES) for reply in self._session.encode(replies)]
        self._replies.append(replies)
