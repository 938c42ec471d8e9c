"""Runs one experiment from its settings."""

import contextlib
import dataclasses
import logging
import secrets
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from multiagentrl import catalog
from multiagentrl.adapters.driver import Result, Watcher, drive
from multiagentrl.agents.base import Agent
from multiagentrl.common.errors import LinkError, StoppedError, require
from multiagentrl.common.launcher import GRACE_SECONDS
from multiagentrl.common.options import format_agent, parse_agent
from multiagentrl.common.settings import Settings
from multiagentrl.launch import hosting
from multiagentrl.launch.children import Child
from multiagentrl.launch.cluster import dask_workers
from multiagentrl.launch.experiment_file import expand, overlay, read_settings, with_runs_resolved, with_teams
from multiagentrl.launch.hosting import Address, PrivateController
from multiagentrl.launch.playing import opened_simulator
from multiagentrl.launch.simulators import agent_sources, find
from multiagentrl.launch.stopping import Stopper
from multiagentrl.launch.workers import WORK, Supervisor, Worker
from multiagentrl.storage.run_folder import RunFolder, timed_name

log = logging.getLogger("multiagentrl")


@dataclasses.dataclass(frozen=True)
class Deployment:
    """Where the controller is: at an address, in this process, or else in a process of its own."""

    address: Address | None = None
    in_process: bool | None = False  # None: unless there is an address, a cluster, or workers
    out: Path | None = None
    resume: bool = False
    may_kill_process: bool = False  # if an agent in it is stuck after Ctrl-C. Never for a notebook
    timeout: float | None = None  # for one reply
    expected_adapters: int | None = None  # on a shared experiment, if more than this run's workers
    cluster: str | None = None  # the address of a Dask scheduler, whose machines run the workers
    classes: Mapping[str, type[Agent]] = dataclasses.field(default_factory=dict)  # a script's own agents

    @property
    def folder(self) -> str | None:
        return None if self.out is None else str(self.out)


def run_experiment(settings: Settings, deployment: Deployment, watcher: Watcher) -> Result:
    settings = expand(settings)
    needs_workers = (settings.workers or 1) > 1 or deployment.cluster is not None
    is_named = isinstance(settings.simulator, str | Path)
    if needs_workers:
        require(not deployment.in_process, "--workers needs a controller process, so leave out --in-process")
        require(is_named, "workers need the simulator's name or folder")
        name = settings.name or f"{timed_name(str(settings.simulator))}-{secrets.token_hex(2)}"
        settings = settings.replace(name=name, share=True, workers=settings.workers or 1)
    is_private = deployment.address is None and (needs_workers or deployment.in_process is False)
    # A script may have registered the environment, and then no other process knows it.
    registered = getattr(sys.modules.get("gymnasium"), "registry", ())
    is_portable = is_named and str(settings.simulator).removeprefix("gym:") not in registered
    play = _with_workers if needs_workers or (is_private and is_portable) else _in_this_process
    return play(settings, deployment, watcher, is_private)


def _with_workers(settings: Settings, deployment: Deployment, watcher: Watcher, is_private: bool) -> Result:
    """Each simulator has a process, which is started again if it dies."""
    preload = [WORK.partition(":")[0], *catalog.modules_of(str(settings.simulator).partition(":")[0])]
    with contextlib.ExitStack() as stack:
        host, keyboard = "", [0] if sys.stdin is not None and sys.platform != "win32" else []
        start: Callable[[dict[str, Any]], Worker] = partial(Child, WORK, pass_fds=keyboard, preload=preload)
        if deployment.cluster is not None:
            settings = find(settings).pinned(with_runs_resolved(settings))
            host, start = stack.enter_context(dask_workers(deployment.cluster, WORK, settings))
        supervisor, private = Supervisor(settings, watcher, start), None
        if is_private:
            private = stack.enter_context(contextlib.closing(_controller(settings, deployment, host)))
        try:
            task = {"timeout": deployment.timeout, "expected": deployment.expected_adapters}
            return supervisor.run(deployment.address, private, **task)
        except BaseException as error:
            folder = None if supervisor.plan is None else Path(supervisor.plan.folder)
            _after_failure(private, error, supervisor.is_controller_stuck, folder)
            raise


