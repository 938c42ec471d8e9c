"""Goes from each block of games to the next: records the last, evaluates, saves, and chooses who plays."""

from typing import Any

from multiagentrl.common import limits
from multiagentrl.common.terms import Phase
from multiagentrl.controller.evaluation import Evaluations
from multiagentrl.controller.league import LEAGUE_BLOCKS, League
from multiagentrl.controller.plan import Plan
from multiagentrl.controller.records.checkpoints import Checkpoints
from multiagentrl.controller.records.curves import Curves, require_tensorboard
from multiagentrl.controller.records.results import Results
from multiagentrl.controller.records.resuming import Resumption
from multiagentrl.controller.schedule import Schedule, Stretch
from multiagentrl.controller.stand_in import Lineup
from multiagentrl.controller.teams import Teams
from multiagentrl.storage.policies import Experience
from multiagentrl.storage.run_folder import RunFolder


class Blocks:
    """`schedule` deals the present block's games, and `rows` takes them when they finish."""

    def __init__(self, plan: Plan, teams: Teams) -> None:
        self._plan, self._teams, settings = plan, teams, plan.settings
        learn_games = limits.GAMES if settings.learn_games is None else settings.learn_games
        self._league = None
        if settings.league and learn_games and settings.learn_steps != 0:
            self._league = League(plan, lambda team: teams.snapshot(team, None, for_resuming=False))
        if settings.tensorboard:
            require_tensorboard()
        learning = Stretch(
            Phase.LEARN,
            learn_games,
            settings.learn_steps,
            learners={name for name, team in plan.teams.items() if team.learns},
            least_blocks=LEAGUE_BLOCKS if self._league else 1,
            has_endless_games=settings.learn_steps is not None and settings.test_game_steps is not None,
        )
        stretches = [learning, Stretch(Phase.TEST, settings.test_games)]
        # An evaluation has a schedule of its own, during which the main one is paused.
        self.schedule = self._main = Schedule(stretches, plan.parallel, teams.count_steps)
        self.notices: list[str] = []  # about how learning went

    def begin(self, folder: RunFolder, checkpoints: Checkpoints, resumption: Resumption | None) -> None:
        """`resumption` is None unless the folder has progress to go on from."""
        self._folder, self._checkpoints = folder, checkpoints
        steps = resumption.learn_steps if resumption else 0
        self.curves = Curves(folder, steps, self._plan.settings.tensorboard)
        self.results = Results(folder, self._plan, self._teams, self.curves, lambda: self._main.steps)
        self._evaluations = Evaluations(folder, self._plan, self._teams, steps)
        if resumption is None:
            self.results.cut_back({}, [])  # a run that was stopped before any checkpoint has left rows
            checkpoints.write_first()
        else:
            self._resume(resumption)

    def _resume(self, resumption: Resumption) -> None:
        saved, results = resumption.checkpoint, self.results
        if self._league is not None:
            self._league.set_checkpoint(saved.get("league"), self.curves.last_ratings)
        if resumption.reopens_learning(self._plan):
            first = results.reopen_learning(resumption.learn_steps, resumption.learned["seconds"])
            position = {"phase": Phase.LEARN, "first": first, "steps": resumption.learn_steps}
            self._main.set_checkpoint(position | {"steps_per_game": 0.0}, results.block.games)
            results.open_block(Phase.LEARN)
            self.save()
            self._folder.remove_test_results()
        else:
            position = saved["schedule"]
            results.set_checkpoint(saved["results"], Phase(position["phase"]), position["first"])
            self._main.set_checkpoint(position, results.block.games)
            if not resumption.is_within_block:
                self._folder.latest_save.unlink(missing_ok=True)

    def close(self) -> list[dict[str, Any]]:
        """Record a block whose games have all finished. Returns the evaluation that it ends, if any."""
        schedule = self.schedule
        if schedule is not self._main:
            self._evaluations.close_block()
            schedule.close_block()
            return [self._conclude_evaluation()] if schedule.is_stretch_over else []
        if is_learning := schedule.stretch.phase is Phase.LEARN:
            self._teams.finish_learn_block()
        if self._league is not None and is_learning:
            self.rows.gather()
            if self._league.close_block(self.rows, schedule.progress):
                self.curves.add_ratings(schedule.steps, self._league.standings.ratings)
        self.results.close_block()
        schedule.close_block()
        return []

    def _conclude_evaluation(self) -> dict[str, Any]:
        self.save()  # so that a resumed run never goes back behind what is written next
        main = self.schedule = self._main
        main.go_on()
        evaluation, improved = self._evaluations.conclude(main.first, main.steps, self.results.seconds)
        for team in improved:
            self._checkpoints.write_policy(self._folder.best, team, self._experience()[team])
        self._evaluations.write(evaluation)
        self.curves.add_evaluation(evaluation)
        return evaluation

    def find_next(self) -> bool:
        """Move to the stretch that has the next block. False if there is none."""
        main = self._main
        if self.schedule is main and not main.size and self._evaluations.is_due(main):
            main.pause()
            self.schedule = self._evaluations.begin()
        while self.schedule is main and not main.size and main.is_stretch_over:
            if main.stretch.phase is Phase.LEARN:
                self.save_policies(is_final=True)
                self.results.end_learning()
                self.notices += self._teams.learning_notices() + self._evaluations.notices(self._folder)
            if not main.next_stretch():
                return False
        self.results.open_block(main.stretch.phase)
        return True

    def open(self) -> None:
        schedule, self._main.pause_at = self.schedule, self._evaluations.next_steps
        if not schedule.size:  # a resumed block is open already
            schedule.open_block()
        self.rows = self.results.block if schedule is self._main else self._evaluations.block
        league = self._league if schedule.stretch.phase is Phase.LEARN else None
        self.rows.lineup = league.lineup(schedule.first) if league else Lineup()
        self._teams.start_block(schedule.stretch, schedule.first, self.rows.lineup)
        self._checkpoints.start_block()

    def save(self) -> None:
        progress = {"schedule": self._main.get_checkpoint(), "results": self.results.get_checkpoint()}
        if self._league is not None:
            progress["league"] = self._league.get_checkpoint()
        self._checkpoints.write(progress, is_exact=not self._main.size)
        self.save_policies()

    def save_policies(self, is_final: bool = False) -> None:
        if self._main.stretch.phase is Phase.LEARN:
            self._checkpoints.write_policies(self._experience(), is_final)

    def _experience(self) -> dict[str, Experience]:
        main = self._main
        return self._teams.experience(main.first + main.finished, main.steps, main.first + main.size)
