"""The commands about a controller that stands alone: controller, status and key."""

import logging
import threading
import time
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from multiagentrl.cli import options as opt

_RATE_SECONDS = 0.5  # between the two looks that a rate is taken from


def controller(
    bind: Annotated[
        str,
        Option("--bind", metavar="ENDPOINT", help="Port * takes a free one. Beyond loopback it needs --key."),
    ] = opt.DEFAULT_ENDPOINT,
    out: Annotated[Path, Option("--out", metavar="DIR", help="Where run folders go.")] = Path("runs"),
    agents_from: opt.AgentsFrom = None,
    key: opt.KeyFile = None,
    checkpoint_seconds: Annotated[
        float,
        Option("--checkpoint-seconds", metavar="SECONDS", min=0, help="The least time between checkpoints."),
    ] = 5.0,
) -> None:
    """Host agents for any number of adapters, until Ctrl-C or SIGTERM."""
    from multiagentrl.controller.server import serve
    from multiagentrl.launch.children import on_stop_signals
    from multiagentrl.launch.hosting import controller_config
    from multiagentrl.launch.settings import Settings
    from multiagentrl.launch.simulators import agent_sources
    from multiagentrl.transport.keys import read_key
    from multiagentrl.transport.listener import Listener

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("multiagentrl").setLevel(logging.INFO)
    sources = agent_sources(Settings(None, agents_from=agents_from or []))
    config = controller_config(str(out), sources, single_run=False, checkpoint_seconds=checkpoint_seconds)
    stop = threading.Event()

    def on_signal(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    with on_stop_signals(on_signal):
        listener = Listener(bind, None if key is None else read_key(key))
        print(f"Listening on {listener.endpoint}", flush=True)
        serve(config, listener, stop)


def status(
    connect: opt.Connect = opt.DEFAULT_ENDPOINT,
    key: opt.KeyFile = None,
    wait: Annotated[
        float, Option("--wait", metavar="SECONDS", min=0.1, help="How long to wait for it.")
    ] = 3.0,
) -> None:
    """Show what a controller is doing. Exits with 1 if it is not alive."""
    from multiagentrl.adapters.client import Client
    from multiagentrl.cli.tables import print_table
    from multiagentrl.common.errors import LinkError
    from multiagentrl.launch.hosting import Address, connected
    from multiagentrl.messages.requests import StatusMessage

    def look() -> Any:
        with connected(Address(connect, key, wait), wait) as link:
            client = Client(link)
            client.queue(StatusMessage())
            return client.exchange()[0], time.monotonic()

    try:
        now, ended = before, started = look()
        if before.experiments:
            time.sleep(_RATE_SECONDS)
            now, ended = look()
    except LinkError as error:
        if not isinstance(error.__context__, TimeoutError):
            raise
        print(f"The controller at {connect} is alive, and busy with a long update.")
        return
    print(f"multiagentrl {now.version} at {connect}: {len(now.experiments)} running.")
    earlier = {(one["folder"], one["phase"]): one["steps"] for one in before.experiments}
    rows = []
    for one in now.experiments:
        rate = (one["steps"] - earlier.get((one["folder"], one["phase"]), 0)) / (ended - started)
        counts = (f"{count:,.0f}" for count in (one["games"], one["steps"], rate, one["adapters"]))
        rows.append([one["folder"], one["simulator"], one["phase"], f"{one['progress']:.0%}", *counts])
    if rows:
        print_table(["Run", "Simulator", "Phase", "Done", "Games", "Steps", "Steps/s", "Adapters"], rows, 3)


def key(file: Annotated[Path, Argument(metavar="FILE", help="Where to write it.")]) -> None:
    """Make the key that a controller on a network and its adapters share."""
    from multiagentrl.transport.keys import create_key

    create_key(file)
    print(f"Wrote {file}. Pass it as --key to the controller and to each adapter, and keep it secret.")
