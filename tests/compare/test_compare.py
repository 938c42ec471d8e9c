import json

import numpy as np
import pytest

from tests.report.test_report import Page
from tests.support.processes import CORRIDOR, ROOT, cli, games
from tests.support.trials import rankings, sweep_on_a_cluster

ENTRY = """
from multiagentrl import core
{top}
class Entry(core.BaseControllerAgent):
    def act(self, state, legal_actions, explore):
        {act}
"""


def test_compare_vacuum_shows_the_three_agents_with_paired_differences(tmp_path):
    printed = cli("compare", "vacuum", cwd=tmp_path).stdout
    folder = tmp_path / "runs/compare-vacuum"
    [ranking] = rankings(folder)
    leader, second, third = ranking["entries"]
    assert (leader["agent"], leader["win_rate"], {second["agent"], third["agent"]}) == (
        "model-based",
        1,
        {"reflex", "random"},
    )
    own, best = (
        np.array([float(row["return"]) for row in games(folder / e["runs"][0])]) for e in (second, leader)
    )
    assert second["behind"] == pytest.approx((own - best).mean())
    assert second["behind_ci95"] == pytest.approx(1.9842 * (own - best).std(ddof=1) / 10, rel=1e-3)
    assert "model-based" in printed
    assert (folder / "report.html").is_file()
    assert (folder / "ranking.csv").read_text().splitlines()[1].startswith("1,model-based,")


def test_a_tournament_entry_forfeits_alone_and_reuse_plays_only_what_is_missing_or_changed(tmp_path):
    (folder := tmp_path / "class").mkdir()
    (folder / "_advice.py").write_text("MOVE = 'right'")
    for name, top, act in (
        ("advised", "import _advice", "return _advice.MOVE"),
        ("=lefty", "print('hello')", "return 'left'"),
        ("broken", "import no_such_module", "pass"),
        ("raising", "", "return 1 / 0"),
        ("dying", "import os", "os._exit(7)"),
    ):
        (folder / f"{name}.py").write_text(ENTRY.format(top=top, act=act))
    command = ("compare", CORRIDOR, "--agents-from", folder, "--out", tmp_path / "out")
    printed = cli(*command).stdout
    entries = {entry["agent"]: entry for entry in rankings(tmp_path / "out")[0]["entries"]}
    assert [entries[name]["rank"] for name in ("advised.py", "=lefty.py", "broken.py")] == [1, 2, None]
    for name, reason in (
        ("broken", "no_such_module"),
        ("raising", "ZeroDivisionError"),
        ("dying", "exit code 7"),
    ):
        assert any(line.startswith(f"{name}.py forfeits") and reason in line for line in printed.splitlines())
        (folder / f"{name}.py").unlink()
    assert ",'=lefty.py," in (tmp_path / "out/ranking.csv").read_text()

    assert "played already" in cli(*command, "--reuse").stderr
    (folder / "_advice.py").write_text("MOVE = 'left'")
    assert "Played 1 of 1" in cli(*command, "--reuse").stderr
    assert [entry["rank"] for entry in rankings(tmp_path / "out")[0]["entries"]] == [1, 1]
    for number, ranks in ((1, [1, 2, None, None, None]), (2, [1, 2])):
        [earlier] = json.loads((tmp_path / f"out/ranking-earlier-{number}.json").read_text())["rankings"]
        assert [entry["rank"] for entry in earlier["entries"]] == ranks
        assert games(tmp_path / "out" / earlier["entries"][0]["runs"][0])


