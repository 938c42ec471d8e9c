"""Cells that the tables of every kind of comparison have."""

import re
from pathlib import PurePath
from typing import Any
from urllib.parse import quote

from multiagentrl.report.markup import Content, Html, tag
from multiagentrl.report.verdicts import failure_of

_SEED = re.compile(r"-seed(-?\d+)-\w+$")  # in the name of an entry's run folder


def failure_cell(entry: dict[str, Any], columns: int) -> Html:
    line, traceback = failure_of(entry) or ("has no result", "")
    details = tag("details", tag("summary", "Traceback"), tag("pre.trace", traceback[-10_000:]))
    return tag("td.forfeit", line, details if traceback else None, colspan=columns)


def run_link(run: str, *content: Content) -> Html:
    """A folder's name is quoted and put after ./, so that a browser can only take it for a path."""
    return tag("a", content, href=f"./{quote(PurePath(run).as_posix())}/report.html")


def run_links(runs: list[str]) -> list[Html]:
    return [run_link(run, f"seed {match[1]}" if (match := _SEED.search(run)) else run) for run in runs]
