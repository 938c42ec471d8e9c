"""Choosing worlds, reading the log and playing by keyboard, in Chromium."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.processes import CORRIDOR, ROOT, games, needs, wait_until
from tests.viewer import lanes, toy
from tests.viewer.controls import TOY, expect_step, play_to_end, press, scores, set_field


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
        expect(page.locator(".log li").last).to_have_text(re.compile(f"right · reward 1{thought}$"))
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
    own_moves = page.locator(".log li").filter(has_not_text="idler").locator("b")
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
    moves = [r"player_0 \(red\): action 3 ", r"player_1 \(black\): action \d "]
    expect(page.locator(".log li")).to_have_text(list(map(re.compile, moves)))

    def has_red_piece_at_bottom():
        pixels = "(c) => [...c.getContext('2d').getImageData(c.width / 2, c.height * 0.88, 1, 1).data]"
        red, green, blue, _ = page.locator(".screen canvas").evaluate(pixels)
        return red > 2 * max(green, blue, 40)

    wait_until(has_red_piece_at_bottom)


SHOP = """
from multiagentrl import core
from parts import prices

class Shop(core.Simulator):
    teams = {0: "seller"}
    actions = ("sell",)

    def __init__(self, days: int = DAYS):
        self.days, self.price = days, prices.price()

    def reset(self, game):
        self.day = 0
        return core.Step({0: 0}, time=0.0)

    def step(self, actions):
        self.day += 1
        readings = {"time": self.day / 2, "figures": {"uptime": 99.99 + self.day / 10_000}}
        return core.Step({0: self.day}, {0: self.price}, terminated=self.day == self.days, **readings)
"""


RACE = """
from tests.support import corridor

class Race(corridor.Corridor):
    def __init__(self, alone: bool = False):
        super().__init__()
        self.teams = {0: "red"} if alone else {0: "red", 1: "blue"}
