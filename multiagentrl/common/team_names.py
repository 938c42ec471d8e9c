"""How a user names teams: in `TEAM=AGENT`, where a name may hold any sign, and by regrouping agents."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from multiagentrl.common.errors import require, unknown

Regroup = Mapping[str, Sequence[str]]  # ids or glob patterns, by team
_Id = TypeVar("_Id")


def split_team(text: str, names: Collection[str]) -> tuple[str, str]:
    """`[TEAM=]REST` as its team, or "", and the rest. The team is one of `names`."""
    cuts = [sign.start() for sign in re.finditer("=", text) if text[: sign.start()].strip() in names]
    return (text[: cuts[-1]].strip(), text[cuts[-1] + 1 :]) if cuts else ("", text)


def split_agent(text: str, names: Collection[str] = ()) -> tuple[str, str]:
    """`[TEAM=]NAME[:options]` as its team, or "", and the rest.

    `a:b=c` could be the agent `a` with an option, so a team with a colon is found only among `names`.
    """
    return split_team(text, [*names, text.partition(":")[0].rpartition("=")[0].strip()])


def split_again(agents: Iterable[tuple[str, str]], names: Collection[str]) -> list[tuple[str, str]]:
    """For agents that were split before the teams' `names` were known."""
    return [split_agent(f"{team}={text}" if team else text, names) for team, text in agents]


def once_each(option: str, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        require(name not in found, f"{option} is given twice{f' for {name}' if name else ' with no team'}")
        found[name] = value
    return found


def regrouped(teams: Mapping[_Id, str], regroup: Regroup) -> dict[_Id, str]:
    """Each agent's team. An id wins over a pattern."""
    if not regroup:
        return dict(teams)
    texts = dict.fromkeys(map(str, teams))
    by_id: dict[str, str] = {}
    by_pattern: dict[str, set[str]] = {}
    for team, patterns in regroup.items():
        require(team and patterns, f"regroup needs a team and its agents, not {team!r} and {patterns!r}")
        for pattern in patterns:
            if pattern in texts:
                require(by_id.setdefault(pattern, team) == team, f"regroup puts agent {pattern} in two teams")
                continue
            matches = [text for text in texts if fnmatchcase(text, pattern)]
            require(matches, "" if matches else f"regroup: {unknown('agent', pattern, texts)}")
            for text in matches:
                by_pattern.setdefault(text, set()).add(team)
    for text in by_pattern.keys() - by_id.keys():
        by_id[text], *others = found = sorted(by_pattern[text])
        require(not others, f"regroup puts agent {text} in two teams: {' and '.join(found[:2])}")
    return {agent_id: by_id.get(str(agent_id), team) for agent_id, team in teams.items()}
