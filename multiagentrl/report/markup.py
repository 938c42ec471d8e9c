"""HTML in which every plain string is text."""

import html
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from multiagentrl.common.errors import UsageError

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


def number(value: float | None, beside: float | None = None) -> str:
    """With as many decimals as suit its size, or that of the figure that it stands `beside`."""
    if value is None:
        return "n/a"
    size = max(abs(value), abs(beside or 0))
    if size >= 1e12 or 0 < size < 0.001:
        return f"{value:.3g}"
    return f"{value:z,.{1 if size >= 20 else 2 if size >= 1 or not size else 3}f}"


def estimate(mean: float | None, ci95: float | None) -> Html:
    return join([number(mean, ci95), None if ci95 is None else tag("small", f" ± {number(ci95, mean)}")])


def estimate_text(mean: float, ci95: float | None) -> str:
    return number(mean, ci95) + ("" if ci95 is None else f" ± {number(ci95, mean)}")


def share(part: float | None) -> str:
    return "n/a" if part is None else f"{part:.1%}"


@contextmanager
def reading(file: Path) -> Iterator[None]:
    """Turn an error from content of the wrong shape into one that names `file`."""
    try:
        yield
    except UsageError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UsageError(f"{file} is damaged: {reason}") from None
