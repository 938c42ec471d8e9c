"""A link to a controller in another process: numbered envelopes, each matched to its reply."""

import secrets
from collections.abc import Sequence
from typing import Any

from multiagentrl.common import limits
from multiagentrl.common.errors import ProtocolError
from multiagentrl.messages.codec import Decoder, Encoder
from multiagentrl.messages.envelope import Sealer, unseal
from multiagentrl.messages.schema import REPLIES, read_message
from multiagentrl.transport.connection import Connection


class RemoteLink:
    def __init__(self, connection: Connection, timeout: float) -> None:
        self._connection, self.timeout = connection, timeout
        self._seal, self._decode = Sealer(secrets.token_hex(8)).seal, Decoder().decode
        self._pieces = Encoder().pieces
        self._sent = self._answered = 0

    @property
    def is_idle(self) -> bool:
        return self._sent == self._answered

    def send(self, encoded: list[bytes], last: Sequence[Any]) -> None:
        pieces = list(encoded)
        for message in last:
            pieces += self._pieces(message)
        request = self._seal(self._sent + 1, pieces, len(encoded) + len(last))
        if len(request) > limits.MESSAGE_BYTES - 1024:  # the controller would only hang up
            raise ProtocolError(
                f"a request of {len(request):,} bytes is over the limit of {limits.MESSAGE_BYTES:,}: "
                "send smaller states, or lower --parallel"
            )
        self._sent += 1
        self._connection.send(request)

    def receive(self) -> list[Any]:
        while True:
            _, number, messages = unseal(self._decode(self._connection.receive(self.timeout)))
            if number == self._answered + 1 or (number == 0 and messages):  # the rest are repeats
                self._answered += 1
                self._connection.settle()
                return [read_message(fields, REPLIES) for fields in messages]
