"""Reads an experiment's TOML file, and lays the user's other settings over it."""

import os
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

import msgspec

from multiagentrl import catalog
from multiagentrl.adapters.exec.command import is_exec
from multiagentrl.common.errors import UsageError, require, unknown
from multiagentrl.common.loading import is_file_name, load
from multiagentrl.common.options import parse_agent, plain
from multiagentrl.common.settings import STAND_INS, Settings, is_log
from multiagentrl.common.team_names import once_each, split_again
from multiagentrl.launch.simulators import own_source, with_file_moved, with_paths_from
from multiagentrl.messages.schema import whole
from multiagentrl.storage.run_folder import RunFolder, read_toml

_KINDS = {dict: "a table", list: "a list of text", bool: "true or false"}


def expand(settings: Settings, keeps_agents: bool = True) -> Settings:
    """If the simulator is an experiment's file: its settings, with these laid over them."""
    settings = _over_file(settings, keeps_agents)
    sources = [
        source for run in saved_runs(settings.baseline + settings.imitate) for source in run.agents_from
    ]
    settings = settings.replace(agents_from=settings.agents_from or list(dict.fromkeys(sources)))
    return with_saved_regrouping(settings, settings.policies.items())


def with_saved_regrouping(settings: Settings, policies: Iterable[tuple[str, str]]) -> Settings:
    """Unless the user regroups, agents play in the teams in which their policies were learned."""
    regroup: dict[str, list[str]] = {}
    for team, folder in () if settings.regroup else policies:
        if os.path.isfile(file := RunFolder(Path(folder)).run.settings):  # noqa: PTH113  (never raises)
            saved = read_settings(file).regroup
            regroup |= {own: patterns for own, patterns in saved.items() if team in ("", own)}
    return settings.replace(regroup=regroup) if regroup else settings


def with_teams(settings: Settings, names: Collection[str]) -> Settings:
    """The command line could not tell a colon in a team's name from the one before an agent's options."""
    return settings.replace(agents=once_each("--agent", split_again(settings.agents.items(), names)))


def _over_file(settings: Settings, keeps_agents: bool) -> Settings:
    is_file = isinstance(settings.simulator, str | Path) and not is_exec(settings.simulator)
    if not (is_file and Path(settings.simulator).suffix.lower() == ".toml"):
        return settings
    path = Path(settings.simulator)
    content = read_toml(path)
    has_budget = settings.learn_games is not None or settings.learn_steps is not None
    if "versions" in content and (has_budget or settings.agents or not keeps_agents):
        content["parallel"] = None  # a run records what suited its own agents and budget
    if "versions" in content and settings.options and content.get("instances") == "many":
        content["instances"] = None  # the trial was of the simulator with its own options
    saved = with_paths_from(path.parent, _settings_in(content, path))
    settings = with_teams(settings, saved.agents) if saved.agents else settings
    if "" in settings.policies:
        saved = saved.replace(policies={})
    if "" in settings.agents:
        saved = saved.replace(agents=_not_playable(saved, parse_agent(settings.agents[""])[0]))
    return overlay(saved, settings.replace(simulator=None))


def overlay(saved: Settings, given: Settings) -> Settings:
    """Either kind of learning budget replaces both of the saved ones."""
    if given.learn_games is not None or given.learn_steps is not None:
        saved = saved.replace(learn_games=None, learn_steps=None)
    changes: dict[str, Any] = {}
    for name, value in msgspec.structs.asdict(given).items():
        if isinstance(value, dict):
            changes[name] = getattr(saved, name) | value
        elif isinstance(value, list):
            changes[name] = list(dict.fromkeys(getattr(saved, name) + value))
        elif value is not None and value is not False:
            changes[name] = value
    return saved.replace(**changes)


def sendable(settings: Settings) -> dict[str, Any]:
    """For another process, where `Settings(**sent)` gives them back."""
    options = {name: plain(value) for name, value in settings.options.items()}
    return msgspec.structs.asdict(settings) | {"simulator": str(settings.simulator), "options": options}


def _not_playable(saved: Settings, name: str) -> dict[str, str]:
    """The file's agents for the teams that a game's own agent `name` cannot play."""
    own = load(catalog.GAMES[saved.simulator].agents) if saved.simulator in catalog.GAMES else {}
    teams = [team for team, agents in own.items() if name in agents and name not in catalog.GENERAL_AGENTS]
    return {team: text for team, text in saved.agents.items() if teams and team not in teams}


