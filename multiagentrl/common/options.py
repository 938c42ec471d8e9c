"""Options of simulators and agents: read from text, and checked against a constructor."""

import ast
import inspect
import math
import re
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, Union, get_args, get_origin

from multiagentrl.common.errors import UsageError, require, unknown

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text", Path: "a path"}
_COMMA_BEFORE_NAME = re.compile(r",(?=\s*[\w-]+\s*=)")


def parse_value(text: str) -> Any:
    """A number, boolean, list or quoted string if the text reads as one, else the text."""
    text = text.strip()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text
    return value if isinstance(value, int | float | str | list | tuple | dict) else text


def parse_option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    require(equals and name.strip(), f"an option is written key=value, not {text!r}")
    return name.strip(), parse_value(value)


def parse_agent(text: str) -> tuple[str, dict[str, Any]]:
    """Split `NAME[:key=value,...]`."""
    name, _, options = text.partition(":")
    pieces = _COMMA_BEFORE_NAME.split(options.strip().rstrip(","))
    return name.strip(), dict(parse_option(piece) for piece in pieces if piece)


def format_agent(name: str, options: Mapping[str, Any]) -> str:
    """The text that `parse_agent` reads back."""
    written = (f"{key}={_format_value(value)}" for key, value in options.items())
    return f"{name}:{','.join(written)}" if options else name


def _format_value(value: Any) -> str:
    value = str(value) if isinstance(value, Path) else value
    return value if isinstance(value, str) and parse_value(value) == value else repr(value)


def parameters(constructor: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(constructor, eval_str=True).parameters
    except NameError:  # an annotation that exists only for type checkers
        return inspect.signature(constructor).parameters


def defaults(constructor: Callable[..., Any]) -> dict[str, Any]:
    """The options whose default is a plain value."""
    return {
        name: parameter.default
        for name, parameter in parameters(constructor).items()
        if type(parameter.default) in (int, float, bool, str, tuple, type(None))
    }


def check_options(owner: str, constructor: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """The options as `constructor` takes them, or an error that names the one that it does not."""
    declared = parameters(constructor)
    named = {name: p for name, p in declared.items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in declared.values())
    checked = {}
    for name, value in options.items():
        if name in named:
            checked[name] = _convert(f"{owner}: {name}", _annotation(named[name]), value)
        elif takes_any:
            checked[name] = value
        else:
            raise UsageError(f"{owner}: {unknown('option', name, named)}")
    for name, parameter in named.items():
        require(
            name in checked or parameter.default is not parameter.empty, f"{owner} needs the option {name}"
        )
    return checked


def takes_path(constructor: Callable[..., Any], name: str) -> bool:
    parameter = parameters(constructor).get(name)
    return parameter is not None and Path in _alternatives(parameter.annotation)


def _annotation(parameter: inspect.Parameter) -> Any:
    if parameter.annotation is parameter.empty and type(parameter.default) is bool:
        return bool  # otherwise "no" would count as true
    return parameter.annotation


def _alternatives(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, types.UnionType) else (annotation,)


def _convert(label: str, annotation: Any, value: Any) -> Any:
    kinds = _alternatives(annotation)
    words = [word for kind in kinds if get_origin(kind) is Literal for word in get_args(kind)]
    is_number = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
    if value in words or (type(value) in kinds and type(value) is not float):
        return value
    if is_number and int in kinds and value == int(value):
        return int(value)
    if is_number and float in kinds:
        return float(value)
    if isinstance(value, str | Path) and Path in kinds:
        return Path(value)
    if is_number and str in kinds:
        return str(value)
    if any(kind not in (*_KINDS, type(None)) and get_origin(kind) is not Literal for kind in kinds):
        return value  # a type that only the constructor can judge
    expected = [_KINDS[kind] for kind in kinds if kind in _KINDS] + [repr(word) for word in words]
    raise UsageError(f"{label} must be {' or '.join(expected)}, not {value!r:.100}")
