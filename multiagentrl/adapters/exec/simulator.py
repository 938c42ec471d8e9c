"""A `Simulator` whose games are played by a program, and the JSON lines that they exchange."""

import contextlib
import functools
import re
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct, inspect

from multiagentrl.adapters.exec.program import Program, excerpt
from multiagentrl.adapters.simulator_games import GameInFlight, SimulatorGames
from multiagentrl.common.errors import CrashError, UsageError, unknown
from multiagentrl.common.pictures import Grid, Layer, Picture
from multiagentrl.common.spaces import ArraySpace, SequenceSpace, Spaces, StateSpace, UnknownSpace
from multiagentrl.common.terms import Actions, AgentId, Outcome, Parts
from multiagentrl.messages.spaces import read_actions
from multiagentrl.simulators.base import Game, Simulator, Step

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_TELLING_FIELD = re.compile(rb'"(teams|actions|states|terminated|truncated|picture)"')
_Count = Annotated[int, Meta(ge=0)]
_Positive = Annotated[int, Meta(ge=1)]
_Actions = list[Any] | dict[str, Any] | None
_Flags = bool | Annotated[int, Meta(ge=0, le=1)] | list[AgentId] | dict[str, bool | int]
LineT = TypeVar("LineT", bound=Struct)
OPTIONS_VARIABLE = "MULTIAGENTRL_OPTIONS"
T = TypeVar("T")
_ANY, _type_of = inspect.AnyType(), functools.cache(inspect.type_info)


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
    world: str | None = None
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
        mended = _mended(msgspec.json.decode(line), _type_of(kind))
    return msgspec.convert(mended, kind, strict=False)  # Godot writes 2 as 2.0, and Perl as "2"


def _mended(value: Any, wanted: inspect.Type) -> Any:
    """R writes a list of one as its item. PHP writes a map whose keys count from 0 as a list."""
    kinds = wanted.types if isinstance(wanted, inspect.UnionType) else (wanted,)
    lists = [kind for kind in kinds if isinstance(kind, inspect.CollectionType)]
    maps = [kind for kind in kinds if isinstance(kind, inspect.DictType | inspect.StructType)]
    if type(value) is list and maps and (not lists or _are_flags(value, kinds)):
        value = {str(place): item for place, item in enumerate(value)}
    elif lists and ((value == {} and not maps) or _is_bare_item(value, kinds)):
        value = [] if value == {} else [value]
    if type(value) is list and lists:
        return [_mended(item, lists[0].item_type) for item in value]
    if type(value) is not dict or not maps:
        return value
    if isinstance(maps[0], inspect.DictType):
        return {key: _mended(item, maps[0].value_type) for key, item in value.items()}
    for struct in maps:
        if isinstance(struct, inspect.StructType) and value.get(struct.tag_field) == struct.tag:
            fields = {field.name: field.type for field in struct.fields}
            if strange := value.keys() - {*fields, struct.tag_field}:
                raise ValueError(unknown("field", min(strange), fields))
            return {
                name: _mended(item, fields.get(name, _ANY)) for name, item in without_nulls(value).items()
            }
    return value


def _are_flags(items: list[Any], kinds: Sequence[inspect.Type]) -> bool:
    """As in `terminated`, where booleans cannot be ids."""
    return inspect.BoolType() in kinds and {*map(type, items)} == {bool}


def _is_bare_item(value: Any, kinds: Sequence[inspect.Type]) -> bool:
    is_flag = inspect.BoolType() in kinds and value in (0, 1)
    is_text = type(value) is str and any(isinstance(kind, inspect.StrType) for kind in kinds)
    return isinstance(value, str | int | float) and not (is_flag or is_text)


def _is_answer(kind: type[Struct], text: bytes) -> bool:
    """Whether text that follows something else on its line was meant as the answer."""
    try:
        read_line(text, kind)
    except (ValueError, TypeError, RecursionError):
        return False
    return _TELLING_FIELD.search(text) is not None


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


class ExecGames(SimulatorGames):
    """Every program gets its actions before any answer is awaited, so that they all work at once."""

    def _games_to_step(self) -> list[GameInFlight]:
        for game in self._games.values():
            assert isinstance(game.simulator, ExecSimulator)
            with contextlib.suppress(CrashError):  # its step raises it again
                game.simulator.begin_step(game.actions)
        return super()._games_to_step()


