"""Which agents start from a run folder's policies."""

import pytest

from multiagentrl import core
from tests.support.processes import ROOT, games

NIM = ROOT / "examples/nim.py"


def test_an_agent_that_learned_apart_gets_its_own_policy_again(run):
    learned = run(NIM, {"second": "sarsa"}, learn_games=300)
    loaded = run(NIM, policies=learned.folder, learn_games=0)
    assert loaded.agents == {"player": "q-learning", "second": "sarsa"}
    assert games(loaded.folder) == [row for row in games(learned.folder) if row["phase"] == "test"]


def test_one_seats_policy_plays_a_new_opponent(run):
    learned = run(NIM, {"first": "sarsa", "second": "random"}, learn_games=20).folder
    assert run(NIM, {"second": "random"}, policies=learned).agents == {"first": "sarsa", "second": "random"}
    with pytest.raises(core.UsageError, match=r"no agent here can use .* learned by sarsa as first"):
        run(NIM, {"first": "random"}, policies=learned)
