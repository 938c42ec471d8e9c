"""A saved policy is an entry as it was saved."""

import json

import pytest

from tests.support.processes import ROOT, cli, games
from tests.support.trials import rankings

NIM = ROOT / "examples/nim.py"
BRIDGE = """
from multiagentrl import core

class Bridge(core.Simulator):
    actions = (0, 1)
    learn_games, test_games = 300, 20

    def __init__(self, pay: int = 1, teams: str = "crew crew"):
        self.pay, self.teams = pay, dict(zip("abc", teams.split()))

    def reset(self, game):
        self.plank = game.number % 2
        return core.Step(dict.fromkeys(self.teams, self.plank))

    def step(self, actions):
        safe = sum(action == self.plank for action in actions.values()) / len(actions)
        return core.Step({}, dict.fromkeys(self.teams, self.pay * safe), terminated=True)
"""


@pytest.fixture
def compare_crews(run, tmp_path):
    def compare(teams, *words):
        (file := tmp_path / "bridge.py").write_text(BRIDGE)
        for name, pay in (("good", 1), ("bad", -1)):
            run(file, "q-learning", options={"pay": pay, "teams": teams}, out=tmp_path / name / "run")
        policies = ("--policy=bad/run", "--policy=good/run")
        cli("compare", file, f"--set=teams={teams}", *policies, *words, "--out=out", cwd=tmp_path)
        return json.loads((tmp_path / "out/ranking.json").read_text())

    return compare


@pytest.mark.parametrize("teams", ["crew", "crew crew", "crew crew crew"])
def test_policies_of_a_cooperating_team_are_ranked_by_their_returns(compare_crews, teams):
    [ranking] = compare_crews(teams)["rankings"]
    found = [(one["agent"], one["rank"], one["mean"]) for one in ranking["entries"]]
    assert found == [("good/run", 1, 1), ("bad/run", 2, 0)]


def test_a_policy_learns_no_more_beside_an_agent_that_learns_afresh(compare_crews, tmp_path):
    [ranking] = compare_crews("crew crew", "--agent=q-learning", "--learn-games=200")["rankings"]
    entries = {entry["agent"]: entry for entry in ranking["entries"]}
    learned = {
        name: len(games(tmp_path / "out" / one["runs"][0], phase="learn")) for name, one in entries.items()
    }
    assert learned == {"good/run": 0, "bad/run": 0, "q-learning": 400}
    assert entries["bad/run"]["mean"] == 0


def test_policies_of_two_cooperating_teams_do_not_tie_in_cross_play(compare_crews):
    players = compare_crews("left right", "--agent=random")["cross_play"]["players"]
    assert [(one["agent"], one["rank"]) for one in players] == [
        ("good/run", 1),
        ("random", 2),
        ("bad/run", 3),
    ]


def test_each_policy_that_brings_other_teams_gets_a_ranking_of_its_own(compare_crews):
    found = compare_crews("left right", "--team=left")["rankings"]
    means = {one["conditions"]["opponents"]: [entry["mean"] for entry in one["entries"]] for one in found}
    assert means == {"bad/run": [0.5, 0], "good/run": [1, 0.5]}


def test_one_policy_needs_no_agent_and_with_no_learning_its_agent_plays_it_too(run, tmp_path):
    run(NIM, learn_games=3000, test_games=0, out=tmp_path / "wise")
    command = ("compare", NIM, "--policy=wise", "--team=first", "--agent=random", "--out=ranked")
    cli(*command, "--agent=q-learning", "--learn-games=0", cwd=tmp_path)
    saved, named, baseline = rankings(tmp_path / "ranked")[0]["entries"]
    assert (saved["agent"], named["agent"], named["mean"]) == ("wise", "q-learning", saved["mean"])
    assert saved["win_rate"] > baseline["win_rate"] + 0.3
    cli(*command, cwd=tmp_path)
    assert [entry["mean"] for entry in rankings(tmp_path / "ranked")[0]["entries"]] == [
        saved["mean"],
        baseline["mean"],
    ]
