"""HTML in which every plain string is text."""

import html
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, TypeAlias
from urllib.parse import quote

from multiagentrl.common.statistics import with_interval

SERIES_COLORS = 6  # in theme.css


class Html(str):
    """Markup, which is not escaped again."""


Content: TypeAlias = str | Iterable["Content"] | None


@dataclass(frozen=True)
class Document:
    title: str
    about: str
    sections: Html


def join(content: Content) -> Html:
    if isinstance(content, Html):
        return content
    if isinstance(content, str):
        return Html(html.escape(content))
    return Html("".join(map(join, content or ())))


def tag(selector: str, *content: Content, **attributes: object) -> Html:
    """`selector` is the element's name, with its classes after dots."""
    name, *classes = selector.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    pairs = (f' {key.replace("_", "-")}="{html.escape(str(value))}"' for key, value in attributes.items())
    opening = f"<{name}{''.join(pairs)}>"
    return Html(opening if name == "input" else f"{opening}{join(content)}</{name}>")


def series(place: int) -> str:
    """The class that gives a team or an agent its colour."""
    return f"series-{place % SERIES_COLORS}"


def section(
    title: str, note: str, cards: Sequence[Html], kind: str = "wide", control: Content = None
) -> Html | None:
    heading = tag("header", tag("h2", title), tag("p", note), control)
    return tag("section", heading, tag(f"div.cards.{kind}", cards)) if cards else None


def card(title: Content, *content: Content, color: str = "plain") -> Html:
    return tag(f"article.card.{color}", tag("h3", title), content)


def facts(values: Mapping[str, Any]) -> Html:
    return tag("dl.facts", (tag("div", tag("dt", name), tag("dd", str(v))) for name, v in values.items()))


def estimate(mean: float | None, ci95: float | None) -> Html:
    value, sign, interval = with_interval(mean, ci95).partition(" ± ")
    return join([value, tag("small", sign + interval) if sign else None])


def report_link(folder: str, *content: Content) -> Html:
    """A folder's name is quoted and put after ./, so that a browser can only take it for a path."""
    return tag("a", content, href=f"./{quote(PurePath(folder).as_posix())}/report.html")


def settings_cards(groups: Mapping[str, Mapping[str, Any] | None]) -> list[Html]:
    """A card for each group that has any."""
    return [
        card(
            title, facts({name: _as_typed(own)[:2000] for name, own in values.items() if own not in ([], {})})
        )
        for title, values in groups.items()
        if values
    ]


def _as_typed(value: Any) -> str:
    """A setting as a user would write it, rather than as TOML holds it."""
    match value:
        case {"literal": str(text)} if len(value) == 1:
            return "none" if text == "None" else text
        case {"unsaved": str(kind)} if len(value) == 1:
            return f"a script's {kind}"
        case dict():
            return ", ".join(f"{name}: {_as_typed(item)}" for name, item in value.items())
        case list():
            return ", ".join(
                f"[{_as_typed(item)}]" if type(item) is list else _as_typed(item) for item in value
            )
        case bool() | None:
            return str(value).lower()
    return str(value)
