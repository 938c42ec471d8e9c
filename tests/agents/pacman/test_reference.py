import pytest

from multiagentrl.agents.pacman.reference import Cautious, Directional, Eater
from multiagentrl.common.errors import UsageError
from tests.support.pacman import Table


def about(**shares):
    return pytest.approx(shares, abs=0.03)


def test_the_eater_goes_by_maze_distance_and_draws_ties():
    assert Table("%%%%. %|%%%%% %|%.  P %").choices(Eater(), 0) == about(W=1)
    assert Table("%%.%%|%%%%%|. P .").choices(Eater(), 0) == about(E=0.5, W=0.5)
    assert Table("% PG.").choices(Eater(), 0) == about(E=1)


@pytest.mark.parametrize(
    ("maze", "shares"),
    [
        ("% P  G.", {"E": 1}),
        ("% P G .", {"X": 1}),
        ("% PG  .", {"W": 1}),
        ("%%PG  .", {"E": 1}),  # with no safe move, he is an eater
        ("%%%G%|% P .|%%%%%", {"X": 1}),
    ],
)
def test_cautious_keeps_off_and_away_from_dangerous_ghosts_while_he_can(maze, shares):
    assert Table(maze).choices(Cautious(), 0) == about(**shares)


def test_cautious_does_not_fear_a_scared_ghost():
    assert Table("%Po G.%").play("E W").choices(Cautious(), 0) == about(E=1)


CROSS = "%%% %%%|%Po G .|%%%% %%"


def test_directional_ghosts_put_four_fifths_on_the_nearest_moves_or_when_scared_the_farthest():
    assert Table(CROSS).play("X").choices(Directional(), 1) == about(W=0.8 + 0.2 / 3, E=0.2 / 3, S=0.2 / 3)
    assert Table(CROSS).play("E").choices(Directional(), 1) == about(
        W=0.2 / 3, E=0.4 + 0.2 / 3, S=0.4 + 0.2 / 3
    )


def test_an_agent_refuses_the_other_team():
    with pytest.raises(UsageError, match="plays only the team 'pacman'"):
        Table("small").seat(Cautious(), "ghost")


def test_cautious_beats_random_ghosts_and_about_half_the_time_directional_ones(run):
    rates = [
        run("pacman", {"ghost": ghosts}, learn_games=0).summary["test"]["teams"]["pacman"]["win_rate"]
        for ghosts in ("random", "directional")
    ]
    assert rates == pytest.approx([0.92, 0.5], abs=0.06)
