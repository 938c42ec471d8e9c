"""The page, in Chromium."""

import threading

import pytest
from playwright.sync_api import expect

from multiagentrl.adapters.driver import Watcher
from tests.support.processes import games, wait_until
from tests.viewer import toy
from tests.viewer.controls import TOY, boards, expect_step, play_to_end, press, scores, set_field


@pytest.mark.parametrize(
    ("game", "agents", "option", "named"),
    [
        ("vacuum", ["model-based", "reflex"], ("width", 3), "dirt"),
        ("wumpus", ["knowledge"], ("width", 5), "known safe"),
        ("pacman", ["eater"], ("noise", 2), "belief about Pac-Man"),
    ],
)
def test_every_control_works_and_the_scores_are_those_of_a_run(page, watch, run, game, agents, option, named):
    viewer = watch(game, *(word for agent in agents for word in ("--agent", agent)), "--seed", 1)
    page.emulate_media(reduced_motion="reduce")
    page.goto(viewer.address)
    expect(page.locator(".name")).to_have_text(agents)
    expect(page.locator(".score")).to_have_text(["0"] * len(agents))
    opening = boards(page)
    assert len(set(opening)) == 1

    press(page, "Step")
    expect_step(page, 1)
    assert boards(page) != opening
    page.get_by_label("Speed").fill("0")
    press(page, "Start")
    expect_step(page, r"([2-9]|\d\d+)")
    press(page, "Pause")
    page.get_by_label("Progress").fill("0")
    expect_step(page, 0)
    assert boards(page) == opening

    press(page, "Cancel")
    expect(page.locator(".outcome")).to_have_text(["cancelled"] * len(agents))
    wait_until(lambda: not viewer.players)
    set_field(page, option[0], -1)
    expect(page.locator("#refusal")).to_contain_text(f"{option[0]} must be from")
    set_field(page, *option)
    expect(page.locator("#refusal")).to_be_hidden()
    set_field(page, "seed", 5)
    with page.expect_response(lambda response: '"seed":"6"' in (response.request.post_data or "")):
        press(page, "New world")
    play_to_end(page)

    runs = (run(game, a, seed=6, options=dict([option]), learn_games=0, test_games=1) for a in agents)
    rows = [games(result.folder)[0] for result in runs]
    assert scores(page) == [float(row["return"]) for row in rows]
    expect(page.locator(".outcome")).to_have_text([row["outcome"] for row in rows])
    expect(page.locator("#chart .trend")).to_have_count(2 if game == "pacman" else len(agents))
    expect(page.locator(".log li").first).to_be_attached()
    page.get_by_label("Speed").fill("3")
    press(page, "Restart")
    expect(page.locator("#legend")).to_contain_text(named)


def test_a_person_plays_by_keys_and_buttons_and_sees_each_result_before_the_next_move(page, watch):
    page.set_viewport_size({"width": 360, "height": 700})
    options = ("--set", "width=2", "--set", "height=1", "--set", "dirt=1")
    page.goto(watch("vacuum", "--agent", "human", *options).address)
    expect(page.locator("figcaption")).to_contain_text("Dirty cells: 2")
    page.keyboard.press("Space")
    expect(page.locator("figcaption")).to_contain_text("Dirty cells: 1")
    expect(page.locator(".score")).to_have_text("10")
    page.keyboard.press("ArrowUp")
    page.keyboard.press("ArrowDown")
    expect(page.locator(".score")).to_have_text("8")
    page.get_by_role("button", name="NoOp").click()
    expect(page.locator(".outcome")).to_have_text("lost")
    expect(page.locator(".log b")).to_have_text(["Suck", "MoveUp", "MoveDown", "NoOp"])
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    press(page, "Restart")
    expect(page.locator(".score")).to_have_text("0")


