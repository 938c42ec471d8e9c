"""What an experiment keeps in its run folder, other than scores: settings, policies and checkpoints."""

import platform
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tomli_w

from multiagentrl import __version__
from multiagentrl.common.errors import AgentError, UsageError, require
from multiagentrl.common.hashing import hashable
from multiagentrl.common.options import plain
from multiagentrl.controller.lineup import Lineup
from multiagentrl.controller.roster import Roster
from multiagentrl.controller.team import Team
from multiagentrl.messages.codec import UnsendableError
from multiagentrl.messages.requests import OpenMessage
from multiagentrl.storage.files import write_whole
from multiagentrl.storage.run_folder import RunFolder, SavedPolicy

CHECKPOINT_SECONDS = 5.0
_MOST_TIME_SAVING = 0.1  # as a share of the run


def identify(settings: OpenMessage, roster: Roster, lineup: Lineup) -> dict[str, Any]:
    """Everything that decides an experiment's results, under names fit for an error."""
    identity = _plain_settings(settings, lineup) | roster.describe()
    identity |= {f"option {name}": value for name, value in settings.options.items()}
    for team in lineup.teams:
        identity[f"agent of {team.roster.name}"] = team.label
        for choice in team.choices:
            identity |= {
                f"option {name} of {choice.name}": plain(value) for name, value in choice.all_options.items()
            }
    return identity


def check_same(known: dict[str, Any], given: dict[str, Any], what: str, only_known: bool = False) -> None:
    for name in known if only_known else known | given:
        if hashable(known.get(name)) != hashable(given.get(name)):
            raise UsageError(
                f"{what} has other settings: "
                f"its {name} is {known.get(name)!r:.100}, not {given.get(name)!r:.100}. "
                "Give the same settings, or another name"
            )


def _plain_settings(settings: OpenMessage, lineup: Lineup) -> dict[str, Any]:
    return {
        "simulator": settings.simulator,
        "seed": settings.seed,
        "learn_games": lineup.learn_games,
        "learn_steps": settings.learn_steps,
        "test_games": settings.test_games,
        "parallel": lineup.parallel,
        "frozen": sorted(settings.frozen),
    }


def _for_toml(value: Any) -> Any:
    """What TOML has no exact form for, such as None or a tuple, is written as a Python literal."""
    if type(value) is dict and all(type(name) is str for name in value):
        return {name: _for_toml(item) for name, item in value.items()}
    if type(value) is list:
        return list(map(_for_toml, value))
    return value if type(value) in (str, int, float, bool) else {"literal": repr(value)}


class Archive:
    def __init__(
        self, folder: RunFolder, identity: dict[str, Any], teams: Sequence[Team], every: float
    ) -> None:
        self._folder, self._identity, self._teams, self._every = folder, identity, teams, every
        self._next_checkpoint = time.monotonic() + every

    def write_settings(self, settings: OpenMessage, lineup: Lineup, agents_from: list[str]) -> None:
        given = {
            name: value for name, value in _plain_settings(settings, lineup).items() if value is not None
        }
        content = given | {
            "workers": settings.workers or 1,
            "record": settings.record,
            "agents_from": agents_from,
            "options": settings.options,
            "agents": {team.roster.name: team.full_text for team in lineup.teams if team.is_uniform},
            "policies": settings.policy_folders,
            "versions": {
                "multiagentrl": __version__,
                "python": platform.python_version(),
                "numpy": np.__version__,
            },
        }
        write_whole(self._folder.settings, tomli_w.dumps(_for_toml(content)).encode())

    def write_policies(self) -> None:
        for team in self._teams:
            if (saved := team.save("get_policy")) is not None:
                _saving(f"the policy of {team.lineup.label}", self._folder.write_policy, team.name, saved)

    @property
    def is_checkpoint_due(self) -> bool:
        return time.monotonic() >= self._next_checkpoint

    def write_first_checkpoint(self) -> None:
        self._folder.write_checkpoint({"version": __version__, "identity": self._identity, "progress": None})

    def write_checkpoint(self, progress: dict[str, Any], with_policies: bool) -> None:
        started = time.monotonic()
        saves = {team.name: team.save("get_checkpoint") for team in self._teams}
        content = {
            "version": __version__,
            "identity": self._identity,
            "progress": progress,
            "teams": {name: vars(saved) for name, saved in saves.items() if saved is not None},
            "actions": {team.name: team.table.values for team in self._teams},
        }
        _saving("an agent's checkpoint", self._folder.write_checkpoint, content)
        if with_policies:
            self.write_policies()
        now = time.monotonic()
        self._next_checkpoint = now + max(
            self._every, min(self._every, 1) * (now - started) / _MOST_TIME_SAVING
        )

    def restore(self, unsaved: list[str]) -> dict[str, Any] | None:
        """Put the agents back as the checkpoint has them, and return its progress; None at the start."""
        folder = self._folder
        if not folder.checkpoint.exists():
            require(not folder.games.exists(), f"{folder.checkpoint} is missing, so the run cannot go on")
            return None
        content = folder.read_checkpoint()
        # A later version may have options that this checkpoint has never heard of.
        check_same(content["identity"], self._identity, str(folder.path), content["version"] != __version__)
        if content["progress"] is not None:
            names = ", ".join(unsaved)
            require(
                not unsaved, f"{folder.path} cannot go on: {names} has no get_policy, so its learning is lost"
            )
            for team in self._teams:
                team.table.places(content["actions"][team.name])
                if team.name in content["teams"]:
                    team.restore("set_checkpoint", SavedPolicy(**content["teams"][team.name]))
        return content["progress"]  # type: ignore[no-any-return]


def _saving(what: str, write: Callable[..., None], *arguments: Any) -> None:
    try:
        write(*arguments)
    except UnsendableError as error:
        raise AgentError(f"{what} cannot be saved: {error}") from None
