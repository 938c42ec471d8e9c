import pytest

from multiagentrl.agents.pacman.search import Search
from multiagentrl.common.errors import UsageError
from tests.support.pacman import Table


def test_he_wins_far_more_than_cautious_and_the_same_games_however_many_run_together(run):
    agents = {"pacman": "search:nodes=600", "ghost": "directional"}
    result = run("pacman", agents, test_games=30)
    assert result.summary["test"]["teams"]["pacman"]["win_rate"] > 0.75
    assert list(run("pacman", agents, test_games=3, parallel=1).returns("pacman")) == list(
        result.returns("pacman")[:3]
    )


def test_he_runs_for_a_capsule_rather_than_into_a_dead_end_with_dots():
    table = Table("%o   P...%|%%%%% %%%%|%%%%% %%%%|%.%%%G%%%%")
    assert table.choices(Search(), 0, copies=10) == {"W": 1}


def test_a_budget_too_small_to_try_each_move_is_refused():
    with pytest.raises(UsageError, match="nodes must be from 100"):
        Search(nodes=5)
