"""The whole protocol, answered from saved policies: each client gets test games of its own."""

import io
import time
from typing import Any

from multiagentrl.common.errors import MultiagentError, StoppedError, require
from multiagentrl.common.terms import Phase
from multiagentrl.controller.assignment import Assignment
from multiagentrl.controller.config import Config
from multiagentrl.controller.dealer import Dealer
from multiagentrl.controller.declarations import Declarations
from multiagentrl.controller.manager import ExperimentManager
from multiagentrl.controller.plan import Plan
from multiagentrl.controller.records.block_rows import BlockRows
from multiagentrl.controller.records.recorder import Recorder
from multiagentrl.controller.records.totals import PhaseTotals
from multiagentrl.controller.schedule import Schedule, Stretch
from multiagentrl.controller.stand_in import Lineup
from multiagentrl.controller.teams import Teams
from multiagentrl.messages.replies import SERVED_NOTICE
from multiagentrl.messages.requests import OpenMessage
from multiagentrl.shipping.checked_builder import checked_builder
from multiagentrl.shipping.saved_run import SavedRun
from multiagentrl.storage.run_folder import RunFolder

# The fields of Open that matter to test games. The rest are about learning, sharing and the run folder.
_KEPT = "simulator agents test_games parallel game suggested_parallel max_parallel has_global_state live"


class ServedExperiment(Dealer):
    """It deals games as any experiment does, but has only a test phase, and writes nothing."""

    def __init__(self, declared: Declarations, plan: Plan, folder: RunFolder) -> None:
        super().__init__(plan, Teams(declared, plan, None, checked_builder))
        self.folder, stretch = folder, Stretch(Phase.TEST, self.settings.test_games)
        self.schedule = Schedule([stretch], plan.parallel, self.teams.count_steps)
        self.recorder = Recorder(folder, self.teams.builders, 0, self.settings.live)
        self.first_notices = [f"The saved policies of {folder.path} play. {SERVED_NOTICE}"]
        self._rows, self._totals = BlockRows(plan, self.teams.groups), PhaseTotals()
        self._started = time.monotonic()
        self._open_block()

    def _turn_block(self) -> None:
        if not self.is_finished and self.schedule.finished == self.schedule.size:
            self._count_games()
            self.schedule.close_block()
            self._open_block()

    def _count_games(self) -> None:
        self._totals.take_games(self._rows, self.teams.paid)
        self._totals.seconds = time.monotonic() - self._started

    def _open_block(self) -> None:
        self.is_finished = self.schedule.is_stretch_over
        if not self.is_finished:
            self.schedule.open_block()
            self.teams.start_block(self.schedule.stretch, self.schedule.first, Lineup())

    def summary(self) -> dict[str, Any]:
        return {Phase.LEARN.value: PhaseTotals().summary(), Phase.TEST.value: self._totals.summary()}

    def ask_to_stop(self) -> None:
        self.fail(StoppedError("the server is shutting down"))

    def fail(self, error: MultiagentError) -> None:
        self.failure = self.failure or error

    def remove_adapter(self, assignment: Assignment, failure: str | None) -> None:
        self.assignments.remove(assignment)
        self._turn_block()
        self._count_games()


class _ClientDeclarations(Declarations):
    def add_policy_piece(self, team: str, data: bytes) -> None:
        """The client started its training from this policy, and the served one has gone on from there."""


class ServedExperiments(ExperimentManager):
    def __init__(self, run: SavedRun) -> None:
        super().__init__(Config(run.folder, run.registry))
        self._run, self._recorded = run, run.unsaved_agents()

    def admit(self, settings: OpenMessage) -> Declarations:
        kept = {name: getattr(settings, name) for name in _KEPT.split()}
        seed = self._run.seed if settings.seed is None else settings.seed
        return _ClientDeclarations(super().admit(OpenMessage(**kept, seed=seed, learn_games=0)).settings)

    def join(self, declared: Declarations) -> Dealer:
        run, asked = self._run, declared.settings.agents
        saved = {team: run.teams[team] for team in declared.teams if team in run.teams}
        if len(declared.teams) == len(run.teams) == 1:  # a lone policy plays a lone team of any name
            saved = dict(zip(declared.teams, run.teams.values(), strict=True))
        held, wanted = ", ".join(run.teams), ", ".join(declared.teams)
        require(saved, f"this server has policies for {held}, and none for {wanted:.300}")
        agents = {team: text for team, text in self._recorded.items() if team in declared.teams} | asked
        agents |= {team: own.agent for team, own in saved.items()}
        if agents.keys() >= declared.teams.keys():
            agents.pop("", None)
        declared.settings = declared.settings.replace(agents=agents, game=run.game or declared.settings.game)
        declared.policy_files = {team: io.BytesIO(own.data) for team, own in saved.items()}
        plan = Plan(declared, run.registry)
        for name, team in plan.teams.items():
            require(
                name in saved or not any(choice.shows_learning and choice.saves for choice in team.distinct),
                f"this server has no policy for team {name}, so {team.label} would play untrained",
            )
        self.running.append(ServedExperiment(declared, plan, RunFolder(run.folder)))
        return self.running[-1]