def test_a_users_simulator_shows_as_its_state_text_image_or_grid_and_markup_stays_text(page, watch):
    page.goto(watch(*TOY, "--agent", "Talker").address)
    expect(page.locator(".text")).to_contain_text("state   {place: 0, loud: False}")
    page.get_by_label("loud").check()
    expect(page.locator(".text")).to_contain_text("state   {place: 0, loud: True}")
    set_field(page, "look", "text")
    expect(page.locator(".text")).to_have_text(toy.MARKUP)
    set_field(page, "look", "image")
    middle = "(c) => [...c.getContext('2d').getImageData(c.width / 2, c.height / 2, 1, 1).data]"
    wait_until(lambda: page.locator(".screen canvas").evaluate(middle) == [200, 0, 0, 255])
    set_field(page, "look", "grid")
    expect(page.locator("figcaption")).to_have_text(toy.MARKUP)
    play_to_end(page)
    for part in (".roles", ".log", ".final", "#legend"):
        expect(page.locator(part)).to_contain_text(toy.MARKUP)
    assert page.locator("img").count() == 0


def test_a_failure_stays_in_its_panel_and_a_stuck_agent_can_be_replaced_and_cancelled(page, watch):
    viewer = watch(*TOY, "--agent", "Broken", "--agent", "Stuck")
    page.goto(viewer.address)
    expect(page.locator(".panel .problem").first).to_contain_text("ZeroDivisionError")
    expect(page.locator(".stalled").last).to_have_text("Thinking…")
    page.get_by_label("loud").check()
    expect(page.locator(".text").last).to_contain_text("loud: True")
    press(page, "Cancel")
    wait_until(lambda: not viewer.players)


def test_closing_the_tab_frees_an_endless_game_and_the_viewer_leaves_nothing(page, watch):
    viewer = watch(*TOY, "--agent", "random", "--set", "steps=0")
    page.goto(viewer.address)
    expect(page.get_by_label("Progress")).to_have_attribute("max", "2499")  # as far ahead as it may play
    page.get_by_label("Progress").fill("2400")
    expect(page.get_by_label("Progress")).to_have_attribute("max", "4899")
    assert len(viewer.players) == 1
    page.goto("about:blank")
    wait_until(lambda: not viewer.players)
    viewer.stop()
    assert viewer.process.returncode == 0
    assert not list(viewer.folder.iterdir())


def test_seeking_through_a_large_grid_gives_the_board_that_playing_does(page, watch):
    options = ("--set", "width=100", "--set", "height=100", "--set", "max_steps=450")
    page.emulate_media(reduced_motion="reduce")
    page.goto(watch("vacuum", "--agent", "model-based", *options).address)
    play_to_end(page)
    played = boards(page)
    for step in (230, 450):
        page.get_by_label("Progress").fill(str(step))
        expect_step(page, step, 450)
        assert (boards(page) == played) == (step == 450)


def test_a_run_is_followed_live_and_then_replayed(page, watch, run, tmp_path):
    halfway, go_on = threading.Event(), threading.Event()

    class Holding(Watcher):
        def on_deal(self, deal):
            if deal.games[0] == 32:
                halfway.set()
                go_on.wait()

    settings = {
        "learn_games": 64,
        "test_games": 2,
        "parallel": 1,
        "out": tmp_path / "run",
        "watcher": Holding(),
    }
    running = threading.Thread(target=run, args=("vacuum", "reflex"), kwargs=settings, daemon=True)
    running.start()
    wait_until(halfway.is_set)
    page.goto(watch(tmp_path / "run").address)
    expect(page.locator("#about")).to_contain_text("Running · 32 of 64 learn games")
    expect(page.get_by_label("Learning curve of vacuum, by games")).to_be_visible()
    expect(page.locator("#playback")).to_be_hidden()
    go_on.set()
    running.join()

    expect(page.locator("#about")).to_have_text("64 learn games · 2 test games · seed 0")
    page.get_by_label("Recorded game").select_option("1")
    row = games(tmp_path / "run", phase="test")[1]
    expect_step(page, 0, row["steps"])

    def score_at_end():
        page.get_by_label("Progress").fill(row["steps"])
        return scores(page)

    wait_until(lambda: score_at_end() == [float(row["return"])])
    expect(page.locator(".final")).to_be_visible()
