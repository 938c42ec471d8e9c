"""Sends pictures of the games that the controller watches."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from multiagentrl.adapters.client import Client
from multiagentrl.common import limits
from multiagentrl.common.images import is_image
from multiagentrl.common.pictures import Grid, Picture
from multiagentrl.messages.requests import PictureMessage


class PictureSender:
    def __init__(self, client: Client, live: bool) -> None:
        self._client, self.is_live = client, live
        self.watched = 0  # games below this number
        self._frames: Counter[int] = Counter()
        self._bytes: Counter[int] = Counter()

    def send(self, game: int, draw: Callable[[], Picture | None], final: bool = False) -> None:
        """Drawing costs time, so it stops where the replay is full anyway."""
        is_full = self._frames[game] >= limits.REPLAY_FRAMES or self._bytes[game] >= limits.REPLAY_BYTES
        if self.is_live or final or not is_full:
            picture: Any = draw()
            self._frames[game] += 1
            if picture is not None:
                self._client.queue(
                    PictureMessage(picture.plain() if isinstance(picture, Grid) else picture, game)
                )
                if not is_image(picture):  # a replay keeps those apart, and compressed
                    self._bytes[game] += len(self._client.queued[-1])
        if final:
            del self._frames[game], self._bytes[game]
