import contextlib
import shutil
from collections import Counter

import numpy as np
import pytest

from multiagentrl import core, load_policy
from multiagentrl.common.errors import MultiagentError, UsageError
from multiagentrl.common.seeds import world_seeds
from multiagentrl.simulators.pacman import PacMan
from tests.shipping.trained import KINDS, SEED, Counting, counting_run
from tests.shipping.worlds import MOVES, assert_same_action, cell, world
from tests.support.processes import games

STATE = np.array([0.5, -1, 0.2], np.float32)


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_policy_takes_the_actions_of_the_test_games(trained, kind):
    run = trained(kind)
    policy = load_policy(run.folder, seed=SEED)
    assert sum(map(len, run.games)) >= 1000
    for game in run.games:
        policy.reset()
        for _, agent_id, state, legal, action in game:
            assert_same_action(policy.act(state, legal, agent_id), action)


@pytest.mark.parametrize("kind", ["q-learning", "policy-gradient", "ppo on words", "recurrent ppo", "dqn"])
def test_actions_are_drawn_with_the_probabilities_that_come_with_them(trained, kind):
    run, counts, expected = trained(kind), Counter(), Counter()
    policy = load_policy(run.folder, seed=SEED)
    for game in run.games:
        policy.reset()
        for _, agent_id, state, legal, logged in game:
            action, probabilities = policy.act_with_probabilities(state, legal, agent_id)
            assert action == logged
            assert sum(probabilities[own] for own in legal) == pytest.approx(1)
            likeliest = max(legal, key=probabilities.get)
            counts.update([action, action == likeliest])
            expected.update(probabilities | {True: probabilities[likeliest]})
    for key in (*MOVES, True):
        assert counts[key] == pytest.approx(expected[key], abs=3 * expected[key] ** 0.5)


def test_an_agent_that_has_no_probabilities_says_so(trained):
    with pytest.raises(UsageError, match="does not give its actions' probabilities"):
        load_policy(trained("own class").folder).act_with_probabilities((0, 0), agent_id="a")


@pytest.mark.parametrize(("agent", "noise"), [("learner", 0), ("behavior", 1)])
def test_both_sides_of_pac_man_replay_their_test_games(run, agent, noise):
    options = {"layout": "small", "noise": noise, "pacman_noise": noise, "max_moves": 60}
    folder = run("pacman", agent, options=options, learn_games=32, test_games=30, record=0).folder
    policy, maze, slot, returns = load_policy(folder), PacMan(**options), np.array([0]), []
    maze.allocate(1)
    for seed in world_seeds(0, core.Phase.TEST, np.arange(30)):
        maze.reset(slot, np.array([seed]))
        policy.reset()
        step, total = None, 0
        while step is None or not (step.terminated[0] or step.truncated[0]):
            actions = np.zeros((1, len(maze.teams)), int)
            for own in np.flatnonzero(maze.due(slot)[0]).tolist():
                [state], [legal] = maze.observe(maze.teams[own], slot, np.array([own]))
                action, probabilities = policy.act_with_probabilities(state, legal, own)
                assert probabilities[action] > 0
                actions[0, own] = maze.actions.index(action)
            total += (step := maze.step(slot, actions)).rewards[0, 0]
        returns.append(total)
    assert returns == [float(row["return"]) for row in games(folder, phase="test", team="pacman")]


def test_the_seed_decides_the_draws_and_each_game_has_its_own(trained):
    def play(policy):
        policy.reset()
        return [policy.act(STATE) for _ in range(60)]

    first, same, other = (load_policy(trained("ppo").folder, seed=seed) for seed in (1, 1, 2))
    assert play(first) == (actions := play(same)) != play(other)
    assert play(first) != actions


def test_an_option_can_make_a_sampled_policy_deterministic(trained):
    policy = load_policy(trained("ppo").folder, agents="ppo:deterministic=true")
    assert len({policy.act(STATE) for _ in range(60)}) == 1


@pytest.mark.parametrize("attributes", [{}, {"max_agents": 3, "team_of": lambda *_: "agent"}])
def test_each_agent_id_has_its_own_memory_until_a_reset(run, attributes):
    policy = load_policy(counting_run(run, birth_teams=["agent"], **attributes))
    ids = [0, *(f"npc {number}" for number in range(30))]
    assert [policy.act(None, agent_id=own) for own in ids * 2] == [11] * 31 + [12] * 31
    for own in (0, "npc 0", "npc 29"):
        policy.reset(own)
    assert [policy.act(None, agent_id=own) for own in ids] == [11, 11, *[13] * 28, 11]
    assert policy.act(None) == 12
    policy.reset()
    assert [policy.act(None, agent_id=own) for own in ids] == [11] * 31