class ExecSimulator(Simulator):
    parallel = 8  # each is a process
    tick_source = ExecGames
    probed = False  # each instance is a process of its own

    def __init__(self, command: Sequence[str], options: Mapping[str, Any]) -> None:
        try:
            variables = {OPTIONS_VARIABLE: write_line(options).decode()}
        except TypeError as error:
            raise UsageError(f"a program's options travel as JSON, and {error}") from None
        self._program = Program(command, variables)
        self._finalizer = weakref.finalize(self, self._program.close)
        self._is_stepping = False
        self._born_teams: dict[AgentId, str] = {}
        self._receive(FirstLine, self._declare)
        if strange := options.keys() - self.default_options.keys():
            self.close()
            problem = unknown("option", min(strange), self.default_options)
            raise UsageError(f"{problem} A program lists its `options` in its first line.")

    def _declare(self, first: FirstLine) -> None:
        vars(self).update(without_nulls({name: getattr(first, name) for name in PLAIN_ATTRIBUTES}))
        self._program.timeout = first.timeout or self._program.timeout
        self.default_options, self._has_pictures = first.options, first.pictures
        self.teams, self.actions = by_agent(first.teams), _action_space(first.actions)
        teams = list(dict.fromkeys(self.teams.values()))
        self.birth_teams = first.birth_teams or (teams if self.max_agents else [])
        if bool(self.birth_teams) != bool(self.max_agents):
            raise ValueError("births need `max_agents`, and `birth_teams` if `teams` is empty")
        _check_names("actions_of", "team", first.actions_of, [*teams, *self.birth_teams])
        _check_names("spaces_of", "agent", by_agent(first.spaces_of), self.teams)
        self._team_actions = {team: _action_space(own) for team, own in first.actions_of.items()}
        self._own_spaces = {
            agent_id: Spaces(
                own.state or self.state_space,
                _action_space(own.actions) or self.actions_of(self.teams[agent_id]),
            )
            for agent_id, own in by_agent(first.spaces_of).items()
        }
        state_spaces = [self.state_space, *(own.state for own in self._own_spaces.values())]
        self._may_lack_lists = any(map(_fits_list_of_one, state_spaces))

    def actions_of(self, team: str) -> Actions | None:
        return self._team_actions.get(team, self.actions)

    def spaces_of(self, agent_id: AgentId) -> Spaces:
        return self._own_spaces.get(agent_id) or Spaces(
            self.state_space, self.actions_of(self.team_of(agent_id))
        )

    def team_of(self, agent_id: Any) -> str:
        if team := self.teams.get(agent_id) or self._born_teams.get(agent_id):
            return team
        if len(teams := list(self.birth_teams or ())) == 1:
            return teams[0]
        problem = unknown("agent", agent_id, self.teams)
        raise self._program.failure(f"names an {problem} Give a newborn's team in that step's `teams`")

    def reset(self, game: Game) -> Step:
        self._born_teams.clear()
        request = {"phase": game.phase, "number": game.number, "seed": game.seed, "progress": game.progress}
        self._send({"reset": request | {"needs_global_state": self.needs_global_state}})
        return self._receive(StepLine, self._step)

    def begin_step(self, actions: Mapping[AgentId, Any]) -> None:
        self._send({"step": actions})
        self._is_stepping = True

    def step(self, actions: Mapping[AgentId, Any]) -> Step:
        if not self._is_stepping:
            self.begin_step(actions)
        self._is_stepping = False
        return self._receive(StepLine, self._step)

    def _step(self, line: StepLine) -> Step:
        self._born_teams |= by_agent(line.teams)
        legal = by_agent(without_nulls(line.legal_actions))
        return Step(
            self._with_lists(by_agent(line.states)),
            by_agent(line.rewards),
            {own: self._legal_parts(own, one) if type(one) is dict else one for own, one in legal.items()},
            read_flags(line.terminated),
            read_flags(line.truncated),
            by_agent(line.outcomes),
            by_agent(line.executed),
            list(map(agent_id, line.absent)),
            line.time,
            without_nulls(line.figures),
            line.global_state,
            line.world,
        )

    def _with_lists(self, states: dict[AgentId, Any]) -> dict[AgentId, Any]:
        """R writes a state of one number as that number."""
        for agent_id, state in states.items() if self._may_lack_lists else ():
            if isinstance(state, int | float) and _fits_list_of_one(self.spaces_of(agent_id).state):
                states[agent_id] = [state]
        return states

    def _legal_parts(self, agent_id: AgentId, legal: dict[str, Any]) -> Any:
        if not legal:
            return []
        space, parts = self.spaces_of(agent_id).actions, _as_part(legal.get("parts"))
        if not (isinstance(space, Parts) and type(parts) is list and len(parts) == len(space.parts)):
            raise ValueError("legal actions are a list, or a map whose `parts` has an item for each part")
        pairs = zip(parts, space.parts, strict=True)
        return Parts(*(every if own is None else _as_part(own) for own, every in pairs))

    def picture(self) -> Picture | None:
        if not self._has_pictures:
            return None
        with contextlib.suppress(CrashError):  # the next step or reset raises it again
            self._send({"picture": True})
            return self._receive(PictureLine, PictureLine.read)
        return None

    def close(self) -> None:
        self._finalizer()

    def _send(self, request: dict[str, Any]) -> None:
        self._program.send(write_line(request))

    def _receive(self, kind: type[LineT], read: Callable[[LineT], T]) -> T:
        line = self._program.receive(functools.partial(_is_answer, kind))
        try:
            return read(read_line(line, kind))
        except (ValueError, TypeError, RecursionError) as error:
            raise self._program.failure(f"wrote a bad line: {error}\n  {excerpt(line)}") from None


def _action_space(written: Any) -> Actions | None:
    if type(written) is dict and written.keys() not in ({"low", "high"}, {"parts"}):
        raise ValueError("actions are a list, a map with `low` and `high`, or a map with `parts`")
    if type(written) is dict and "parts" in written:
        written = {"parts": list(map(_as_part, written["parts"]))}
    return read_actions(written)


def _fits_list_of_one(space: StateSpace) -> bool:
    return isinstance(space, SequenceSpace) or (isinstance(space, ArraySpace) and space.shape == (1,))


def _as_part(written: Any) -> Any:
    return [written] if isinstance(written, str | int | float) else written


def _check_names(field: str, kind: str, names: Mapping[Any, Any], known: Any) -> None:
    for name in names:
        if name not in known:
            raise ValueError(f"{field}: {unknown(kind, name, known)}")
