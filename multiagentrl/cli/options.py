"""The options that commands share, and how their text becomes settings."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from multiagentrl.common.errors import require

if TYPE_CHECKING:
    from multiagentrl.launch.settings import Settings


def _option(name: str, metavar: str, text: str, **more: Any) -> Any:
    return Option(name, metavar=metavar, help=text, show_default=False, **more)


Texts = list[str] | None
Simulator = Annotated[
    str,
    Argument(
        metavar="SIMULATOR",
        help="A name from `list`, gym:ID, pettingzoo:MODULE, a folder with adapter.py, or a TOML file.",
    ),
]
Agents = Annotated[Texts, _option("--agent", "[TEAM=]NAME[:key=value,...]", "Who plays a team.")]
AgentsFrom = Annotated[Texts, _option("--agents-from", "FILE_OR_MODULE", "More agent classes.")]
Sets = Annotated[Texts, _option("--set", "key=value", "A simulator option.")]
Policies = Annotated[Texts, _option("--policy", "[TEAM=]RUN_FOLDER", "Start from a saved policy.")]
Frozen = Annotated[Texts, _option("--freeze", "TEAM", "A team that plays without learning or exploring.")]
LearnGames = Annotated[int | None, _option("--learn-games", "N", "Games to learn from.", min=0)]
LearnSteps = Annotated[int | None, _option("--learn-steps", "N", "Stop learning after N actions.", min=0)]
TestGames = Annotated[int | None, _option("--test-games", "N", "Games to score.", min=0)]
Seed = Annotated[int | None, _option("--seed", "N", "Decides every world and every draw. Default: 0.")]
Parallel = Annotated[int | None, _option("--parallel", "N", "Games in flight.", min=1)]
Workers = Annotated[int | None, _option("--workers", "N", "Adapter processes, for a slow simulator.", min=1)]
Record = Annotated[int | None, _option("--record", "N", "Test games to keep replays of. Default: 3.", min=0)]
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


def split_agent(text: str) -> tuple[str, str]:
    """`[TEAM=]NAME[:options]` as its team, or "", and the rest."""
    team, equals, rest = text.partition("=")
    return (team.strip(), rest) if equals and ":" not in team else ("", text)


def split_policy(text: str) -> tuple[str, str]:
    team, equals, rest = text.partition("=")
    return (team.strip(), rest) if equals and not Path(text).exists() else ("", text)


def once_each(option: str, pairs: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        require(name not in found, f"{option} is given twice{f' for {name}' if name else ' with no team'}")
        found[name] = value
    return found


def settings_from(
    simulator: str,
    agents: Texts = None,
    sets: Texts = None,
    policies: Texts = None,
    agents_from: Texts = None,
    frozen: Texts = None,
    **counts: Any,
) -> "Settings":
    from multiagentrl.common.options import parse_option
    from multiagentrl.launch.settings import Settings

    return Settings(
        simulator,
        options=once_each("--set", map(parse_option, sets or ())),
        agents=once_each("--agent", map(split_agent, agents or ())),
        policies=once_each("--policy", map(split_policy, policies or ())),
        agents_from=agents_from or [],
        frozen=frozen or [],
        **counts,
    )
