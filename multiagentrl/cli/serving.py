"""The commands that serve others: controller, status and key, and for a trained policy serve and export."""

import contextlib
import functools
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from multiagentrl.cli import options as opt
from multiagentrl.common.settings import Settings

_RATE_SECONDS = 0.25  # between the two looks that a rate is taken from
_STUCK_SECONDS = 2.0  # at one request, after which an experiment is pointed out

Bind = Annotated[
    str, Option("--bind", metavar="ENDPOINT", help="Port * takes a free one. Beyond loopback it needs --key.")
]
Run = Annotated[Path, Argument(metavar="RUN", help="A run folder, or the folder best inside one.")]


def controller(
    bind: Bind = opt.DEFAULT_ENDPOINT,
    out: Annotated[Path, Option("--out", metavar="DIR", help="Where run folders go.")] = Path("runs"),
    agents_from: Annotated[opt.Texts, opt.option_for("agents_from")] = None,
    key: opt.KeyFile = None,
    checkpoint_seconds: Annotated[
        float,
        Option("--checkpoint-seconds", metavar="SECONDS", min=0, help="The least time between checkpoints."),
    ] = 5.0,
    max_experiments: Annotated[
        int,
        Option("--max-experiments", metavar="N", min=1, help="How many may run at once, each in a process."),
    ] = 256,
) -> None:
    """Host agents for any number of adapters, until Ctrl-C or SIGTERM."""
    from multiagentrl.common.settings import Settings
    from multiagentrl.launch.hosting import check_agents, controller_config, log_to_stderr, standalone_config
    from multiagentrl.launch.simulators import agent_sources
    from multiagentrl.transport.keys import read_key
    from multiagentrl.transport.listener import Listener

    log_to_stderr()
    config: dict[str, Any] = {
        "out": str(out),
        "sources": agent_sources(Settings(None, agents_from=agents_from or [])),
        "single_run": False,
        "checkpoint_seconds": checkpoint_seconds,
    }
    with contextlib.closing(Listener(bind, None if key is None else read_key(key))) as listener:
        out.mkdir(parents=True, exist_ok=True)  # so that an unusable folder is refused now
        serve: Callable[[threading.Event], None]
        if sys.platform == "win32":  # it cannot fork, so its experiments share this process
            from multiagentrl.controller import server

            serve = functools.partial(server.serve, controller_config(**config), listener)
        else:
            from multiagentrl.controller.router import Router

            make_config = f"{standalone_config.__module__}:{standalone_config.__name__}"
            serve = Router(listener, (make_config, config), max_experiments).serve
            check_agents(config["sources"])
        serve_until_signal(listener.endpoint, serve)


def serve_until_signal(endpoint: str, serve: Callable[[threading.Event], None]) -> None:
    """The first signal sets the event, and the second interrupts."""
    from multiagentrl.launch.children import on_stop_signals

    stop = threading.Event()

    def on_signal(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    with on_stop_signals(on_signal):
        print(f"Listening on {endpoint}", flush=True)
        serve(stop)


def status(
    connect: opt.Connect = opt.DEFAULT_ENDPOINT,
    key: opt.KeyFile = None,
    wait: Annotated[
        float, Option("--wait", metavar="SECONDS", min=0.1, help="How long to wait for it.")
    ] = 3.0,
) -> None:
    """Show what a controller is doing. Exits with 1 if it is not alive."""
    from multiagentrl.adapters.client import Client
    from multiagentrl.cli.display import print_table
    from multiagentrl.launch.hosting import Address, connected
    from multiagentrl.messages.requests import StatusMessage

    def look() -> Any:
        with connected(Address(connect, key, wait), wait) as link:
            client = Client(link)
            client.queue(StatusMessage())
            return client.exchange()[0], time.monotonic()

    now, ended = before, started = look()
    if before.experiments:
        time.sleep(_RATE_SECONDS)
        now, ended = look()
    running = sum(bool(one["adapters"]) for one in now.experiments)
    print(f"multiagentrl {now.version} at {connect}: {running} running.")
    earlier = {(one["folder"], one["phase"]): one["steps"] for one in before.experiments}
    rows = []
    for one in now.experiments:
        rate = (one["steps"] - earlier.get((one["folder"], one["phase"]), 0)) / (ended - started)
        counts = (f"{count:,.0f}" for count in (one["games"], one["steps"], rate, one["adapters"]))
        phase = one["phase"] if one["adapters"] else "no adapter"
        rows.append([one["folder"], one["simulator"], phase, f"{one['progress']:.0%}", *counts])
    if rows:
        print_table(["Run", "Simulator", "Phase", "Done", "Games", "Steps", "Steps/s", "Adapters"], rows, 3)
    for one in now.experiments:
        if (seconds := one.get("busy_seconds", 0)) > _STUCK_SECONDS:
            print(f"{one['folder']} has not answered for {seconds:,.0f} s: an agent is stuck, or slow.")


def key(file: Annotated[Path, Argument(metavar="FILE", help="Where to write it.")]) -> None:
    """Make the key that a controller on a network and its adapters share."""
    from multiagentrl.transport.keys import create_key

    create_key(file)
    print(f"Wrote {file}. Pass it as --key to the controller and to each adapter, and keep it secret.")


@opt.takes_settings("agents", "agents_from", "seed")
def serve(run: Run, settings: Settings, bind: Bind = opt.DEFAULT_ENDPOINT, key: opt.KeyFile = None) -> None:
    """Answer clients from a run's saved policies, until Ctrl-C or SIGTERM. Nothing is learned or written.

    --agent changes an option of a saved agent, as in ppo:deterministic=true.
    """
    from multiagentrl.launch.hosting import log_to_stderr
    from multiagentrl.shipping.saved_run import SavedRun
    from multiagentrl.shipping.serving import PolicyServer
    from multiagentrl.transport.keys import read_key
    from multiagentrl.transport.listener import Listener

    log_to_stderr()
    with contextlib.closing(Listener(bind, None if key is None else read_key(key))) as listener:
        server = PolicyServer(SavedRun(run, settings))
        serve_until_signal(listener.endpoint, lambda stop: server.serve(listener, stop))


@opt.takes_settings("agents", "agents_from")
def export(
    run: Run,
    settings: Settings,
    out: Annotated[Path, Option("--out", metavar="DIR", help="Where the files go.")] = Path(),
    team: Annotated[opt.Texts, Option("--team", metavar="TEAM", help="Only this team.")] = None,
    mask: Annotated[
        bool | None,
        Option("--mask/--no-mask", help="Whether a model takes legal actions. Default: if training had any."),
    ] = None,
) -> None:
    """Write each neural team as TEAM.onnx, after checking it against the policy.

    --agent changes an option of a saved agent, as in ppo:deterministic=true.
    """
    from multiagentrl.shipping import exporting
    from multiagentrl.shipping.saved_run import SavedRun

    print(*exporting.export(SavedRun(run, settings, team or ()), out, mask), sep="\n")
