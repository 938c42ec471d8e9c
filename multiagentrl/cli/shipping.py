"""The commands that use a trained policy: serve and export."""

import contextlib
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from multiagentrl.cli import options as opt
from multiagentrl.cli.serving import Bind, serve_until_signal
from multiagentrl.common.settings import Settings

Run = Annotated[Path, Argument(metavar="RUN", help="A run folder, or the folder best inside one.")]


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
