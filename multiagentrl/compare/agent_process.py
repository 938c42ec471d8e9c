"""Plays a user's agent in a process of its own, apart from the simulator, the scores and the other agents.

The controller hosts a stand-in, which passes each call on. Calls go out as pickles. Answers come back
through the codec, which can hold no code. A process that dies or stalls is thus known to be that agent's.
"""

import contextlib
import enum
import inspect
import io
import itertools
import math
import pickle
import socket
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Annotated, Any

import msgspec
import numpy as np

from multiagentrl.agents.base import Agent, BaseControllerAgent, GroupInfo
from multiagentrl.agents.batch import BatchAgent
from multiagentrl.common.errors import AgentError, MultiagentError, UsageError, require
from multiagentrl.common.options import check_options, defaults
from multiagentrl.common.pictures import Layer
from multiagentrl.controller.registry import Registry
from multiagentrl.launch.children import Channel, Child, channel_at, handle_of
from multiagentrl.messages.codec import Encoder, decode

# A time limit counts processor time, so that a busy machine makes nobody forfeit. Code that hangs without
# using any is given up on after this many times the limit.
_HANG_FACTOR = 3
_START_SECONDS, _WATCH_SECONDS = 10, 0.05
_Count = Annotated[int, msgspec.Meta(ge=0)] | None


class Attributes(msgspec.Struct):
    """Those of an agent class that the controller reads."""

    learns: bool
    parallel: _Count
    learn_games: _Count
    is_epsilon_greedy: bool
    takes_parts: bool = False
    uses_global_state: bool = False


class Description(msgspec.Struct):
    """All that is needed of an agent class to plan an experiment, and to stand in for the class."""

    is_batch: bool
    methods: list[str]  # that it overrides
    attributes: Attributes
    defaults: dict[str, Any]
    league_options: tuple[dict[str, Any], dict[str, Any]]  # for discrete actions, and for continuous ones


def _methods(base: type) -> list[str]:
    return [name for name, _ in inspect.getmembers(base, inspect.isfunction) if not name.startswith("_")]


def read_description(fields: Any) -> Description:
    try:
        described = msgspec.convert(fields, Description, strict=False)
        stand_in("", described)
    except (msgspec.ValidationError, ValueError) as error:
        raise UsageError(f"its class is not valid: {error}") from None
    return described


def describe(cls: type[Agent]) -> dict[str, Any]:
    """The fields of its `Description`."""
    require(not inspect.isabstract(cls), f"{cls.__name__} has no `act` method")
    base = BatchAgent if issubclass(cls, BatchAgent) else BaseControllerAgent
    attributes = {}
    for name in filter(lambda name: hasattr(base, name), Attributes.__struct_fields__):
        attributes[name] = (
            bool(getattr(cls, name)) if type(getattr(base, name)) is bool else getattr(cls, name)
        )
    return {
        "is_batch": base is BatchAgent,
        "methods": [name for name in _methods(base) if getattr(cls, name) is not getattr(base, name)],
        "attributes": attributes,
        "defaults": defaults(cls),
        "league_options": [dict(cls.league_options(is_continuous)) for is_continuous in (False, True)],
    }


class _StandIn:
    def __init__(self, /, **options: Any) -> None:
        self._twin = _Twin(options)


def stand_in(name: str, described: Description, process_for: Any = None) -> type[Agent]:
    """A class that looks like the described one. To play, it needs `process_for(team)`."""

    def passed_on(method: str) -> Callable[..., Any]:
        def call(self: Any, *arguments: Any) -> Any:
            return process_for(self.team).call(self, method, arguments)

        call.__name__ = method
        return call

    base = BatchAgent if described.is_batch else BaseControllerAgent
    methods = {*described.methods, "act", "start_game"}.intersection(_methods(base))
    parameters = [
        inspect.Parameter(option, inspect.Parameter.KEYWORD_ONLY, default=value, annotation=Any)
        for option, value in described.defaults.items()
    ]
    parameters.append(inspect.Parameter("_others", inspect.Parameter.VAR_KEYWORD))
    members = msgspec.structs.asdict(described.attributes) | {method: passed_on(method) for method in methods}
    members["__signature__"] = inspect.Signature(parameters)
    members["league_options"] = staticmethod(described.league_options.__getitem__)
    return type(name, (_StandIn, base), members)


