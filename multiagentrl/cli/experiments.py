"""The commands that play an experiment: run, adapter and resume."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from multiagentrl.cli import options as opt
from multiagentrl.common.errors import StoppedError

if TYPE_CHECKING:
    from multiagentrl.adapters.conduct import Result, Watcher


def run(
    simulator: opt.Simulator,
    agents: opt.Agents = None,
    sets: opt.Sets = None,
    learn_games: opt.LearnGames = None,
    learn_steps: opt.LearnSteps = None,
    test_games: opt.TestGames = None,
    seed: opt.Seed = None,
    policies: opt.Policies = None,
    frozen: opt.Frozen = None,
    agents_from: opt.AgentsFrom = None,
    out: opt.Out = None,
    parallel: opt.Parallel = None,
    workers: opt.Workers = None,
    record: opt.Record = None,
    trace: opt.Trace = False,
    in_process: opt.InProcess = False,
    timeout: opt.Timeout = None,
) -> None:
    """Learn, then test, with a controller process and an adapter."""
    from multiagentrl.launch.running import Venue, run_experiment

    settings = opt.settings_from(
        *(simulator, agents, sets, policies, agents_from, frozen),
        learn_games=learn_games,
        learn_steps=learn_steps,
        test_games=1 if trace and test_games is None else test_games,
        seed=seed,
        parallel=parallel,
        workers=workers,
        record=record,
    )
    venue = Venue(in_process=in_process, out=out, timeout=timeout)
    _show(lambda watcher: run_experiment(settings, venue, watcher), trace)


def adapter(
    simulator: opt.Simulator,
    connect: opt.Connect = opt.DEFAULT_ENDPOINT,
    key: opt.KeyFile = None,
    agents: opt.Agents = None,
    sets: opt.Sets = None,
    learn_games: opt.LearnGames = None,
    learn_steps: opt.LearnSteps = None,
    test_games: opt.TestGames = None,
    seed: opt.Seed = None,
    policies: opt.Policies = None,
    frozen: opt.Frozen = None,
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="The run folder's name. An unfinished one goes on.")
    ] = None,
    share: Annotated[bool, Option("--share", help="Feed the named experiment with other adapters.")] = False,
    expect: Annotated[
        int | None, Option("--expect", metavar="N", min=1, help="With --share: how many adapters will join.")
    ] = None,
    parallel: opt.Parallel = None,
    workers: opt.Workers = None,
    record: opt.Record = None,
    trace: opt.Trace = False,
    wait: opt.Wait = None,
    timeout: opt.Timeout = None,
) -> None:
    """Play a simulator against a controller that runs elsewhere."""
    from multiagentrl.launch.hosting import Address
    from multiagentrl.launch.running import Venue, run_experiment

    settings = opt.settings_from(
        *(simulator, agents, sets, policies, None, frozen),
        learn_games=learn_games,
        learn_steps=learn_steps,
        test_games=1 if trace and test_games is None else test_games,
        seed=seed,
        parallel=parallel,
        workers=workers,
        record=record,
        name=name,
        share=share,
    )
    venue = Venue(Address(connect, key, wait), timeout=timeout, expected_adapters=expect)
    _show(lambda watcher: run_experiment(settings, venue, watcher), trace, is_local=False)


def resume(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder of an unfinished run.")],
    in_process: opt.InProcess = False,
    timeout: opt.Timeout = None,
) -> None:
    """Go on from a run's last checkpoint."""
    from multiagentrl.launch.running import Venue, resume_experiment

    _show(lambda watcher: resume_experiment(folder, Venue(in_process=in_process, timeout=timeout), watcher))


def _show(play: Callable[["Watcher"], "Result"], trace: bool = False, is_local: bool = True) -> None:
    from multiagentrl.cli.display import Display, print_result
    from multiagentrl.messages.replies import UNSAVED_NOTICE

    with Display(trace) as display:
        try:
            result = play(display)
        except (KeyboardInterrupt, StoppedError) as stop:
            if display.plan is None:
                raise StoppedError(str(stop) or "stopped before the experiment began") from None
            if any(UNSAVED_NOTICE in notice for notice in display.plan.notices):
                raise StoppedError(f"stopped. The games so far are in {display.plan.folder}") from None
            folder = Path(display.plan.folder)
            way = f"`multiagentrl resume {folder}`" if is_local else f"this command and --name {folder.name}"
            raise StoppedError(f"stopped. Go on from the last checkpoint with {way}") from None
    print_result(result)
