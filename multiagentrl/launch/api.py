"""Running experiments from a script or a notebook."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from multiagentrl.adapters.driver import Result, Watcher
from multiagentrl.adapters.own_loop import OwnLoop
from multiagentrl.common.errors import require, unknown
from multiagentrl.common.options import format_agent, plain
from multiagentrl.common.settings import SETTINGS, STAND_INS, Settings
from multiagentrl.launch.hosting import Address
from multiagentrl.launch.running import Deployment, log, resume_experiment, run_experiment
from multiagentrl.messages.replies import PlanMessage

# NAME[:options], a class, or either with options.
AgentChoice = str | type | tuple[str | type, Mapping[str, Any]]
PathName = str | os.PathLike[str]


class _Notices(Watcher):
    def on_plan(self, plan: PlanMessage) -> None:
        for notice in plan.notices:
            log.warning("%s", notice)


def run(
    simulator: Any,
    agents: AgentChoice | Mapping[str, AgentChoice] | None = None,
    *,
    out: PathName | None = None,
    in_process: bool | None = None,
    controller: str | None = None,
    key: PathName | None = None,
    timeout: float | None = None,
    cluster: str | None = None,
    watcher: Watcher | None = None,
    **settings: Any,
) -> Result:
    """Run an experiment and return its results. `settings` are the options of `multiagentrl run`.

    The controller runs in this process, and so knows this script's agent classes, unless
    `in_process` is False, there are `workers`, or `controller` or MULTIAGENTRL_CONTROLLER names one.
    """
    asked, classes = read_arguments(simulator, agents, settings)
    address = None
    if endpoint := controller or (not in_process and os.environ.get("MULTIAGENTRL_CONTROLLER")):
        key = key or os.environ.get("MULTIAGENTRL_KEY")
        address = Address(endpoint, Path(key) if key else None)
        require(
            out is None, f"the controller at {endpoint} chooses the run folder, so give `name` and not `out`"
        )
    deployment = Deployment(
        address,
        in_process,
        None if out is None else Path(out),
        timeout=timeout,
        cluster=cluster,
        classes=classes,
    )
    return run_experiment(asked, deployment, watcher or _Notices())


def resume(
    folder: PathName,
    simulator: Any = None,
    agents: Sequence[AgentChoice] = (),
    options: Mapping[str, Any] | None = None,
    *,
    cluster: str | None = None,
    watcher: Watcher | None = None,
    **settings: Any,
) -> Result:
    """Go on with a run. `settings` are the options of `multiagentrl resume`.

    Classes and objects that a script defined must be given again. An agent with options raises its limits.
    """
    classes = {agent.__name__: agent for agent in agents if isinstance(agent, type)}
    changed = [agent for agent in agents if not isinstance(agent, type)]
    require(len(changed) < 2, "give options for one agent at a time")
    asked, more = read_arguments(simulator, next(iter(changed), None), settings | {"options": options})
    deployment = Deployment(in_process=None, cluster=cluster, classes=classes | more)
    return resume_experiment(Path(folder), asked, deployment, watcher or _Notices())


def read_arguments(simulator: Any, agents: Any, given: dict[str, Any]) -> tuple[Settings, dict[str, Any]]:
    """The settings, and the agent classes among them by name."""
    texts, classes = {}, {}
    for team, choice in _by_team(agents).items():
        agent, agent_options = choice if isinstance(choice, tuple) else (choice, {})
        if isinstance(agent, type):
            classes[agent.__name__], agent = agent, agent.__name__
        require(isinstance(agent, str), f"an agent is given by its name or its class, not {agent!r}")
        texts[team] = format_agent(agent, agent_options)
    for name in given:
        require(name in SETTINGS, unknown("setting", name, SETTINGS))
    given = {name: plain(value) for name, value in given.items() if value is not None}
    given["options"] = dict(given.get("options", {}))
    given["agents_from"] = list(map(os.fspath, _listed(given.get("agents_from", ()))))
    given["policies"] = {team: os.fspath(folder) for team, folder in _by_team(given.get("policies")).items()}
    given["frozen"] = _listed(given.get("frozen", ()))
    given["require"] = _listed(given.get("require", ()))
    for name in STAND_INS:
        named = _listed(given.get(name, ()))
        classes |= {own.__name__: own for own in named if isinstance(own, type)}
        given[name] = [own.__name__ if isinstance(own, type) else os.fspath(own) for own in named]
    regroup = dict(given.get("regroup", {})).items()
    given["regroup"] = {
        team: list(map(str, [ids] if isinstance(ids, int) else _listed(ids))) for team, ids in regroup
    }
    return Settings(simulator, agents=texts, **given), classes


def _by_team(given: Any) -> Mapping[str, Any]:
    return given if isinstance(given, Mapping) else {} if given is None else {"": given}


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | type | os.PathLike) else list(given)


class BaseExperiment(OwnLoop):
    """For a simulator that owns its loop: set `agents`, write `execute_game`, and call `run`."""

    def run(self, controller: str | None = None, **settings: Any) -> Result:
        """Takes the settings of `multiagentrl.run`."""
        return run(self, controller=controller, **settings)
