"""Finds the simulator that a user has named, and makes its adapter."""

import inspect
import os
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from multiagentrl import catalog
from multiagentrl.adapters.batch_games import BatchGames
from multiagentrl.adapters.driver import log
from multiagentrl.adapters.exec import command
from multiagentrl.adapters.exec.command import is_exec
from multiagentrl.adapters.loop import Loop, close_all
from multiagentrl.adapters.own_loop import Channel, OwnLoop
from multiagentrl.adapters.simulator_games import SimulatorGames
from multiagentrl.common.errors import UsageError, require, unknown
from multiagentrl.common.loading import import_source, is_file_name, leaf_classes, load, plugins
from multiagentrl.common.options import check_options, defaults, is_literal, parameters, plain, takes_path
from multiagentrl.common.settings import Settings
from multiagentrl.simulators.base import Rules, Simulator
from multiagentrl.simulators.batch import BatchSimulator
from multiagentrl.storage.run_folder import RunFolder

UNSAVED = "unsaved"  # stands in a run's record for an option that text cannot hold
_FORMS = {BatchSimulator: BatchGames, Simulator: SimulatorGames}


@dataclass(frozen=True)
class Found:
    """A simulator, ready to construct."""

    label: str  # names it again from any folder
    options: dict[str, Any]  # all of them, as plain values
    make: Callable[[], Any]
    path_options: Collection[str] = ()  # those that name a file to read
    found_at: float = field(default_factory=time.monotonic)  # the first instance is made next

    @contextmanager
    def inspected(self) -> Iterator[Any]:
        """An instance to ask about its teams and agents, which is closed afterwards."""
        simulator = self.make()
        try:
            yield simulator
        finally:
            close_all([simulator] if hasattr(simulator, "close") else [])

    def pinned(self, settings: Settings) -> Settings:
        """The `settings` that it was found by, in a form that holds in any folder."""
        options = {name: self.options.get(name, value) for name, value in settings.options.items()}
        return settings.replace(simulator=self.label, options=options)


def own_source(simulator: Any) -> str:
    """The file or module in a name such as `gym:race.py:Race-v0` or `pettingzoo:race`, or else ""."""
    prefix, _, rest = str(simulator).partition(":")
    if prefix not in catalog.BRIDGES:
        return ""
    return rest if rest.endswith(".py") else rest.rpartition(":")[0] or rest


def with_file_moved(simulator: str, move: Callable[[str], str]) -> str:
    """`move` is given the Python file that an outside environment's name holds, or a command's paths."""
    if is_exec(simulator):
        return command.with_paths_moved(simulator, move)
    file = own_source(simulator)
    return simulator.replace(f":{file}", f":{move(file)}", 1) if file.endswith(".py") else simulator


def adapter_file(simulator: Any) -> Path | None:
    """The user's file that `simulator` names, if it does."""
    if not isinstance(simulator, str | Path) or simulator in catalog.GAMES:
        return None
    if own_source(simulator) or is_exec(simulator):
        return None
    path = Path(simulator)
    if path.suffix == ".py":
        return path.resolve()
    return path.resolve() / "adapter.py" if path.is_dir() else None


def agent_sources(settings: Settings) -> list[str]:
    """What the controller must import, in a form that holds in any folder."""
    sources = [
        str(Path(name).resolve()) if is_file_name(name) and Path(name.partition("::")[0]).exists() else name
        for name in settings.agents_from
    ]
    file = adapter_file(settings.simulator)
    if file is not None and (agents := file.with_name("agents.py")).is_file() and file.name == "adapter.py":
        sources.insert(0, str(agents))
    return list(dict.fromkeys(sources))


def find(settings: Settings) -> Found:
    simulator = settings.simulator
    if isinstance(simulator, OwnLoop):
        return Found(type(simulator).__name__, {}, lambda: simulator)
    if is_exec(simulator):
        return _find_program(settings)
    require(not isinstance(simulator, Rules), "pass the simulator's class and its options, not an instance")
    label, constructor = _constructor(simulator)
    require(not inspect.isabstract(constructor), f"{label} lacks {', '.join(sorted(_abstract(constructor)))}")
    given = dict(with_paths_from(Path(), settings).options)
    for name, value in given.items():
        is_missing = isinstance(value, dict) and value.keys() == {UNSAVED}
        require(not is_missing, f"the option {name} was an object from a script, and must be given again")
    if isinstance(constructor, type) and issubclass(constructor, OwnLoop):
        counts = {"learn_games": settings.learn_games, "test_games": settings.test_games}
        for name, parameter in parameters(constructor).items():  # an own loop's constructor may ask for them
            if name in counts and parameter.default is parameter.empty:
                given[name] = getattr(OwnLoop, name) if counts[name] is None else counts[name]
    options = check_options(Path(label).name, constructor, given)
    recorded = {name: _recorded(value) for name, value in (defaults(constructor) | options).items()}
    recorded = {name: value for name, value in recorded.items() if name not in ("learn_games", "test_games")}
    path_options = [name for name in options if takes_path(constructor, name)]
    return Found(label, recorded, partial(constructor, **options), path_options)


