"""Everything that decides an experiment's results. It must agree to resume the experiment, or to share it."""

import hashlib
import re
from collections.abc import Collection
from typing import Any

from multiagentrl.common.errors import UsageError
from multiagentrl.common.hashing import hashable
from multiagentrl.common.options import plain
from multiagentrl.common.settings import SETTINGS
from multiagentrl.controller.declarations import Declarations
from multiagentrl.controller.plan import Plan
from multiagentrl.messages.codec import encode

Identity = dict[str, Any]  # under names that are fit for an error
BUDGETS = ("learn_games", "learn_steps")
_FOLDERS = re.compile(r"(^|(?<=[: '\"]))([A-Za-z]:)?[/\\][^:]*[/\\](?=[^/\\]*$)")


def identify(declared: Declarations, plan: Plan) -> Identity:
    settings = plan.settings
    identity = {"simulator": settings.simulator}
    for name in (name for name, setting in SETTINGS.items() if setting.decides_results):
        identity[name] = sorted(value) if isinstance(value := getattr(settings, name), list) else value
    identity |= {f"option {name}": value for name, value in settings.options.items()}
    for team in plan.teams.values():
        identity[f"agent of {team.name}"] = team.label
        identity[f"agent ids of {team.name}"] = tuple(team.choices)
        for choice in team.distinct:
            options = {
                name: value
                for name, value in choice.all_options.items()
                if name not in choice.agent_class.limits
            }
            identity |= {
                f"option {name} of {choice.name} in {team.name}": plain(value)
                for name, value in options.items()
            }
    for group in declared.groups:
        identity |= {f"{fact} of agent {group.agent_ids[0]}": value for fact, value in group.facts.items()}
    identity |= {f"opponent {place + 1}": team.text for place, team in enumerate(plan.opponents)}
    checksums = declared.policy_checksums.items()
    return identity | {
        f"policy for {team}": f"file {crc:08x}" for team, crc in checksums if team in plan.teams
    }


def check_same(known: Identity, given: Identity, what: str, names: Collection[str]) -> None:
    for name in names:
        if _comparable(name, known) != _comparable(name, given):
            raise UsageError(
                f"{what} has other settings: "
                f"its {name} is {known.get(name)!r:.100}, not {given.get(name)!r:.100}. "
                "Give the same settings, or another name"
            )


def check_resumable(known: Identity, given: Identity, what: str, is_same_version: bool) -> None:
    """A budget may rise, and a checkpoint needs no policy. Another version may have other options."""
    names = known | given if is_same_version else known.keys() & given.keys()
    has_risen = [name for name in BUDGETS if None in (known[name], given[name]) or given[name] > known[name]]
    unneeded = [name for name in known.keys() - given.keys() if name.startswith("policy for ")]
    check_same(known, given, what, [name for name in names if name not in (*has_risen, *unneeded)])


def changed_files(known: dict[str, str], given: dict[str, str]) -> str:
    """The names of the simulator's files that differ, where both sides say what theirs are."""
    return (
        ", ".join(name for name in known | given if known.get(name) != given.get(name))
        if known and given
        else ""
    )


def digest(identity: Identity, name: str | None) -> str:
    comparable = [
        identity[key] if type(identity[key]) is not str else _comparable(key, identity)
        for key in sorted(identity)
    ]
    return hashlib.sha256(encode([name, comparable])).hexdigest()[:32]


def _comparable(name: str, identity: Identity) -> Any:
    """A path counts only by its file's name, since the digests compare what the files hold."""
    value = identity.get(name)
    if type(value) is not str:
        return hashable(value)
    text, folders = _FOLDERS.subn("", value)
    return "a folder" if name == "simulator" and folders and "." not in text else text
