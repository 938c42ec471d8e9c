"""A listener whose owner has other sockets to wait for as well."""

import selectors

from multiagentrl.transport.listener import Listener
from multiagentrl.transport.sockets import has_message


class SelectableListener(Listener):
    def register(self, selector: selectors.BaseSelector) -> None:
        """Make `selector` wake when a request may have come.

        libzmq signals only changes, and any use of the socket may consume the signal. So ask
        `has_request` last of all before each wait.
        """
        selector.register(self._socket.fileno(), selectors.EVENT_READ, lambda events: None)

    def has_request(self) -> bool:
        return has_message(self._socket)
