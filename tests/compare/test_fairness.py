"""Entries face the same conditions, answer only for their own faults, and get honest intervals."""

import csv
import os
import re
import statistics
import sys
import tomllib
from pathlib import Path

import pytest

from multiagentrl.common.settings import Settings
from multiagentrl.compare import runner
from multiagentrl.compare.entries import Comparison, Setup, list_rankings
from multiagentrl.launch import input_files
from tests.support.processes import cli
from tests.support.trials import rankings

PENNIES = """
import os, time
from multiagentrl import core

class Pennies(core.Simulator):
    actions = (0, 1)
    learn_games, test_games = 160, 12

    def __init__(self, fault: str = "", sides: str = "hider seeker", outcomes: bool = False):
        self.fault, self.outcomes = fault, outcomes
        self.teams = dict(zip(("left", "right"), sides.split()))

    def reset(self, game):
        self.stake = 1 + game.number**2 % 13 * (not self.outcomes)  # a fixed list of worlds
        return core.Step({"left": 0, "right": 0})

    def step(self, actions):
        exec(self.fault)
        gain = self.stake if actions["left"] != actions["right"] else -self.stake
        ends = dict(zip(("left", "right"), ("won", "lost") if gain > 0 else ("lost", "won")))
        ends = ends if self.outcomes else None
        figures = {"stake": self.stake}
        return core.Step({}, {"left": gain, "right": -gain}, terminated=True, outcomes=ends, figures=figures)
"""
AGENT = """
import os, time
from multiagentrl import core
{top}
class {name}(core.BaseControllerAgent):
    {attributes}
    def act(self, state, legal_actions, explore):
        return {action}
"""


def write_agent(path, action="0", attributes="learns = False", top=""):
    path.parent.mkdir(exist_ok=True)
    path.write_text(AGENT.format(name="Rival", action=action, attributes=attributes, top=top))
    return str(path)


@pytest.fixture
def game(tmp_path):
    (file := tmp_path / "pennies.py").write_text(PENNIES)
    return str(file)


@pytest.fixture
def tournament(game, tmp_path):
    """Ranks the files in tmp_path/class as hiders, and gives the entries by name."""

    def play(seeker, sources=(), seeds=(), time_limit=None, **options):
        settings = Settings(game, options, instances="many", agents_from=[str(tmp_path / "class"), *sources])
        comparison = Comparison(
            settings, [("seeker", seeker)], seeds=seeds, team="hider", time_limit=time_limit
        )
        [ranking] = runner.compare(comparison, tmp_path / "out")[1]["rankings"]
        return {entry["agent"]: entry for entry in ranking["entries"]}

    return play


def conditions(folder):
    """The distinct budgets and games in flight that a comparison's entries had."""
    files = [folder / entry["runs"][0] / "experiment.toml" for entry in rankings(folder)[0]["entries"]]
    return {(used["learn_games"], used["parallel"]) for used in (tomllib.loads(f.read_text()) for f in files)}


def test_no_class_attribute_gives_an_entry_other_conditions_than_the_rest(tournament, tmp_path):
    write_agent(tmp_path / "class/plain.py")
    write_agent(tmp_path / "class/hasty.py", attributes="learns, learn_games = False, 1")
    write_agent(tmp_path / "class/narrow.py", attributes="learns, parallel = False, 3")
    entries = tournament("q-learning")
    assert conditions(tmp_path / "out") == {(160, 3)}
    assert len({entry["mean"] for entry in entries.values()}) == 1


def test_an_opponent_that_learns_unannounced_is_as_untrained_against_every_entry(tournament, tmp_path):
    write_agent(tmp_path / "class/plain.py")
    write_agent(tmp_path / "class/keen.py", attributes="def observe(self, transition): pass")
    action = "vars(self).setdefault('trained', int(explore))"
    entries = tournament("Rival", [write_agent(tmp_path / "rival.py", action, attributes="")])
    assert entries["keen.py"]["mean"] == entries["plain.py"]["mean"] < 0


def test_a_slow_built_in_agent_shortens_learning_for_every_entry(tournament, tmp_path, monkeypatch):
    def with_slow_built_in(setup):  # the real one, Pac-Man's `search`, is too slow for a test
        team, [ranking] = list_rankings(setup)
        ranking.entries[-1].is_built_in = True
        return team, [ranking]

    monkeypatch.setattr(runner, "list_rankings", with_slow_built_in)
    write_agent(tmp_path / "class/plain.py")
    write_agent(tmp_path / "class/slow.py", attributes="learns, learn_games = False, 32")
    tournament("q-learning")
    assert conditions(tmp_path / "out") == {(32, 2)}
    assert "Learning lasts 32 games, with 2 games in flight." in (tmp_path / "out/report.html").read_text(
        "utf-8"
    )