"""


@pytest.fixture
def shop(tmp_path):
    """Writes a simulator that has a module in a subfolder."""

    def write(price, days=2):
        (tmp_path / "shop/parts").mkdir(parents=True, exist_ok=True)
        (tmp_path / "shop/adapter.py").write_text(SHOP.replace("DAYS", str(days)))
        (tmp_path / "shop/parts/prices.py").write_text(f"def price():\n    return {price}\n")
        return tmp_path / "shop"

    return write


def test_a_game_with_no_picture_labels_each_decisions_state_action_and_reward(page, watch, run):
    lift = f"exec:{needs('node')} {ROOT / 'examples/exec/lift.js'}"
    folder = run(lift, "q-learning", learn_games=300, test_games=1, seed=2).folder
    for viewer in (watch(lift, "--policy", folder, "--seed", 2), watch(folder)):
        page.goto(viewer.address)
        expect_step(page, 0)
        play_to_end(page)
        expect(page.locator(".log li").last).to_contain_text("state 0 · action open · reward 10")
        expect(page.locator(".text")).to_contain_text("state   0\naction  open\nreward  10")
        rewards = map(float, re.findall(r"reward (\S+)", page.locator(".log").inner_text()))
        assert [sum(rewards)] == scores(page) == [float(games(folder, phase="test")[0]["return"])]


def test_the_clock_the_figures_and_small_rewards_keep_their_digits(page, watch, shop):
    page.goto(watch(shop(0.002)).address)
    expect(page.locator(".readings li")).to_have_text(["time 0"])
    press(page, "Step")
    expect(page.locator(".readings li")).to_have_text(["time 0.5", "uptime 99.9901"])
    play_to_end(page)
    expect(page.locator(".readings li")).to_have_text(["time 1", "uptime 99.9902"])
    expect(page.locator(".score")).to_have_text("0.004")


def test_an_edit_is_played_from_the_first_start_and_its_error_goes_once_it_is_fixed(page, watch, shop):
    page.goto(watch(shop(1)).address)
    expect_step(page, 0, 2)
    for price in (2, 3):  # before the first Start, and before Restart
        shop(price)
        press(page, "Start" if price == 2 else "Restart")
        expect(page.locator(".score")).to_have_text(str(2 * price))
        expect(page.locator("#start")).to_have_text("Restart")

    shop("__import__('json').loads('')")
    press(page, "Restart")
    expect(page.locator("#refusal")).to_contain_text(re.compile(r'JSONDecodeError.*prices.py", line 2', re.S))
    shop(4)
    press(page, "Restart")
    expect(page.locator(".score")).to_have_text("8")
    expect(page.locator("#refusal")).to_be_hidden()

    shop(4, days=3)
    press(page, "Restart")
    expect(field(page, "days")).to_have_value("3")
    set_field(page, "days", 2)  # which was the default when the page was made
    expect_step(page, r"\d", 2)
    expect(field(page, "days")).to_have_value("2")


def test_a_person_who_comes_back_from_the_editor_plays_the_new_code(page, watch, shop):
    page.goto(watch(shop(1), "--agent", "human").address)
    expect(page.get_by_role("button", name="sell")).to_be_enabled()
    shop(5, days=4)
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect(field(page, "days")).to_have_value("4")
    page.get_by_role("button", name="sell").click()
    expect(page.locator(".score")).to_have_text("5")
    expect(page.locator(".log li")).to_contain_text("action sell · reward 5")


def test_an_agent_that_fails_later_says_when_and_why(page, watch):
    page.goto(watch(*TOY, "--agent", "Tiring", "--set", "steps=50").address)
    expect(page.locator(".outcome")).to_have_text("fails at step 20")
    expect(page.locator(".panel .problem")).to_contain_text(re.compile("step 20.*ZeroDivisionError", re.S))
    play_to_end(page)
    expect(page.locator(".outcome")).to_have_text("failed")


def test_a_program_that_crashes_is_shown_once_with_the_line_that_matters(page, watch, tmp_path):
    code = (
        (ROOT / "examples/exec/lift.js")
        .read_text()
        .replace("  const served =", "  if (steps === 1) flors;\n  const served =")
    )
    (file := tmp_path / "broken.js").write_text(code.replace("terminated: served", "terminated: false"))
    page.goto(watch(f"exec:{needs('node')} {file}").address)
    expect(page.locator(".outcome")).to_have_text("fails at step 2")
    problem = page.locator(".panel .problem")
    expect(problem).to_contain_text(re.compile(r"broken.js:17.*ReferenceError: flors is not defined", re.S))
    expect(problem).to_be_in_viewport(ratio=1)


def test_an_option_may_take_a_team_out(page, watch, tmp_path):
    (file := tmp_path / "race.py").write_text(RACE)
    page.goto(watch(file, "--agent", "red=random", "--agent", "blue=sarsa").address)
    expect(page.locator(".seats li")).to_have_count(2)
    page.get_by_label("alone").check()
    expect(page.locator(".seats li")).to_have_count(0)
    play_to_end(page)
    expect(page.locator(".panel .problem")).to_be_hidden()


def test_two_policies_of_one_agent_have_their_own_names_in_the_key(page, watch, run, tmp_path):
    for name in ("slow", "quick"):
        run(CORRIDOR, "sarsa", learn_games=5, test_games=0, out=tmp_path / name / "run")
    page.goto(watch(CORRIDOR, "--policy", tmp_path / "slow/run", "--policy", tmp_path / "quick/run").address)
    expect(page.locator("#chart-keys .key")).to_have_text(["sarsa (from slow/run)", "sarsa (from quick/run)"])


# WCAG's ratio, of a badge's text to its background as that lies on the card.
CONTRAST = """(badge, kind) => {
  badge.className = `outcome badge ${kind}`;
  const luminance = (...colors) => {
    const pen = new OffscreenCanvas(1, 1).getContext("2d");
    for (pen.fillStyle of colors) pen.fillRect(0, 0, 1, 1);
    const parts = [...pen.getImageData(0, 0, 1, 1).data].map((part) => ((part / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * parts[0] + 0.7152 * parts[1] + 0.0722 * parts[2] + 0.05;
  };
  const [own, card] = [badge, badge.closest(".card")].map((node) => getComputedStyle(node));
  const ratio = luminance(own.color) / luminance(card.backgroundColor, own.backgroundColor);
  return Math.max(ratio, 1 / ratio);
}"""


def test_a_draw_is_called_one_in_a_legible_badge_and_the_toolbar_fits_a_small_phone(page, watch):
    page.set_viewport_size({"width": 280, "height": 650})
    words = ("--agent", "player_1=human", "--agent", "player_2=human")
    page.goto(watch("pettingzoo:classic.tictactoe_v3", *words).address)
    for square in "041263578":
        page.locator(".pad button").nth(int(square)).click()
        expect(page.locator(".log b").last).to_have_text(square)
    expect(page.locator(".ending")).to_contain_text("It is a draw")
    expect(page.locator(".outcome")).to_have_text("draw")
    right_edges = page.locator(".toolbar *:visible").evaluate_all(
        "all => all.map((one) => one.getBoundingClientRect().right)"
    )
    toolbar = page.locator(".toolbar").bounding_box()
    assert max(right_edges) <= toolbar["x"] + toolbar["width"] <= 280
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        for kind in ("won", "lost", "timeout", "ended", "draw"):
            assert page.locator(".outcome").evaluate(CONTRAST, kind) >= 4.5
