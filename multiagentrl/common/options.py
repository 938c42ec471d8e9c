"""Options of simulators and agents: read from text, and checked against a constructor."""

import ast
import inspect
import math
import re
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from multiagentrl.common.errors import UsageError, require, unknown

_WORDS = {"true": True, "false": False, "none": None, "null": None, "inf": math.inf, "-inf": -math.inf}
_OTHER_BOOLEANS = {"yes": True, "on": True, "no": False, "off": False}
_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text", Path: "a path"}
_USUAL_NAMES = {  # of the learners' options, in papers and in other libraries
    "unroll": "bptt_horizon",
    "recurrent": "use_lstm use_rnn",
    "discount": "gamma",
    "rate": "learning_rate lr alpha step_size",
    "rate_falls": "anneal_lr",
    "trace": "gae_lambda lambda lam",
    "max_norm": "max_grad_norm grad_clip",
    "width": "net_arch hidden_size hidden_dim",
    "depth": "num_layers n_layers",
    "activation": "activation_fn",
    "shared": "share_policy parameter_sharing",
    "normalise": "normalize norm_obs",
    "history": "n_stack frame_stack",
    "batch": "batch_size minibatch_size",
    "rollout": "n_steps num_steps",
    "epochs": "n_epochs update_epochs num_epochs",
    "clip": "clip_range clip_coef clip_param",
    "value_weight": "vf_coef",
    "entropy_weight": "ent_coef entropy_coeff",
    "kl_weight": "kl_coef kl_coeff",
    "spread": "log_std_init",
    "replay": "buffer_size",
    "warm_up": "learning_starts",
    "update_every": "train_freq train_frequency",
    "updates": "gradient_steps",
    "lookahead": "n_steps n_step",
    "target_every": "target_update_interval target_network_frequency",
    "epsilon": "exploration_initial_eps start_e",
    "final_epsilon": "exploration_final_eps end_e",
    "explore_span": "exploration_fraction",
    "mixer_width": "mixing_embed_dim",
}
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
    read: dict[str, Any] = {}
    for key, value in map(parse_option, filter(None, pieces)):
        require(key not in read, f"agent {name.strip()}: the option {key} is given twice")
        read[key] = value
    return name.strip(), read


def format_agent(name: str, options: Mapping[str, Any]) -> str:
    """The text that `parse_agent` reads back. An option that text cannot hold is refused."""
    written = [f"{key}={_format_value(plain(value))}" for key, value in options.items()]
    for (key, value), text in zip(options.items(), written, strict=True):
        require(
            is_literal(plain(value)) and parse_agent(f":{text}")[1] == {key: plain(value)},
            f"agent {name}: the option {key} must be a number, text, a path, or a list of them, "
            f"since it travels as text; not {value!r:.100}",
        )
    return f"{name}{',' if ':' in name else ':'}{','.join(written)}" if options else name


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) and parse_value(value) == value else repr(value)


def plain(value: Any) -> Any:
    """A path as text, and a NumPy scalar as a Python one."""
    return str(value) if isinstance(value, Path) else value.item() if isinstance(value, np.generic) else value


def is_literal(value: Any) -> bool:
    """Whether text can hold the value exactly."""
    if type(value) in (list, tuple, dict):
        parts = [*value, *value.values()] if type(value) is dict else value
        return all(is_literal(part) and part not in (math.inf, -math.inf) for part in parts)
    return type(value) in (int, bool, str, type(None)) or (type(value) is float and not math.isnan(value))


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
        if is_literal(parameter.default) and not _COMMA_BEFORE_NAME.search(repr(parameter.default))
    }


def check_options(owner: str, constructor: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """The options as `constructor` takes them, or an error that names the one that it does not."""
    declared = parameters(constructor)
    named = {name: p for name, p in declared.items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in declared.values())
    checked = {}
    for name, value in options.items():
        value = value.item() if isinstance(value, np.generic) else value
        if name in named:
            default = named[name].default
            is_default = type(value) is type(default) and is_literal(value) and value == default
            checked[name] = (
                value if is_default else _convert(f"{owner}: {name}", _annotation(named[name]), value)
            )
        elif takes_any:  # as text, "no" would count as true
            checked[name] = _OTHER_BOOLEANS.get(value.lower(), value) if isinstance(value, str) else value
        else:
            ours = [own for own, usual in _USUAL_NAMES.items() if own in named and name in usual.split()]
            problem = f"{name} is called {ours[0]} here" if ours else unknown("option", name, named)
            raise UsageError(f"{owner}: {problem}")
    for name, parameter in named.items():
        require(
            name in checked or parameter.default is not parameter.empty, f"{owner} needs the option {name}"
        )
    return checked


def takes_path(constructor: Callable[..., Any], name: str) -> bool:
    parameter = parameters(constructor).get(name)
    return parameter is not None and Path in _alternatives(parameter.annotation)


def _annotation(parameter: inspect.Parameter) -> Any:
    if parameter.annotation is parameter.empty and type(parameter.default) in (bool, tuple):
        return type(parameter.default)  # otherwise "no" would count as true, and [1, 1] differ from (1, 1)
    return parameter.annotation


def _alternatives(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, types.UnionType) else (annotation,)


def _convert(label: str, annotation: Any, value: Any) -> Any:
    kinds = _alternatives(annotation)
    words = [word for kind in kinds if get_origin(kind) is Literal for word in get_args(kind)]
    is_number = isinstance(value, int | float) and not isinstance(value, bool) and value == value
    is_listed = isinstance(value, str | int) and value in words
    if is_listed or (type(value) in kinds and type(value) is not float):
        return value
    if is_number and int in kinds and value % 1 == 0:
        return int(value)
    if is_number and float in kinds:
        return float(value)
    if isinstance(value, str | Path) and Path in kinds:
        return Path(value)
    if type(value) is list and tuple in (get_origin(kind) or kind for kind in kinds):
        return tuple(value)  # TOML has only lists
    if is_number and str in kinds:
        return str(value)
    if any(kind not in (*_KINDS, type(None)) and get_origin(kind) is not Literal for kind in kinds):
        return value  # a type that only the constructor can judge
    expected = [_KINDS[kind] for kind in kinds if kind in _KINDS] + [repr(word) for word in words]
    raise UsageError(f"{label} must be {' or '.join(expected)}, not {value!r:.100}")
