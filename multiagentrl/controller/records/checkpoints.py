"""Saves an experiment in its run folder, and decides when: settings, policies and checkpoints."""

import platform
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tomli_w

from multiagentrl import __version__
from multiagentrl.common.errors import AgentError
from multiagentrl.common.settings import SETTINGS
from multiagentrl.controller.plan import Plan
from multiagentrl.controller.records.identity import Identity
from multiagentrl.controller.teams import Teams
from multiagentrl.messages.codec import UnsendableError
from multiagentrl.storage.files import write_whole
from multiagentrl.storage.policies import Experience
from multiagentrl.storage.run_folder import RunFolder, read_policy

CHECKPOINT_SECONDS = 5.0  # the least time between checkpoints at the ends of blocks
_SAVE_WITHIN_BLOCK_AFTER = 5  # times as long
_MOST_TIME_SAVING = 0.1  # as a share of the run
# A run is quick if it stops this soon after a block's end, and this soon after a checkpoint.
_QUICK_BLOCK_SECONDS, _QUICK_REPLAY_SECONDS = 2.0, 8.0


class Checkpoints:
    def __init__(self, folder: RunFolder, plan: Plan, identity: Identity, teams: Teams, every: float) -> None:
        self._folder, self._plan, self._every = folder, plan, every
        self._teams = teams
        self._heading = {"version": __version__, "identity": identity, "digests": plan.settings.digests}
        self._saved_at = self._block_started = time.monotonic()
        self._rest = 0.0  # keeps saving within its share of the time
        self._is_last_exact = not folder.latest_save.exists()
        files = folder.policy_files().items()
        self._steps_saved = {
            team: (read_policy(file).experience or Experience()).steps for team, file in files
        }

    def start_block(self) -> None:
        self._block_started = time.monotonic()

    def is_due(self, between_blocks: bool) -> bool:
        wait = self._every if between_blocks else max(0.2, _SAVE_WITHIN_BLOCK_AFTER * self._every)
        return time.monotonic() - self._saved_at >= max(wait, self._rest)

    @property
    def is_quick_to_replay(self) -> bool:
        """If so, a stopped run goes back to its last checkpoint, and so ends as an unbroken one would."""
        now = time.monotonic()
        is_soon = (
            now - self._block_started < _QUICK_BLOCK_SECONDS and now - self._saved_at < _QUICK_REPLAY_SECONDS
        )
        return is_soon and self._is_last_exact

    def write_settings(self, agents_from: list[str]) -> None:
        agents = {name: team.text for name, team in self._plan.teams.items() if len(team.distinct) == 1}
        settings = self._plan.settings.replace(
            agents=agents, agents_from=agents_from, workers=self._plan.settings.workers or 1
        )
        names = ["simulator", *(name for name, setting in SETTINGS.items() if setting.is_recorded)]
        values = {name: getattr(settings, name) for name in names}
        content = {name: value for name, value in values.items() if value is not None and value is not False}
        content["versions"] = {
            "multiagentrl": __version__,
            "python": platform.python_version(),
            "numpy": np.__version__,
        }
        write_whole(self._folder.settings, tomli_w.dumps(_for_toml(content)).encode())

    def write_first(self) -> None:
        self._folder.write_checkpoint(self._heading)

    def write(self, progress: dict[str, Any], is_exact: bool) -> None:
        started = time.monotonic()
        teams = {
            team: self._teams.snapshot(team, None, for_resuming=True).plain() for team in self._plan.teams
        }
        _saving(
            "an agent's checkpoint",
            self._folder.write_checkpoint,
            self._heading | progress | {"teams": teams},
            is_exact,
        )
        self._saved_at, self._is_last_exact = time.monotonic(), is_exact
        self._rest = min(self._every, 1) * (self._saved_at - started) / _MOST_TIME_SAVING

    def write_policies(self, experience: dict[str, Experience], is_final: bool = False) -> None:
        """After `resume --exact` a saved policy may have learned more. Only the final one replaces it."""
        started = time.monotonic()
        for team in self._plan.teams:
            if is_final or experience[team].steps >= self._steps_saved.get(team, 0):
                self.write_policy(self._folder, team, experience[team])
        self._rest += min(self._every, 1) * (time.monotonic() - started) / _MOST_TIME_SAVING

    def write_policy(self, folder: RunFolder, team: str, experience: Experience) -> None:
        saved = self._teams.snapshot(team, experience, for_resuming=False)
        if any(group.policy is not None for group in saved.groups):
            _saving(f"the policy of {self._plan.teams[team].label}", folder.write_policy, team, saved)


def _saving(what: str, write: Callable[..., None], *arguments: Any) -> None:
    try:
        write(*arguments)
    except UnsendableError as error:
        raise AgentError(f"{what} cannot be saved: {error}") from None


def _for_toml(value: Any) -> Any:
    """What TOML has no exact form for, such as None or a tuple, is written as a Python literal."""
    if type(value) is dict and all(type(name) is str for name in value):
        return {name: _for_toml(item) for name, item in value.items()}
    if type(value) is list:
        return list(map(_for_toml, value))
    return value if type(value) in (str, int, float, bool) else {"literal": repr(value)}
