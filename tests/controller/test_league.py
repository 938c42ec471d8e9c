from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import multiagentrl
from multiagentrl import core
from multiagentrl.common.options import parse_agent
from multiagentrl.controller import league
from multiagentrl.controller.records import Records
from multiagentrl.storage.run_folder import RunFolder, read_policy
from tests.controller.test_evaluation import table
from tests.launch.test_long_runs import failing_at
from tests.support.corridor import Corridor
from tests.support.processes import CORRIDOR, ROOT, cli, games, games_bytes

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
    assert 0 < ratings[0] < ratings[20] < ratings[-1]


def test_the_opponents_that_still_win_are_met_most(run):
    opponents = ["right=Fixed:bid=1", "right=Fixed:bid=3999"]
    agents = {"left": Rising, "right": (Fixed, {"bid": 3})}
    run(game := bidding(("left", "right")), agents, opponents=opponents, **SETTINGS)
    met = Counter(b for _, b in game.bids)
    assert met[3999] > 4 * met[1] > 0 < met[3]


def test_a_saved_policy_can_join_the_pool_and_is_found_again_by_resume(run):
    saved = run(bidding(("player", "player")), Rising, learn_games=1900, test_games=0).folder
    result = run(game := bidding(("player", "player")), Rising, opponents=saved, **SETTINGS)
    assert any(3801 in pair for pair in game.bids)
    multiagentrl.resume(result.folder, game := bidding(("player", "player")), [Rising], learn_games=1800)
    assert any(3801 in pair for pair in game.bids)


@pytest.mark.parametrize(("agent", "step"), [("q-learning", 2000), ("ppo:rollout=256,width=8", 3000)])
def test_one_seed_gives_one_result_across_a_resume_and_the_pool_is_bounded(
    run, tmp_path, monkeypatch, agent, step
):
    monkeypatch.setattr(league, "POOL_SIZE", 3)
    monkeypatch.setattr(Records, "is_save_due", lambda self, between_blocks: between_blocks)
    settings = SETTINGS | {"learn_games": 480, "opponents": "random"}
    with pytest.raises(RuntimeError):
        run(failing_at(step), agent, out=tmp_path / "broken", **settings)
    monkeypatch.undo()
    monkeypatch.setattr(league, "POOL_SIZE", 3)
    assert len(RunFolder(tmp_path / "broken").read_checkpoint()["position"]["standings"]["pool"]) == 4
    multiagentrl.resume(tmp_path / "broken", Corridor, exact=True)
    whole = run(Corridor, agent, **settings).folder
    assert games_bytes(tmp_path / "broken") == games_bytes(whole)
    assert table(tmp_path / "broken", "ratings.csv") == table(whole, "ratings.csv")


def litter(declared, born):
    """`declared` has the teams of those who start, and `born` of those who are born after the first step."""

    class Litter(core.Simulator):
        teams, actions, max_agents, bids = declared, tuple(range(4000)), 4, []

        def team_of(self, agent_id):
            return born[agent_id]

        def reset(self, game):
            self.number, self.is_first = game.number, bool(declared)
            return core.Step(dict.fromkeys(declared or born, 0))

        def step(self, actions):
            self.bids += [(self.number, *bid) for bid in actions.items()]
            if self.is_first:
                self.is_first = False
                return core.Step(dict.fromkeys(born, 0))
            return core.Step({}, actions, terminated=True)

    return Litter


def with_unlike_teammates(simulator):
    simulator.spaces_of = lambda self, own: core.Spaces(actions=range(3999 if own in "ac" else 4000))
    return simulator


