"""The list of commands, and how one that fails ends. Typer would hide some exceptions, and rename others."""

import os
import select
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, NoReturn

import typer

from multiagentrl.cli import comparing, experiments, serving, starting, viewing
from multiagentrl.common.errors import MultiagentError, UsageError, packages_in, path_error
from multiagentrl.version import __version__

app = typer.Typer(
    help="Train and test agents in a controller, for a simulator in any process or language.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@contextmanager
def reported() -> Iterator[None]:
    try:
        yield
        print(end="", flush=True)  # a closed pipe shows here, rather than while Python exits
    except MultiagentError as error:
        _refuse(error)
    except (EOFError, OSError, SystemExit) as error:
        if _is_closed_output(error):
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        elif refusal := path_error(error):
            _refuse(refusal)
        else:  # no command calls sys.exit(), so that too comes from a user's code
            traceback.print_exception(error)
        sys.exit(1)


def _refuse(error: MultiagentError) -> NoReturn:
    print(f"error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
    sys.exit(2 if isinstance(error, UsageError) else 1)


def _is_closed_output(error: BaseException) -> bool:
    """Whether `error` comes from a reader that has closed standard output, as `head` does."""
    if isinstance(error, SystemExit):
        return packages_in(error)[-1] == "rich"  # which exits at a broken pipe
    if not isinstance(error, BrokenPipeError) or sys.platform == "win32":
        return False
    poller = select.poll()
    poller.register(1, 0)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0))


def _print_version(asked: bool) -> None:
    if asked:
        print(f"multiagentrl {__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    pass


app.command()(experiments.run)
app.command()(serving.controller)
app.command()(experiments.adapter)
app.command()(comparing.compare)
app.command()(viewing.watch)
app.command()(viewing.report)
app.command()(experiments.resume)
app.command()(serving.export)
app.command()(serving.serve)
app.command()(starting.new)
app.command()(starting.check)
app.command()(serving.status)
app.command()(serving.key)
app.command("list")(starting.list_all)
