"""The envelope: the protocol's version, a session, a request's number and its messages."""

import reprlib
from collections.abc import Sequence
from typing import Any

import msgpack

from multiagentrl.common import limits
from multiagentrl.common.errors import ProtocolError
from multiagentrl.messages.schema import whole
from multiagentrl.version import __version__

PROTOCOL = 1
MAX_OUTSTANDING = 2  # requests that an adapter may send before it reads a reply


class Sealer:
    """Puts messages that are already encoded into one session's envelopes."""

    def __init__(self, session: str) -> None:
        self._packer = msgpack.Packer()
        start = ("version", PROTOCOL, "session", session, "id")
        self._start = self._packer.pack_map_header(4) + b"".join(map(self._packer.pack, start))
        self._messages_key = self._packer.pack("messages")

    def seal(self, number: int, pieces: Sequence[bytes], count: int | None = None) -> bytes:
        """Each piece is one message, unless their `count` is given."""
        packer = self._packer
        header = packer.pack_array_header(len(pieces) if count is None else count)
        return b"".join((self._start, packer.pack(number), self._messages_key, header, *pieces))


def unseal(envelope: Any) -> tuple[str, int, list[Any]]:
    """The session, number and messages of a decoded envelope."""
    if type(envelope) is not dict:
        raise ProtocolError(f"the envelope must be a map, not {reprlib.repr(envelope)}")
    version = envelope.get("version")
    if type(version) not in (int, float) or version != PROTOCOL:
        raise ProtocolError(
            f"the envelope has protocol version {reprlib.repr(version)}, "
            f"but multiagentrl {__version__} here speaks version {PROTOCOL}"
        )
    session, number, messages = envelope.get("session"), envelope.get("id"), envelope.get("messages")
    number = number if type(number) is int else whole(number)
    if type(session) is not str or len(session) > limits.SESSION_BYTES:
        raise ProtocolError(f"the envelope's `session` must be a short string, not {reprlib.repr(session)}")
    if type(number) is not int or number < 0:
        raise ProtocolError(f"the envelope's `id` must count from 1, not be {reprlib.repr(number)}")
    if type(messages) is not list:
        raise ProtocolError(f"the envelope's `messages` must be a list, not {reprlib.repr(messages)}")
    return session, number, messages
