"""The three ways to reach a controller. Each gives a link, and tidies up after it."""

import contextlib
import logging
import secrets
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from multiagentrl.common.errors import LinkError, UsageError
from multiagentrl.launch.children import Child, EndedError, answer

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
    secret: str = field(default="", repr=False)  # of a key that has no file

    def plain(self) -> dict[str, Any]:
        return vars(self) | {"key_file": self.key_file and str(self.key_file)}

    @classmethod
    def of(cls, plain: dict[str, Any]) -> "Address":
        return replace(cls(**plain), key_file=Path(plain["key_file"]) if plain["key_file"] else None)


def controller_config(
    out: str | None, sources: list[str], classes: Mapping[str, Any] | None = None, **more: Any
) -> "Config":
    from multiagentrl.controller.manager import Config
    from multiagentrl.controller.registry import Registry

    more.setdefault("single_run", out is not None)
    return Config(Path(out or DEFAULT_PARENT), Registry(sources, classes), write_report=write_report, **more)


def standalone_config(**arguments: Any) -> "Config":
    """In the process of one of a standalone controller's experiments."""
    log_to_stderr()
    return controller_config(**arguments)


def check_agents(sources: list[str]) -> None:
    """Raises if they cannot be imported. That is tried in a child, so that this process stays clean."""
    if sources:
        with contextlib.closing(Child(f"{__name__}:_import_agents", {"sources": sources})) as child:
            try:
                child.next_answer()
            except EndedError as error:
                raise UsageError(f"the process that imported --agents-from {error.ending}") from None


def _import_agents(task: dict[str, Any], stop: threading.Event) -> None:
    controller_config(None, task["sources"])
    answer(None)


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
    from multiagentrl.transport.keys import Key, await_key

    patience = address.patience or PATIENCE_SECONDS
    key = Key.of(address.secret) if address.secret else None
    key = key if address.key_file is None else await_key(address.key_file, patience)
    with contextlib.closing(Connection(address.endpoint, key, patience, **more)) as connection:
        yield RemoteLink(connection, timeout or REPLY_SECONDS)


class PrivateController(Child):
    """A controller process on a free port, which serves only those that know its token."""

    def __init__(
        self, out: str | None, sources: list[str], resume: bool, preload: Sequence[str] = (), host: str = ""
    ) -> None:
        """With a `host`, other machines reach it there, by a key that is made for this run."""
        self._token = secrets.token_hex(16)
        config = {"out": out, "sources": sources, "resume": resume, "token": self._token}
        super().__init__(f"{__name__}:_serve_privately", {"config": config, "host": host}, preload=preload)

    def address(self) -> Address:
        endpoint, secret = self.next_answer()
        return Address(endpoint, token=self._token, secret=secret)

    def check_alive(self) -> None:
        if self.ending is not None:
            raise LinkError(f"the controller's process {self.ending}")


def _serve_privately(task: dict[str, Any], stop: threading.Event) -> None:
    from multiagentrl.controller.server import serve
    from multiagentrl.transport.keys import Key
    from multiagentrl.transport.listener import Listener

    _quieten_controller()
    key = Key.new() if task["host"] else None
    config = controller_config(**task["config"])
    listener = Listener(f"tcp://{task['host'] or '127.0.0.1'}:*", key)
    answer((listener.endpoint, key.secret.decode() if key else ""))
    serve(config, listener, stop)


def log_to_stderr() -> None:
    """The log of a controller that stands alone."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log = logging.getLogger("multiagentrl")
    log.setLevel(logging.INFO)
    log.propagate = True


def _quieten_controller() -> None:
    """The adapter beside it reports the same events."""
    logging.getLogger("multiagentrl.controller").setLevel(logging.ERROR)
