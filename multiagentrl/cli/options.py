"""The options that commands share. Those that are settings are made from `Settings` itself."""

import functools
import inspect
import os
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, get_type_hints

from typer import Argument, Option

from multiagentrl.common.errors import require
from multiagentrl.common.settings import SETTINGS, Settings
from multiagentrl.common.team_names import once_each, split_agent


def _option(name: str, metavar: str, text: str, **more: Any) -> Any:
    return Option(name, metavar=metavar, help=text, show_default=False, **more)


Texts = list[str] | None
Simulator = Annotated[
    str,
    Argument(
        metavar="SIMULATOR",
        help="A name from `list`, gym:ID, pettingzoo:MODULE, exec:COMMAND, a folder with adapter.py, "
        "or a TOML file.",
    ),
]
Out = Annotated[Path | None, _option("--out", "DIR", "The run folder. Default: a new one under runs/.")]
Trace = Annotated[bool, Option("--trace", help="Print each test game step by step (one game by default).")]
InProcess = Annotated[bool, Option("--in-process", help="Host the controller here, with no socket.")]
Timeout = Annotated[
    float | None, _option("--timeout", "SECONDS", "The longest wait for one reply. Default: 3600.", min=0.01)
]
Connect = Annotated[
    str, Option("--connect", metavar="ENDPOINT", envvar="MULTIAGENTRL_CONTROLLER", help="The controller.")
]
KeyFile = Annotated[
    Path | None, _option("--key", "FILE", "The key that both sides share.", envvar="MULTIAGENTRL_KEY")
]
Wait = Annotated[
    float | None, _option("--wait", "SECONDS", "How long the controller may be away. Default: 15.", min=0.1)
]
DEFAULT_ENDPOINT = "tcp://127.0.0.1:5555"


def split_policy(text: str) -> tuple[str, str]:
    """`[TEAM=]RUN_FOLDER`. Either may hold `=`, so the first reading whose folder exists is taken."""
    readings = [(text[:at].strip(), text[at + 1 :]) for at, sign in enumerate(text) if sign == "="]
    existing = (own for own in [("", text), *readings] if os.path.exists(own[1]))  # noqa: PTH110  (never raises)
    return next(existing, readings[0] if readings else ("", text))


def _split_agents(texts: list[str]) -> Iterator[tuple[str, str]]:
    """What seems to name a team twice may name teams with colons. It is split again once they are known."""
    teams = Counter(split_agent(text)[0] for text in texts)
    for text in texts:
        team, rest = split_agent(text)
        yield text.rpartition("=")[::2] if teams[team] > 1 and "=" in rest else (team, rest)


def _split_regroup(text: str) -> tuple[str, list[str]]:
    team, _, listed = text.partition("=")
    require(team.strip() and listed.strip(), f"--regroup is written TEAM=ID,ID,..., not {text!r:.100}")
    return team.strip(), [pattern.strip() for pattern in listed.split(",")]


def _split_option(text: str) -> tuple[str, Any]:
    from multiagentrl.common.options import parse_option

    return parse_option(text)


_SPLITTERS: dict[str, Callable[[list[str]], Iterator[tuple[str, Any]]]] = {
    "options": functools.partial(map, _split_option),
    "agents": _split_agents,
    "policies": functools.partial(map, split_policy),
    "regroup": functools.partial(map, _split_regroup),
}
_TYPES = get_type_hints(Settings)


def option_for(name: str) -> Any:
    setting = SETTINGS[name]
    least = {"min": setting.bounds[0]} if setting.bounds and setting.bounds[0] >= 0 else {}
    return _option(setting.flag, setting.metavar, setting.help, **least)


def _annotation(name: str) -> Any:
    is_repeated = isinstance(getattr(Settings(), name), list | dict)
    return Annotated[Texts if is_repeated else _TYPES[name], option_for(name)]


def takes_settings(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command an option for each of these settings, and passes them on as `settings`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def with_settings(**given: Any) -> None:
            values = {name: value for name in names if (value := given.pop(name)) is not None}
            for name in values.keys() & _SPLITTERS.keys():
                values[name] = once_each(SETTINGS[name].flag, _SPLITTERS[name](values[name]))
            command(settings=Settings(given.get("simulator"), **values), **given)

        own = [one for one in inspect.signature(command).parameters.values() if one.name != "settings"]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        added = [inspect.Parameter(name, kind, default=None, annotation=_annotation(name)) for name in names]
        parameters = [own[0], *added, *own[1:]]
        vars(with_settings)["__signature__"] = inspect.Signature(parameters)
        with_settings.__annotations__ = {one.name: one.annotation for one in parameters}
        return with_settings

    return decorate
