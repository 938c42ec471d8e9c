"""The JSON forms of a simulator's attributes, its steps and its pictures."""

import re
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct

from multiagentrl.common.errors import unknown
from multiagentrl.common.pictures import Grid, Layer, Picture
from multiagentrl.common.spaces import StateSpace, UnknownSpace
from multiagentrl.common.terms import AgentId, Outcome

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_Count = Annotated[int, Meta(ge=0)]
_Positive = Annotated[int, Meta(ge=1)]
_Actions = list[Any] | dict[str, Any] | None
_Flags = bool | Annotated[int, Meta(ge=0, le=1)] | list[AgentId] | dict[str, bool | int]
LineT = TypeVar("LineT", bound=Struct)


class OwnSpaces(Struct, forbid_unknown_fields=True):
    state: StateSpace | None = None
    actions: _Actions = None


class FirstLine(Struct, forbid_unknown_fields=True):
    teams: dict[str, str] = msgspec.field(default_factory=lambda: {"0": "agent"})
    actions: _Actions = None
    actions_of: dict[str, _Actions] = {}  # by team
    spaces_of: dict[str, OwnSpaces] = {}  # by agent
    birth_teams: list[str] = []
    options: dict[str, Any] = {}  # with their defaults
    pictures: bool = False
    timeout: Annotated[float, Meta(gt=0)] | None = None
    # The rest are a Simulator's attributes as they are. None leaves the default.
    state_space: StateSpace = UnknownSpace()
    max_agents: _Positive | None = None
    allow_illegal: bool | None = None
    constants: dict[str, Any] | None = None
    map_width: _Count | None = None
    map_height: _Count | None = None
    notices: list[str] | None = None
    game: str | None = None
    default_agents: dict[str, str] | None = None
    learn_games: _Count | None = None
    test_games: _Count | None = None
    max_test_games: _Count | None = None
    parallel: _Positive | None = None
    max_parallel: _Positive | None = None
    max_game_steps: _Positive | None = None


PLAIN_ATTRIBUTES = FirstLine.__struct_fields__[FirstLine.__struct_fields__.index("state_space") :]


class StepLine(Struct, forbid_unknown_fields=True):
    states: dict[str, Any] = {}
    rewards: dict[str, float] = {}
    legal_actions: dict[str, _Actions] = {}
    terminated: _Flags = False
    truncated: _Flags = False
    outcomes: dict[str, Outcome] = {}
    executed: dict[str, Any] = {}
    absent: list[AgentId] = []
    time: float | None = None
    figures: dict[str, float | None] = {}
    global_state: Any = None
    teams: dict[str, str] = {}  # of the agents that are born


class _LayerFields(Struct, forbid_unknown_fields=True):
    name: str
    cells: list[tuple[float, float]]
    shape: str | None = None
    color: str | None = None
    glyph: str | None = None
    size: float | None = None
    heading: float | None = None
    strengths: list[float] | None = None


class _GridFields(Struct, forbid_unknown_fields=True):
    width: _Positive
    height: _Positive
    layers: list[_LayerFields]
    caption: str = ""


class PictureLine(Struct, forbid_unknown_fields=True):
    picture: str | _GridFields | list[list[list[Annotated[int, Meta(ge=0, le=255)]]]] | None = None

    def read(self) -> Picture | None:
        if not isinstance(grid := self.picture, _GridFields):
            return np.array(grid, np.uint8) if isinstance(grid, list) else grid
        layers = [Layer(**without_nulls(msgspec.structs.asdict(layer))) for layer in grid.layers]
        return Grid(grid.width, grid.height, layers, grid.caption)


def read_line(line: bytes, kind: type[LineT]) -> LineT:
    """Raises ValueError. Where the meaning is plain, the forms that other languages write are taken."""
    try:
        return msgspec.json.decode(line, type=kind)
    except msgspec.ValidationError:
        fields = without_nulls(msgspec.json.decode(line))
    for name, value in fields.items():
        if name not in kind.__struct_fields__:
            raise ValueError(unknown("field", name, kind.__struct_fields__))
        if value == [] and name not in ("absent", "birth_teams", "notices", "actions"):
            fields[name] = {}  # Lua and PHP write an empty map as an empty list
    return msgspec.convert(fields, kind, strict=False)  # Godot writes 2 as 2.0, and Perl as "2"


def write_line(request: Any) -> bytes:
    return msgspec.json.encode(request, enc_hook=_listed)


def _listed(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"JSON cannot hold {value!r:.100}")


def agent_id(written: AgentId) -> AgentId:
    """JSON's keys are always text, so "7" is the integer id 7."""
    return int(written) if isinstance(written, str) and _WHOLE_NUMBER.fullmatch(written) else written


def by_agent(values: dict[str, Any]) -> dict[AgentId, Any]:
    return {agent_id(key): value for key, value in values.items()}


def read_flags(flags: _Flags) -> Any:
    if isinstance(flags, int):
        return bool(flags)
    return by_agent(flags) if isinstance(flags, dict) and flags else list(map(agent_id, flags))


def without_nulls(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
