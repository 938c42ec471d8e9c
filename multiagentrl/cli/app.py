"""The list of commands."""

from typing import Annotated

import typer

from multiagentrl import __version__
from multiagentrl.cli import comparing, experiments, listing, serving, shipping, starting, viewing

app = typer.Typer(
    help="Train and test agents in a controller, for a simulator in any process or language.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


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
app.command()(shipping.export)
app.command()(shipping.serve)
app.command()(starting.new)
app.command()(starting.check)
app.command()(serving.status)
app.command()(serving.key)
app.command("list")(listing.list_all)
