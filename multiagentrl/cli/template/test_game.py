"""Run these with `pytest`."""

from pathlib import Path

import multiagentrl

GAME = Path(__file__).parent


def test_the_simulator_keeps_the_rules_of_its_interface():
    assert multiagentrl.check(GAME) == []


def test_the_agents_learn_to_beat_random_play(tmp_path):
    learned = multiagentrl.run(GAME, out=tmp_path / "learned")
    random = multiagentrl.run(GAME, "random", out=tmp_path / "random")
    assert learned.returns("seeker").mean() > random.returns("seeker").mean() + 5
