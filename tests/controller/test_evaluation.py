import csv
import json

import pytest

import multiagentrl
from multiagentrl import core
from multiagentrl.storage.run_folder import RunFolder, read_policy
from tests.launch.test_long_runs import Treadmill, failing_at
from tests.support.corridor import Corridor
from tests.support.processes import CORRIDOR, cli, games, games_bytes
from tests.support.wire import Wire, message, opening

SETTINGS = {"learn_steps": 6000, "eval_every": 1000, "eval_games": 10, "test_games": 20, "parallel": 4}


def table(folder, name="evaluations.csv", without="seconds"):
    rows = csv.DictReader((folder / name).read_text().splitlines())
    return [{column: cell for column, cell in row.items() if column != without} for row in rows]


class Ramp(core.Simulator):
    """One step, which pays what the agent says."""

    actions = tuple(range(100))

    def reset(self, game):
        return core.Step({0: 0})

    def step(self, actions):
        return core.Step({}, {0: actions[0]}, terminated=True)


class Peaking(core.BaseControllerAgent):
    """It is at its best after 40 steps."""

    learned = 0

    def act(self, state, legal_actions, explore):
        return 0 if explore else 99 - abs(self.learned - 40)

    def learn(self, state, action, reward):
        self.learned += 1

    def get_policy(self):
        return self.learned

    def set_policy(self, policy):
        self.learned = policy


def test_an_evaluation_plays_as_a_test_would_and_the_best_policy_is_kept(run, caplog):
    result = run(Ramp, Peaking, learn_games=70, eval_every=20, eval_games=3, test_games=2)
    found = [(int(row["steps"]), float(row["mean"])) for row in table(result.folder)]
    assert found == [(20, 79), (40, 99), (60, 79), (70, 69)]
    assert (result.summary["learn"]["steps"], result.summary["test"]["policy"]) == (70, "final")
    assert result.returns("agent").tolist() == [69, 69]
    assert "The best evaluation of agent was 99, after 40 steps" in caplog.text
    assert run(Ramp, Peaking, policies=result.folder / "best", learn_games=0).returns("agent")[0] == 99

    multiagentrl.resume(result.folder, Ramp, [Peaking], learn_games=90)
    assert [row["steps"] for row in table(result.folder)] == ["20", "40", "60", "70", "80", "90"]
    assert read_policy(RunFolder(result.folder).best.policy_files()["agent"]).experience.steps == 40


def test_every_evaluation_has_the_same_worlds_and_they_are_its_own(run):
    seeds = {phase: [] for phase in core.Phase}

    class Noting(Corridor):
        probed = False

        def reset(self, game):
            seeds[game.phase].append(game.seed)
            return super().reset(game)

    result = run(Noting, "q-learning", **SETTINGS)
    learn, test, evaluate = seeds.values()
    assert (len(set(evaluate)), len(evaluate)) == (10, 60)
    assert set(evaluate).isdisjoint(learn + test)
    assert len(games(result.folder)) == 2 * (len(learn) + len(test))
    assert all(0 <= int(row["steps"]) % 1000 < 200 for row in table(result.folder))


@pytest.mark.parametrize("step", [300, 540, 580, 1500, 3400])
def test_evaluations_are_the_same_after_a_failure_and_a_resume(run, tmp_path, step):
    with pytest.raises(RuntimeError):
        run(failing_at(step), "q-learning", out=tmp_path / "broken", **SETTINGS)
    multiagentrl.resume(tmp_path / "broken", Corridor, exact=True)
    whole = run(Corridor, "q-learning", **SETTINGS).folder
    assert table(tmp_path / "broken") == table(whole)
    assert games_bytes(tmp_path / "broken") == games_bytes(whole)


def test_a_task_with_no_end_is_evaluated_on_time(run):
    result = run(Treadmill, "q-learning", test_game_steps=10, **SETTINGS | {"parallel": 1})
    assert [int(row["steps"]) // 10 for row in table(result.folder)] == [100, 200, 300, 400, 500, 600]
    assert table(result.folder)[-1]["mean"] == "10.0"


def test_workers_share_the_evaluations_and_the_terminal_shows_them(tmp_path):
    options = ("--learn-steps", 4000, "--eval-every", 2000, "--workers", 2, "--out", tmp_path)
    shown = cli("run", CORRIDOR, "--agent", "q-learning", *options).stderr
    assert shown.count("Evaluation after") == len(table(tmp_path)) == 2
    assert json.loads((tmp_path / "summary.json").read_text())["test"]["games"] == 100


def test_a_client_that_knows_nothing_of_evaluations_takes_them_for_test_games(controller):
    with Wire(controller.endpoint) as wire:
        _, deal = wire.ask(
            *opening("sarsa", learn_games=2, test_games=1, eval_every=1, eval_games=1, name="x")
        )
        phases = []
        while deal["phase"]:
            phases.append((deal["phase"], deal.get("is_evaluation")))
            wire.ask(message("StartGame"), message("State", agent_id=0, state=0))
            ending = message("Reward", agent_id=0, reward=3), message("FinishGame")
            [deal] = wire.ask(*ending, message("NextGames"))
    assert phases == [("learn", None), ("test", True)] * 2 + [("test", None)]
    assert [row["mean"] for row in table(controller.out / "x")] == ["3.0", "3.0"]


class Metered(Ramp):
    def step(self, actions):
        return core.Step({}, {0: actions[0]}, terminated=True, figures={"cost": 7})


def test_a_watcher_is_told_what_tensorboard_holds_and_can_stop_the_run(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    told = {}

    class Stopping(core.Watcher):
        def on_figures(self, steps, figures):
            for name, value in figures.items():
                told.setdefault(name, []).append((steps, value))

        def on_evaluation(self, evaluation):
            self.wants_to_stop = evaluation["teams"]["agent"]["mean"] == 99

    settings = {"learn_games": 70, "eval_every": 20, "eval_games": 2, "tensorboard": True}
    with pytest.raises(core.StoppedError):
        multiagentrl.run(Metered, Peaking, out=tmp_path, watcher=Stopping(), **settings)
    assert told["evaluation/agent"] == [(20, 79), (40, 99)]
    assert told["figures/cost"] == [(step, 7) for step in range(1, 41)]
    multiagentrl.resume(
        tmp_path, Metered, [Peaking], watcher=type("Going", (Stopping,), {"on_evaluation": print})()
    )
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    written = {
        tag: [(one.step, one.value) for one in events.Scalars(tag)] for tag in events.Tags()["scalars"]
    }
    assert written == told
    assert len(told["return/agent"]) == 70
    assert table(tmp_path, "progress.csv")[-1] == {"phase": "learn", "games": "70", "steps": "70"}


def test_evaluation_games_without_evaluations_are_refused(run):
    with pytest.raises(core.UsageError, match="--eval-games needs --eval-every"):
        run(Corridor, "sarsa", eval_games=5)
