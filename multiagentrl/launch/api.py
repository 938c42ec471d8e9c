"""Running experiments from a script or a notebook."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from multiagentrl.adapters.conduct import Result, Watcher
from multiagentrl.adapters.own_loop import OwnLoop
from multiagentrl.common.errors import require
from multiagentrl.common.options import format_agent
from multiagentrl.launch.hosting import Address
from multiagentrl.launch.running import Venue, log, resume_experiment, run_experiment
from multiagentrl.launch.settings import Settings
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
    options: Mapping[str, Any] | None = None,
    learn_games: int | None = None,
    learn_steps: int | None = None,
    test_games: int | None = None,
    seed: int | None = None,
    parallel: int | None = None,
    policies: PathName | Mapping[str, PathName] | None = None,
    frozen: Sequence[str] = (),
    agents_from: Sequence[PathName] = (),
    record: int | None = None,
    workers: int | None = None,
    out: PathName | None = None,
    in_process: bool | None = None,
    controller: str | None = None,
    key: PathName | None = None,
    name: str | None = None,
    share: bool = False,
    timeout: float | None = None,
    watcher: Watcher | None = None,
) -> Result:
    """Run an experiment and return its results. The arguments are those of `multiagentrl run`.

    The controller runs in this process, and so knows this script's agent classes, unless
    `in_process` is False, there are `workers`, or `controller` or MULTIAGENTRL_CONTROLLER names one.
    """
    texts, classes = {}, {}
    for team, choice in _by_team(agents).items():
        agent, agent_options = choice if isinstance(choice, tuple) else (choice, {})
        if isinstance(agent, type):
            classes[agent.__name__], agent = agent, agent.__name__
        require(isinstance(agent, str), f"an agent is given by its name or its class, not {agent!r}")
        texts[team] = format_agent(agent, agent_options)
    settings = Settings(
        simulator,
        dict(options or {}),
        texts,
        list(map(os.fspath, _listed(agents_from))),
        {team: os.fspath(folder) for team, folder in _by_team(policies).items()},
        _listed(frozen),
        *(learn_games, learn_steps, test_games, seed, parallel, workers, record, name, share),
    )
    address = None
    if endpoint := controller or (not in_process and os.environ.get("MULTIAGENTRL_CONTROLLER")):
        key = key or os.environ.get("MULTIAGENTRL_KEY")
        address = Address(endpoint, Path(key) if key else None)
        require(
            out is None, f"the controller at {endpoint} chooses the run folder, so give `name` and not `out`"
        )
    if in_process is None:
        in_process = address is None and (workers or 1) == 1
    folder = None if out is None else Path(out)
    return run_experiment(
        settings, Venue(address, in_process, folder, timeout=timeout, classes=classes), watcher or _Notices()
    )


def resume(
    folder: PathName,
    simulator: Any = None,
    agents: Sequence[type] = (),
    options: Mapping[str, Any] | None = None,
) -> Result:
    """Go on with an unfinished run. Classes and objects that a script defined must be given again."""
    venue = Venue(in_process=True, classes={agent.__name__: agent for agent in agents})
    return resume_experiment(Path(folder), venue, _Notices(), Settings(simulator, dict(options or {})))


def _by_team(given: Any) -> Mapping[str, Any]:
    return given if isinstance(given, Mapping) else {} if given is None else {"": given}


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | os.PathLike) else list(given)


class BaseExperiment(OwnLoop):
    """For a simulator that owns its loop: set `agents`, write `execute_game`, and call `run`."""

    def run(self, controller: str | None = None, **settings: Any) -> Result:
        """Takes the settings of `multiagentrl.run`."""
        return run(self, controller=controller, **settings)
