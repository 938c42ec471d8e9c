"""Choosing worlds, reading the log and playing by keyboard, in Chromium."""

import re
from pathlib import Path

from playwright.sync_api import expect

from tests.support.processes import wait_until
from tests.viewer import lanes, toy
from tests.viewer.controls import TOY, expect_step, play_to_end, press, set_field


def field(page, name):
    return page.locator(f"[name={name}]")


def test_the_form_always_shows_the_world_that_is_being_played(page, watch):
    page.set_viewport_size({"width": 1024, "height": 700})
    page.goto(watch("vacuum", "--agent", "reflex", "--seed", 4).address)
    expect_step(page, 0)
    field(page, "width").fill("-1")
    press(page, "New world")
    expect(page.locator("#refusal")).to_contain_text("width = -1 was refused")
    expect(page.locator("[aria-invalid=true]")).to_have_attribute("name", "width")
    expect(field(page, "width")).to_have_value("5")
    set_field(page, "height", 0)
    expect(page.locator("#refusal")).to_contain_text("height = 0 was refused")
    expect(page.locator("#refusal")).to_be_in_viewport(ratio=1)

    set_field(page, "seed", "")
    expect(field(page, "seed")).to_have_value("0")
    set_field(page, "max_steps", "1,000")
    expect(field(page, "max_steps")).to_have_value("1000")
    set_field(page, "width", 2)
    expect(page.locator("figcaption")).to_contain_text("of 10.")
    press(page, "New world")
    expect(field(page, "seed")).to_have_value("1")
    page.reload()
    expect(page.locator("figcaption")).to_contain_text("of 10.")
    expect(field(page, "seed")).to_have_value("1")
    page.go_back()
    expect(field(page, "seed")).to_have_value("0")
    page.go_back()
    expect(page.locator("figcaption")).to_contain_text("of 25.")

    # The board's numbers are all that is drawn in its bottom margin.
    margin = "(c) => c.getContext('2d').getImageData(0, c.height - 18, c.width, 18).data.some(Boolean)"
    assert page.locator(".screen canvas").evaluate(margin)


def test_a_refused_new_world_leaves_the_seed(page, watch):
    page.goto(watch(*TOY, "--agent", "random", "--seed", 2**63 - 1).address)
    expect_step(page, 0)
    press(page, "New world")
    expect(page.locator("#refusal")).to_contain_text("seed must be")
    expect(field(page, "seed")).to_have_value(str(2**63 - 1))


def test_restart_plays_the_same_world_with_the_code_as_it_now_is(page, watch, tmp_path):
    code = "from tests.viewer import toy\nclass Mine(toy.Talker):\n    def thought(self): return {}"
    (file := tmp_path / "mine.py").write_text(code.format("1 / 0"))
    page.goto(watch(TOY[0], "--agents-from", file, "--agent", "Mine", "--seed", 3).address)
    expect(page.locator(".panel .problem")).to_contain_text("ZeroDivisionError")
    for thought in ("fixed", "improved"):
        file.write_text(code.format(repr(thought)))
        expect(page.locator("#start")).to_have_text("Restart")
        press(page, "Restart")
        expect(page.locator(".log li").last).to_have_text(f"2right {thought}")
    expect(field(page, "seed")).to_have_value("3")


def test_the_log_says_when_it_is_cut_and_follows_the_progress_bar_and_the_chart_gives_values(page, watch):
    page.goto(watch(*TOY, "--agent", "Talker", "--set", "steps=150").address)
    play_to_end(page)
    expect(page.get_by_text("For earlier moves")).to_be_visible()
    page.locator(".log li").first.scroll_into_view_if_needed()
    page.get_by_label("Progress").fill("90")
    expect(page.locator(".log li").last).to_contain_text("90")
    expect(page.locator(".log li").last).to_be_in_viewport()
    expect(page.get_by_text("For earlier moves")).to_be_hidden()
    page.locator("aside .tips > div").nth(20).hover()
    expect(page.locator(".tips p:visible")).to_have_text("Step 51Talker 51")


def test_keys_queue_two_deep_a_turn_waits_for_its_junction_and_enter_plays_again(page, watch):
    page.set_viewport_size({"width": 1366, "height": 625})
    agents = ("--agent", "walker=human", "--agent", "idler=Slow", "--agents-from", Path(toy.__file__))
    page.goto((viewer := watch(Path(lanes.__file__), *agents)).address)
    expect(page.locator(".pad")).to_be_in_viewport(ratio=1)
    own_moves = page.locator(".log b").filter(has_not_text="idler")
    for _ in range(9):
        page.keyboard.press("Space")
    (viewer.folder / "go").touch()
    expect(own_moves).to_have_text(["wait"] * 3)
    expect_step(page, 6, None)

    page.get_by_label("Progress").focus()
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowLeft")
    expect_step(page, 5, None)
    page.keyboard.press("Escape")
    page.evaluate("performance.now = () => 0")  # however slow the machine, the turn comes just after the move
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowUp")
    expect(own_moves).to_have_text(["wait"] * 3 + ["right"] * 3 + ["up"])
    expect(page.locator(".ending")).to_contain_text("You won")
    expect(page.locator(".ending")).to_be_in_viewport(ratio=1)

    page.evaluate("addEventListener('keydown', (event) => (window.scrolls = !event.defaultPrevented))")
    page.keyboard.press("Space")
    assert page.evaluate("window.scrolls") is False
    page.keyboard.press("Enter")
    expect(page.locator(".ending")).to_be_hidden()
    expect(page.get_by_role("button", name="right")).to_be_enabled()
    expect(own_moves).to_have_count(0)


def test_a_person_takes_one_seat_of_connect_four_against_a_learner(page, watch):
    page.set_viewport_size({"width": 1366, "height": 625})
    words = ("--agent", "human", "--agent", "player=q-learning", "--learn-games", 5)
    page.goto(watch("pettingzoo:classic.connect_four_v3", *words).address)
    expect(page.locator(".roles")).to_have_text("player_0 · player: q-learning (learned for 5 games)")
    expect(page.locator(".pad")).to_have_attribute("data-whose", "player_0 (red)")
    expect(page.locator(".pad")).to_be_in_viewport(ratio=1)
    page.keyboard.press("3")
    expect(page.locator(".log b")).to_have_text(["player_0 (red): 3", re.compile(r"player_1 \(black\): \d")])

    def has_red_piece_at_bottom():
        pixels = "(c) => [...c.getContext('2d').getImageData(c.width / 2, c.height * 0.88, 1, 1).data]"
        red, green, blue, _ = page.locator(".screen canvas").evaluate(pixels)
        return red > 2 * max(green, blue, 40)

    wait_until(has_red_piece_at_bottom)