def test_only_the_packages_own_agents_count_as_built_in(game, tmp_path):
    settings = Settings(game, agents_from=[write_agent(tmp_path / "rival.py")])
    _, [ranking] = list_rankings(
        Setup(Comparison(settings, [("", "random"), ("", "Rival")]), lambda tasks: ())
    )
    assert [entry.is_built_in for entry in ranking.entries] == [True, False]


@pytest.mark.parametrize(
    ("entry", "opponent", "fault", "culprit"),
    [
        ("7", "0", "", None),
        ("time.sleep(99)", "0", "", None),
        ("sum(iter(int, 1))", "0", "", None),
        ("0", "7", "", "the opponent in team seeker"),
        ("0", "1 / 0", "", "the opponent in team seeker"),
        ("0", "time.sleep(99)", "", "the opponent in team seeker"),
        ("0", "os._exit(3)", "", "the opponent in team seeker"),
        ("0", "0", "sum(iter(int, 1))", "the experiment itself"),
        ("0", "0", "1 / 0", "the simulator"),
        ("0", "0", "raise SystemExit", "the simulator"),
        ("0", "0", "os._exit(3)", "the experiment itself"),
    ],
)
def test_an_entry_forfeits_only_for_its_own_fault(tournament, tmp_path, entry, opponent, fault, culprit):
    write_agent(tmp_path / "class/one.py", entry)
    rival = write_agent(tmp_path / "rival.py", opponent)
    limit = 1 if re.search("sleep|iter", entry + opponent + fault) else None
    [result] = tournament("Rival", [rival], time_limit=limit, fault=fault).values()
    assert result["rank"] is None
    if culprit is None:
        assert result["forfeit"]
        assert result["error"] is None
    else:
        assert result["forfeit"] is None
        assert result["error"].partition(" failed: ")[0] == culprit


def test_time_that_an_entry_spends_without_the_processor_is_not_held_against_it(tournament, tmp_path):
    write_agent(tmp_path / "class/delayed.py", top="time.sleep(2.5)")  # as on a machine that is busy
    assert tournament("random", time_limit=2)["delayed.py"]["rank"] == 1


def test_a_file_that_does_not_suit_the_settings_forfeits_alone(game, tmp_path):
    write_agent(tmp_path / "class/plain.py")
    write_agent(tmp_path / "class/serial.py", attributes="")
    write_agent(tmp_path / "class/odd.py", attributes="parallel = 'many'")
    words = ("--agents-from=class", "--parallel=2", "--learn-games=10", "--out=out")
    printed = cli("compare", game, *words, cwd=tmp_path).stdout
    assert "serial.py forfeits: cannot play 2 games in parallel" in printed
    assert "odd.py forfeits: its class is not valid" in printed
    assert rankings(tmp_path / "out")[0]["entries"][0]["rank"] == 1


def test_an_opponents_fault_is_named_and_fails_the_command_but_the_rest_are_ranked(game, tmp_path):
    write_agent(tmp_path / "class/zero.py", "0")
    write_agent(tmp_path / "class/one.py", "1")
    words = ("--agents-from=class", "--team=hider", "--set=fault=1 / actions['left']", "--out=out")
    printed = cli("compare", game, *words, cwd=tmp_path, code=1).stdout
    assert "zero.py has no result: the simulator failed" in printed
    assert [entry["rank"] for entry in rankings(tmp_path / "out")[0]["entries"]] == [1, None]
    assert "has no result: the simulator failed" in (tmp_path / "out/report.html").read_text("utf-8")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse some of these files")
def test_an_unreadable_file_of_any_kind_forfeits_alone(tournament, tmp_path, monkeypatch):
    monkeypatch.setattr(input_files, "MAX_BYTES", 10**6)
    write_agent((folder := tmp_path / "class") / "good.py")
    write_agent(folder / os.fsdecode(b"ren\xe9.py"))
    write_agent(folder / "greedy.py", top="import hoard")
    write_agent(folder / "long.py", top=f"import {'x' * 300}")
    (folder / "hoard").mkdir()
    (folder / "hoard/data").write_bytes(bytes(10**6))
    (folder / "deep.py").write_text("x = " + "~" * 90_000 + "0")
    (folder / "binary.py").write_bytes(b"\xff\0\xfe")
    (folder / "folder.py").mkdir()
    (folder / "dangling.py").symlink_to("nowhere")
    (folder / "loop.py").symlink_to("loop.py")
    os.mkfifo(folder / "pipe.py")
    entries = tournament("random")
    assert entries.pop("good.py")["rank"] == 1
    assert len(entries) == 9
    assert all(entry["forfeit"] for entry in entries.values())
    assert "not valid UTF-8" in entries["ren\\xe9.py"]["forfeit"]
    assert "over the limit" in entries["greedy.py"]["forfeit"]


