"""The games of one browser tab. Each panel has a process, so that even a stuck agent can be stopped."""

import asyncio
import contextlib
import json
import os
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

from multiagentrl.launch.settings import Settings

_YIELD_SECONDS = 0.5  # for a game to give way, before its process is killed
_LINE_BYTES = 2**28


class _PlayerProcess:
    def __init__(self, panel: int, events: asyncio.Queue[bytes], scratch: Path) -> None:
        self._panel, self._events, self._scratch = panel, events, scratch
        self._process: asyncio.subprocess.Process | None = None
        self._has_started = asyncio.Event()
        self._round = 0

    async def play(self, settings: Settings, round_number: int) -> None:
        order = {"play": vars(settings), "round": round_number}
        self._round = round_number
        self._has_started.clear()
        if self._process is not None and self._process.returncode is None:
            self.order(order)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._has_started.wait(), _YIELD_SECONDS)
                return
        await self.stop()
        await self._start()
        self.order(order)

    async def _start(self) -> None:
        self._folder = tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True)
        self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-u", "-m", "multiagentrl.viewer.player", self._folder.name),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            limit=_LINE_BYTES,
            start_new_session=True,  # Ctrl-C reaches only the server, which stops things in order
        )
        self._reader = asyncio.create_task(self._pass_on(self._process))

    async def _pass_on(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdout is not None
        async for line in process.stdout:
            if line.endswith(b"\n"):
                self._tell(line)
            if line.startswith(b'{"started":%d,' % self._round):
                self._has_started.set()
        problem = f"The game's process ended with exit code {await process.wait()}."
        self._tell(json.dumps({"over": True, "problem": problem, "round": self._round}).encode() + b"\n")

    def _tell(self, event: bytes) -> None:
        self._events.put_nowait(b'{"panel":%d,' % self._panel + event[1:])

    def order(self, order: dict[str, Any]) -> None:
        if self._process is not None and self._process.returncode is None:
            assert self._process.stdin is not None
            self._process.stdin.write(json.dumps(order, default=str).encode() + b"\n")

    async def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            self._reader.cancel()
            await asyncio.wait([self._reader])
            assert process.stdin is not None
            process.stdin.close()  # asks it to close its simulator and leave
            ending = asyncio.create_task(process.communicate())
            await asyncio.wait([ending], timeout=_YIELD_SECONDS)
            _kill(process)
            await asyncio.wait([ending], timeout=_YIELD_SECONDS)
            self._folder.cleanup()


def _kill(process: asyncio.subprocess.Process) -> None:
    """With any processes that its simulator has started."""
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)


class Tab:
    def __init__(self, panels: int, scratch: Path) -> None:
        self.events = asyncio.Queue[bytes]()  # bounded by how far the players may run ahead
        self.players = [_PlayerProcess(panel, self.events, scratch) for panel in range(panels)]
        self.is_closed = False
        self._changing = asyncio.Lock()

    async def play(self, settings: list[Settings], round_number: int) -> None:
        async with self._changing:
            if not self.is_closed:
                pairs = zip(self.players, settings, strict=True)
                await asyncio.gather(*(player.play(own, round_number) for player, own in pairs))

    async def cancel(self) -> None:
        async with self._changing:
            await asyncio.gather(*(player.stop() for player in self.players))

    async def close(self) -> None:
        self.is_closed = True
        self.events.put_nowait(b"\n")  # wakes whoever waits for events
        await self.cancel()
