"""The simulator's options as a form, and what the page may put in it."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

from multiagentrl.common.errors import require
from multiagentrl.common.options import parse_value
from multiagentrl.common.settings import Settings

# A path or an import name could make a simulator read a file or load code.
_PLAIN_WORDS = re.compile(r"[\w +-]*")
_THOUSANDS = re.compile(r"\s*-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?\s*")
_VALUE_LENGTH = 1000


def describe_fields(options: Mapping[str, Any], simulator: object) -> list[dict[str, Any]]:
    """A line `name: words` in the simulator's docstring explains that option."""
    hints = dict(re.findall(r"^\s*(\w+): (.+)$", inspect.getdoc(simulator) or "", re.MULTILINE))
    return [
        {"name": name, "value": as_field(value), "is_flag": type(value) is bool, "hint": hints.get(name, "")}
        for name, value in options.items()
    ]


def as_field(value: Any) -> str:
    return "" if value is None else str(value)


def read_seed(text: object) -> int:
    """A blank asks for the default."""
    number = _ungrouped(text).strip() or "0" if isinstance(text, str) else ""
    require(re.fullmatch(r"-?\d{1,19}", number), f"seed must be a whole number, not {text!r:.40}")
    Settings(seed=int(number)).check_bounds()
    return int(number)


def _ungrouped(text: str) -> str:
    """Python would read 1,000 as a pair."""
    return text.replace(",", "") if _THOUSANDS.fullmatch(text) else text


def read_fields(texts: object, shown: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The options for the texts of a form that showed `shown`. A blank asks for the simulator's default."""
    require(isinstance(texts, dict) and texts.keys() <= shown.keys(), "the form has unknown options")
    assert isinstance(texts, dict)
    options = dict(given)
    for name, text in texts.items():
        require(isinstance(text, str), f"{name} must be sent as text")
        if text == as_field(shown[name]):
            continue
        require(len(text) <= _VALUE_LENGTH, f"{name} is longer than {_VALUE_LENGTH:,} characters")
        options[name] = parse_value(text if isinstance(shown[name], list | tuple) else _ungrouped(text))
        require(
            is_plain(options[name]), f"{name} takes numbers and words here; give anything else with --set"
        )
        if not text.strip():
            del options[name]
    return options


def is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    if isinstance(value, str):
        return _PLAIN_WORDS.fullmatch(value) is not None
    return value is None or isinstance(value, int | float)
