"""Makes the simulator in this process, and plays an experiment's games with it."""

import contextlib
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from multiagentrl.adapters.driver import Adapter, log
from multiagentrl.adapters.own_loop import OwnLoop
from multiagentrl.common.errors import SimulatorError, require
from multiagentrl.common.loading import library_versions
from multiagentrl.common.settings import Settings
from multiagentrl.launch.experiment_file import with_teams
from multiagentrl.launch.input_files import digests
from multiagentrl.launch.policies import choose_opponents, choose_policies, possible_team_names
from multiagentrl.launch.simulators import Found, adapter_for, find, with_verdict
from multiagentrl.messages.requests import OpenMessage


@contextlib.contextmanager
def opened_simulator(
    settings: Settings, classes: dict[str, Any], on_made: Callable[[], None] = lambda: None
) -> Iterator[tuple[Adapter, OpenMessage, dict[str, Path]]]:
    """Its adapter, and what `opening` gives. An own loop's agent classes are put in `classes`."""
    try:
        found = find(settings)
        with adapter_for(found.make(), found, lambda cls: classes.update({cls.__name__: cls})) as adapter:
            on_made()
            settings = with_verdict(settings, adapter)
            for notice in getattr(adapter.simulator, "notices", ()):
                log.warning("%s", notice)
            yield adapter, *opening(settings, found, adapter.simulator)
    except SystemExit as error:
        trace = "".join(traceback.format_exception(error, limit=-2))
        raise SimulatorError(f"the simulator raised {error!r}\n{trace}".strip()) from None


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
    opponents = choose_opponents(settings, simulator) if settings.opponents else {}
    own["opponents"] = list(opponents)
    files = {text: file for text, file in opponents.items() if file}
    return OpenMessage(**asdict(settings) | own), files | {offer.team: offer.file for offer in policies}
