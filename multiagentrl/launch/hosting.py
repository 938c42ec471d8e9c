"""The three ways to reach a controller. Each gives a link, and tidies up after it."""

import contextlib
import gc
import logging
import secrets
import sys
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from multiagentrl import catalog
from multiagentrl.common.loading import load
from multiagentrl.launch.children import Child, answer

if TYPE_CHECKING:
    from multiagentrl.adapters.client import Link
    from multiagentrl.controller.manager import Config

# Each side imports only its own half, inside the functions, since start-up time is most of a short run.

DEFAULT_PARENT = Path("runs")
REPLY_SECONDS = 3600.0  # for an agent to answer


@dataclass(frozen=True)
class Address:
    """A controller that runs elsewhere."""

    endpoint: str
    key_file: Path | None = None
    patience: float | None = None
    token: str = ""


def controller_config(
    out: str | None, sources: list[str], classes: Mapping[str, Any] | None = None, **more: Any
) -> "Config":
    from multiagentrl.controller.manager import Config
    from multiagentrl.controller.registry import Registry

    more.setdefault("single_run", out is not None)
    return Config(Path(out or DEFAULT_PARENT), Registry(sources, classes), write_report=write_report, **more)


def write_report(folder: Path) -> None:
    from multiagentrl import report

    try:
        report.write_report(folder)
    except Exception as error:  # the results are safe on disk, and matter more
        logging.getLogger("multiagentrl").warning(
            "The run is saved, but not its report: %s. `multiagentrl report %s` tries again.", error, folder
        )


@contextlib.contextmanager
def in_process(config: "Config") -> Iterator["Link"]:
    from multiagentrl.controller.session import LocalLink

    _quieten_controller()
    with contextlib.closing(LocalLink(config)) as link:
        yield link


@contextlib.contextmanager
def connected(address: Address, timeout: float | None, **more: Any) -> Iterator["Link"]:
    from multiagentrl.adapters.remote import RemoteLink
    from multiagentrl.transport.connection import PATIENCE_SECONDS, Connection
    from multiagentrl.transport.keys import await_key

    patience = address.patience or PATIENCE_SECONDS
    key = None if address.key_file is None else await_key(address.key_file, patience)
    with contextlib.closing(Connection(address.endpoint, key, patience, **more)) as connection:
        yield RemoteLink(connection, timeout or REPLY_SECONDS)


class PrivateController(Child):
    """A controller process on a free port, which serves only those that know its token."""

    def __init__(self, out: str | None, sources: list[str], resume: bool, game: str = "") -> None:
        self._token = secrets.token_hex(16)
        config = {"out": out, "sources": sources, "resume": resume, "token": self._token}
        super().__init__(f"{__name__}:_serve_privately", {"config": config, "game": game})

    def address(self) -> Address:
        return Address(self.next_answer(), token=self._token)


def _serve_privately(task: dict[str, Any], stop: threading.Event) -> None:
    from multiagentrl.controller.server import serve
    from multiagentrl.transport.listener import Listener

    _quieten_controller()
    config = controller_config(**task["config"])
    listener = Listener("tcp://127.0.0.1:*")
    answer(listener.endpoint)
    preload(task["game"])
    serve(config, listener, stop)


def preload(game: str) -> None:
    """Import a built-in game now, so that both processes do it at once rather than in turn."""
    if game in catalog.GAMES and catalog.GAMES[game].simulator.partition(":")[0] not in sys.modules:
        # Imports make only objects that stay, and searching them for garbage is a third of a short run.
        was_collecting = gc.isenabled()
        gc.disable()
        load(catalog.GAMES[game].simulator)
        gc.freeze()
        if was_collecting:
            gc.enable()


def log_to_stderr() -> None:
    """The log of a controller that stands alone."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log = logging.getLogger("multiagentrl")
    log.setLevel(logging.INFO)
    log.propagate = True


def _quieten_controller() -> None:
    """The adapter beside it reports the same events."""
    logging.getLogger("multiagentrl.controller").setLevel(logging.ERROR)
