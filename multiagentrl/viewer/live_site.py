"""The routes of `watch SIMULATOR`. A tab's games last as long as its stream of events stays open."""

import asyncio
import contextlib
import json
import secrets
import tempfile
import threading
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from multiagentrl.common.errors import MultiagentError, UsageError, require
from multiagentrl.common.settings import Settings
from multiagentrl.launch.children import Child
from multiagentrl.launch.experiment_file import sendable
from multiagentrl.viewer.panels import PanelSet

MAX_TABS = 4  # a browser keeps six connections to one server, and each tab holds one
PANEL_PROCESS = "multiagentrl.viewer.panel_process"
_COMMAND_BYTES = 2**16
_GRACE_SECONDS = 0.5  # for a game to end when asked, before its process is killed


class _Game:
    """The server's side of `panel_process.py`."""

    def __init__(
        self, settings: Settings, heading: dict[str, int], events: asyncio.Queue[bytes], scratch: Path
    ) -> None:
        self._heading, self._events, self._loop = heading, events, asyncio.get_running_loop()
        self.options = self._loop.create_future()  # the simulator's, or why it cannot be made
        self._folder = tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True)
        task = {"settings": sendable(settings), "heading": heading, "scratch": self._folder.name}
        self.child = Child(f"{PANEL_PROCESS}:work", task)
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        answer: Any = ""
        while not (isinstance(answer, MultiagentError) or str(answer).startswith('{"over":')):
            try:
                answer = self.child.next_answer()
            except MultiagentError as error:
                answer = error
            with contextlib.suppress(RuntimeError):  # the server has stopped, and its loop is closed
                self._loop.call_soon_threadsafe(self._take, answer)

    def _take(self, answer: Any) -> None:
        if isinstance(answer, str):
            self._events.put_nowait(answer.encode() + b"\n")
        elif not self.options.done():
            self.options.set_result(answer)
        else:
            problem = f"The game failed: {answer}.\n{getattr(answer, 'last_output', '')}".strip()
            self._events.put_nowait(_line(over=True, problem=problem, **self._heading))

    async def stop(self) -> None:
        await asyncio.to_thread(self.child.close, _GRACE_SECONDS)
        self._folder.cleanup()


class _Tab:
    def __init__(self, scratch: Path) -> None:
        self.events = asyncio.Queue[bytes]()  # bounded, since a game runs only so far ahead of the page
        self.rounds: dict[int, list[_Game]] = {}  # the one that is shown, and any that is starting
        self._scratch, self._starting, self.is_closed = scratch, asyncio.Lock(), False

    async def play(self, panels: list[Settings], number: int) -> dict[str, str]:
        """Returns the simulator's options. If it refuses them, the earlier games go on."""
        async with self._starting:
            require(not self.is_closed and number not in self.rounds, "this round cannot begin")
            games = self.rounds[number] = [
                _Game(settings, {"panel": place, "round": number}, self.events, self._scratch)
                for place, settings in enumerate(panels)
            ]
            answers = await asyncio.gather(*(game.options for game in games))
            refusal = next((own for own in answers if isinstance(own, MultiagentError)), None)
            await self.stop(*([number] if refusal else self.rounds.keys() - {number}))
        if refusal:
            raise refusal
        return answers[0]  # type: ignore[no-any-return]

    async def stop(self, *numbers: int) -> None:
        await asyncio.gather(*(game.stop() for number in numbers for game in self.rounds.pop(number, ())))

    def close(self) -> None:
        """Its stream ends, and then stops the games."""
        self.is_closed = True
        self.events.put_nowait(b"\n")  # wakes the stream


class LiveSite:
    def __init__(self, panel_set: PanelSet) -> None:
        self._panel_set = panel_set
        self._tabs: dict[str, _Tab] = {}
        self.description = panel_set.describe() | {"mode": "live"}
        self.routes = [
            Route("/api/tabs", self, methods=["POST"]),
            Route("/api/tabs/{tab}/{command}", self._command, methods=["POST"]),
        ]

    def close(self) -> None:
        for tab in self._tabs.values():
            tab.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A tab's stream, whose first line names it. Starlette's own would not notice the tab closing."""

        async def write(body: bytes, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": body, "more_body": more})

        headers = [(b"content-type", b"text/plain")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        if len(self._tabs) >= MAX_TABS:
            refusal = _line(problem=f"{MAX_TABS} tabs are open already. Close one, and reload.")
            return await write(refusal, False)
        name = secrets.token_hex(16)
        tab = self._tabs[name] = _Tab(self._panel_set.scratch)

        async def close_when_left() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            tab.close()

        leaving = asyncio.create_task(close_when_left())
        try:
            await write(_line(tab=name))
            while not tab.is_closed:
                first = await tab.events.get()
                await write(b"".join([first, *(tab.events.get_nowait() for _ in range(tab.events.qsize()))]))
        finally:
            tab.close()
            leaving.cancel()
            del self._tabs[name]
            await tab.stop(*tab.rounds)
        return await write(b"", False)

    async def _command(self, request: Request) -> Response:
        tab = self._tabs.get(request.path_params["tab"])
        require(tab is not None, "this tab's games have ended; reload the page")
        assert tab is not None
        command = await _read_command(request)
        match request.path_params["command"], command:
            case "play", {"round": int(number), "seed": seed, "options": options}:
                panels = self._panel_set.world(seed, options)
                return JSONResponse({"seed": str(panels[0].seed), "options": await tab.play(panels, number)})
            case "cancel", _:
                await tab.stop(*tab.rounds)
            case "seen", {"round": int(number), "seen": int(seen)}:
                for game in tab.rounds.get(number, ()):
                    game.child.send({"seen": seen})
            case "choose", {"round": int(number), "panel": int(panel), "turn": int(), "choice": int()}:
                for game in tab.rounds.get(number, [])[panel : panel + 1]:
                    game.child.send({"turn": command["turn"], "choice": command["choice"]})
            case _:
                raise UsageError("the command is not understood")
        return JSONResponse({})


def _line(**event: Any) -> bytes:
    return json.dumps(event).encode() + b"\n"


async def _read_command(request: Request) -> Any:
    body = b""
    async for chunk in request.stream():
        body += chunk
        require(len(body) <= _COMMAND_BYTES, f"a command is at most {_COMMAND_BYTES:,} bytes")
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(body)
    raise UsageError("a command must be JSON")
