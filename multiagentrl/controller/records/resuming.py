"""Works out where a run folder left off, and whether these settings may go on from there."""

from dataclasses import dataclass, field
from typing import Any

from multiagentrl import __version__
from multiagentrl.common.errors import require
from multiagentrl.common.terms import Phase
from multiagentrl.controller.plan import Plan
from multiagentrl.controller.records.identity import BUDGETS, Identity, changed_files, check_resumable
from multiagentrl.storage.policies import SavedPolicy
from multiagentrl.storage.run_folder import RunFolder, read_policy


@dataclass
class Resumption:
    """A checkpoint, or for a finished run its policies."""

    folder: RunFolder
    checkpoint: dict[str, Any] = field(default_factory=dict)
    teams: dict[str, SavedPolicy] = field(default_factory=dict)
    is_finished: bool = False
    is_within_block: bool = False

    @classmethod
    def read(cls, folder: RunFolder, exact: bool) -> "Resumption":
        if folder.summary.exists():
            teams = {team: read_policy(file) for team, file in folder.policy_files().items()}
            return cls(folder, {"learn": folder.read_summary()["learn"]}, teams, is_finished=True)
        if not folder.checkpoint.exists():
            require(not folder.games.exists(), f"{folder.checkpoint} is missing, so the run cannot go on")
            return cls(folder)
        checkpoint = folder.read_checkpoint(exact)
        teams = {team: SavedPolicy.from_plain(saved) for team, saved in checkpoint.pop("teams", {}).items()}
        return cls(
            folder, checkpoint, teams, is_within_block=bool(checkpoint.get("schedule", {}).get("size"))
        )

    @property
    def has_progress(self) -> bool:
        return self.is_finished or "schedule" in self.checkpoint

    @property
    def greedy_teams(self) -> list[str]:
        return [
            team for team, saved in self.teams.items() if saved.was_tested_greedily and not self.is_finished
        ]

    def reopens_learning(self, plan: Plan) -> bool:
        """Whether learning was over, and now has a larger budget."""
        if self.is_finished or not self.has_progress:
            return self.is_finished
        is_raised = any(self.checkpoint["identity"][name] != getattr(plan.settings, name) for name in BUDGETS)
        return is_raised and self.checkpoint["schedule"]["phase"] != Phase.LEARN

    @property
    def learned(self) -> dict[str, Any]:
        """The learn phase's games, steps and seconds."""
        return self.checkpoint["learn"] if self.is_finished else self.checkpoint["results"]["totals"]["learn"]  # type: ignore[no-any-return]

    @property
    def learn_steps(self) -> int:
        position = self.checkpoint.get("schedule", {})
        return int((position if position.get("phase") == Phase.LEARN else self.learned)["steps"])

    def check(self, plan: Plan, identity: Identity) -> None:
        path, settings = self.folder.path, plan.settings
        if "identity" in self.checkpoint:
            check_resumable(
                self.checkpoint["identity"], identity, str(path), self.checkpoint["version"] == __version__
            )
        for team in plan.teams.values() if self.has_progress else ():
            is_lost = team.is_unsaved or (
                self.is_finished
                and self.learned["steps"]
                and team.learns
                and team.name not in self.teams
                and any(c.saves for c in team.distinct)
            )
            require(
                not is_lost, f"{path} cannot go on: {team.label} has no get_policy, so its learning is lost"
            )
        for budget, count in (
            (("learn_games", "games"), ("learn_steps", "steps")) if self.reopens_learning(plan) else ()
        ):
            asked, done = getattr(settings, budget), self.learned[count]
            require(
                asked is None or asked > done,
                f"{path} has learned from {done:,} {count} already: ask for more",
            )

    def notices(self, plan: Plan) -> list[str]:
        notices = []
        if files := changed_files(self.checkpoint.get("digests", {}), plan.settings.digests):
            notices.append(f"The simulator has changed since this run was saved: {files}.")
        if self.is_within_block and self.checkpoint["schedule"]["phase"] == Phase.LEARN:
            notices.append(
                "The games that were in flight are played again, so the result will differ from an unbroken "
                "run's. `resume --exact` would go back to the last block's end."
            )
        return notices
