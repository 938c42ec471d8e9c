"""Promise 10: learning is not lost, however slow or long the games are."""

import csv
import json
import shutil
import tracemalloc

import numpy as np
import pytest

import multiagentrl
from multiagentrl import core
from multiagentrl.common import limits
from multiagentrl.controller import records
from multiagentrl.storage import files
from multiagentrl.storage.run_folder import RunFolder, read_policy
from tests.support.corridor import Corridor
from tests.support.processes import CORRIDOR, cli, games, games_bytes, start, wait_until
from tests.support.wire import Wire, message, opening

SETTINGS = {"learn_games": 200, "test_games": 20, "parallel": 8}  # the first block has 128 games


def failing_at(step, error=RuntimeError):
    """A corridor that fails once, at this step of all its instances together."""

    class Corridor_(Corridor):
        taken, probed = 0, False

        def step(self, actions):
            Corridor_.taken += 1
            if Corridor_.taken == step:
                raise error("the roof fell in")
            return super().step(actions)

    Corridor_.__name__ = "Corridor"
    return Corridor_


def steps_learned(folder):
    return read_policy(RunFolder(folder).policy_files()["walker"]).experience.steps


def numbers(folder, phase="learn"):
    return [int(row["game"]) for row in games(folder, phase=phase, agent_id="0")]


@pytest.fixture
def crashed(tmp_path):
    with pytest.raises(RuntimeError, match="roof"):
        multiagentrl.run(failing_at(900), "q-learning", out=tmp_path / "crashed", **SETTINGS)
    return tmp_path / "crashed"


def test_a_simulators_error_keeps_the_finished_games_the_policy_and_the_reason(crashed, caplog):
    status, finished = RunFolder(crashed).read_status(), numbers(crashed)
    assert (status.state, "RuntimeError: the roof fell in" in status.reason) == ("failed", True)
    assert 50 < len(finished) < 128
    assert steps_learned(crashed) >= 2 * 890

    multiagentrl.resume(crashed, counting := failing_at(0))
    assert numbers(crashed) == list(range(200))
    assert "will differ from an unbroken run's" in caplog.text
    replayed = [
        row
        for row in games(crashed, agent_id="0")
        if row["phase"] == "test" or int(row["game"]) not in finished
    ]
    assert counting.taken == sum(int(row["steps"]) for row in replayed)
    assert RunFolder(crashed).read_status().state == "finished"


def test_exact_goes_back_to_the_blocks_end_and_never_replaces_a_policy_by_a_lesser_one(run, crashed):
    before = steps_learned(crashed)
    with pytest.raises(RuntimeError):
        multiagentrl.resume(crashed, failing_at(100), exact=True)
    assert steps_learned(crashed) == before
    multiagentrl.resume(crashed, Corridor, exact=True)
    assert games_bytes(crashed) == games_bytes(run(Corridor, "q-learning", **SETTINGS).folder)


def test_an_agents_limit_that_stopped_a_run_can_be_raised(tmp_path):
    asked = ("run", CORRIDOR, "--agent", "q-learning:max_states=4", "--out", tmp_path)
    assert "max_states=4" in cli(*asked, code=1).stderr
    assert RunFolder(tmp_path).read_status().state == "failed"
    assert "its option rate" in cli("resume", tmp_path, "--agent", "q-learning:rate=0.1", code=2).stderr
    cli("resume", tmp_path, "--agent", "q-learning:max_states=50")
    assert numbers(tmp_path) == list(range(1000))


