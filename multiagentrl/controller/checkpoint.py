"""What a checkpoint holds, and whether an experiment with these settings may go on from it."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from multiagentrl.common.errors import require
from multiagentrl.common.terms import Phase
from multiagentrl.controller.identity import BUDGETS, Identity
from multiagentrl.controller.league import Standings
from multiagentrl.controller.plan import Plan
from multiagentrl.controller.results import PhaseTotals
from multiagentrl.storage.policies import SavedPolicy
from multiagentrl.storage.run_folder import RunFolder, read_policy


class Position(msgspec.Struct):
    """Where an experiment stands. Games are played in blocks, and between two blocks none is in flight."""

    phase: Phase = Phase.LEARN
    # By phase: the first game of the present block, or of the next. All the games before it are in `totals`.
    first: dict[Phase, int] = msgspec.field(default_factory=lambda: dict.fromkeys(Phase, 0))
    end: int = 0  # the present block has at most the games below this one. It is 0 between blocks
    steps: int = 0  # of the learn phase
    totals: dict[Phase, PhaseTotals] = msgspec.field(
        default_factory=lambda: {own: PhaseTotals() for own in Phase}
    )
    standings: Standings | None = None

    def restart(self, phase: Phase) -> None:
        self.first[phase], self.totals[phase], self.end = 0, PhaseTotals(), 0


class Checkpoint(msgspec.Struct):
    position: Position | None = None  # None until something has been played
    block: dict[str, Any] | None = None  # the present block's finished games
    tables: dict[str, tuple[int, int]] = {}  # by file: the length and CRC-32 of the earlier blocks' rows
    teams: dict[str, Any] = {}  # each as `SavedPolicy.plain` gives it

    def plain(self) -> dict[str, Any]:
        position = msgspec.to_builtins(self.position, builtin_types=(bytes,))
        return msgspec.structs.asdict(self) | {"position": position}


@dataclass
class Resumption:
    """What a run folder has to go on from: a checkpoint, or for a finished run its policies."""

    folder: RunFolder | None = None
    identity: Identity | None = None
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    teams: dict[str, SavedPolicy] | None = None
    is_finished: bool = False

    @classmethod
    def read(cls, folder: RunFolder, exact: bool) -> "Resumption":
        if is_finished := folder.summary.exists():
            learned, position = folder.read_summary()["learn"], Position(Phase.TEST)
            position.first[Phase.LEARN], position.steps = learned["games"], learned["steps"]
            position.totals[Phase.LEARN] = msgspec.convert(learned | {"teams": {}, "seats": {}}, PhaseTotals)
            checkpoint = Checkpoint(position)
            teams = {team: read_policy(file) for team, file in folder.policy_files().items()}
        elif folder.checkpoint.exists():
            checkpoint = msgspec.convert(folder.read_checkpoint(exact), Checkpoint)
            teams = {
                team: SavedPolicy.from_plain(checkpoint.teams.pop(team)) for team in list(checkpoint.teams)
            }
        else:
            is_empty = not (folder.games.exists() or folder.policy_files())
            require(is_empty, f"{folder.checkpoint} is missing, so the run cannot go on")
            return cls()
        identity = msgspec.convert(folder.read_identity(), Identity)
        return cls(folder, identity, checkpoint, teams if checkpoint.position else None, is_finished)

    @property
    def has_progress(self) -> bool:
        return self.checkpoint.position is not None

    def check(self, plan: Plan, identity: Identity) -> None:
        if self.folder is None or self.identity is None:
            return
        path, position = self.folder.path, self.checkpoint.position
        if position is not None and position.phase is Phase.TEST:
            for name, done in zip(BUDGETS, (position.totals[Phase.LEARN].games, position.steps), strict=True):
                asked = getattr(plan.settings, name)
                is_as_it_was = asked == self.identity.settings[name] and not self.is_finished
                require(
                    asked is None or asked > done or is_as_it_was,
                    f"{path} has learned from {done:,} {name.removeprefix('learn_')} already: ask for more",
                )
        self.identity.check_resumable(identity, str(path))
        for team in plan.teams.values() if position is not None and position.steps else ():
            is_missing = team.learns and team.policy is None and any(own.saves for own in team.distinct)
            require(
                not (team.is_unsaved or is_missing),
                f"{path} cannot go on: {team.label} has no get_policy, so its learning is lost",
            )
