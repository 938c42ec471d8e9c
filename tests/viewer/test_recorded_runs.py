"""`watch` on a run's folder, in Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from multiagentrl import core
from multiagentrl.storage.run_folder import RunFolder, RunStatus
from tests.report.test_proof import proven
from tests.support.corridor import Corridor
from tests.support.processes import CORRIDOR, ROOT, games, start, wait_until
from tests.viewer.controls import TOY, boards, expect_step, press

NIM = ROOT / "examples/nim.py"


def seek_to_end(page):
    expect(page.locator("#position")).to_have_text(re.compile(r"of [1-9]"))
    page.get_by_label("Progress").fill(page.get_by_label("Progress").get_attribute("max"))


def test_a_run_that_failed_or_was_killed_says_so_and_how_to_go_on(page, watch, run, tmp_path):
    with pytest.raises(RuntimeError):
        run(Corridor, "sarsa", options={"fail_in_game": 5}, learn_games=9, out=(out := tmp_path / "my run"))
    page.goto(watch(out).address)
    expect(page.locator("#about")).to_contain_text("Failed")
    expect(page.locator(".status")).to_contain_text(re.compile("the corridor fell in.*last moved at 2", re.S))
    expect(page.locator(".status code")).to_have_text(f"multiagentrl resume '{out}'")
    RunFolder(out).write_status(RunStatus("running", updated=1.5e9))  # as a kill leaves it
    expect(page.locator(".status")).to_contain_text(re.compile("was killed.*last moved at 2017-07"))


def test_a_slow_runs_games_are_shown_before_their_block_ends(page, watch, tmp_path):
    words = ("--agent=random", "--set=pause=0.1", "--parallel=4", "--test-games=100000", "--record=0")
    with start("run", CORRIDOR, *words, "--out", tmp_path / "run") as process:
        try:
            page.goto(watch(tmp_path / "run").address)
            expect(page.locator("#about")).to_contain_text(re.compile(r"Running · [1-9]\d? of 100,000 test"))
        finally:
            process.kill()
    expect(page.locator(".status")).to_contain_text(re.compile("killed|stopped|failed"))


def test_a_folder_is_followed_from_before_it_exists_through_each_run_in_it(page, watch, run, tmp_path):
    class Chase(Corridor):
        def __init__(self):
            super().__init__()
            self.teams = {0: "hare", 1: "hound"}

    class Unpaid(core.BaseExperiment):
        agents = [core.BaseAdapterAgent(state=0, actions=[1])]

        def execute_game(self):
            self.agents[0].receive_action()

    page.goto(watch(runs := tmp_path / "runs").address)
    expect(page.locator("#about")).to_contain_text("Waiting for a run")
    for learner in ("sarsa", "q-learning"):
        shutil.rmtree(runs, ignore_errors=True)
        run(Chase, {"hare": "random", "hound": learner}, learn_games=5, test_games=2, out=runs / "one")
        expect(page.locator(".name")).to_have_text(learner)
    expect(page.locator(".roles")).to_have_text("hound (learned in this run) · hare: random")

    (runs / "one/replays/1.msgpack").write_bytes(b"damaged")
    page.get_by_label("Recorded game").select_option("1")
    expect(page.locator(".panel .problem")).to_contain_text("1.msgpack")
    expect(page.locator(".log li, .screen canvas:visible, .screen .text:visible")).to_have_count(0)
    expect(page.locator(".score")).to_have_text("")

    run(Unpaid(0, 1), out=runs / "two")
    expect(page.locator("#about")).to_contain_text("two · 1 test game")
    expect(page.locator(".score")).to_have_text("no rewards")


def test_teammates_that_play_each_other_keep_their_own_scores_live_and_recorded(page, watch, run):
    folder = run(NIM, "random", test_games=1).folder
    rows = games(folder)
    winner = next(row["agent_id"] for row in rows if row["outcome"] == "won")
    for viewer in (watch(folder), watch(NIM, "--agent", "random")):
        page.goto(viewer.address)
        seek_to_end(page)
        seats = [f"{row['agent_id']}: {float(row['return']):g} {row['outcome']}" for row in rows]
        expect(page.locator(".seats li")).to_have_text(seats)
        expect(page.locator(".outcome")).to_have_text(f"{winner} won")
        expect(page.locator(".score")).to_have_text("")


@pytest.mark.parametrize("options", [{}, {"render_mode": "rgb_array"}])
def test_a_gymnasium_game_is_drawn_from_start_to_end(page, watch, run, options):
    folder = run(
        "gym:Pendulum-v1", "random", options=options | {"max_episode_steps": 30}, test_games=2
    ).folder
    page.goto(watch(folder).address)
    page.get_by_label("Recorded game").select_option("1")
    expect(page.locator(".screen canvas")).to_be_visible()
    seen = []
    for step in (0, 20, 25, 30):
        page.get_by_label("Progress").fill(str(step))
        expect_step(page, step, 30)
        wait_until(lambda: boards(page) not in seen)
        seen.append(boards(page))


OWN_ENVIRONMENT = """
import os, gymnasium

