"""Tables and figures as text."""

import math
import sys
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int) -> None:
    """The first columns hold text, and the rest figures."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for place, heading in enumerate(headings):
        table.add_column(Text(heading), justify="left" if place < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))  # so that a name in brackets is not read as markup
    Console(width=None if sys.stdout.isatty() else 200).print(table)


def with_interval(mean: float | None, ci95: float | None) -> str:
    if mean is None:
        return "-"
    # Enough places to show two figures of the interval.
    places = min(4, max(1, 1 - math.floor(math.log10(ci95 or abs(mean) / 10 or 1))))
    return f"{mean:,.{places}f}" + ("" if ci95 is None else f" ± {ci95:,.{places}f}")


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
