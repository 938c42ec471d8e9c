"""The games of one browser tab. Each panel has a process, so that even a stuck agent can be stopped."""

import asyncio
import contextlib
import json
import tempfile
import threading
from pathlib import Path
from typing import Any

from multiagentrl.common.errors import MultiagentError
from multiagentrl.common.settings import Settings
from multiagentrl.launch.children import Child
from multiagentrl.launch.experiment_file import sendable

_GRACE_SECONDS = 0.5  # for a game to end when asked, before its process is killed


class _PanelProcess:
    """The server's side of `panel_worker.py`. The process is kept from one game to the next."""

    def __init__(self, panel: int, events: asyncio.Queue[bytes], scratch: Path) -> None:
        self._panel, self._events, self._scratch = panel, events, scratch
        self._child: Child | None = None
        self._has_started = asyncio.Event()
        self._round = 0
        self._has_failed = False  # if so, a new process takes up whatever code has been fixed since

    async def play(self, settings: Settings, round_number: int) -> None:
        command = {"play": sendable(settings), "round": round_number}
        self._round = round_number
        self._has_started.clear()
        if self._child is not None and not self._has_failed:
            self.send(command)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._has_started.wait(), _GRACE_SECONDS)
                return
        await self.stop()
        self._has_failed = False
        self._folder = tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True)
        self._child = Child("multiagentrl.viewer.panel_worker:work", {"scratch": self._folder.name})
        arguments = (self._child, asyncio.get_running_loop())
        threading.Thread(target=self._read_events, args=arguments, daemon=True).start()
        self.send(command)

    def _read_events(self, child: Child, loop: asyncio.AbstractEventLoop) -> None:
        with contextlib.suppress(RuntimeError):  # the server has stopped, and its loop is closed
            try:
                while True:
                    loop.call_soon_threadsafe(self._publish, child, child.next_answer())
            except MultiagentError as error:
                event = {"over": True, "problem": f"The game failed: {error}.", "round": self._round}
                loop.call_soon_threadsafe(self._publish, child, json.dumps(event))

    def _publish(self, child: Child, event: str) -> None:
        """An event is a JSON object as text. Frames are large, so it is passed on without being parsed."""
        if child is self._child:
            self._events.put_nowait(f'{{"panel":{self._panel},{event[1:]}\n'.encode())
            self._has_failed |= event.startswith('{"over":true,"problem":"')
            if event.startswith(f'{{"started":{self._round},'):
                self._has_started.set()

    def send(self, command: dict[str, Any]) -> None:
        if self._child is not None:
            self._child.send(command)

    async def stop(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            await asyncio.to_thread(child.close, _GRACE_SECONDS)
            self._folder.cleanup()


class Tab:
    def __init__(self, panels: int, scratch: Path) -> None:
        self.events = asyncio.Queue[bytes]()  # bounded, since a game runs only so far ahead of the page
        self.processes = [_PanelProcess(panel, self.events, scratch) for panel in range(panels)]
        self.is_closed = False
        self._lock = asyncio.Lock()

    async def play(self, settings: list[Settings], round_number: int) -> None:
        async with self._lock:
            if not self.is_closed:
                pairs = zip(self.processes, settings, strict=True)
                await asyncio.gather(*(process.play(own, round_number) for process, own in pairs))

    async def cancel(self) -> None:
        async with self._lock:
            await asyncio.gather(*(process.stop() for process in self.processes))

    async def close(self) -> None:
        self.is_closed = True
        self.events.put_nowait(b"\n")  # wakes whoever waits for events
        await self.cancel()
