"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import io
import os
import sys


def main() -> None:
    # The two processes already use two cores, and a pool of maths threads in each would fight them.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every terminal has a plus-minus sign
    from multiagentrl.cli.app import app
    from multiagentrl.common.errors import MultiagentError, UsageError

    try:
        app(prog_name="multiagentrl")
    except MultiagentError as error:
        print(f"error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
