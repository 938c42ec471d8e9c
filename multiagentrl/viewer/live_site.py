"""The routes of `watch SIMULATOR`. A tab's games last as long as its stream of events stays open."""

import asyncio
import contextlib
import json
import secrets
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from multiagentrl.common.errors import UsageError, require
from multiagentrl.viewer.panel_set import PanelSet
from multiagentrl.viewer.tab import Tab

MAX_TABS = 4  # a browser keeps six connections to one server, and each tab holds one
_COMMAND_BYTES = 2**16


class LiveSite:
    def __init__(self, panel_set: PanelSet) -> None:
        self._panel_set = panel_set
        self._tabs: dict[str, Tab] = {}
        self.description = panel_set.describe() | {"mode": "live"}
        self.routes = [
            Route("/api/tabs", _Stream(self), methods=["POST"]),
            Route("/api/tabs/{tab}/{command}", self._command, methods=["POST"]),
        ]

    async def close(self) -> None:
        await asyncio.gather(*(tab.close() for tab in self._tabs.values()))

    async def stream(self, receive: Receive, send: Send) -> None:
        """The first line names the tab."""

        async def write(body: bytes, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": body, "more_body": more})

        await send(
            {"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"text/plain")]}
        )
        if len(self._tabs) >= MAX_TABS:
            return await write(
                _line(problem=f"{MAX_TABS} tabs are open already. Close one, and reload."), False
            )
        name = secrets.token_hex(16)
        tab = self._tabs[name] = Tab(len(self._panel_set.panels), self._panel_set.scratch)

        async def close_when_left() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            await tab.close()

        leaving = asyncio.create_task(close_when_left())
        try:
            await write(_line(tab=name))
            while not tab.is_closed:
                first = await tab.events.get()
                await write(b"".join([first, *(tab.events.get_nowait() for _ in range(tab.events.qsize()))]))
        finally:
            await tab.close()
            leaving.cancel()
            del self._tabs[name]
        return await write(b"", False)

    async def _command(self, request: Request) -> Response:
        tab = self._tabs.get(request.path_params["tab"])
        require(tab is not None, "this tab's games have ended; reload the page")
        assert tab is not None
        command = await _read_command(request)
        match request.path_params["command"], command:
            case "play", {"round": int(number), "seed": seed, "options": options}:
                try:
                    settings, form = await run_in_threadpool(self._panel_set.world, seed, options)
                except Exception as error:  # a simulator's constructor may raise anything
                    raise UsageError(str(error) or repr(error)) from None
                await tab.play(settings, number)
                return JSONResponse(form)
            case "cancel", _:
                await tab.cancel()
            case "seen", {"round": int(number), "seen": int(seen)}:
                for process in tab.processes:
                    process.send({"round": number, "seen": seen})
            case "choose", {
                "round": int(number),
                "panel": int(panel),
                "turn": int(turn),
                "choice": int(choice),
            }:
                require(0 <= panel < len(tab.processes), f"there is no panel {panel}")
                tab.processes[panel].send({"round": number, "turn": turn, "choice": choice})
            case _:
                raise UsageError("the command is not understood")
        return JSONResponse({})


class _Stream:
    """Starlette's own streams may not notice a closed tab until they next have something to send."""

    def __init__(self, site: LiveSite) -> None:
        self._site = site

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._site.stream(receive, send)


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
