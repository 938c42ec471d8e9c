"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import io
import os
import sys


def main() -> None:
    # The two processes already use two cores, and a pool of maths threads in each would fight them.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every terminal has a plus-minus sign
    from typer.main import get_command

    from multiagentrl.cli.app import app, reported

    command = get_command(app)
    command.invoke = reported()(command.invoke)  # type: ignore[method-assign]
    command(prog_name="multiagentrl")