def _in_this_process(
    settings: Settings, deployment: Deployment, watcher: Watcher, is_private: bool
) -> Result:
    classes, stopper = _script_classes() | dict(deployment.classes), Stopper(watcher)
    with stopper.listening(deployment.may_kill_process), contextlib.ExitStack() as stack:
        # A controller starts up while the simulator does.
        private = (
            stack.enter_context(contextlib.closing(_controller(settings, deployment))) if is_private else None
        )
        adapter, message, policies = stack.enter_context(opened_simulator(settings, classes))
        message = message.replace(
            live=watcher.wants_frames, workers=deployment.expected_adapters or settings.workers
        )
        if (address := deployment.address if private is None else private.address()) is None:
            out = deployment.folder
            config = hosting.controller_config(
                out, agent_sources(settings), classes, resume=deployment.resume
            )
            link = stack.enter_context(hosting.in_process(config))
        else:
            message = message.replace(token=address.token)
            checks = {} if private is None else {"check_peer": private.check_alive}
            link = stack.enter_context(hosting.connected(address, deployment.timeout, **checks))
        try:
            return drive(adapter, link, message, policies, watcher, stopper.disarm)
        except BaseException as error:
            _after_failure(private, error, not link.is_idle, getattr(error, "folder", None))
            raise


def _controller(settings: Settings, deployment: Deployment, host: str = "") -> PrivateController:
    out, game = deployment.folder, str(settings.simulator)
    preload = catalog.modules_of(game) if game in catalog.GAMES else []
    return PrivateController(out, agent_sources(settings), deployment.resume, preload, host)


def _after_failure(
    private: PrivateController | None, error: BaseException, is_stuck: bool, folder: Path | None
) -> None:
    if private is not None and (is_stuck or isinstance(error, LinkError)):
        private.close(grace=0 if is_stuck else GRACE_SECONDS)  # one that is stuck would not save
        if is_stuck and isinstance(error, KeyboardInterrupt | StoppedError):
            log.warning(
                "An agent was too busy to save, so what it learned since the last checkpoint is lost."
            )
        if isinstance(error, LinkError) and folder is not None:
            RunFolder(folder).record_failure(str(error))


def resume_experiment(folder: Path, given: Settings, deployment: Deployment, watcher: Watcher) -> Result:
    """`given` may raise a budget or a limit. It also has what only a script can give, such as a class."""
    run = RunFolder(folder)
    require(run.settings.is_file(), f"{folder} is not a run folder: it has no {run.settings.name}")
    require(
        run.is_unfinished or given.learn_games or given.learn_steps,
        f"{folder} has finished. A larger --learn-games or --learn-steps goes on with it, "
        f"and `multiagentrl run {run.settings}` repeats it",
    )
    saved = read_settings(run.settings)
    settings = overlay(saved, given.replace(agents=_with_new_options(saved, given, folder)))
    if run.has_progress(settings.exact):
        settings = settings.replace(policies={})  # the run's own saves have all that they had
    return run_experiment(settings, dataclasses.replace(deployment, out=folder, resume=True), watcher)


def _with_new_options(saved: Settings, given: Settings, folder: Path) -> dict[str, str]:
    """By team, the recorded agents that `given` names, with its options laid over their own."""
    agents: dict[str, str] = {}
    for team, text in with_teams(given, saved.agents).agents.items():
        name, options = parse_agent(text)
        players = {own: parse_agent(recorded) for own, recorded in saved.agents.items() if team in ("", own)}
        players = {own: player for own, player in players.items() if player[0] == name}
        require(
            players, f"{name} does not play {team or 'any team'} in {folder}, and resume cannot change agents"
        )
        agents |= {own: format_agent(name, recorded | options) for own, (_, recorded) in players.items()}
    return agents


def _script_classes() -> dict[str, Any]:
    found = vars(sys.modules["__main__"]).values()
    agents = (value for value in found if isinstance(value, type) and issubclass(value, Agent))
    return {agent.__name__: agent for agent in agents if not agent.__module__.startswith("multiagentrl.")}
