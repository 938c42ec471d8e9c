"""The words of a run's report: who played, with which settings, and how the run stands."""

import shlex
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import Any

from multiagentrl.common.options import parse_agent
from multiagentrl.common.terms import counted
from multiagentrl.report.markup import Html, card, facts, tag
from multiagentrl.storage.run_folder import RunFolder, RunStatus

MAX_TEAMS = 12  # every team gets a result, and this many get charts
_TABLES = {"options": "Simulator", "policies": "Policies", "versions": "Versions"}
_ENDINGS = {
    "stopped": "The run was stopped",
    "failed": "The run failed",
    "killed": "The run was killed, or its machine went down",
}


def entry_files(agents: Mapping[str, str], agents_from: list[str]) -> dict[str, str]:
    """By team, the name of the file that plays it in a tournament."""
    sources = (source.rpartition("::") for source in agents_from)
    files = {name: PureWindowsPath(file).name for file, _, name in sources if file}  # it splits at / too
    return {team: files[name] for team, text in agents.items() if (name := parse_agent(text)[0]) in files}


def agent_names(agents: Mapping[str, str], agents_from: list[str]) -> dict[str, str]:
    """By team."""
    return {team: parse_agent(text)[0] for team, text in agents.items()} | entry_files(agents, agents_from)


def last_moved(status: RunStatus) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(status.updated))


def status_card(folder: RunFolder, status: RunStatus) -> Html | None:
    """For a run that will not finish by itself."""
    if status.state not in _ENDINGS:
        return None
    words = ["resume", folder.path] if folder.checkpoint.exists() else ["run", folder.settings]
    quoted = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return card(
        _ENDINGS[status.state],
        tag("pre.trace", status.reason[-10_000:]) if status.reason else None,
        tag("p.quiet", f"It last moved at {last_moved(status)}."),
        tag("p", "To go on: ", tag("code", quoted(["multiagentrl", *map(str, words)]))),
        color=f"status.{'timeout' if status.state == 'stopped' else 'lost'}",
    )


def settings_cards(settings: dict[str, Any]) -> list[Html]:
    groups = {
        "Experiment": {name: value for name, value in settings.items() if name not in (*_TABLES, "agents")}
    }
    agents = settings.get("agents", {})
    for team, name in list(agent_names(agents, settings.get("agents_from", [])).items())[:MAX_TEAMS]:
        groups[f"Team {team}"] = {"agent": name, **parse_agent(agents[team])[1]}
    groups |= {title: settings.get(name, {}) for name, title in _TABLES.items()}
    return [card(title, settings_list(values)) for title, values in groups.items() if values]


def settings_list(values: Mapping[str, Any]) -> Html:
    return facts({name: _as_typed(value)[:2000] for name, value in values.items() if value not in ([], {})})


def _as_typed(value: Any) -> str:
    """A setting as a user would write it, rather than as TOML holds it."""
    match value:
        case {"literal": str(text)} if len(value) == 1:
            return "none" if text == "None" else text
        case {"unsaved": str(kind)} if len(value) == 1:
            return f"a script's {kind}"
        case dict():
            return ", ".join(f"{name}: {_as_typed(item)}" for name, item in value.items())
        case list():
            return ", ".join(
                f"[{_as_typed(item)}]" if type(item) is list else _as_typed(item) for item in value
            )
        case bool() | None:
            return str(value).lower()
    return str(value)


def totals_card(summary: dict[str, Any]) -> Html:
    work = {
        phase: f"{counted(totals['steps'], 'step')} in {totals['seconds']:,.1f} s"
        for phase, totals in summary.items()
        if totals["games"]
    }
    return card("Work done", facts(work))
