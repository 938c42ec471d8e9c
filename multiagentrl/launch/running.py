"""Runs one experiment from its settings."""

import contextlib
import dataclasses
import logging
import secrets
import sys
import threading
import time
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from multiagentrl.adapters.driver import Result, Watcher, drive
from multiagentrl.agents.base import Agent
from multiagentrl.common.errors import LinkError, SimulatorError, StoppedError, require
from multiagentrl.common.options import format_agent, parse_agent
from multiagentrl.common.settings import Settings
from multiagentrl.launch import hosting
from multiagentrl.launch.children import Child
from multiagentrl.launch.experiment_file import expand, overlay, read_settings, sendable, with_teams
from multiagentrl.launch.hosting import Address, PrivateController
from multiagentrl.launch.opening import opening
from multiagentrl.launch.simulators import adapter_for, agent_sources, find, with_verdict
from multiagentrl.launch.stopping import Stopper
from multiagentrl.storage.run_folder import RunFolder, timed_name

log = logging.getLogger("multiagentrl")

_WORKERS_LEAVING_SECONDS = 0.5


@dataclasses.dataclass(frozen=True)
class Deployment:
    """Where the controller is: at an address, in this process, or else in a process of its own."""

    address: Address | None = None
    in_process: bool | None = False  # None: unless there is an address, or the settings have workers
    out: Path | None = None
    resume: bool = False
    may_kill_process: bool = False  # if an agent in it is stuck after Ctrl-C. Never for a notebook
    timeout: float | None = None  # for one reply
    expected_adapters: int | None = None  # on a shared experiment, if more than this run's workers
    classes: Mapping[str, type[Agent]] = dataclasses.field(default_factory=dict)  # a script's own agents


def run_experiment(settings: Settings, deployment: Deployment, watcher: Watcher) -> Result:
    settings = expand(settings)
    workers = settings.workers or 1
    in_process = deployment.in_process
    if in_process is None:
        in_process = workers == 1
    if workers > 1:
        require(not in_process, "--workers needs a controller process, so leave out --in-process")
        require(isinstance(settings.simulator, str | Path), "workers need the simulator's name or folder")
        name = settings.name or f"{timed_name(str(settings.simulator))}-{secrets.token_hex(2)}"
        settings = settings.replace(name=name, share=True)
    out, sources = None if deployment.out is None else str(deployment.out), agent_sources(settings)
    game = str(settings.simulator)
    classes = _script_classes() | dict(deployment.classes)

    stopper = Stopper(watcher)
    with stopper.listening(deployment.may_kill_process), _naming_exits(), contextlib.ExitStack() as stack:
        private = None
        if deployment.address is None and not in_process:  # it starts up while the simulator does
            private = PrivateController(out, sources, deployment.resume, game)
            stack.callback(private.close)
            hosting.preload(game)
        found = find(settings)
        simulator = found.make()
        adapter = stack.enter_context(
            adapter_for(simulator, found, lambda cls: classes.update({cls.__name__: cls}))
        )
        settings = with_verdict(settings, adapter)
        message, policies = opening(settings, found, adapter.simulator)
        message = message.replace(
            live=watcher.wants_frames, workers=deployment.expected_adapters or settings.workers
        )
        for notice in getattr(simulator, "notices", ()):
            log.warning("%s", notice)

        address = deployment.address if private is None else private.address()
        if address is None:
            config = hosting.controller_config(out, sources, classes, resume=deployment.resume)
            link = stack.enter_context(hosting.in_process(config))
        else:
            message = message.replace(token=address.token)
            checks = {} if private is None else {"check_peer": private.check_alive}
            link = stack.enter_context(hosting.connected(address, deployment.timeout, **checks))
            others = _workers(workers - 1, settings, address, deployment.timeout, message.workers)
            stopper.workers += stack.enter_context(others)
        try:
            return drive(adapter, link, message, policies, watcher, stopper.disarm)
        except BaseException as error:
            if private is not None and (isinstance(error, LinkError) or not link.is_idle):
                private.close(grace=0)  # it is stuck or frozen, and would not save
                if isinstance(error, LinkError) and error.folder is not None:
                    RunFolder(error.folder).record_failure(str(error))
            raise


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


@contextlib.contextmanager
def _naming_exits() -> Iterator[None]:
    try:
        yield
    except SystemExit as error:
        raise SimulatorError(
            f"the simulator raised {error!r}\n{''.join(traceback.format_exception(error, limit=-2))}".strip()
        ) from None


def _script_classes() -> dict[str, Any]:
    found = vars(sys.modules["__main__"]).values()
    agents = (value for value in found if isinstance(value, type) and issubclass(value, Agent))
    return {agent.__name__: agent for agent in agents if not agent.__module__.startswith("multiagentrl.")}


@contextlib.contextmanager
def _workers(
    count: int, settings: Settings, address: Address, timeout: float | None, expected: int | None
) -> Iterator[list[Child]]:
    task = {
        "settings": sendable(settings) | {"workers": 1},
        "address": vars(address) | {"key_file": address.key_file and str(address.key_file)},
        "deployment": {"timeout": timeout, "expected_adapters": expected},
    }
    children = [Child(f"{__name__}:_work", task) for _ in range(count)]
    try:
        yield children
    finally:
        for child in children:
            if (ending := child.bad_ending()) is not None:
                log.error("A worker's process %s, and its games went to the others.", ending)
            child.ask_to_stop()
        deadline = time.monotonic() + _WORKERS_LEAVING_SECONDS
        for child in children:
            child.close(max(0.0, deadline - time.monotonic()))


def _work(task: dict[str, Any], stop: threading.Event) -> None:
    """One more adapter on a shared experiment."""
    settings = Settings(**task["settings"])
    key_file = task["address"]["key_file"]
    address = Address(**task["address"] | {"key_file": key_file and Path(key_file)})
    watcher = Watcher()

    def pass_on_stop() -> None:
        stop.wait()
        watcher.wants_to_stop = True

    threading.Thread(target=pass_on_stop, daemon=True).start()
    logging.getLogger("multiagentrl").setLevel(logging.ERROR)  # the first adapter has said it all
    try:
        run_experiment(settings, Deployment(address, **task["deployment"]), watcher)
    except Exception as error:
        if not (isinstance(error, StoppedError) or stop.is_set()):
            log.error("A worker failed, and its games go to the others: %s: %s", type(error).__name__, error)
