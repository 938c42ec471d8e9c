from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from multiagentrl.simulators.pacman.games import food_places
from tests.support.pacman import LETTERS, Table


def test_a_move_costs_one_a_dot_pays_ten_and_the_ghosts_get_the_opposite():
    table = Table("%P.  .%G %").play("E ? X ?")
    assert table.returns.tolist() == [8, -8]


def test_the_last_dot_wins_even_under_a_dangerous_ghost():
    table = Table("%P.G%").play("E ")
    assert (table.returns[0], table.outcomes) == (509, ["won", "lost"])
    table = Table("%P .G%").play("E W E")
    assert (table.returns[0], table.outcomes) == (508, ["won", "lost"])


def test_each_dangerous_ghost_that_he_walks_into_costs_500():
    table = Table("%%%G%|.P  G").play("E SW E")
    assert (table.returns[0], table.outcomes) == (-1002, ["lost", "won", "won"])


def test_a_catch_ends_the_game_before_the_next_ghost_moves():
    table = Table("%GPG.%").play("X EW")
    assert (table.returns[0], table.position(2)) == (-501, (3, 0))


def test_a_capsule_under_a_ghost_makes_it_edible_and_it_starts_afresh():
    table = Table("%.P oG %").play("E W E")
    state = table.state()
    assert (table.returns[0], table.outcomes) == (198, None)
    assert (table.position(1), state["scared"][1], table.legal(1)) == ((5, 0), 0, "EW")


def test_a_ghost_that_respawns_on_pacman_is_not_checked_again_on_that_move():
    table = Table("%.PoG  %").play("E E E")
    assert table.position(0) == table.position(1)
    assert (table.returns[0], table.outcomes) == (198, None)


def test_a_ghost_cannot_stop_and_turns_back_only_in_a_dead_end():
    table = Table("%P.% G  %")
    assert [table.legal(1), table.play("X E").legal(1), table.play("X E").legal(1)] == ["EW", "E", "W"]


def test_a_scared_ghost_moves_at_half_speed_and_straight_on_between_cells():
    table = Table("%%%%%  %|%Po.%G %").play("E E")
    assert (table.position(1), table.legal(1), table.state()["scared"][1]) == ((5.5, 0), "E", 39)


@pytest.mark.parametrize(("direction", "offset"), [("E", 21), ("W", -20)])
def test_when_its_scare_ends_between_cells_a_ghost_rounds_half_up(direction, offset):
    table = Table("%Poo.%" + " " * 25 + "G" + " " * 25 + "%").play(f"E {direction} E ? " + "X ? " * 38)
    assert table.state()["scared"][1] == 1
    assert table.play("X ?").position(1) == (31 + offset, 0)
    assert table.state()["scared"][1] == 0


def test_a_ghost_is_edible_on_its_39th_move_and_its_40th_can_kill():
    eaten = Table("%G" + " " * 19 + "oP.%").play("W E " + "X ? " * 38)
    assert (eaten.returns[0], eaten.position(1)) == (161, (1, 0))
    # A second capsule shifts the count by a move.
    killed = Table("%G" + " " * 20 + "ooP.%").play("W E W ? " + "X ? " * 39)
    assert (killed.returns[0], killed.outcomes) == (-541, ["lost", "won"])


def test_blocked_pacman_stops():
    table = Table("%P.%G %").play("N")
    assert (table.position(0), table.returns[0], LETTERS[table.step.executed[0, 0]]) == ((1, 0), -1, "X")


def test_each_blocked_ghost_makes_its_own_random_legal_move():
    tables = [Table("%P.% G G %", seed).play("X NX") for seed in range(200)]
    moves = Counter("".join(LETTERS[action] for action in table.step.executed[0, 1:]) for table in tables)
    assert moves.keys() == {"EE", "EW", "WE", "WW"}
    assert min(moves.values()) > 30


def test_time_runs_out_after_the_round_of_his_last_move_unless_it_wins():
    table = Table("%P .%G %", max_moves=2).play("X ? X ?")
    assert (table.outcomes, table.step.terminated[0]) == (["timeout", "timeout"], False)
    table = Table("%P .%", max_moves=2).play("E E")
    assert (table.outcomes, table.step.truncated[0]) == (["won"], False)


@settings(max_examples=15)
@given(st.sampled_from(["small", "medium", "large"]), st.integers(0, 2**31))
def test_whatever_is_played_the_state_adds_up(maze, seed):
    table, rng = Table(maze, seed, max_moves=60), np.random.default_rng(seed)
    constants = table.simulator.constants
    while table.outcomes is None:
        table.play("".join(rng.choice(list(LETTERS), len(table.due))))
        state = table.state()
        dots, capsules = food_places(constants, state["food"])
        assert (len(dots), len(capsules)) == (state["dots_left"], state["capsules_left"])
        assert table.returns.tolist() == [state["score"]] + [-state["score"]] * (len(table.returns) - 1)
        for rounded in (np.floor(state["positions"]), np.ceil(state["positions"])):
            assert not constants["walls"][tuple(rounded.astype(int).T)].any()


def test_the_picture_shows_what_is_left_and_who_is_scared():
    picture = Table("%P.o.o%G G%").play("E EE E").simulator.picture(0)
    shown = [(layer.glyph, np.asarray(layer.cells).tolist()) for layer in picture.layers[1:]]
    assert shown[:4] == [(".", [[4, 0]]), ("o", [[5, 0]]), ("P", [[3, 0]]), ("g", [[8, 0]])]
    assert picture.caption == "score 8, 1 dots left"
