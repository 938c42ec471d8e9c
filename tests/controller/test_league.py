from collections import Counter

import numpy as np
import pytest

import multiagentrl
from multiagentrl import core
from multiagentrl.controller import league
from multiagentrl.controller.records import checkpoints
from multiagentrl.storage.run_folder import RunFolder
from tests.controller.test_evaluation import table
from tests.launch.test_long_runs import failing_at
from tests.support.corridor import Corridor
from tests.support.processes import CORRIDOR, cli, games, games_bytes

SETTINGS = {"league": True, "learn_games": 1600, "test_games": 4, "parallel": 4}


def bidding(teams):
    """The higher of two bids wins. `bids` has those of each learn game."""

    class Bidding(core.Simulator):
        actions, bids, probed = tuple(range(4000)), [], False

        def reset(self, game):
            self.is_learning = game.phase is core.Phase.LEARN
            return core.Step({"a": 0, "b": 1})

        def step(self, actions):
            self.bids.extend([(actions["a"], actions["b"])] * self.is_learning)
            lead = int(np.sign(actions["a"] - actions["b"]))
            return core.Step({}, {"a": lead, "b": -lead}, terminated=True)

    Bidding.teams = dict(zip("ab", teams, strict=True))
    return Bidding


class Rising(core.BatchAgent):
    """It bids how many steps it has learned from: in odd numbers if frozen, else in even ones."""

    learned = 0

    def act(self, decisions, explore):
        return np.full(len(decisions), self.learned // 2 * 2 + (not explore))

    def learn(self, transitions):
        assert not np.any(transitions.actions % 2)
        self.learned += len(transitions)

    def get_policy(self):
        return self.learned

    def set_policy(self, policy):
        self.learned = policy


class Fixed(core.BaseControllerAgent):
    learns = False

    def __init__(self, bid: int = 1):
        self.bid = bid

    def act(self, state, legal_actions, explore):
        return self.bid


@pytest.mark.parametrize("teams", [("player", "player"), ("left", "right")])
def test_learners_meet_each_other_and_frozen_snapshots_from_both_seats(run, teams):
    result = run(game := bidding(teams), Rising, **SETTINGS)
    frozen = Counter((a % 2, b % 2) for a, b in game.bids)
    assert frozen.keys() == {(0, 0), (0, 1), (1, 0)}
    assert abs(frozen[0, 1] - frozen[1, 0]) <= 8 < frozen[0, 1]
    assert len({bid for pair in game.bids for bid in pair if bid % 2}) <= 40 * len(set(teams))
    assert len(games(result.folder, phase="learn")) == 3200 - frozen[0, 1] - frozen[1, 0]
    assert (result.summary["learn"]["games"], result.summary["learn"]["steps"]) == (1600, 3200)
    ratings = [float(row["rating"]) for row in table(result.folder, "ratings.csv") if row["team"] == teams[0]]
    assert len(ratings) == 40
    assert ratings[0] == 0 < ratings[20] < ratings[-1]


def test_the_opponents_that_still_win_are_met_most(run):
    opponents = ["right=Fixed:bid=1", "right=Fixed:bid=3999"]
    agents = {"left": Rising, "right": (Fixed, {"bid": 3})}
    run(game := bidding(("left", "right")), agents, opponents=opponents, **SETTINGS)
    met = Counter(b for _, b in game.bids)
    assert met[3999] > 4 * met[1] > 0 < met[3]


def test_a_saved_policy_can_join_the_pool_and_is_found_again_by_resume(run):
    saved = run(bidding(("player", "player")), Rising, learn_games=1900, test_games=0).folder
    result = run(game := bidding(("player", "player")), Rising, opponents=saved, **SETTINGS)
    assert Counter(bid for pair in game.bids for bid in pair).most_common(1)[0][0] == 3801
    multiagentrl.resume(result.folder, game := bidding(("player", "player")), [Rising], learn_games=1800)
    assert any(3801 in pair for pair in game.bids)


@pytest.mark.parametrize(("agent", "step"), [("q-learning", 2000), ("ppo:rollout=256,width=8", 3000)])
def test_one_seed_gives_one_result_across_a_resume_and_the_pool_is_bounded(
    run, tmp_path, monkeypatch, agent, step
):
    monkeypatch.setattr(league, "POOL_SIZE", 3)
    monkeypatch.setattr(checkpoints.Checkpoints, "is_due", lambda self, between_blocks: between_blocks)
    settings = SETTINGS | {"learn_games": 480, "opponents": "random"}
    with pytest.raises(RuntimeError):
        run(failing_at(step), agent, out=tmp_path / "broken", **settings)
    monkeypatch.undo()
    monkeypatch.setattr(league, "POOL_SIZE", 3)
    assert len(RunFolder(tmp_path / "broken").read_checkpoint()["league"]["pool"]) == 4
    multiagentrl.resume(tmp_path / "broken", Corridor, exact=True)
    whole = run(Corridor, agent, **settings).folder
    assert games_bytes(tmp_path / "broken") == games_bytes(whole)
    assert table(tmp_path / "broken", "ratings.csv") == table(whole, "ratings.csv")


def test_a_league_of_a_batch_simulator_takes_built_in_opponents(tmp_path):
    agents = ("--agent", "pacman=learner", "--agent", "ghost=learner", "--opponent", "pacman=cautious")
    options = ("--set", "layout=small", "--learn-games", 300, "--test-games", 5, "--out", tmp_path)
    cli("run", "pacman", *agents, "--league", *options)
    assert {row["team"] for row in table(tmp_path, "ratings.csv")} == {"pacman", "ghost"}
    assert "league = true" in (tmp_path / "experiment.toml").read_text()


def test_workers_feed_a_league_that_is_evaluated(tmp_path):
    options = ("--learn-games", 200, "--eval-every", 1000, "--workers", 2, "--out", tmp_path)
    cli("run", CORRIDOR, "--agent", "q-learning", "--league", *options)
    assert 200 < len(games(tmp_path, phase="learn")) < 400
    assert (tmp_path / "best/policies/walker.msgpack").exists()


@pytest.mark.parametrize(
    ("agents", "settings", "reason"),
    [
        ({"left": Rising, "right": Fixed}, {}, "left needs someone to play against"),
        (Fixed, {}, "needs a team that learns"),
        (Rising, {"opponents": "nobody"}, "unknown agent 'nobody'"),
        (Rising, {"opponents": "no/such/run"}, "holds no saved policy"),
        (Rising, {"opponents": "random", "league": False}, "--opponent needs --league"),
    ],
)
def test_a_league_that_cannot_be_played_is_refused(run, agents, settings, reason):
    with pytest.raises(core.UsageError, match=reason):
        run(bidding(("left", "right")), agents, **SETTINGS | settings)
