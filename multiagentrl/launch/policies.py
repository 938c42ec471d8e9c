"""Which of a run folder's saved policies each team could start from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from multiagentrl.common.errors import UsageError, require
from multiagentrl.common.options import parse_agent
from multiagentrl.storage.run_folder import RunFolder, SavedPolicy

Asked = Iterable[tuple[str, str]]  # a team, or "" for all, and a run folder


@dataclass(frozen=True)
class Offer:
    team: str
    agent: str  # that learned it
    folder: str
    data: bytes

    def suits(self, agent: str | None) -> bool:
        """With no agent named, the policy brings its own."""
        return agent is None or parse_agent(agent)[0] == self.agent


def teams_named(asked: Asked) -> list[str]:
    """A whole folder names its own teams, so that an agent that learned apart plays apart again."""
    return [name for team, folder in asked for name in ([team] if team else _files(folder))]


def offers(team: str, folder: str, teams: Mapping[str, str]) -> list[Offer]:
    """`teams` has each team's name in the controller, and in the simulator."""
    files, found = _files(folder), []
    takers = [team] if team else list(teams)
    # A lone policy goes to a lone team of any name, such as one that the simulator's own loop names.
    lone = list(files) if len(files) == len(takers) == 1 else []
    for taker in takers:
        if name := next((name for name in (taker, teams.get(taker), *lone) if name in files), None):
            data = files[name].read_bytes()
            found.append(
                Offer(taker, parse_agent(SavedPolicy.read(data, files[name]).agent)[0], folder, data)
            )
    require(found, f"{folder} holds a policy for {', '.join(files)}, and none for {', '.join(takers)}")
    return found


def require_used(offered: list[Offer], used: Iterable[str]) -> None:
    """`used` are the folders that someone starts from."""
    if unused := {offer.folder for offer in offered} - set(used):
        folder = min(unused)
        held = ", ".join(f"{offer.agent} as {offer.team}" for offer in offered if offer.folder == folder)
        raise UsageError(f"no agent here can use {folder}, which was learned by {held}")


def _files(folder: str) -> dict[str, Path]:
    files = RunFolder(Path(folder)).policy_files()
    require(files, f"{folder} holds no saved policy: give the folder of a run in which an agent learned")
    return files