class _Twin:
    """What the agent's process has been told of an object."""

    _numbers = itertools.count()

    def __init__(self, options: dict[str, Any] | None = None) -> None:
        self.number, self.options = next(self._numbers), options
        self.attributes: dict[str, Any] = {"_twin": self}

    def changes(self, original: Any) -> dict[str, Any]:
        known = self.attributes
        changed = {
            name: value for name, value in vars(original).items() if known.get(name, self) is not value
        }
        known |= changed
        return changed


class _CallPickler(pickle.Pickler):
    """Agents and what they share are sent once. After that, only their changed attributes are."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._shared: dict[int, tuple[Any, _Twin]] = {}  # holds each object, so that its id stays its own
        self.dropped: list[int] = []  # agents that the controller has let go, such as a league's opponents

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _StandIn):
            twin = value._twin
            if len(twin.attributes) == 1:
                weakref.finalize(value, self.dropped.append, twin.number)
            return _agent, (twin.number, twin.options), twin.changes(value), None, None, _set_attributes
        if type(value) not in (GroupInfo, MappingProxyType):
            return NotImplemented
        if is_new := id(value) not in self._shared:
            self._shared[id(value)] = value, _Twin()
        twin = self._shared[id(value)][1]
        if type(value) is GroupInfo:
            return _group_info, (twin.number,), twin.changes(value)
        return _constants, (twin.number, dict(value) if is_new else None)


class AgentProcess:
    """Holds every instance of one agent class in one team."""

    def __init__(self, source: str, name: str, time_limit: float | None) -> None:
        self._time_limit, self._failure = time_limit, ""
        self._is_waiting = False
        self._buffer = io.BytesIO()
        self._pickler = _CallPickler(self._buffer)
        ours, theirs = socket.socketpair()
        self._channel, self._closed = Channel(ours), threading.Event()
        self._replies = iter(self._channel)
        with theirs:
            handle = handle_of(theirs)
            task = {"source": source, "name": name, "time_limit": time_limit, "handle": handle}
            shared = [handle] if isinstance(handle, int) else []
            self._child = Child(f"{__name__}:_serve", task, quiet=True, pass_fds=shared)
        next(self._replies, None)  # it has started, which is not the agent's time
        if time_limit is not None:
            threading.Thread(target=self._watch, args=(time_limit,), daemon=True).start()

    def _watch(self, time_limit: float) -> None:
        waited = 0.0
        while not self._closed.wait(_WATCH_SECONDS):
            waited += _WATCH_SECONDS * self._is_waiting
            if waited > _HANG_FACTOR * time_limit:
                self._failure = _overran(time_limit)
                self._channel.shut(socket.SHUT_RDWR)
                return

    def call(self, agent: Any, method: str, arguments: tuple[Any, ...]) -> Any:
        if self._failure:
            raise AgentError(self._failure)
        pickler, buffer = self._pickler, self._buffer
        dropped = [pickler.dropped.pop() for _ in range(len(pickler.dropped))]
        buffer.seek(0)
        buffer.truncate()
        pickler.dump((agent, method, arguments, dropped, agent.group_info, vars(agent).get("team_agents")))
        pickler.clear_memo()
        try:
            self._is_waiting = True
            self._channel.send(buffer.getvalue())
            error, value = decode(next(self._replies))
        except StopIteration:
            error = self._failure = self._failure or self._ending()
            self.close()
        finally:
            self._is_waiting = False
        if error is not None:
            raise AgentError(error)
        return _READERS[method](value) if method in _READERS else value

    def _ending(self) -> str:
        try:
            self._child.next_answer(timeout=5)
        except MultiagentError as error:
            return explain_ending(str(error), self._time_limit)
        except TimeoutError:
            pass
        return "its process has stopped answering"

    def close(self) -> None:
        self._closed.set()
        self._channel.shut(socket.SHUT_RDWR)
        self._child.close(grace=0)


def hang_seconds(time_limit: float | None, processes: int) -> float | None:
    """For a whole task, in which so many processes have a time limit each."""
    return time_limit and _HANG_FACTOR * time_limit * processes + _START_SECONDS


def _overran(time_limit: float) -> str:
    return f"it overran the time limit of {time_limit:g} s"


def explain_ending(ending: str, time_limit: float | None) -> str:
    return _overran(time_limit) if time_limit and ending.endswith("SIGXCPU") else ending


def limit_processor_time(seconds: float | None, for_good: bool) -> None:
    """From now on. Unless it is `for_good`, the processes that this one starts can set their own limits."""
    if seconds is not None and seconds < 2**31 and sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the limit's signal would dump one
        soft, hard = math.ceil(time.process_time() + seconds), resource.getrlimit(resource.RLIMIT_CPU)[1]
        with contextlib.suppress(ValueError):  # the system's own limit is lower
            resource.setrlimit(resource.RLIMIT_CPU, (soft, soft + 1 if for_good else hard))


class _Opaque:
    """An agent's own object, which the controller only hands back, and never unpickles."""

    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled

    def __reduce__(self) -> Any:
        return pickle.loads, (self._pickled,)


