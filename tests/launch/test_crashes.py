"""Promise 13: a simulator's crash costs only its games in flight."""

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import gymnasium
import pytest

import multiagentrl
from multiagentrl.controller.manager import ExperimentManager
from multiagentrl.controller.session import Session
from multiagentrl.launch import hosting
from multiagentrl.messages.codec import Encoder
from multiagentrl.storage.run_folder import RunFolder
from tests.support import trials
from tests.support.frail import logged_steps
from tests.support.processes import FRAIL, cli, command, games, start, wait_until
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
    with contextlib.ExitStack() as stack:
        _, terminal = (stack.enter_context(os.fdopen(end, "wb")) for end in os.openpty())
        process = subprocess.Popen(command("resume", "run"), stderr=terminal)
        wait_until(lambda: len(logged_steps(".")) > before + 60 or process.poll())
        assert process.poll() is None
        process.kill()
        process.wait()
    assert min(int(game) for _, _, game in logged_steps(".")[before:]) > 5


def test_a_client_in_any_language_can_report_a_crash_and_is_dealt_the_game_again(controller):
    with Wire(controller.endpoint) as wire:
        wire.ask(*opening(test_games=3))
        wire.ask(message("StartGame"), message("State", agent_id=0, state=0))
        [deal] = wire.ask(message("Crash", text="it froze"), message("NextGames"))
        assert deal["games"] == [0]
        [results] = wire.ask(message("FinishExperiment"))
    assert results["summary"]["test"]["restarts"] == 1


def variant(tmp_path, methods):
    """Frail, with these methods."""
    (tmp_path / "variant.py").write_text(f"{FRAIL.read_text()}\nclass Variant(Frail):{methods}")
    return "variant.py"


def test_an_outage_blames_no_world_for_good(tmp_path):
    (tmp_path / "outage").touch()
    reset = """
    def reset(self, game):
        self.die_if(game.number > 2 and Path("outage").exists())
        return super().reset(game)"""
    shown = cli("run", variant(tmp_path, reset), *LEARNER, "--parallel", 1, code=1).stderr
    assert "keeps crashing, and finishes no game" in shown
    (tmp_path / "outage").unlink()
    cli("resume", "run")
    assert (numbers("learn"), summary()["learn"]["left_out"]) == (list(range(60)), [])


def test_an_evaluation_world_is_forgiven_its_crashes_once_it_has_finished(tmp_path):
    reset = """
    def reset(self, game):
        if game.phase == "evaluate":
            with open("tries", "a") as tries:
                tries.write("x")
            self.die_if(Path("tries").stat().st_size % 3)
        return super().reset(game)"""
    cli("run", variant(tmp_path, reset), *LEARNER, "--parallel", 1, "--eval-every", 20, "--eval-games", 1)
    assert summary()["learn"]["restarts"] == 12


@pytest.mark.parametrize("error", ["ValueError", "GeneratorExit"])
def test_an_exception_is_shown_even_if_closing_then_crashes(tmp_path, error):
    methods = f"""
    def step(self, actions): raise {error}("my bug")
    def close(self): self.die_if(True)"""
    shown = cli("run", variant(tmp_path, methods), *LEARNER, code=1).stderr
    assert (f"{error}('my bug')" in shown, "started again" in shown) == (True, False)


def test_a_crash_after_the_last_game_costs_nothing(tmp_path):
    (tmp_path / "loop.py").write_text("""
import os
from multiagentrl import core
class Agent(core.BaseAdapterAgent):
    actions, state = [0, 1], 0
    def finish_experiment(self):
        os.kill(os.getpid(), 11)
class Experiment(core.BaseExperiment):
    agents = [Agent()]
    def execute_game(self):
        self.agents[0].receive_action()
        self.agents[0].reward = 1
        self.agents[0].send_reward()
""")
    shown = cli("run", "loop.py", *LEARNER)
    assert (shown.stderr.count("started again"), "q-learning" in shown.stdout) == (1, True)


def test_a_crash_is_noticed_while_a_forked_helper_lives_on(tmp_path):
    reset = """
    def reset(self, game):
        if not Path("forked").exists():
            Path("forked").touch()
            if not os.fork():
                os.setsid()
                while Path("forked").exists():
                    time.sleep(0.1)
                os._exit(0)
        return super().reset(game)"""
    try:
        cli("run", variant(tmp_path, reset), *LEARNER, "--set", "lifetime=100")
    finally:
        (tmp_path / "forked").unlink()
    assert summary()["learn"]["restarts"] == 1


def test_every_worker_has_time_to_close_but_a_stop_does_not_wait_for_it(tmp_path):
    close = """
    def close(self):
        time.sleep(float(Path("seconds").read_text()))
        print(file=open("closed", "a"), flush=True)"""
    (tmp_path / "seconds").write_text("1.5")
    cli("run", variant(tmp_path, close), *LEARNER, "--workers", 3, "--set", "pause=0.03")
    assert (tmp_path / "closed").read_text() == "\n" * len({step[0] for step in logged_steps(".")})
    (tmp_path / "seconds").write_text("300")
    process = start("run", "variant.py", "--agent", "q-learning", "--learn-games", 10**7, "--set", "log=long")
    wait_until(Path("long").exists)
    process.send_signal(signal.SIGINT)
    assert "multiagentrl resume" in process.communicate(timeout=30)[1]


def test_a_finished_run_that_lost_steps_keeps_its_evaluations_when_it_learns_on():
    cli("run", FRAIL, *LEARNER, "--set", "lifetime=100", "--eval-every", 500, "--eval-games", 2)
    before, lost = Path("run/evaluations.csv").read_text(), summary()["learn"]["lost_steps"]
    cli("resume", "run", "--learn-games", 70)
    assert (lost > 0, Path("run/evaluations.csv").read_text().startswith(before)) == (True, True)


def test_a_world_is_blamed_even_if_the_simulator_starts_slower_than_a_worker_is_given_up(tmp_path):
    config, crashes, dealt = hosting.controller_config("run", [], {}), [], []
    config.token = "own"
    manager = ExperimentManager(config)
    while len(dealt) < 10 and [1] not in dealt:
        session = Session(manager, Encoder())
        own = {"token": "own", "command": "c", "crashes": crashes}
        *_, deal = session.answer(opening("random", learn_games=2, test_games=1, parallel=1, **own))
        dealt.append(deal.games[:1])
        session.answer([message("StartGame"), message("State", agent_id=0, state=0)])
        crashes = [{"text": "it died", "was_killed": True}]
        session.close(has_vanished=True)
    manager.ask_to_stop()
    assert dealt == [[0]] * 6 + [[1]]


def test_an_environment_that_a_script_has_registered_stays_in_the_scripts_process(monkeypatch):
    spec = dataclasses.replace(gymnasium.spec("FrozenLake-v1"), id="Mine-v0")
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", spec)
    result = multiagentrl.run("gym:Mine-v0", "random", test_games=2, in_process=False)
    assert result.summary["test"]["games"] == 2
