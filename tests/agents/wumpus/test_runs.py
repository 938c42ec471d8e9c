"""Wumpus World through the controller, as users run it."""

import pytest

import multiagentrl


def run(folder, agent, **settings):
    return multiagentrl.run("wumpus", {"explorer": agent}, out=folder, **settings)


def test_bayesian_beats_knowledge_which_beats_random_on_the_same_worlds(tmp_path):
    bayesian, knowledge, random = (
        run(tmp_path / agent, agent, test_games=800).summary["test"]["teams"]["explorer"]["mean"]
        for agent in ("bayesian", "knowledge", "random")
    )
    assert bayesian > knowledge + 35
    assert knowledge > 150 > 0 > random


def test_bayesian_plays_the_same_games_over_a_socket_and_one_at_a_time(tmp_path):
    side_by_side = run(tmp_path / "a", "bayesian", test_games=100, in_process=False)
    one_by_one = run(tmp_path / "b", "bayesian", test_games=100, parallel=1)
    assert (side_by_side.folder / "games.csv").read_text() == (one_by_one.folder / "games.csv").read_text()


def test_every_world_of_a_file_is_played_once_with_no_learn_phase(tmp_path):
    worlds = tmp_path / "worlds.jsonl"
    worlds.write_text(
        '{"width": 4, "height": 4, "wumpus": [3, 3], "gold": [1, 0], "pits": []}\n'
        '{"width": 4, "height": 4, "wumpus": [3, 3], "gold": [1, 0], "pits": [[0, 1]]}\n'
    )
    summary = run(tmp_path / "run", "knowledge", options={"worlds": worlds}).summary
    assert (summary["learn"]["games"], summary["test"]["games"]) == (0, 2)
    assert summary["test"]["teams"]["explorer"]["mean"] == pytest.approx((994 - 1) / 2)