def _write_rows(rows: Any) -> Any:
    """What `perceive` returns may hold records or any objects, which the codec does not take."""
    if (rows := np.asarray(rows)).dtype.hasobject:
        return rows.shape, [pickle.dumps(row) for row in rows.flat]
    np.save(file := io.BytesIO(), rows, allow_pickle=False)
    return file.getvalue()


def _read_rows(written: Any) -> Any:
    if isinstance(written, bytes):
        return np.load(io.BytesIO(written), allow_pickle=False)
    shape, rows = written
    return np.array(list(map(_Opaque, rows)), object).reshape(shape)


def _plain(value: Any) -> Any:
    """Actions and figures may be given as enums, tensors and the like."""
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if hasattr(value, "__array__") and not isinstance(value, np.generic):
        return array.tolist() if (array := np.asarray(value)).dtype.hasobject else array
    return value.value if isinstance(value, enum.Enum) else value


_WRITERS: dict[str, Callable[[Any], Any]] = {
    "perceive": _write_rows,
    "overlay": lambda layers: [layer.plain() for layer in layers],
    **dict.fromkeys(("get_policy", "get_checkpoint"), lambda value: value),
    **dict.fromkeys(
        ("thought", "closing_thought", "final_report", "learning_notice"), lambda text: str(text or "")
    ),
}
_READERS: dict[str, Callable[[Any], Any]] = {
    "perceive": _read_rows,
    "overlay": lambda layers: [Layer(**layer) for layer in layers],
}

# The rest runs in the agent's process. A call's pickle names these functions, so they share this table.

_twins: dict[Any, Any] = {}  # by number, and under "class" the agent's class


def _agent(number: int, options: dict[str, Any]) -> Any:
    if number not in _twins:
        cls = _twins["class"]
        _twins[number] = cls(**check_options(f"agent {cls.__name__}", cls, options))
        vars(_twins[number]).pop("ally_ids", None)  # a placeholder from its constructor
    return _twins[number]


def _set_attributes(agent: Any, attributes: dict[str, Any]) -> None:
    vars(agent).update(attributes)


def _group_info(number: int) -> Any:
    return _twins.setdefault(number, object.__new__(GroupInfo))


def _constants(number: int, constants: dict[str, Any] | None) -> Any:
    if constants is not None:
        _twins[number] = MappingProxyType(constants)
    return _twins[number]


def _serve(task: dict[str, Any], stop: threading.Event) -> None:
    channel, encode = channel_at(task["handle"]), Encoder(exact=False).encode
    limit_processor_time(task["time_limit"], for_good=True)
    channel.send(b"")
    for request in channel:
        try:
            if not _twins:
                _twins["class"] = Registry([task["source"]]).find("", "", task["name"])
            reply = encode([None, _answer(*pickle.loads(request)[:4])])
        except BaseException as error:
            reply = encode([_explain(error)[:50_000].encode(errors="replace").decode(), None])
        channel.send(reply)


def _answer(agent: Any, method: str, arguments: tuple[Any, ...], dropped: list[int]) -> Any:
    for number in dropped:
        del _twins[number]
    if method == "start_game" and type(agent._rng) is np.random.Generator:  # each game has its own stream
        agent.rng = None
    value = getattr(agent, method)(*arguments)
    base = BatchAgent if isinstance(agent, BatchAgent) else BaseControllerAgent
    is_wanted = getattr(base, method).__annotations__["return"] is not None
    return _WRITERS.get(method, _plain)(value) if is_wanted else None


def _explain(error: BaseException) -> str:
    if isinstance(error, MultiagentError):
        return str(error)
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    trace = "".join(traceback.format_exception(type(error), error, frames))
    return f"it raised {error!r:.300}\n{trace.rstrip()}"
