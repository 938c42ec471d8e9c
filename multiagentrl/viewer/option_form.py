"""The simulator's options as a form, and what the page may put in it."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

from multiagentrl.common.errors import require
from multiagentrl.common.options import parse_value

# A path or an import name could make a simulator read a file or load code.
_PLAIN_WORDS = re.compile(r"[\w +-]*")
_VALUE_LENGTH = 1000


def describe_fields(options: Mapping[str, Any], simulator: object) -> list[dict[str, Any]]:
    """A line `name: words` in the simulator's docstring explains that option."""
    hints = dict(re.findall(r"^\s*(\w+): (.+)$", inspect.getdoc(simulator) or "", re.MULTILINE))
    return [
        {"name": name, "value": _text(value), "is_flag": type(value) is bool, "hint": hints.get(name, "")}
        for name, value in options.items()
    ]


def _text(value: Any) -> str:
    return "" if value is None else str(value)


def read_fields(texts: object, shown: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The options for the texts of a form that showed `shown`. A blank asks for the simulator's default."""
    require(isinstance(texts, dict) and texts.keys() <= shown.keys(), "the form has unknown options")
    assert isinstance(texts, dict)
    options = dict(given)
    for name, text in texts.items():
        require(isinstance(text, str), f"{name} must be sent as text")
        if text == _text(shown[name]):
            continue
        require(len(text) <= _VALUE_LENGTH, f"{name} is longer than {_VALUE_LENGTH:,} characters")
        options[name] = parse_value(text)
        require(
            _is_plain(options[name]), f"{name} takes numbers and words here; give anything else with --set"
        )
        if not text.strip():
            del options[name]
    return options


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    if isinstance(value, str):
        return _PLAIN_WORDS.fullmatch(value) is not None
    return value is None or isinstance(value, int | float)
