import csv
from collections import Counter

import numpy as np
import pytest

import multiagentrl
from multiagentrl import core
from multiagentrl.agents.pacman import AGENTS, beliefs, features
from multiagentrl.agents.pacman.learners import GhostLearner, PacManLearner
from multiagentrl.simulators.pacman import rules
from multiagentrl.storage.run_folder import read_policy
from tests.support.pacman import Table

QUICK = {"test_games": 200, "parallel": 512}


def wins(result, team):
    return result.summary["test"]["teams"][team]["win_rate"]


def weights(result, team):
    return read_policy(result.folder / f"policies/{team}.msgpack").groups[0].policy["weights"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return multiagentrl.run(
        "pacman", learn_games=2500, out=tmp_path_factory.mktemp("trained") / "run", **QUICK
    )


def test_untrained_learners_move_at_random():
    table = Table("%%% %%%|%P  G .|%%%% %%").play("X")
    assert table.choices(GhostLearner(), 1) == pytest.approx(dict.fromkeys("SEW", 1 / 3), abs=0.03)
    assert Table("small").choices(PacManLearner(), 0) == pytest.approx(dict.fromkeys("NEWX", 1 / 4), abs=0.03)


def test_ghosts_learn_to_catch_him(run, trained):
    assert wins(run("pacman", learn_games=0, **QUICK), "ghost") < 0.15
    assert wins(trained, "ghost") > 0.85


def test_a_policy_plays_another_maze_with_more_ghosts(run, trained):
    options = {"layout": "large"}
    assert (
        wins(run("pacman", options=options, policies=trained.folder, learn_games=0, **QUICK), "ghost") > 0.8
    )


def test_under_noise_the_filter_catches_him_more_often(run, trained):
    settings = {
        "options": {"noise": 4, "max_moves": 150},
        "policies": {"ghost": trained.folder},
        "learn_games": 0,
    } | QUICK
    filtered, unfiltered = (
        wins(run("pacman", {"ghost": ghosts}, **settings), "ghost")
        for ghosts in ("learner", "learner:filter=false")
    )
    assert filtered > unfiltered + 0.1


def test_a_frozen_team_stays_as_it_was_while_the_other_learns(run, trained):
    result = run(
        "pacman",
        {"pacman": "learner"},
        policies={"ghost": trained.folder},
        frozen=["ghost"],
        learn_games=200,
        **QUICK,
    )
    assert np.array_equal(weights(result, "ghost"), weights(trained, "ghost"))
    assert weights(result, "pacman").any()


def test_a_policy_of_another_agent_is_refused(trained):
    policy = read_policy(trained.folder / "policies/ghost.msgpack").groups[0].policy
    with pytest.raises(core.UsageError, match="not learned by PacManLearner"):
        PacManLearner().set_policy(policy)


@pytest.mark.parametrize(("parallel", "seeds", "least"), [(None, 1, 0.7), (512, 3, 0.5)])
def test_pacman_learns_to_win(run, parallel, seeds, least):
    agents, options = (
        {"pacman": "learner:rate=0.3,batch=16", "ghost": "directional"},
        {"layout": "small", "max_moves": 150},
    )
    settings = {"options": options, "learn_games": 1000, "test_games": 200, "parallel": parallel}
    assert (
        sum(wins(run("pacman", agents, seed=own, **settings), "pacman") for own in range(seeds))
        > least * seeds
    )


@pytest.mark.parametrize("agent", ["learner", "behavior"])
def test_both_teams_learn_at_once_under_noise_and_the_run_repeats(run, agent):
    options = {"layout": "small", "noise": 1, "pacman_noise": 1, "max_moves": 30}
    agents = dict.fromkeys(AGENTS, agent)
    first, again = (run("pacman", agents, options=options, learn_games=200, test_games=10) for _ in range(2))
    for team in AGENTS:
        assert weights(first, team).any()
        assert np.array_equal(weights(first, team), weights(again, team))


@pytest.mark.parametrize("agent", ["learner:batch=7", "behavior:batch=100"])
def test_a_resumed_run_goes_on_exactly(run, tmp_path, monkeypatch, agent):
    settings = {"options": {"layout": "small", "noise": 1, "max_moves": 15}, "learn_games": 80, "parallel": 4}
    whole = run("pacman", {"ghost": agent}, test_games=5, **settings)

    class Interrupter(core.Watcher):
        def on_deal(self, deal):
            if deal.games and deal.games[0]:
                raise KeyboardInterrupt

    monkeypatch.setattr(
        "multiagentrl.controller.records.Records.is_save_due",
        lambda _, between_blocks: between_blocks,
    )
    with pytest.raises(KeyboardInterrupt):
        run("pacman", {"ghost": agent}, test_games=5, out=tmp_path / "cut", watcher=Interrupter(), **settings)
    resumed = multiagentrl.resume(tmp_path / "cut")
    assert np.array_equal(weights(resumed, "ghost"), weights(whole, "ghost"))
    assert (resumed.folder / "games.csv").read_bytes() == (whole.folder / "games.csv").read_bytes()


def test_behavior_ghosts_learn_and_each_game_records_their_choices(run):
    result = run("pacman", {"ghost": "behavior"}, learn_games=3000, **QUICK)
    assert (
        wins(result, "ghost")
        > wins(run("pacman", {"ghost": "behavior"}, learn_games=0, **QUICK), "ghost") + 0.2
    )
    with (result.folder / "figures.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["phase"] == "test"]
    assert Counter(row["figure"] for row in rows) == dict.fromkeys(["eat", "flee", "seek", "pursue"], 2 * 200)
    assert sum(float(row["value"]) for row in rows) == pytest.approx(2 * 200)


@pytest.mark.parametrize("maze", ["%P%", "%P G %", "%P.%.G %|%%%%%o%%", "P.G"])
@pytest.mark.parametrize("agent", ["learner", "behavior", "search:nodes=100"])
def test_odd_mazes_are_played_with_legal_moves(run, tmp_path, maze, agent):
    (tmp_path / "odd.lay").write_text(maze.replace("|", "\n"))
    agents = {"pacman": agent} | (
        {"ghost": agent.replace("search:nodes=100", "directional")} if "G" in maze else {}
    )
    options = {"layout": tmp_path / "odd.lay", "max_moves": 8, "noise": 1, "pacman_noise": 2}
    teams = run("pacman", agents, options=options, learn_games=10, test_games=5).summary["test"]["teams"]
    assert [team["illegal"] for team in teams.values()] == [0] * len(agents)


def test_another_maze_or_number_of_ghosts_compiles_nothing_new(run):
    for options in ({"layout": "small", "ghosts": 1}, {"layout": "large"}):
        for parallel in (1, 5):
            options |= {"max_moves": 5, "noise": 1}
            run("pacman", options=options, learn_games=5, test_games=2, parallel=parallel)
    kernels = (
        *(rules.list_moves, rules.play_ticks, features.describe_ghost_moves),
        *(beliefs.update_beliefs, beliefs.sample_games),
    )
    assert [len(kernel.dispatcher.signatures) for kernel in kernels] == [1] * len(kernels)


def test_ghosts_keep_what_they_learned_when_their_games_end_together(run):
    result = run("pacman", options={"layout": "small"}, seed=28)
    assert result.summary["test"]["teams"]["ghost"]["win_rate"] > 0.9
