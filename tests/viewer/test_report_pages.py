"""report.html of runs and comparisons, in Chromium."""

import re

from playwright.sync_api import expect

from tests.support.corridor import Corridor
from tests.support.processes import CORRIDOR, ROOT, cli

ENTRY = """
from multiagentrl import core
class Entry(core.BaseControllerAgent):
    learns = False
    def act(self, state, legal_actions, explore):
        return {}
"""


def open_report(page, folder):
    page.goto((folder / "report.html").as_uri())


def write_class(folder, **actions):
    folder.mkdir()
    for name, action in actions.items():
        (folder / f"{name}.py").write_text(ENTRY.format(action))
    return folder


def test_a_runs_curves_switch_units_and_give_their_values_under_the_pointer(page, run):
    folder = run(Corridor, "sarsa", learn_games=60, test_games=5).folder
    tables = {
        "progress": "phase,games,steps,seconds\nlearn,60,900,8.0\n",
        "evaluations": "steps,games,seconds,team,mean,ci95,win_rate\n"
        "0,0,0,walker,1,,\n900,60,8,walker,7.5,1,0.5\n",
        "ratings": "steps,team,rating\n0,walker,0\n900,walker,120\n",
    }
    for name, text in tables.items():
        (folder / f"{name}.csv").write_text(text)
    cli("report", folder)
    open_report(page, folder)
    evaluations = page.locator("section", has_text="Evaluations").locator(".card").first
    for unit, last in (("games", "60"), ("steps", "900"), ("seconds", "8.00")):
        page.locator(".units").first.get_by_text(unit).click()
        expect(page.get_by_role("img", name="Learning curve of walker, by")).to_have_accessible_name(
            f"Learning curve of walker, by {unit}"
        )
        evaluations.locator(".tips > div:visible").last.hover()
        expect(page.locator(".tips p:visible > *")).to_have_text([f"{last} {unit}", "7.5 ± 1.0"])
    expect(page.get_by_role("img", name="Rating of walker")).to_be_visible()
    expect(page.get_by_text("counting every action of every agent").last).to_be_visible()


def test_a_tournament_has_curves_verdicts_forfeits_and_links_both_ways(page, tmp_path):
    folder = write_class(tmp_path / "class", alice="'left'", bob="'left' if explore else 1 / 0")
    words = ("--agent=sarsa", "--seeds=3-4", "--learn-games=50", "--test-games=20", "--set=length=3")
    cli("compare", CORRIDOR, "--agents-from", folder, *words, "--out", tmp_path / "out")
    open_report(page, tmp_path / "out")
    chart = page.get_by_role("img", name="Return while learning, by games")
    expect(chart.locator(".trend")).to_have_count(2)
    expect(chart.locator(".band")).to_have_count(2)
    notes = page.locator(".notes-below")
    expect(notes).to_contain_text(
        re.compile(r"is [\d.]+ ± [\d.]+ behind \S+: that gap (is real|could be chance)")
    )
    expect(notes).to_contain_text("intervals are over the 2 seeds")
    expect(notes).to_contain_text("Learning lasts 50 games")
    expect(page.locator(".facts div", has_text="length")).to_have_text("length3")

    expect(page.locator(".forfeit")).to_contain_text(re.compile(r"ZeroDivisionError.*\(seed 3\)"))
    page.get_by_text("Traceback").first.click()
    expect(page.locator(".trace")).to_contain_text('File "bob.py", line 6')
    expect(page.locator(".trace")).to_have_css("font-family", re.compile("monospace"))
    assert str(tmp_path) not in page.locator(".forfeit").inner_text()

    page.locator("tr", has_text="alice.py").get_by_role("link", name="seed 4").click()
    expect(page.locator("h1")).to_have_text("alice.py in corridor.py")
    expect(page.locator(".masthead p")).to_contain_text("seed 4")
    page.get_by_role("link", name="Ranking").click()
    expect(page.locator(".ranking")).to_be_visible()


def test_cross_play_shows_ratings_and_a_table_that_leads_to_each_pairing(page, tmp_path):
    folder = write_class(tmp_path / "class", wise="state % 4 or 1")
    words = ("--cross-play", "--agents-from", folder, "--agent=random", "--test-games=40")
    cli("compare", ROOT / "examples/nim.py", *words, "--out", tmp_path / "out")
    open_report(page, tmp_path / "out")
    expect(page.locator(".ranking tbody th")).to_have_text(["wise.py", "random"])
    expect(page.locator(".matrix").first.locator("td.won, td.lost")).to_have_count(2)
    page.locator(".matrix").last.get_by_role("link").first.click()
    expect(page.locator("h1")).to_have_text("wise.py and wise.py in nim.py")