def test_a_plain_resume_goes_on_from_the_stop_however_soon_that_came(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        multiagentrl.run(failing_at(900, KeyboardInterrupt), "sarsa", out=tmp_path, **SETTINGS)
    assert RunFolder(tmp_path).read_status().state == "stopped"
    finished, learned = games(tmp_path), steps_learned(tmp_path)
    multiagentrl.resume(tmp_path, Corridor)
    assert learned >= 2 * 890
    assert all(row in games(tmp_path) for row in finished)
    assert numbers(tmp_path) == list(range(200))


def test_one_long_game_is_saved_and_finished_games_are_written_while_its_simulator_is_busy(start_controller):
    controller = start_controller("--checkpoint-seconds", 0.05)
    with Wire(controller.endpoint) as wire:
        plan, _ = wire.ask(*opening("q-learning", learn_games=64, parallel=2, name="slow"))
        folder = RunFolder(controller.out / "slow")
        assert plan["folder"] == str(folder.path)
        wire.ask(message("StartGames", games=[0, 1]), message("FinishGame", game=1))
        for state in range(3):
            wire.ask(message("State", agent_id=0, state=state, reward=1))
        wait_until(lambda: folder.latest_save.exists() and folder.read_checkpoint()["position"]["steps"] == 3)
        assert [row["game"] for row in games(folder.path)] == ["1"]
        assert folder.read_status().state == "running"
        controller.process.kill()
    wait_until(lambda: folder.read_status().state != "running")


def test_a_killed_run_is_told_from_a_live_one(tmp_path):
    process = start("run", CORRIDOR, "--agent", "sarsa", "--in-process", "--out", tmp_path, slowly=True)
    wait_until(RunFolder(tmp_path).status.exists)
    assert RunFolder(tmp_path).read_status().state == "running"
    process.kill()
    process.communicate()
    assert RunFolder(tmp_path).read_status().state == "killed"


def test_rows_that_were_written_early_end_up_as_if_they_had_not_been(run, monkeypatch):
    whole = run(Corridor, "policy-gradient", **SETTINGS)
    monkeypatch.setattr(records, "_FLUSH_SECONDS", 0.0)
    eager = run(Corridor, "policy-gradient", **SETTINGS)
    assert games_bytes(eager.folder) == games_bytes(whole.folder)
    assert eager.summary["learn"]["teams"] == whole.summary["learn"]["teams"]


class Treadmill(core.Simulator):
    """It never ends, and action 1 pays 1."""

    actions, max_game_steps = (0, 1), 300

    def reset(self, game):
        return core.Step({0: 0})

    def step(self, actions):
        return core.Step({0: 0}, {0: actions[0]})


class Treadmills(core.BatchSimulator):
    actions, max_game_steps = (0, 1), 300

    def state_dtype(self, team):
        return np.dtype(np.int8)

    def allocate(self, slots): ...

    def reset(self, slots, seeds): ...

    def observe(self, team, slots, agents):
        return np.zeros(len(slots), np.int8), None

    def step(self, slots, actions):
        return core.BatchStep(actions[:, 0] * 1.0, *np.zeros((2, len(slots)), bool))


class OwnTreadmill(core.BaseExperiment):
    agents = [core.BaseAdapterAgent(state=0, actions=[0, 1])]

    def execute_game(self):
        while True:
            self.agents[0].reward = self.agents[0].receive_action()
            self.agents[0].send_reward()


@pytest.mark.parametrize(
    ("simulator", "parallel"), [(Treadmill, 1), (Treadmill, 3), (Treadmills, 4), (OwnTreadmill, 1)]
)
def test_a_task_with_no_end_is_learned_to_its_budget_and_tested_to_a_limit(run, simulator, parallel):
    result = run(
        simulator, "q-learning", learn_steps=2000, test_games=5, test_game_steps=30, parallel=parallel
    )
    assert 2000 <= result.summary["learn"]["steps"] <= 2000 + parallel
    assert {row["outcome"] for row in games(result.folder)} == {"timeout"}
    assert [(row["return"], row["steps"]) for row in games(result.folder, phase="test")] == [
        ("30.0", "30")
    ] * 5


@pytest.mark.parametrize("parallel", [1, 4])
def test_a_gymnasium_game_ends_at_the_budget_and_the_limit_with_all_its_reward(run, parallel):
    result = run(
        "gym:MountainCar-v0", "random", learn_steps=50, test_games=6, test_game_steps=7, parallel=parallel
    )
    rows = games(result.folder)
    assert [-float(row["return"]) for row in rows] == [int(row["steps"]) for row in rows]
    assert (result.summary["learn"]["steps"] // 10, result.summary["test"]["steps"]) == (5, 42)


def test_endless_test_games_say_what_ends_them_and_resume_takes_it(tmp_path):
    with pytest.raises(core.MultiagentError, match="--test-game-steps"):
        multiagentrl.run(Treadmill, "q-learning", learn_steps=500, test_games=2, out=tmp_path)
    assert multiagentrl.resume(tmp_path, Treadmill, test_game_steps=9).returns("agent").tolist() == [9, 9]


@pytest.mark.parametrize("budget", [{"learn_games": 300}, {"learn_steps": 9000}])
def test_a_finished_run_learns_on_under_a_larger_budget_and_is_tested_afresh(run, budget):
    first = run(Corridor, "q-learning", **SETTINGS)
    rows, steps = games(first.folder, phase="learn"), first.summary["learn"]["steps"]
    with pytest.raises(core.UsageError, match="has learned from 200 games already"):
        multiagentrl.resume(first.folder, Corridor, learn_games=200)
    longer = multiagentrl.resume(first.folder, Corridor, **budget)
    learned = games(longer.folder, phase="learn")
    assert learned[: len(rows)] == rows
    assert numbers(longer.folder) == list(range(longer.summary["learn"]["games"]))
    assert numbers(longer.folder, "test") == list(range(20))
    assert (
        steps
        < longer.summary["learn"]["steps"]
        == steps_learned(longer.folder)
        == sum(int(row["steps"]) for row in learned)
    )
    assert (
        np.mean(longer.returns("walker", "learn")[200:216])
        > np.mean(longer.returns("walker", "learn")[:16]) + 2
    )


def test_a_run_that_stopped_while_testing_can_learn_on(tmp_path):
    with pytest.raises(RuntimeError):
        multiagentrl.run(failing_at(500), "sarsa", learn_games=10, test_games=500, out=tmp_path)
    multiagentrl.resume(tmp_path, Corridor, learn_games=30)
    assert (numbers(tmp_path), numbers(tmp_path, "test")) == (list(range(30)), list(range(500)))


@pytest.mark.parametrize(("simulator", "file"), [("corridor.py", "corridor.py"), (".", "adapter.py")])
def test_a_project_resumes_after_it_has_moved_and_changed_code_is_named(tmp_path, simulator, file):
    (before := tmp_path / "before").mkdir()
    (before / file).write_text(
        CORRIDOR.read_text().replace("if game.number == self.fail_in_game", "if game.number == 50")
    )
    cli("run", simulator, "--agent", "sarsa", "--learn-games", 99, "--out", "runs/a", cwd=before, code=1)
    after = before.rename(tmp_path / "after")
    shutil.copy(CORRIDOR, after / file)
    assert f"changed since this run was saved: {file}" in cli("resume", after / "runs/a", cwd=tmp_path).stderr
    assert numbers(after / "runs/a") == list(range(99))


def test_a_worker_may_have_the_simulator_at_another_path_but_not_other_code(controller, tmp_path):
    settings = {"controller": controller.endpoint, "name": "x", "share": True, "test_games": 400}
    (same := tmp_path / "corridor.py").write_bytes(CORRIDOR.read_bytes().replace(b"\n", b"\r\n"))
    (other := tmp_path / "other").mkdir()
    (other / "corridor.py").write_text(CORRIDOR.read_text().replace("10.0", "11.0"))

    class Joining(core.Watcher):
        def on_plan(self, plan):
            with pytest.raises(core.UsageError, match=r"another version of the simulator: corridor\.py"):
                multiagentrl.run(other / "corridor.py", "random", **settings)
            with pytest.raises(core.MultiagentError, match="for other adapters to finish"):
                multiagentrl.run(same, "random", timeout=1.5, **settings)

    assert multiagentrl.run(CORRIDOR, "random", watcher=Joining(), **settings).summary["test"]["games"] == 400


@pytest.mark.parametrize(("delimiter", "point"), [(",", "."), (";", ",")])
def test_a_table_that_a_spreadsheet_has_saved_again_is_taken_up_by_its_rows(run, tmp_path, delimiter, point):
    with pytest.raises(RuntimeError):
        multiagentrl.run(failing_at(1500), "sarsa", out=tmp_path / "run", **SETTINGS)
    untouched, table = shutil.copytree(tmp_path / "run", tmp_path / "copy"), tmp_path / "run/games.csv"
    header, *rows = csv.reader(table.read_text().splitlines())
    rows = [
        [cell.removesuffix(".0").replace(".", point) for cell in row]
        for row in sorted(rows, key=lambda r: -int(r[1]))
    ]
    with table.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([header, *rows, [""] * 8])
    for folder in (tmp_path / "run", untouched):
        multiagentrl.resume(folder, Corridor)
    assert games_bytes(tmp_path / "run") == games_bytes(untouched)


class Hoarder(core.BatchAgent):
    def __init__(self, megabytes: int = 1):
        self.table = np.arange(megabytes * 2**17, dtype=float)

    def act(self, decisions, explore):
        return np.full(len(decisions), int(self.table[-1] == -1))

    def learn(self, transitions):
        self.table[-1] = -1

    def get_policy(self):
        return {"table": self.table}

    def set_policy(self, policy):
        self.table = policy["table"]


def test_a_large_array_is_saved_without_a_copy_and_comes_back_writable(tmp_path):
    content = {"table": np.arange(2**22, dtype=float).reshape(-1, 8), "small": (1, np.ones(2))}
    with (tmp_path / "file").open("w+b") as file:
        tracemalloc.start()
        files.dump("checkpoint", content, file)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        loaded = files.load("checkpoint", file, "it")
        file.truncate(2**20)
        with pytest.raises(core.UsageError, match="it is damaged"):
            files.load("checkpoint", file, "it")
    assert peak < content["table"].nbytes / 10
    assert np.array_equal(loaded["table"], content["table"])
    assert loaded["table"].flags.writeable


def test_a_policy_that_is_larger_than_a_request_may_be_can_be_loaded(run, start_controller):
    learned = run(
        Corridor, (Hoarder, {"megabytes": limits.MESSAGE_BYTES // 2**20 + 8}), learn_games=1, test_games=5
    )
    controller = start_controller("--agents-from", __file__)
    loaded = multiagentrl.run(
        Corridor, policies=learned.folder, learn_games=0, test_games=5, controller=controller.endpoint
    )
    assert games(loaded.folder) == games(learned.folder, phase="test")
    for folder in (learned.folder, loaded.folder):
        shutil.rmtree(folder)


def test_a_worker_that_comes_long_after_the_end_says_so_and_starts_nothing(start_controller, caplog):
    settings = {"name": "x", "share": True, "test_games": 3}
    first = multiagentrl.run(Corridor, "random", controller=start_controller().endpoint, **settings)
    restarted = start_controller()
    late = multiagentrl.run(Corridor, "random", controller=restarted.endpoint, **settings)
    assert (late.folder, late.summary) == (
        first.folder,
        json.loads((first.folder / "summary.json").read_text()),
    )
    assert "has finished already" in caplog.text
    assert (
        multiagentrl.run(Corridor, "random", controller=restarted.endpoint, seed=1, **settings).folder.name
        == "x-2"
    )


def test_a_finished_shared_run_does_not_stand_in_for_other_agent_code_or_another_cut_off(
    start_controller, tmp_path
):
    def shared_run(place, **settings):
        (file := tmp_path / "fixed.py").write_text(
            "from multiagentrl import core\n"
            "class Fixed(core.BaseControllerAgent):\n"
            "    learns = False\n"
            f"    def act(self, state, legal_actions, explore): return legal_actions[{place}]\n"
        )
        endpoint = start_controller("--agents-from", file).endpoint
        settings |= {"name": "x", "share": True, "test_games": 3}
        return multiagentrl.run(Corridor, "Fixed", controller=endpoint, **settings).folder.name

    names = [shared_run(0), shared_run(0), shared_run(-1), shared_run(-1, test_game_steps=2)]
    assert names == ["x", "x", "x-2", "x-3"]
