"""Promise 13: a simulator's crash costs only its games in flight."""

import json
import signal
import sys
from collections import Counter
from pathlib import Path

import pytest

from multiagentrl.storage.run_folder import RunFolder
from tests.support import trials
from tests.support.frail import logged_steps
from tests.support.processes import FRAIL, cli, games, start, wait_until
from tests.support.wire import Wire, message, opening

LEARNER = ("--agent", "q-learning", "--learn-games", 60, "--test-games", 10, "--out", "run")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def numbers(phase):
    return [int(row["game"]) for row in games("run", phase=phase)]


def summary():
    return RunFolder(Path("run")).read_summary()


@pytest.mark.parametrize("more", [("--parallel", 1), ("--parallel", 8), ("--workers", 2)])
def test_a_simulator_that_wears_out_is_started_again_and_every_game_is_played_once(more):
    shown = cli(
        "run", FRAIL, *LEARNER, "--set", "lifetime=47", "--eval-every", 50, "--eval-games", 4, *more
    ).stderr
    assert (numbers("learn"), numbers("test")) == (list(range(60)), list(range(10)))
    restarts = summary()["learn"]["restarts"] + summary()["test"]["restarts"]
    assert restarts == shown.count("is started again: its process was ended by SIGSEGV") >= 2
    assert "Its last output:\n  the pressure is too high\n  It crashed at: File" in shown


@pytest.mark.parametrize("more", [("--parallel", 1), ("--parallel", 30, "--set", "dies_in_reset=true")])
def test_a_learn_world_that_always_kills_it_is_left_out_and_named_and_its_neighbours_are_not(more):
    shown = cli("run", FRAIL, *LEARNER, "--set", "fatal=learn 23", *more).stderr
    assert numbers("learn") == [game for game in range(60) if game != 23]
    assert (summary()["learn"]["left_out"], "Left out learn game 23 (seed" in shown) == ([23], True)


@pytest.mark.parametrize("phase", ["test", "evaluate"])
def test_a_world_of_a_score_is_never_left_out_but_stops_the_run_until_it_is_mended(tmp_path, phase):
    (tmp_path / "curse").touch()
    settings = ("--set", f"fatal={phase} 6", "--set", "curse=curse", "--eval-every", 500, "--eval-games", 8)
    shown = cli("run", FRAIL, *LEARNER, *settings, "--parallel", 1, code=1).stderr
    assert f"error: {phase} game 6 (seed" in shown
    (tmp_path / "curse").unlink()
    cli("resume", "run")
    assert numbers("test") == list(range(10))
    assert (
        Counter(game for _, own, game in logged_steps(".") if own == phase)["2"] == 2
    )  # its two steps, once


def test_a_simulator_that_gets_nowhere_fails_soon_with_its_signal(tmp_path):
    shown = cli("run", FRAIL, *LEARNER, "--set", "lifetime=1", code=1).stderr
    assert (
        "error: the simulator keeps crashing, and finishes no game: its process was ended by SIGSEGV" in shown
    )
    assert RunFolder(tmp_path / "run").read_status().state == "failed"
    (tmp_path / "stillborn.py").write_text("import os; print('no licence'); os._exit(7)")
    shown = cli("run", "stillborn.py", code=1).stderr
    assert "keeps crashing before its first game: its process ended with exit code 7" in shown


def test_a_second_instance_that_crashes_in_the_trial_leaves_one_to_each_process(tmp_path):
    only_one = "made = 0\nclass Single(Frail):\n    probed = True\n    def __init__(self):\n"
    only_one += "        global made; made += 1; super().__init__(); self.die_if(made > 1)\n"
    (tmp_path / "single.py").write_text(FRAIL.read_text() + only_one)
    cli("run", "single.py", *LEARNER)
    assert 'instances = "one"' in (tmp_path / "run/experiment.toml").read_text()
    assert numbers("learn") == list(range(60))


PROGRAM = """
import json, os, sys, time
print(json.dumps({"actions": [0, 1], "timeout": 1, "options": {"trouble": ""}}), flush=True)
trouble = json.loads(os.environ["MULTIAGENTRL_OPTIONS"])["trouble"]
for count, line in enumerate(sys.stdin):
    request = json.loads(line)
    game = request["reset"] if "reset" in request else game
    name = f"{game['phase']} {game['number']}"
    if (trouble, count) == ("wear", 15) or (trouble, name) == ("curse", "learn 9"):
        os.kill(os.getpid(), 11)
    if (trouble, name) == ("hang", "test 3") and not os.path.exists("hung"):
        open("hung", "w").close(), time.sleep(100)
    if "step" in request:
        print(os.getpid(), name, file=open("steps.log", "a"), flush=True)
    print(json.dumps({"rewards": request["step"], "terminated": True} if "step" in request else {"states": {"0": 0}}), flush=True)
"""  # noqa: E501


@pytest.mark.parametrize(("trouble", "left_out"), [("wear", []), ("curse", [9]), ("hang", [])])
def test_a_program_that_crashes_or_hangs_costs_only_its_own_game(tmp_path, trouble, left_out):
    (tmp_path / "program.py").write_text(PROGRAM)
    words = (f"exec:{sys.executable} -S program.py", *LEARNER, "--parallel", 3, "--set", f"trouble={trouble}")
    shown = cli("run", *words, "--in-process").stderr
    assert ("did not answer within 1 s" if trouble == "hang" else "was ended by SIGSEGV") in shown
    assert (sorted(numbers("learn") + left_out), numbers("test")) == (list(range(60)), list(range(10)))
    assert max(Counter((phase, game) for _, phase, game in logged_steps(".")).values()) == 1


def test_an_exception_in_any_worker_ends_the_run_and_nothing_is_started_again(tmp_path):
    (tmp_path / "buggy.py").write_text(
        FRAIL.read_text().replace("os.kill(os.getpid(), signal.SIGSEGV)", "1 / 0")
    )
    shown = cli("run", "buggy.py", *LEARNER, "--workers", 2, "--set", "fatal=learn 40", code=1).stderr
    assert ("ZeroDivisionError" in shown, "started again" in shown) == (True, False)
    assert "ZeroDivisionError" in json.loads((tmp_path / "run/status.json").read_text())["reason"]


def test_random_kills_in_every_phase_cost_only_the_games_in_flight(tmp_path):
    report = trials.kill_simulator(tmp_path, kills=6, pause=0.004)
    assert report.most_steps_lost <= report.steps_in_flight


def test_a_stopped_evaluation_keeps_its_finished_games():
    process = start("run", FRAIL, *LEARNER, "--eval-every", 20, "--eval-games", 300, "--set", "pause=0.01")
    wait_until(lambda: ["evaluate", "9"] in [step[1:] for step in logged_steps(".")])
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert RunFolder(Path("run")).read_checkpoint()["position"]["phase"] == "evaluate"
    before = len(logged_steps("."))
    process = start("resume", "run")
    wait_until(lambda: len(logged_steps(".")) > before + 20)
    process.kill()
    process.communicate()
    assert min(int(game) for _, _, game in logged_steps(".")[before:]) > 5


def test_a_client_in_any_language_can_report_a_crash_and_is_dealt_the_game_again(controller):
    with Wire(controller.endpoint) as wire:
        wire.ask(*opening(test_games=3))
        wire.ask(message("StartGame"), message("State", agent_id=0, state=0))
        [deal] = wire.ask(message("Crash", text="it froze"), message("NextGames"))
        assert deal["games"] == [0]
        [results] = wire.ask(message("FinishExperiment"))
    assert results["summary"]["test"]["restarts"] == 1
