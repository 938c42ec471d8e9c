"""The commands that play an experiment: run, adapter and resume."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from multiagentrl import catalog
from multiagentrl.cli import options as opt
from multiagentrl.common.errors import StoppedError
from multiagentrl.common.settings import SETTINGS, Settings

if TYPE_CHECKING:
    from multiagentrl.adapters.driver import Result, Watcher

_Cluster = Annotated[
    str | None,
    Option("--cluster", metavar="ADDRESS", help="A Dask scheduler, whose machines run the workers."),
]
_RECORDED = [name for name, setting in SETTINGS.items() if setting.is_recorded]


@opt.takes_settings(*_RECORDED)
def run(
    simulator: opt.Simulator,
    settings: Settings,
    out: opt.Out = None,
    trace: opt.Trace = False,
    in_process: opt.InProcess = False,
    cluster: _Cluster = None,
    timeout: opt.Timeout = None,
) -> None:
    """Learn, then test, with a controller process and an adapter."""
    from multiagentrl.common.processes import launcher_kept

    modules = ["multiagentrl.launch.workers", *catalog.modules_of(simulator.partition(":")[0])]
    with launcher_kept([] if in_process or cluster else modules):
        from multiagentrl.launch.running import Deployment, run_experiment

        deployment = Deployment(
            in_process=in_process, may_kill_process=in_process, cluster=cluster, out=out, timeout=timeout
        )
        _show(lambda watcher: run_experiment(_traced(settings, trace), deployment, watcher), trace)


@opt.takes_settings(*(name for name in SETTINGS if name != "agents_from"))
def adapter(
    simulator: opt.Simulator,
    settings: Settings,
    connect: opt.Connect = opt.DEFAULT_ENDPOINT,
    key: opt.KeyFile = None,
    expect: Annotated[
        int | None, Option("--expect", metavar="N", min=1, help="With --share: how many adapters will join.")
    ] = None,
    trace: opt.Trace = False,
    wait: opt.Wait = None,
    timeout: opt.Timeout = None,
) -> None:
    """Play a simulator against a controller that runs elsewhere."""
    from multiagentrl.launch.hosting import Address
    from multiagentrl.launch.running import Deployment, run_experiment

    deployment = Deployment(Address(connect, key, wait), timeout=timeout, expected_adapters=expect)
    _show(
        lambda watcher: run_experiment(_traced(settings, trace), deployment, watcher), trace, is_local=False
    )


@opt.takes_settings("learn_games", "learn_steps", "agents", "test_game_steps", "exact")
def resume(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder.")],
    settings: Settings,
    in_process: opt.InProcess = False,
    cluster: _Cluster = None,
    timeout: opt.Timeout = None,
) -> None:
    """Go on from a run's newest save.

    A larger budget goes on with a finished run too. --agent raises an agent's limits, such as max_states.
    """
    from multiagentrl.launch.running import Deployment, resume_experiment

    deployment = Deployment(
        in_process=in_process, may_kill_process=in_process, cluster=cluster, timeout=timeout
    )
    _show(lambda watcher: resume_experiment(folder, settings, deployment, watcher))


def _traced(settings: Settings, trace: bool) -> Settings:
    return settings.replace(test_games=1) if trace and settings.test_games is None else settings


def _show(play: Callable[["Watcher"], "Result"], trace: bool = False, is_local: bool = True) -> None:
    from multiagentrl.cli.display import Display, print_result
    from multiagentrl.messages.replies import SERVED_NOTICE, UNSAVED_NOTICE

    with Display(trace) as display:
        try:
            result = play(display)
        except (KeyboardInterrupt, StoppedError) as stop:
            if display.plan is None:
                raise StoppedError(str(stop) or "stopped before the experiment began") from None
            if display.was_told(SERVED_NOTICE):
                raise StoppedError("stopped") from None
            if display.was_told(UNSAVED_NOTICE):
                raise StoppedError(f"stopped. The games so far are in {display.plan.folder}") from None
            folder = Path(display.plan.folder)
            way = f"`multiagentrl resume {folder}`" if is_local else f"this command and --name {folder.name}"
            raise StoppedError(f"stopped. Go on with {way}") from None
    print_result(result)
    if not display.was_told(SERVED_NOTICE):
        print(f"Run folder: {result.folder}")
