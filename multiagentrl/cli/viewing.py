"""The commands that show games and results: watch and report."""

import difflib
import os
import re
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from multiagentrl.cli import options as opt
from multiagentrl.common.errors import StoppedError, require
from multiagentrl.common.settings import Settings
from multiagentrl.common.team_names import split_agent


@opt.takes_settings(
    "options", "learn_games", "learn_steps", "test_game_steps", "frozen", "regroup", "seed", "agents_from"
)
def watch(
    simulator: Annotated[
        str,
        Argument(
            metavar="SIMULATOR|RUN_FOLDER",
            help="A simulator as for `run`, or the folder of a run, a comparison or several.",
        ),
    ],
    settings: Settings,
    agents: Annotated[opt.Texts, opt.option_for("agents")] = None,
    policies: Annotated[opt.Texts, opt.option_for("policies")] = None,
    port: Annotated[
        int | None, Option("--port", metavar="N", min=0, max=65535, help="Default: 8765, or a free one.")
    ] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the page's address.")] = False,
) -> None:
    """Watch agents side by side in a browser, or follow a run.

    Each further --agent for a team adds a panel. `--agent human` plays by keyboard.
    """
    import tempfile

    from multiagentrl.cli.display import Notes
    from multiagentrl.common.processes import launcher_kept
    from multiagentrl.viewer.live_site import PANEL_PROCESS, LiveSite
    from multiagentrl.viewer.panels import PanelSet
    from multiagentrl.viewer.recorded_site import RecordedSite, run_at
    from multiagentrl.viewer.server import Site, listen, serve

    Notes().install()
    with listen(port) as listener, tempfile.TemporaryDirectory(prefix="multiagentrl-watch-") as scratch:
        site: Site
        modules = []
        if _is_run(simulator, is_plain := settings == Settings(simulator) and not (agents or policies)):
            require(is_plain, f"{simulator} is shown as it was run. For new games, watch its simulator")
            site = RecordedSite(Path(simulator))
            if (run := run_at(Path(simulator))) is None:
                print(f"{simulator} is no simulator, and holds no run yet. Waiting for one.", file=sys.stderr)
            elif run.path != Path(simulator):
                print(
                    f"Following the newest run in {simulator}, which is now {run.path.name}.", file=sys.stderr
                )
        else:
            choices = list(map(split_agent, agents or ())), list(map(opt.split_policy, policies or ()))
            site = LiveSite(panels := PanelSet(settings, *choices, Path(scratch), _train))
            modules = [PANEL_PROCESS, *panels.modules]
        with launcher_kept(modules):  # so that each game's process starts at once
            serve(site, listener, lambda address: _announce(address, no_browser))


def _is_run(name: str, is_plain: bool) -> bool:
    """Also a comparison, a folder of runs, or one yet to be made. `is_plain`: no game is asked for."""
    from multiagentrl import catalog
    from multiagentrl.common.loading import plugins
    from multiagentrl.viewer.recorded_site import run_at

    path, simulators = Path(name), [*catalog.GAMES, *plugins("simulators")]
    is_named = name in simulators or not name.strip() or re.match(r"\w\w+:", name)  # a drive has one letter
    if is_named or path.suffix.lower() in (".py", ".toml") or (path / "adapter.py").is_file():
        return False
    if run_at(path):
        return True
    is_misspelt = not path.exists() and difflib.get_close_matches(name.lower(), simulators, cutoff=0.7)
    return is_plain and not (is_misspelt or path.is_file() or any(path.glob("*.py")))


def _train(settings: Settings, folder: Path) -> None:
    import logging

    from multiagentrl.cli.display import Display, Notes
    from multiagentrl.launch.running import Deployment, run_experiment

    log = logging.getLogger("multiagentrl")
    log.handlers = [handler for handler in log.handlers if not isinstance(handler, Notes)]  # Display adds one
    with Display(trace=False) as display:
        try:
            run_experiment(settings, Deployment(out=folder), display)
        except (KeyboardInterrupt, StoppedError):
            raise StoppedError("stopped while learning; `multiagentrl run` keeps what it learns") from None


def _announce(address: str, no_browser: bool) -> None:
    import threading
    import webbrowser

    print(f"Watching at {address} (Ctrl-C stops it)", flush=True)
    has_screen = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if has_screen and sys.stdout.isatty() and not no_browser:
        threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()


def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run's or a comparison's folder.")],
) -> None:
    """Write a folder's report.html again."""
    from multiagentrl.report import write_report

    print(f"Wrote {write_report(folder)}")