def test_entries_in_subfolders_are_ranked_and_their_helpers_are_not(tmp_path):
    files = {
        "ann/agent.py": ENTRY.format(top="from advice import MOVE", act="return MOVE"),
        "ann/advice.py": "MOVE = 'right'",
        "bob/late/agent.py": ENTRY.format(top="", act="return 'left'"),
        "cem/agent.py": "class Unfinished(",
        "dan/agent.ipynb": "{}",
        "eve.py": ENTRY.format(top="if False: import ann", act="return 'left'"),
        "_shared/base.py": ENTRY.format(top="", act="return 'left'"),
    }
    for name, text in files.items():
        (file := tmp_path / "class" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    (tmp_path / "class/ann/up").symlink_to("..")
    done = cli("compare", CORRIDOR, "--agents-from=class", "--test-games=3", "--out=out", cwd=tmp_path)
    ranks = {entry["agent"]: entry["rank"] for entry in rankings(tmp_path / "out")[0]["entries"]}
    assert ranks == {"ann/agent.py": 1, "bob/late/agent.py": 2, "eve.py": 2, "cem/agent.py": None}
    assert "dan holds no entry" in done.stderr


def test_a_misspelt_entry_is_refused_before_anything_runs(tmp_path):
    done = cli("compare", "vacuum", "--agent", "reflex", "--agent", "modelbased", cwd=tmp_path, code=2)
    assert "Did you mean 'model-based'?" in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_cluster_that_loses_a_worker_gives_the_same_results_as_the_local_pool(tmp_path):
    found = sweep_on_a_cluster(tmp_path, seeds=2)
    assert [ranking["conditions"] for ranking in found] == [{"length": "3"}, {"length": "4"}]
    for entry in found[0]["entries"]:
        assert entry["iqm_interval"][0] <= entry["iqm"] == pytest.approx(entry["mean"])
    pages = {file: Page(file.parent).links[1:] for file in (tmp_path / "remote").rglob("report.html")}
    ranking = pages.pop(home := tmp_path / "remote/report.html")
    assert {home.parent / link for link in ranking} == pages.keys() != set()
    assert {(file.parent / link).resolve() for file, [link] in pages.items()} == {home.resolve()}


def test_entries_are_evaluated_and_learn_in_a_league_against_a_saved_opponent(run, tmp_path):
    nim = ROOT / "examples/nim.py"
    run(nim, learn_games=20, test_games=0, out=tmp_path / "saved")
    words = ("--team=first", "--agent=sarsa", "--agent=second=random", "--league", "--opponent=second=saved")
    cli("compare", nim, *words, "--learn-steps=2000", "--eval-every=900", "--out=out", cwd=tmp_path)
    charts = {"Return in evaluations, by steps", "Rating in its own league, by steps"}
    assert charts <= set(Page(tmp_path / "out").labels)


def test_an_entry_plays_only_its_own_team_and_may_share_a_class_name_with_an_opponent(tmp_path):
    (game := tmp_path / "game").mkdir()
    (game / "adapter.py").write_text(CORRIDOR.read_text().replace('1: "walker"}', '1: "rival"}'))
    (game / "agents.py").write_text(ENTRY.format(top="", act="return 'left'"))
    (folder := tmp_path / "class").mkdir()
    (folder / "alice.py").write_text(ENTRY.format(top="", act="return 'right'"))
    assert (
        "against rival: Entry"
        in cli("compare", game, "--agents-from", folder, "--out", tmp_path / "out").stdout
    )
    assert rankings(tmp_path / "out")[0]["entries"][0]["win_rate"] > 0.95


PAYING = """
import gymnasium
from prize import PRIZE

class Paying(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(1)
    def reset(self, seed=None, options=None): return 0, {}
    def step(self, action): return 0, PRIZE, True, False, {}

gymnasium.register("Paying-v0", Paying)
"""


@pytest.mark.parametrize("name", ["gym:paying:Paying-v0", "gym:paying.py:Paying-v0"])
def test_reuse_notices_an_edit_to_the_simulators_own_code(tmp_path, name):
    (tmp_path / "paying.py").write_text(PAYING)
    for prize in (1, 100):
        (tmp_path / "prize.py").write_text(f"PRIZE = {prize}")
        cli("compare", name, "--agent=random", "--out=ranked", "--reuse", cwd=tmp_path)
        assert rankings(tmp_path / "ranked")[0]["entries"][0]["mean"] == prize


def test_a_rerun_plays_everything_again_and_keeps_each_earlier_comparison(tmp_path):
    reading = "import glob; PRIZE = len(glob.glob('*.coin'))"
    (tmp_path / "paying.py").write_text(PAYING.replace("from prize import PRIZE", reading))
    for coins in (1, 2, 3):
        (tmp_path / f"{coins}.coin").touch()
        cli(
            "compare",
            "gym:paying.py:Paying-v0",
            "--agent=random",
            "--parallel=1",
            "--out=ranked",
            cwd=tmp_path,
        )
    for coins, name in enumerate(("ranked-earlier-1", "ranked-earlier-2", "ranked"), 1):
        [entry] = rankings(tmp_path / name)[0]["entries"]
        assert entry["mean"] == coins == float(games(tmp_path / name / entry["runs"][0])[0]["return"])


def test_the_best_policy_that_a_comparison_recommends_is_there_to_compare(tmp_path):
    (tmp_path / "fading.py").write_text(
        PAYING.replace("from prize import PRIZE", "import itertools; COUNT = itertools.count()").replace(
            "0, PRIZE", "0, -next(COUNT)"
        )
    )
    command = ("compare", "gym:fading.py:Paying-v0", "--parallel=1", "--test-games=2")
    budget = ("--learn-games=90", "--eval-every=20", "--eval-games=2")
    said = cli(*command, "--agent=sarsa", *budget, "--out=out", cwd=tmp_path).stderr
    best = said.partition("--policy ")[2].split()[0]
    assert "give another --out" in cli(*command, "--policy", best, "--out=out", cwd=tmp_path, code=2).stderr
    cli(*command, "--policy", best, "--out=again", cwd=tmp_path)
    assert rankings(tmp_path / "again")[0]["entries"][0]["agent"].endswith("/best")


def test_an_environments_file_is_compared_and_its_run_repeats_from_another_folder(tmp_path):
    (tmp_path / "game.py").write_text("from pettingzoo.classic.tictactoe.tictactoe import env")
    cli("compare", "pettingzoo:game.py", "--agent=random", "--test-games=5", "--out=ranked", cwd=tmp_path)
    [folder] = (tmp_path / "ranked/entries").iterdir()
    cli("run", "experiment.toml", "--out", tmp_path / "again", cwd=folder)
    assert games(tmp_path / "again") == games(folder)