class BiddingLoop(core.BaseExperiment):
    def __init__(self, teams):
        super().__init__()
        self.bids, self.number = [], 0
        self.agents = [
            core.BaseAdapterAgent(agent_id=own, agent_type=team, actions=list(range(4000)))
            for own, team in zip("ab", teams, strict=True)
        ]

    def execute_game(self):
        for agent in self.agents * 2:
            agent.state = 0
            agent.reward = agent.receive_action()
            self.bids.append((self.number, agent.agent_id, agent.reward))
            agent.send_reward()
        self.number += 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: litter({}, {"a": "left", "b": "right"}),
        lambda: litter({"a": "all", "b": "all"}, {"c": "all"}),
        lambda: with_unlike_teammates(litter({"a": "left", "b": "left"}, {"c": "right"})),
        lambda: with_unlike_teammates(litter({"a": "all", "b": "all"}, {"c": "all"})),
        lambda: BiddingLoop(["left", "right"]),
        lambda: BiddingLoop(["all", "all"]),
    ],
    ids=["births", "births-alone", "unlike", "unlike-alone", "loop", "loop-alone"],
)
def test_in_any_game_the_learners_have_the_rows_and_their_opponents_none(run, make):
    game = make()
    result = run(game, Rising, league=True, learn_games=24, test_games=0)
    bids = {(number, own): bid for number, own, bid in game.bids}  # the last: random games come first
    rows = {(int(row["game"]), row["agent_id"]) for row in games(result.folder)}
    assert rows == {seat for seat, bid in bids.items() if bid % 2 == 0} != bids.keys()


def test_a_team_of_newborns_alone_has_no_sides(run):
    with pytest.raises(core.UsageError, match="all agents are born into one team"):
        run(litter({}, {"a": "all", "b": "all"}), Rising, **SETTINGS)


@pytest.mark.parametrize("agent", ["mappo:rollout=64,width=8", "q-learning"])
def test_a_turn_based_pettingzoo_game_is_rated_by_its_winners(run, agent):
    result = run("pettingzoo:classic.tictactoe_v3", agent, league=True, learn_games=80, test_games=0)
    assert 80 < len(games(result.folder)) < 160
    assert any(float(row["rating"]) for row in table(result.folder, "ratings.csv"))


@pytest.mark.parametrize(("actions", "entropy_weight"), [((0, 1), 0.3), (core.Box([0], [1]), None)])
def test_ppo_takes_self_play_defaults_that_suit_its_actions_and_yield_to_the_users(
    run, actions, entropy_weight
):
    class Idle(core.Simulator):
        teams = {"a": "all", "b": "all"}

        def reset(self, game):
            return core.Step({"a": 0, "b": 1})

        def step(self, actions):
            return core.Step({}, terminated=True)

    Idle.actions = actions
    folder = run(Idle, "ppo:epochs=3", league=True, learn_games=4, test_games=0).folder
    _, options = parse_agent(read_policy(folder / "policies/all.msgpack").agent)
    assert (str(options["entropy_weight"]), int(options["epochs"])) == (str(entropy_weight), 3)


def test_a_league_of_a_batch_simulator_takes_built_in_opponents(tmp_path):
    agents = ("--agent", "pacman=learner", "--agent", "ghost=learner", "--opponent", "pacman=cautious")
    options = ("--set", "layout=small", "--learn-games", 300, "--test-games", 5, "--out", tmp_path)
    cli("run", "pacman", *agents, "--league", *options)
    assert {row["team"] for row in table(tmp_path, "ratings.csv")} == {"pacman", "ghost"}
    assert "league = true" in (tmp_path / "experiment.toml").read_text()
    assert "extra_features=True" in read_policy(tmp_path / "policies/ghost.msgpack").agent


def test_ghosts_from_before_the_leagues_defaults_keep_their_own_options_in_one(run):
    saved = Path(__file__).parents[1] / "storage/format-1/policies/pacman-learners"
    settings = {"options": {"layout": "small"}, "learn_games": 8, "test_games": 0}
    folder = run("pacman", policies=saved, opponents=saved, league=True, **settings).folder
    assert "extra_features=False" in read_policy(folder / "policies/ghost.msgpack").agent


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


def test_a_learners_random_actions_do_not_drag_its_rating_down(run):
    result = run(ROOT / "examples/nim.py", "q-learning", league=True, learn_steps=15_000, test_games=0)
    assert float(table(result.folder, "ratings.csv")[-1]["rating"]) > -150  # -600 against greedy snapshots