def read_settings(path: Path, as_written: bool = False) -> Settings:
    """Unless it is `as_written`, its paths lead from the file's folder, or to where the project has moved."""
    return _settings_in(read_toml(path), path, as_written)


def _settings_in(content: dict[str, Any], path: Path, as_written: bool = False) -> Settings:
    is_recorded = content.pop("versions", None) is not None
    content.pop("settled", None)  # what the agents worked out for themselves
    settings = _checked(content, path)
    return settings if as_written else _located(settings, path, is_recorded)


def _checked(content: dict[str, Any], path: Path) -> Settings:
    known = Settings.__struct_fields__
    for name in content:
        require(name in known, f"{path}: {unknown('option', name, known)}")
    require(isinstance(content.get("simulator"), str), f"{path} needs the option simulator, as text")
    for field in msgspec.structs.fields(Settings):
        if (value := content.get(field.name)) is None:
            continue
        try:
            content[field.name] = msgspec.convert(whole(value), field.type)
        except msgspec.ValidationError:
            kind = _KINDS.get(type(getattr(Settings(), field.name)), "a whole number")
            kind = "text" if field.name in ("name", "instances") else kind
            raise UsageError(f"{path}: {field.name} must be {kind}, not {value!r:.100}") from None
    return Settings(**content)


def _located(settings: Settings, path: Path, is_recorded: bool) -> Settings:
    """With paths that lead from the folder of the file at `path`."""

    def locate(text: str) -> str:
        file, separator, name = text.partition("::")
        place = _found_again(path.parent / file, path) if is_recorded else path.parent / file
        return f"{place}{separator}{name}"

    def locate_run(name: str) -> str:
        return locate(name) if is_saved(locate(name)) else name

    simulator, options = settings.simulator, dict(settings.options)
    if own_source(simulator) or is_exec(simulator):
        simulator = with_file_moved(simulator, locate)
    elif simulator.endswith(".py") or (simulator and Path(locate(simulator), "adapter.py").is_file()):
        simulator = locate(simulator)
    for name, value in options.items():
        if is_recorded and isinstance(value, str) and Path(value).is_absolute():
            options[name] = locate(value)
    return with_stand_ins_moved(settings, locate_run).replace(
        simulator=simulator,
        options=options,
        agents_from=[locate(source) if is_file_name(source) else source for source in settings.agents_from],
        policies={team: locate(folder) for team, folder in settings.policies.items()},
    )


def is_saved(name: str) -> bool:
    """Whether a stand-in's name is that of a run folder or a log, rather than an agent's."""
    return is_log(name) or any(os.path.exists(Path(name, own)) for own in ("policies", "experiment.toml"))  # noqa: PTH110


def with_stand_ins_moved(settings: Settings, move: Callable[[str], str]) -> Settings:
    """`move` is given what may be the path in each `[TEAM=]AGENT_OR_RUN_FOLDER_OR_LOG`."""
    parts = {name: [text.rpartition("=") for text in getattr(settings, name)] for name in STAND_INS}
    return settings.replace(
        **{name: [team + sign + move(own) for team, sign, own in parts[name]] for name in parts}
    )


def with_runs_resolved(settings: Settings) -> Settings:
    """The run folders of its policies and stand-ins, by paths that hold in any folder."""
    settings = with_stand_ins_moved(
        settings, lambda name: str(Path(name).resolve()) if is_saved(name) else name
    )
    return settings.replace(
        policies={team: str(Path(own).resolve()) for team, own in settings.policies.items()}
    )


def saved_runs(texts: Iterable[str]) -> list[Settings]:
    """The settings of the run folders among these stand-ins."""
    files = (
        RunFolder(Path(name)).run.settings for text in texts if is_saved(name := text.rpartition("=")[2])
    )
    return [read_settings(file) for file in files if file.is_file()]


def _found_again(recorded: Path, file: Path) -> Path:
    """If a recorded path is gone, the project has moved.

    Look for the path's end around the run folder, and here.
    """
    if recorded.exists() or not recorded.is_absolute():
        return recorded
    folders = [*file.resolve().parents[1:5], Path.cwd()]
    ends = [Path(*recorded.parts[start:]) for start in range(1, len(recorded.parts))]
    candidates = [folder / end for end in ends for folder in folders]
    candidates += [folder for folder in folders if not recorded.suffix and (folder / "adapter.py").is_file()]
    return next((candidate for candidate in candidates if candidate.exists()), recorded)
