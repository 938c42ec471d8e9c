"""A listener whose owner has other sockets to wait for as well."""

import selectors

import zmq

from multiagentrl.transport.listener import Listener
from multiagentrl.transport.sockets import Lookout

_EVENTS, _READABLE = int(zmq.EVENTS), int(zmq.POLLIN)
_get = zmq.backend.Socket.get  # skips a wrapper that makes an enum


class SelectableListener(Listener):
    def register(self, selector: selectors.BaseSelector) -> None:
        """Make `selector` wake when a request may have come.

        libzmq signals only changes, and any use of the socket may consume the signal. So ask
        `has_request` last of all before each wait.
        """
        selector.register(self._socket.fileno(), selectors.EVENT_READ, lambda events: None)
        self.watch_for_request = Lookout(self._socket).sees_message  # `has_request`, for a moment

    def has_request(self) -> bool:
        return bool(_get(self._socket, _EVENTS) & _READABLE)  # type: ignore[operator]
