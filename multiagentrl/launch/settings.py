"""What a user asks for, from the command line, a script or an experiment's TOML file."""

import dataclasses
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from multiagentrl import catalog
from multiagentrl.common.errors import UsageError, require
from multiagentrl.common.loading import is_file_name, load
from multiagentrl.common.options import check_options, parse_agent, parse_value, plain

UNSAVED = "unsaved"  # stands in a run's record for an option that text cannot hold


@dataclass(frozen=True)
class Settings:
    """None leaves a choice to the experiment's file, the simulator or the controller."""

    simulator: Any  # a name, folder or TOML file; from a script also a class, or an experiment object
    options: dict[str, Any] = field(default_factory=dict)
    agents: dict[str, str] = field(default_factory=dict)  # by team; "" is every team that it can play
    agents_from: list[str] = field(default_factory=list)
    policies: dict[str, str] = field(default_factory=dict)  # run folders, by team or ""
    frozen: list[str] = field(default_factory=list)
    learn_games: int | None = None
    learn_steps: int | None = None
    test_games: int | None = None
    seed: int | None = None
    parallel: int | None = None
    workers: int | None = None
    record: int | None = None
    name: str | None = None
    share: bool = False
    base: str | Path = ""  # what relative paths among the options start from

    def sendable(self) -> dict[str, Any]:
        """For another process, where `Settings(**sent)` gives them back."""
        options = {name: plain(value) for name, value in self.options.items()}
        return vars(self) | {"simulator": str(self.simulator), "options": options, "base": str(self.base)}

    def expanded(self, keeps_agents: bool = True) -> "Settings":
        """With an experiment's file read, and these settings laid over its own."""
        if not (isinstance(self.simulator, str | Path) and Path(self.simulator).suffix.lower() == ".toml"):
            return self
        content = _read_toml(Path(self.simulator))
        has_budget = self.learn_games is not None or self.learn_steps is not None
        if has_budget:
            content |= {"learn_games": None, "learn_steps": None}
        if "versions" in content and (has_budget or self.agents or not keeps_agents):
            content["parallel"] = None  # a run records what suited its own agents and budget
        saved = _settings_in(content, Path(self.simulator))
        changes: dict[str, Any] = {}
        for name, value in vars(self).items():
            if isinstance(value, dict):
                changes[name] = getattr(saved, name) | value
            elif isinstance(value, list):
                changes[name] = list(dict.fromkeys(getattr(saved, name) + value))
            elif value is not None and name not in ("simulator", "base"):
                changes[name] = value
        if "" in self.policies:
            changes["policies"] = self.policies
        if "" in self.agents:
            changes["agents"] = _not_playable(saved, parse_agent(self.agents[""])[0]) | self.agents
        changes["options"] |= {
            name: str(Path(value).absolute())
            for name, value in self.options.items()
            if isinstance(value, str) and is_file_name(value) and Path(value).exists()
        }
        return dataclasses.replace(saved, **changes)


def _not_playable(saved: Settings, name: str) -> dict[str, str]:
    """The file's agents for the teams that a game's own agent `name` cannot play."""
    own = load(catalog.GAMES[saved.simulator].agents) if saved.simulator in catalog.GAMES else {}
    teams = [team for team, agents in own.items() if name in agents and name not in catalog.GENERAL_AGENTS]
    return {team: text for team, text in saved.agents.items() if teams and team not in teams}


def own_source(simulator: Any) -> str:
    """The file or module in a name such as `gym:race.py:Race-v0` or `pettingzoo:race`, or else ""."""
    prefix, _, rest = str(simulator).partition(":")
    if prefix not in catalog.BRIDGES:
        return ""
    return rest if rest.endswith(".py") else rest.rpartition(":")[0] or rest


def with_file_moved(simulator: str, move: Callable[[str], str]) -> str:
    """`move` is given the Python file that an outside environment's name holds, if any."""
    file = own_source(simulator)
    return simulator.replace(f":{file}", f":{move(file)}", 1) if file.endswith(".py") else simulator


def read_settings(path: Path) -> Settings:
    return _settings_in(_read_toml(path), path)


def _read_toml(path: Path) -> Any:
    try:
        return _from_toml(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None


def _settings_in(content: dict[str, Any], path: Path) -> Settings:
    content.pop("versions", None)
    content = check_options(str(path), Settings, content)
    for name, kind in {"simulator": str, "options": dict, "agents": dict, "policies": dict}.items():
        require(
            isinstance(content.get(name, kind()), kind),
            f"{path}: {name} must be {'text' if kind is str else 'a table'}",
        )
    for name in ("agents", "policies", "agents_from", "frozen"):
        values = content.get(name, [])
        values = list(values.values()) if name in ("agents", "policies") and values else values or []
        require(
            type(values) is list and all(type(v) is str for v in values), f"{path}: {name} must list text"
        )

    def beside(text: str) -> str:
        return str(path.parent / text)

    content["base"] = path.parent
    settings = Settings(**content)
    simulator = settings.simulator
    if own_source(simulator):
        simulator = with_file_moved(simulator, beside)
    elif simulator.endswith(".py") or (path.parent / simulator / "adapter.py").is_file():
        simulator = beside(simulator)
    return dataclasses.replace(
        settings,
        simulator=simulator,
        agents_from=[beside(source) if is_file_name(source) else source for source in settings.agents_from],
        policies={team: beside(folder) for team, folder in settings.policies.items()},
    )


def _from_toml(value: Any) -> Any:
    if isinstance(value, dict):
        if value.keys() == {"literal"} and isinstance(value["literal"], str):
            return parse_value(value["literal"])
        return {name: _from_toml(item) for name, item in value.items()}
    return list(map(_from_toml, value)) if isinstance(value, list) else value