def test_more_seeds_on_the_same_worlds_leave_every_interval_as_it_was(tournament, tmp_path):
    write_agent(tmp_path / "class/zero.py", "0")
    write_agent(tmp_path / "class/one.py", "1")
    rival = write_agent(tmp_path / "rival.py")
    once, again = (tournament("Rival", [rival], seeds)["zero.py"] for seeds in ([0], [0, 1]))
    assert again["ci95"] == pytest.approx(once["ci95"]) != 0
    assert again["behind_ci95"] == pytest.approx(2 * once["ci95"])
    assert again["iqm_interval"] == pytest.approx([once["mean"] + side * once["ci95"] for side in (-1, 1)])


def test_the_simulators_figures_reach_the_terminal_both_files_and_the_page(game, tmp_path):
    printed = cli("compare", game, "--agent=random", "--out=out", cwd=tmp_path).stdout
    stakes = [1 + number**2 % 13 for number in range(12)]
    expected = {"mean": statistics.mean(stakes), "ci95": 2.201 * statistics.stdev(stakes) / 12**0.5}
    [entry] = rankings(out := tmp_path / "out")[0]["entries"]
    found = {key: entry["figures"]["stake"][key] for key in expected}
    assert found == pytest.approx(expected, rel=1e-3)
    [row] = csv.DictReader((out / "ranking.csv").read_text().splitlines())
    assert {key: float(row[f"figures.stake.{key}"]) for key in expected} == found
    assert "{mean:.1f} ± {ci95:.1f}".format(**expected) in printed
    assert "{mean:.1f}<small> ± {ci95:.1f}".format(**expected) in (out / "report.html").read_text("utf-8")


@pytest.mark.parametrize("outcomes", [True, False])
def test_self_play_shows_each_seat_and_wins_only_if_the_game_has_them(game, tmp_path, outcomes):
    write_agent(tmp_path / "class/zero.py")
    words = ("--agents-from=class", "--set=sides=both both", f"--set=outcomes={outcomes}", "--out=out")
    printed = cli("compare", game, *words, cwd=tmp_path).stdout
    [entry] = rankings(out := tmp_path / "out")[0]["entries"]
    left, right = entry["seats"]["left"], entry["seats"]["right"]
    assert right["mean"] == -left["mean"] >= 1
    assert (left["win_rate"], right["win_rate"]) == ((0, 1) if outcomes else (None, None))
    [row] = csv.DictReader((out / "ranking.csv").read_text().splitlines())
    assert (float(row["right.mean"]), row["win_rate"]) == (right["mean"], "0.5" if outcomes else "")
    for text in (printed, *(file.read_text("utf-8") for file in out.rglob("report.html"))):
        assert "seat left" in text
        assert not re.search(r"(?<![\d.])0\.0+(<small>)? ± 0\.0", text)
        assert "seat right" in text
        assert ("Won" in text or "% won" in text) == outcomes
    # With outcomes the stake is constant, so the twelve games are one observation.
    assert (right["ci95"] is None, entry["repeats_after"] == 1, "count as 1 game" in printed) == (
        outcomes,
    ) * 3


def test_a_figure_is_paired_with_the_leaders_so_that_the_luck_of_the_worlds_cancels(game, tmp_path):
    Path(game).write_text(PENNIES.replace('{"stake": self.stake}', '{"cost": 100 * self.stake - gain}'))
    agents = [write_agent(tmp_path / "class" / f"{action}.py", action) for action in "01"]
    seeker = write_agent(tmp_path / "seeker.py")
    sources = [f"--agents-from={own}" for own in (Path(agents[0]).parent, seeker)]
    words = ("--team=hider", "--agent=seeker=Rival", "--out=out")
    printed = cli("compare", game, *sources, *words, cwd=tmp_path).stdout
    gaps = [2 * (1 + number**2 % 13) for number in range(12)]
    gap, ci95 = statistics.mean(gaps), 2.201 * statistics.stdev(gaps) / 12**0.5
    leader, second = (entry["figures"]["cost"] for entry in rankings(tmp_path / "out")[0]["entries"])
    found = [second[key] for key in ("difference", "difference_ci95", "higher", "lower")]
    assert (leader["difference"], found) == (None, pytest.approx([gap, ci95, 1, 0], rel=1e-3))
    assert f"(+{gap:.1f} ± {ci95:.1f})" in printed
    assert f"(+{gap:.1f} ± {ci95:.1f})" in (tmp_path / "out/report.html").read_text("utf-8")
