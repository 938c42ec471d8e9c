"""A session's requests before its first NextGames, which the router answers itself.

Until then no agent is made, so `status`, a malformed opening and an idle session cost no process.
"""

from typing import Any

from multiagentrl.common import limits
from multiagentrl.common.errors import ProtocolError
from multiagentrl.controller.session import Session
from multiagentrl.messages.order import Stage


class Opening:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.requests: list[bytes] = []  # for the worker to go through again
        self._size = 0
        self.name = ""  # the experiment's, if it has one
        self.simulator = "experiment"
        self.mentioned: set[str] = set()  # the game and the agents

    @property
    def has_ended(self) -> bool:
        return self._session.stage is Stage.CLOSED

    def answer(self, request: bytes, messages: list[Any]) -> list[bytes] | None:
        """The reply's messages, or None if the request needs a worker: for games, or for a policy."""
        kinds = [fields.get("type") if type(fields) is dict else None for fields in messages]
        asks = (at for at, kind in enumerate(kinds) if type(kind) is str and kind in ("NextGames", "Policy"))
        first_ask = next(asks, None)
        declarations = messages[:first_ask]
        replies = self._session.encode(self._session.answer(declarations))
        if self.has_ended:
            return replies
        for kind, fields in zip(kinds, declarations, strict=False):  # the session has checked them all
            self._note(kind, fields)
        if first_ask is not None:
            return None
        self.requests.append(request)
        self._size += len(request)
        if self._size > limits.MESSAGE_BYTES:
            raise ProtocolError(
                f"the requests before NextGames are over {limits.MESSAGE_BYTES:,} bytes in all"
            )
        return replies

    def _note(self, kind: Any, fields: dict[str, Any]) -> None:
        agents = [fields.get("agent_class")]
        if kind == "Open":
            self.name = str(fields.get("name") or "")
            self.simulator = str(fields.get("simulator", self.simulator))
            self.mentioned.add(str(fields.get("game")))
            agents = list((fields.get("agents") or {}).values())
        self.mentioned |= {agent.partition(":")[0] for agent in agents if isinstance(agent, str)}