def test_with_several_teams_an_agent_id_chooses_among_them(run):
    folder = counting_run(run, teams={"x": "hunters", "y": "prey", "z": "prey"})
    both = load_policy(folder)
    assert both.teams == {"hunters": ["x"], "prey": ["y", "z"]}
    assert [both.act(None, agent_id=own) for own in "xyyz"] == [11, 11, 12, 11]
    assert load_policy(folder, "hunters").act(None) == 11
    with pytest.raises(UsageError, match="say which agent acts, as agent_id"):
        load_policy(folder, "prey").act(None)
    with pytest.raises(UsageError, match="say which agent acts"):
        both.act(None)
    with pytest.raises(UsageError, match=r"unknown agent 'w'.*x, y, z"):
        both.act(None, agent_id="w")
    with pytest.raises(UsageError, match="Did you mean 'prey'"):
        load_policy(folder, "pray")


class Sociable(Counting):
    def act(self, state, legal_actions, explore):
        return [self.ally_ids, self.enemy_ids, self.map_width, dict(self.constants)] if state is None else 0


@pytest.mark.parametrize(
    ("agent", "needs_id"),
    [("q-learning", False), ("q-learning:shared=false", True), ("linear-q", False), ("ppo", True)],
)
def test_teammates_need_an_id_only_if_the_policy_tells_them_apart(run, agent, needs_id):
    policy = load_policy(
        run(world(teams={"a": "crew", "b": "crew"}), agent, learn_games=2, test_games=0).folder
    )
    with pytest.raises(UsageError, match="agent_id") if needs_id else contextlib.nullcontext():
        assert policy.act(STATE) in MOVES


def test_an_agent_is_told_what_it_was_told_in_training(run):
    teams = {"x": "hunters", "y": "prey", "z": "prey"}
    simulator = world(cell, [0], teams, allow_illegal=True, map_width=7, constants={"wind": 2})
    policy = load_policy(run(simulator, Sociable, learn_games=1, test_games=0).folder, "prey")
    assert policy.act(None, agent_id="y") == [("z",), ("x",), 7, {"wind": 2}]


def test_the_policy_files_are_enough_and_are_needed_only_to_load(trained, tmp_path):
    run = trained("linear-q")
    shutil.copytree(run.folder / "policies", tmp_path / "best" / "policies")
    policy = load_policy(tmp_path / "best", seed=SEED)
    shutil.rmtree(tmp_path / "best")
    assert [policy.act(own.state, own.legal) for own in run.games[0]] == [own.action for own in run.games[0]]
    assert policy.act(STATE, agent_id="another") in MOVES


def test_loading_leaves_the_threads_of_the_process_alone(trained):
    import torch

    folder = trained("ppo").folder
    torch.set_num_threads(2)
    try:
        load_policy(folder)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)


@pytest.mark.parametrize(
    ("state", "legal", "reason"),
    [([1, 2], None, "3 numbers"), ([np.nan, 0, 0], None, "finite"), (STATE, ["fly"], "'fly' is not among")],
)
def test_a_bad_state_is_refused_and_the_next_is_answered(trained, state, legal, reason):
    policy = load_policy(trained("ppo with history").folder)
    with pytest.raises(MultiagentError, match=reason):
        policy.act(state, legal, "a")
    assert policy.act(STATE, {"wait"}, "a") == "wait"


def test_a_folder_without_a_policy_is_refused(tmp_path):
    with pytest.raises(UsageError, match="holds no saved policy"):
        load_policy(tmp_path)
    with pytest.raises(UsageError, match="there is no folder"):
        load_policy(tmp_path / "absent")


@pytest.mark.parametrize("agent", ["ppo", "dqn", "linear-q", "policy-gradient"])
def test_a_state_with_a_misspelt_key_is_refused_unless_the_keys_varied_in_learning(run, agent):
    def learned(show):
        return load_policy(run(world(show), agent, learn_games=2, test_games=0).folder)

    policy = learned(lambda rng, is_far: {"cost": 1.0, "price": {"now": rng.random()}})
    for state in ({"cost": 1, "Price": {"now": 2}}, {"cost": 1, "price": {"then": 2}}, [1, 2]):
        with pytest.raises(UsageError, match=r"the keys cost, price\.now, but this one has"):
            policy.act(state)
    assert policy.act({"price": {"now": 2}, "cost": 1}) in MOVES
    assert learned(lambda rng, is_far: {"me": 1.0, str(rng.integers(9)): 2.0}).act({"me": 1, "z": 2}) in MOVES
