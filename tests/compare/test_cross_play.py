"""Each player against each, in both seats."""

import csv
import itertools
import json
import math

import numpy as np
import pytest

from multiagentrl.common.errors import UsageError
from multiagentrl.common.settings import Settings
from multiagentrl.compare.cross_play import CrossPlay, elo_ratings
from multiagentrl.compare.entries import Comparison, Setup
from tests.compare.test_fairness import write_agent
from tests.support.processes import CORRIDOR, ROOT, cli, games

NIM = str(ROOT / "examples/nim.py")


def results(folder):
    played = json.loads((folder / "ranking.json").read_text())["cross_play"]
    return {player["agent"]: player for player in played["players"]}, played


def test_several_policies_play_each_other_in_both_seats_and_learn_nothing(run, tmp_path):
    for name, count in (("weak", 1), ("strong", 3000)):
        run(NIM, learn_games=count, test_games=0, out=tmp_path / name)
    printed = cli("compare", NIM, "--policy=weak", "--policy=strong", "--out=out", cwd=tmp_path).stdout
    players, played = results(out := tmp_path / "out")
    assert players["strong"]["rating"] == -players["weak"]["rating"] > players["strong"]["ci95"] > 0
    wins = []
    for pairing in played["pairings"]:
        rows = games(out / pairing["runs"][0])
        assert {row["phase"] for row in rows} == {"test"}
        first_wins = np.mean([row["outcome"] == "won" for row in rows if row["agent_id"] == "first"])
        assert pairing["score"] == pytest.approx(first_wins)
        if pairing["row"] != pairing["column"]:
            wins.append(first_wins if pairing["row"] == "strong" else 1 - first_wins)
    [both_seats] = (cell for cell in played["head_to_head"] if cell["row"] == "strong")
    assert both_seats["score"] == pytest.approx(np.mean(wins)) == players["strong"]["score"]
    assert f"{np.mean(wins):.1%}" in printed
    assert len(list(csv.DictReader((out / "cross_play.csv").read_text().splitlines()))) == 4
    assert (out / "ranking.csv").read_text().splitlines()[1].startswith("1,strong,")


def test_a_file_that_fails_in_either_seat_forfeits_alone(tmp_path):
    write_agent(tmp_path / "class/timid.py", "1")
    write_agent(tmp_path / "class/dying.py", "os._exit(3)")
    write_agent(tmp_path / "class/late.py", "1 if self.agent_id == 'first' else 99")
    words = ("--cross-play", "--agents-from=class", "--agent=random", "--test-games=5", "--out=out")
    printed = cli("compare", NIM, *words, cwd=tmp_path).stdout
    players, played = results(tmp_path / "out")
    assert {name for name, player in players.items() if player["forfeit"]} == {"dying.py", "late.py"}
    assert {name for name, player in players.items() if player["rank"]} == {"timid.py", "random"}
    assert len(played["pairings"]) == 4
    assert "late.py forfeits" in printed


@pytest.mark.parametrize("source", ["class", "class/crashing.py"])
def test_a_player_that_segfaults_only_against_others_is_blamed_and_they_are_not(tmp_path, source):
    # Against itself, the sticks that are left stay odd or stay even.
    crashing = "ctypes.string_at(0) if state % 2 != self.odd.setdefault(0, state % 2) else min(2, state)"
    fresh = "learns = False; start_game = lambda self: setattr(self, 'odd', {})"
    write_agent(tmp_path / "class/crashing.py", crashing, fresh, "import ctypes")
    write_agent(tmp_path / "others/timid.py", "1")
    words = ["--agents-from", source, "--agents-from=others", "--agent=random", "--test-games=3", "--out=out"]
    cli("compare", NIM, "--cross-play", *words, *["--agent=Rival"] * (source != "class"), cwd=tmp_path)
    players, _ = results(tmp_path / "out")
    assert players.pop("timid.py")["rank"]
    assert players.pop("random")["rank"]
    [crashed] = players.values()
    assert "SIGSEGV" in crashed["forfeit"]


def pairings(simulator, *agents):
    return CrossPlay(Setup(Comparison(Settings(simulator), agents), lambda tasks: ()))


def test_players_keep_to_the_sides_that_they_can_play():
    found = pairings("pacman", ("", "eater"), ("", "directional"), ("ghost", "random"), ("pacman", "random"))
    sides = [{pair[side].label for pair in found.pairings.values()} for side in (0, 1)]
    assert sides == [{"eater", "random as pacman"}, {"directional", "random as ghost"}]


@pytest.mark.parametrize(
    ("simulator", "agents", "words"),
    [
        ("vacuum", [("", "reflex"), ("", "random")], "needs a game of two teams"),
        (str(CORRIDOR), [("", "sarsa"), ("", "random")], "whose ids are text"),
        (NIM, [("", "random")], "two players or more"),
        (NIM, [("first", "random"), ("first", "sarsa")], "nobody plays second"),
        (NIM, [("third", "random")], "Choose from: first, player, second"),
    ],
)
def test_cross_play_that_cannot_be_set_up_is_refused(simulator, agents, words):
    with pytest.raises(UsageError, match=words):
        pairings(simulator, *agents)


def test_ratings_find_true_strengths_despite_a_first_move_advantage_and_their_intervals_cover_them():
    rng, truth = np.random.default_rng(0), np.array([-150, 0, 150])
    pairs = list(itertools.permutations(range(3), 2))
    chances = np.array([1 / (1 + 10 ** ((truth[b] - truth[a] - 100) / 400)) for a, b in pairs])
    trials = [
        elo_ratings(pairs, 1.0 * (rng.random((6, 1, 100)) < chances[:, None, None]), False)
        for _ in range(200)
    ]
    ratings, intervals = np.moveaxis(trials, 2, 0)
    assert ratings.mean(0) == pytest.approx(truth, abs=5)
    assert 0.93 < (abs(ratings - truth) < intervals).mean() < 0.99


def test_a_clean_sweep_has_a_finite_rating_and_one_distinct_game_has_no_interval():
    pairs, sweep = [(0, 1), (1, 0)], np.array([[[1.0] * 10], [[0.0] * 10]])
    (rating, ci95), _ = elo_ratings(pairs, sweep, False)
    assert rating == pytest.approx(200 * math.log10(21))
    assert ci95 > 100
    assert elo_ratings(pairs, sweep[:, :, :1], False)[0][1] is None
