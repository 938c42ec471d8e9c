"""Works out where a run folder left off, checks that these settings may go on, and goes back there."""

from dataclasses import dataclass, field

import msgspec

from multiagentrl.common.errors import require
from multiagentrl.common.terms import Phase
from multiagentrl.controller.identity import BUDGETS, Identity
from multiagentrl.controller.plan import Plan
from multiagentrl.controller.position import LESSONS, Checkpoint, Position
from multiagentrl.controller.records import Records
from multiagentrl.controller.results import BlockRows, PhaseTotals
from multiagentrl.storage.policies import SavedPolicy
from multiagentrl.storage.run_folder import RunFolder, read_policy

_REPLAYED_NOTICE = (
    "The games that were in flight are played again, so the result will differ from an unbroken run's. "
    "`resume --exact` would go back to the last block's end."
)


@dataclass
class Resumption:
    """What a run folder has to go on from: a checkpoint, or for a finished run its policies."""

    folder: RunFolder | None = None
    identity: Identity | None = None
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    teams: dict[str, SavedPolicy] | None = None
    is_finished: bool = False
    drops_scores: bool = False  # of a test or an evaluation, which must then begin again
    notices: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, folder: RunFolder, exact: bool) -> "Resumption":
        if is_finished := folder.summary.exists():
            learned, position = folder.read_summary()["learn"], Position(Phase.TEST, lessons=LESSONS)
            position.first[Phase.LEARN] = learned["games"]
            position.steps = learned["steps"] + learned.get("lost_steps", 0)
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

    def restore(self, plan: Plan, records: Records, block: BlockRows) -> Position:
        """Cuts the folder back to the position that it returns, and gives `block` its finished games."""
        position, marks = self.checkpoint.position or Position(), self.checkpoint.tables
        changes = self.identity.changes(records.identity) if self.identity and self.has_progress else []
        if self.is_finished or changes:
            self.notices.append(f"The results so far are kept in {records.folder.keep_copy(position.steps)}.")
        if changes:
            self.notices.append(
                f"These have changed since this run was saved: {', '.join(changes)}. "
                "No score from before is compared or averaged with a later one."
            )
            position.baseline_means = {}
            records.identity.compared_from = position.steps + (position.phase is not Phase.EVALUATE)
        elif self.identity is not None:
            records.identity.compared_from = self.identity.compared_from
        learns_on = position.phase is Phase.TEST and (
            self.is_finished or not position.is_learning_over(plan.settings)
        )
        self.drops_scores = position.phase is not Phase.LEARN and (learns_on or bool(changes))
        if self.drops_scores:
            position.restart(position.phase)
            position.phase, marks = Phase.LEARN if learns_on else position.phase, {}
        elif self.checkpoint.block is not None:
            block.set_checkpoint(self.checkpoint.block)
        records.restore(position, marks, block, self.is_finished)
        position.evaluated_at = records.evaluated_at  # an evaluation is written after its checkpoint
        if position.phase is Phase.EVALUATE and position.steps == position.evaluated_at:
            position.end_evaluation()
        if self.has_progress:
            self.notices.append(
                f"Going on from {position.phase} game {position.first[position.phase] + block.count:,}."
            )
            self.notices += [_REPLAYED_NOTICE] * bool(position.end and position.phase is Phase.LEARN)
        return position