def _find_program(settings: Settings) -> Found:
    from multiagentrl.adapters.exec.simulator import ExecSimulator

    label, given = command.with_paths_moved(settings.simulator), with_paths_from(Path(), settings).options
    recorded = dict(given)

    def make() -> Simulator:
        simulator = ExecSimulator(command.words_of(label), given)
        recorded.update(simulator.default_options | given)  # only the running program knows its defaults
        return simulator

    return Found(label, recorded, make, list(given))


def with_paths_from(folder: Path, settings: Settings) -> Settings:
    """Options that the simulator takes as paths, and that lead somewhere from `folder`, become absolute."""
    options = dict(settings.options)
    for name, value in options.items():
        if isinstance(value, str | Path) and is_exec(settings.simulator):
            options[name] = command.moved(str(value), lambda path: str(folder / path))
        elif isinstance(value, str | Path) and os.path.exists(path := folder / value):  # noqa: PTH110  (never raises)
            constructor = _constructor(settings.simulator)[1]
            if takes_path(constructor, name):
                is_also_a_name = str in getattr(parameters(constructor)[name].annotation, "__args__", ())
                options[name] = value if is_also_a_name and path.is_dir() else path.resolve()
    return settings.replace(options=options)


def _constructor(simulator: Any) -> tuple[str, Any]:
    return (simulator.__name__, simulator) if callable(simulator) else _named(str(simulator))


def _abstract(constructor: Any) -> frozenset[str]:
    return getattr(constructor, "__abstractmethods__", frozenset())


def _recorded(value: Any) -> Any:
    return plain(value) if is_literal(plain(value)) else {UNSAVED: type(value).__name__}


def _named(name: str) -> tuple[str, Any]:
    require(name.strip(), "the simulator's name is empty")
    if name in catalog.GAMES:
        return name, load(catalog.GAMES[name].simulator)
    prefix, colon, rest = name.partition(":")
    if colon and prefix in catalog.BRIDGES:
        label = with_file_moved(name, lambda file: str(Path(file).resolve()))
        return label, partial(load(catalog.BRIDGES[prefix]), rest)
    file = adapter_file(name)
    if file is not None and (file.is_file() or name not in plugins("simulators")):
        is_run = not file.is_file() and RunFolder(file.parent).settings.is_file()
        require(not is_run, f"{name} is a run folder: give {Path(name, 'experiment.toml')} to repeat the run")
        leaves = list(leaf_classes(import_source(str(file)), Simulator, BatchSimulator, OwnLoop).values())
        require(
            len(leaves) == 1,
            f"{file} must define one subclass of core.Simulator, core.BatchSimulator or core.BaseExperiment, "
            f"and has {', '.join(cls.__name__ for cls in leaves) or 'none'}",
        )
        return str(file.parent if file.name == "adapter.py" else file), leaves[0]
    installed = plugins("simulators")
    if name not in installed:
        others = "Or give gym:ID, pettingzoo:MODULE, exec:COMMAND, a folder with adapter.py, or a TOML file."
        if name.isidentifier() and name[0].isupper():
            others = "A class from a script can be run only by that script."
        raise UsageError(f"{unknown('simulator', name, [*catalog.GAMES, *installed])} {others}")
    return name, load(installed[name])


@contextmanager
def adapter_for(
    simulator: Any, found: Found, on_agent_class: Callable[[Any], None]
) -> Iterator[Loop[Any] | Channel]:
    """`simulator` is the first instance; the adapter makes more as it needs them."""
    if isinstance(simulator, OwnLoop):
        yield Channel(simulator, on_agent_class)
        return
    usual = next((form for base, form in _FORMS.items() if isinstance(simulator, base)), None)
    form: Any = getattr(type(simulator), "tick_source", usual)
    require(form, f"{found.label} is not a simulator or an experiment")
    with closing(Loop(simulator, found.make, form, time.monotonic() - found.found_at)) as loop:
        yield loop


def with_verdict(settings: Settings, adapter: Loop[Any] | Channel | None = None) -> Settings:
    """Holds the trial and sets `instances`, unless that is known or only one game is ever in flight.

    With no `adapter`, it opens the simulator and closes it again.
    """
    has_one_game = settings.learn_games == 0 and settings.test_games in (0, 1)
    if settings.instances or settings.parallel == 1 or has_one_game:
        return settings
    if adapter is None:
        found = find(settings)
        with adapter_for(found.make(), found, lambda agent_class: None) as opened:
            return with_verdict(settings, opened)
    if isinstance(adapter, Channel) or (verdict := adapter.hold_trial(settings)) is None:
        return settings
    if verdict.obstacle:
        log.warning("%s", verdict.notice)
    return settings.replace(instances=verdict.instances)
