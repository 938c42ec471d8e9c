"""Serves the page on loopback, to its owner's browser and to no other site in it."""

import asyncio
import contextlib
import re
import socket
from collections.abc import Callable
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from multiagentrl.common.errors import MultiagentError, UsageError
from multiagentrl.launch.children import on_stop_signals
from multiagentrl.report import THEME
from multiagentrl.transport.accounts import is_from_owner
from multiagentrl.viewer.live_site import LiveSite
from multiagentrl.viewer.recorded_site import RecordedSite

Site = LiveSite | RecordedSite
USUAL_PORT = 8765
_STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # any port, so that a tunnel works
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class _OwnerOnly(H11Protocol):
    """One connection. Another account's gets a refusal in place of the application."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if not is_from_owner(transport.get_extra_info("socket")):
            self.app = PlainTextResponse("This viewer serves only the account that started it.", 403)


class _Guard:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = PlainTextResponse("Only the viewer's own page may ask this.", 403)
        await (self._app if _is_own(scope) else refusal)(scope, receive, send_guarded)


def _is_own(scope: Scope) -> bool:
    """A foreign Host is a name that was pointed here; a foreign Origin is another site's script or form."""
    headers = Headers(scope=scope)
    host = headers.get("host", "")
    return (
        _OWN_HOST.fullmatch(host) is not None
        and headers.get("origin") in (None, f"http://{host}")
        and (scope["path"] == "/" or headers.get("sec-fetch-site") in (None, "same-origin", "none"))
    )


def _file_route(path: str, file: Path) -> Route:
    return Route(path, lambda _: Response(file.read_bytes(), media_type=_TYPES[file.suffix]))


def _problem(request: Request, error: Exception) -> Response:
    """The page shows it. A mistyped option is an ordinary answer, not a failed request."""
    return JSONResponse({"problem": str(error).encode(errors="replace").decode()})


def _application(site: Site) -> ASGIApp:
    files = [THEME, *(file for file in _STATIC.iterdir() if file.suffix in _TYPES)]
    routes = [
        _file_route("/", _STATIC / "index.html"),
        *(_file_route(f"/{file.name}", file) for file in files),
        Route("/api/site", lambda _: JSONResponse(site.description)),
        *site.routes,
    ]
    return _Guard(Starlette(routes=routes, exception_handlers={MultiagentError: _problem, OSError: _problem}))


def listen(port: int | None) -> socket.socket:
    """With no port given, the usual one if it is free."""
    if port is None:
        with contextlib.suppress(UsageError):
            return listen(USUAL_PORT)
    try:
        listener = socket.create_server(("127.0.0.1", port or 0))
    except OSError as error:
        reason = (error.strerror or "").partition(" (")[0]
        raise UsageError(f"cannot listen on port {port}: {reason}. Choose another with --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # a key's answer must not wait
    return listener


def serve(site: Site, listener: socket.socket, announce: Callable[[str], None]) -> None:
    """Until Ctrl-C or SIGTERM."""

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            site.close()  # uvicorn would wait for the tabs' streams to end
            await super().shutdown(sockets)

    server = Server(
        uvicorn.Config(
            _application(site),
            http=_OwnerOnly,
            log_level="error",
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=3,
        )
    )
    with on_stop_signals(lambda *_: setattr(server, "should_exit", True)):
        announce(f"http://127.0.0.1:{listener.getsockname()[1]}/")
        server.run([listener])
