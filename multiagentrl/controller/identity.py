"""Everything that decides an experiment's results. It must agree to resume the experiment, or to share it."""

import hashlib
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import msgspec

from multiagentrl.common.errors import UsageError, require
from multiagentrl.common.hashing import hashable
from multiagentrl.common.options import plain
from multiagentrl.common.settings import SETTINGS
from multiagentrl.controller.declarations import Declarations
from multiagentrl.controller.plan import Plan
from multiagentrl.messages.codec import encode
from multiagentrl.version import __version__

BUDGETS = ("learn_games", "learn_steps")
_FOLDERS = re.compile(r"(^|(?<=[: '\"]))([A-Za-z]:)?[/\\][^:]*[/\\](?=[^/\\]*$)")


class Identity(msgspec.Struct):
    settings: dict[str, Any]  # under names that are fit for an error
    digests: dict[str, str] = {}  # of the simulator's code and data, by file
    option_digests: dict[str, str] = {}  # of what each option leads to, if it is a path
    conditions: dict[
        str, str
    ] = {}  # what else may change while a run is stopped, and then changes its scores
    version: str = __version__
    compared_from: int = 0  # the learn steps at the last such change. Earlier evaluations are of another task

    def check_joinable(self, given: "Identity", what: str, is_own_worker: bool) -> None:
        """A run's own workers have its data, though the simulator may have written there since."""
        self._check_same(given, what, self.settings | given.settings)
        both = self.digests | given.digests if self.digests and given.digests else {}
        names = [name for name in both if not (is_own_worker and name.startswith("the file of option "))]
        files = ", ".join(name for name in names if self.digests.get(name) != given.digests.get(name))
        require(not files, f"{what} has another version of the simulator: {files} differs")

    def check_resumable(self, given: "Identity", what: str) -> None:
        """A budget may rise, and a checkpoint needs no policy. Another version may have other options."""
        known, asked = self.settings, given.settings
        names = known | asked if self.version == given.version else known.keys() & asked.keys()
        may_differ = [
            name for name in BUDGETS if None in (known[name], asked[name]) or asked[name] > known[name]
        ]
        may_differ += [name for name in known.keys() - asked.keys() if name.startswith("policy for ")]
        self._check_same(given, what, [name for name in names if name not in may_differ])

    def changes(self, given: "Identity") -> list[str]:
        """The names of the files and conditions that differ, where both say what theirs are."""
        known, now = self.digests | self.conditions, given.digests | given.conditions
        return [name for name, value in known.items() if now.get(name, value) != value]

    def _check_same(self, given: "Identity", what: str, names: Collection[str]) -> None:
        for name in names:
            known, asked = self.settings.get(name), given.settings.get(name)
            digests = [own.option_digests.get(name.removeprefix("option ")) for own in (self, given)]
            is_same = _comparable(name, known) == _comparable(name, asked)
            if hashable(known) != hashable(asked) and None not in digests:  # a project may have moved
                is_same = digests[0] == digests[1]
            if not is_same:
                raise UsageError(
                    f"{what} has other settings: its {name} is {known!r:.200}, not {asked!r:.200}. "
                    "Give the same settings, or another name"
                )

    def digest(self, name: str | None) -> str:
        """By which a worker that comes after the end knows the run."""
        values = [
            _comparable(key, value) if type(value) is str else value
            for key, value in sorted(self.settings.items())
        ]
        inputs = [sorted(own.items()) for own in (self.digests, self.conditions)]
        return hashlib.sha256(encode([name, values, inputs])).hexdigest()[:32]


def identify(declared: Declarations, plan: Plan, agent_sources: Sequence[str] = ()) -> Identity:
    settings = plan.settings
    values = {"simulator": settings.simulator}
    for name in (name for name, setting in SETTINGS.items() if setting.decides_results):
        values[name] = sorted(value) if isinstance(value := getattr(settings, name), list) else value
    values |= {f"option {name}": value for name, value in settings.options.items()}
    for team in plan.teams.values():
        values[f"agent of {team.name}"] = team.label
        values[f"agent ids of {team.name}"] = tuple(team.choices)
        for choice in team.distinct:
            values |= {
                f"option {name} of {choice.name} in {team.name}": plain(value)
                for name, value in choice.all_options.items()
                if name not in choice.agent_class.limits
            }
    for group in declared.groups:
        values |= {f"{fact} of agent {group.agent_ids[0]}": value for fact, value in group.facts.items()}
    values |= {f"opponent {place + 1}": team.text for place, team in enumerate(plan.opponents)}
    values |= {f"teacher of {name}": team.text for name, team in plan.teachers.items()}
    values |= {f"baseline of {name}": team.text for name, team in plan.baselines.items()}
    checksums = declared.policy_checksums.items()
    values |= {f"policy for {team}": f"file {crc:08x}" for team, crc in checksums if team in plan.teams}
    files = filter(Path.is_file, (Path(source.partition("::")[0]) for source in agent_sources))
    conditions = {
        file.name: hashlib.sha256(b"".join(file.read_bytes().split())).hexdigest()[:16] for file in files
    }
    conditions["--test-game-steps"] = str(settings.test_game_steps)
    return Identity(values, settings.digests, settings.option_digests, conditions)


def _comparable(name: str, value: Any) -> Any:
    """A path counts only by its last name, since digests compare what it holds."""
    if type(value) is not str:
        return hashable(value)
    text, folders = _FOLDERS.subn("", value)
    return "a folder" if name == "simulator" and folders and "." not in text else text
