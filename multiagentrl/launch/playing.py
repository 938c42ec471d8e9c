"""Makes the simulator in this process, and plays an experiment's games with it."""

import contextlib
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from multiagentrl.adapters.client import Client
from multiagentrl.adapters.driver import Adapter, Watcher, log
from multiagentrl.adapters.own_loop import OwnLoop
from multiagentrl.common.errors import SimulatorError, require
from multiagentrl.common.hashing import hashable
from multiagentrl.common.loading import library_versions
from multiagentrl.common.settings import STAND_INS, Settings
from multiagentrl.launch.experiment_file import saved_runs, with_teams
from multiagentrl.launch.input_files import digests
from multiagentrl.launch.policies import choose_policies, choose_stand_ins, possible_team_names
from multiagentrl.launch.simulators import Found, adapter_for, find, with_verdict
from multiagentrl.messages.replies import GamesMessage, PlanMessage
from multiagentrl.messages.requests import OpenMessage


@contextlib.contextmanager
def opened_simulator(
    settings: Settings, classes: dict[str, Any], on_made: Callable[[], None] = lambda: None
) -> Iterator[tuple[Adapter, OpenMessage, dict[str, Path]]]:
    """Its adapter, and what `opening` gives. An own loop's agent classes are put in `classes`."""

    def open_with(options: dict[str, Any]) -> Any:
        found = find(settings.replace(options=options))
        return found, stack.enter_context(
            adapter_for(found.make(), found, lambda cls: classes.update({cls.__name__: cls}))
        )

    try:
        with contextlib.ExitStack() as stack:
            found, adapter = open_with(settings.options)
            on_made()
            settings = with_verdict(settings, adapter)
            for notice in getattr(adapter.simulator, "notices", ()):
                log.warning("%s", notice)
            message, files = opening(settings, found, adapter.simulator)
            theirs = next((run.options for run in saved_runs(settings.baselines)), found.options)
            if hashable(theirs) != hashable(found.options):
                log.warning("The baseline plays with its own run's options: %.500r.", theirs)
                adapter = _Reopening(
                    adapter, stack, lambda own: open_with(theirs if own else settings.options)[1]
                )
            yield adapter, message, files
    except SystemExit as error:
        trace = "".join(traceback.format_exception(error, limit=-2))
        raise SimulatorError(f"the simulator raised {error!r}\n{trace}".strip()) from None


class _Reopening(Adapter):
    """For a baseline that has options of its own. Only one simulator is open at a time."""

    def __init__(
        self, first: Adapter, opened: contextlib.ExitStack, reopen: Callable[[bool], Adapter]
    ) -> None:
        self._adapter, self._opened, self._reopen, self._is_baseline = first, opened, reopen, False

    def declare(self, client: Client, settings: OpenMessage, watcher: Watcher) -> None:
        self._declared = client, settings, watcher
        self._adapter.declare(*self._declared)

    def play(self, plan: PlanMessage, deal: GamesMessage) -> None:
        if deal.is_baseline != self._is_baseline:
            self._opened.close()
            self._adapter, self._is_baseline = self._reopen(deal.is_baseline), deal.is_baseline
            self._adapter.declare(*self._declared)
            self._declared[0].queued.clear()  # the controller knows these agents
        self._adapter.play(plan, deal)

    def finish(self) -> None:
        self._adapter.finish()


def opening(settings: Settings, found: Found, simulator: Any) -> tuple[OpenMessage, dict[str, Path]]:
    """The message, and the policy file that each team starts from."""
    settings = with_teams(settings, possible_team_names(simulator, settings.regroup))
    own: dict[str, Any] = {"simulator": found.label, "options": found.options, "agents_from": []}
    own["has_global_state"] = True  # any step may bring one
    own["digests"], own["option_digests"] = digests(found.label, found.options, found.path_options)
    own["versions"] = library_versions()
    if settings.test_games is None:
        own["test_games"] = simulator.test_games
    if simulator.learn_games is not None:
        own["suggested_learn_games"] = simulator.learn_games
    if isinstance(simulator, OwnLoop):
        own["max_parallel"] = 1
    else:
        most, asked = simulator.max_test_games, settings.test_games
        require(
            most is None or asked is None or asked <= most, f"there are only {most} test worlds, not {asked}"
        )
        own |= {"game": simulator.game, "max_parallel": simulator.max_parallel}
        own["suggested_parallel"] = 1 if settings.instances == "one" else simulator.parallel
    policies = choose_policies(settings, simulator)
    own["policies"] = {offer.team: str(Path(offer.folder).resolve()) for offer in policies}
    saved: dict[str, Path | str | None] = {}
    for name in STAND_INS:
        saved |= (chosen := choose_stand_ins(getattr(settings, name), settings, simulator))
        own[name] = list(chosen)
    own["saved_agents"] = {text: agent for text, agent in saved.items() if isinstance(agent, str)}
    files = {text: file for text, file in saved.items() if isinstance(file, Path)}
    return OpenMessage(**asdict(settings) | own), files | {offer.team: offer.file for offer in policies}