class Own(gymnasium.Env):
    metadata = {"render_modes": ["ansi"]}
    observation_space, action_space = gymnasium.spaces.Discrete(9), gymnasium.spaces.MultiDiscrete([2, 2])
    def __init__(self, render_mode=None): self.render_mode = render_mode
    def reset(self, seed=None, options=None): return START, {}
    def step(self, action): return 0, float(action.sum()), True, False, {}
    def render(self): return "a fine picture"

gymnasium.register("Own-v0", Own)
START = """


def test_a_users_environment_is_run_only_on_request_and_never_shows_another_game(page, watch, run, tmp_path):
    (file := tmp_path / "own_env.py").write_text(OWN_ENVIRONMENT + "1")
    page.goto(watch(run(f"gym:{file}:Own-v0", "random", test_games=2).folder).address)
    expect(page.locator("#drawing")).to_contain_text("runs the code of")
    press(page, "Draw it")
    expect(page.locator(".text")).to_have_text("a fine picture")
    file.write_text(OWN_ENVIRONMENT + "1 + 1")
    page.get_by_label("Recorded game").select_option("1")
    expect(page.locator("#drawing")).to_contain_text("differs at step 0")  # it has asked only once
    expect(page.locator(".text")).to_contain_text("state   1")


def test_each_game_of_a_vector_is_drawn_whichever_batch_it_began_in(page, watch, run):
    folder = run("gym:CartPole-v1", "random", options={"vector": True}, test_games=4, parallel=6).folder
    page.goto(watch(folder).address)
    for game, row in enumerate(games(folder)[:3]):
        page.get_by_label("Recorded game").select_option(str(game))
        expect_step(page, 0, row["steps"])
        expect(page.locator(".screen canvas")).to_be_visible()
        expect(page.locator("#drawing")).to_be_hidden()


def test_a_task_with_no_end_shows_its_progress_and_rewards_and_updates_leave_the_focus(page, watch, tmp_path):
    words = (
        "--agent=sarsa",
        "--set=pause=0.002",
        "--set=steps=0",
        "--learn-steps=100000",
        "--test-game-steps=5",
    )
    with start("run", TOY[0], *words, "--out", tmp_path / "run") as process:
        try:
            page.goto(watch(tmp_path / "run").address)
            expect(page.locator(".progress").first).to_have_text(
                re.compile(r"[1-9][\d,]* of 100,000 learn steps")
            )
            expect(page.get_by_role("img", name="Reward for a step")).to_be_visible()
            page.locator("#by-games").focus()
            page.keyboard.press("Space")
            expect(page.locator(".progress").first).not_to_have_text(
                page.locator(".progress").first.inner_text()
            )
            expect(page.locator("#by-games")).to_be_focused()
            expect(page.locator("#by-games")).to_be_checked()
        finally:
            process.terminate()


def test_a_comparison_is_followed_to_its_ranking_and_leads_to_its_runs(page, watch, tmp_path):
    words = ("--agents-from", TOY[0], "--agent=random", "--agent=Slow", "--test-games=2", "--jobs=1")
    page.goto(watch(tmp_path / "runs").address)
    gate = {"TOY_GATE": str(tmp_path / "go")}
    with start("compare", TOY[0], *words, "--out", tmp_path / "runs/out", variables=gate) as process:
        try:
            expect(page.locator("#about")).to_have_text("out · Running · 1 of 2 experiments played")
            expect(page.locator(".facts")).to_contain_text("random-seed0")
        finally:
            (tmp_path / "go").touch()
            process.communicate()
    page.locator("tr", has_text="Slow").get_by_role("link").click()
    expect(page.locator(".name")).to_have_text("Slow")
    expect_step(page, 0, 3)


def test_both_replays_of_a_world_where_the_baseline_did_better_show_its_name(page, watch, run):
    result = proven(run)
    worst = result.summary["baseline"]["worst"][0]
    page.goto(watch(result.folder).address)
    for prefix, agent in (("baseline/", "Resting"), ("", "ppo")):
        page.get_by_label("Recorded game").select_option(f"{prefix}{worst['game']}")
        expect(page.locator(".name")).to_have_text(agent)
        expect(page.locator(".readings")).to_contain_text(f"world {worst['world']}")
