import numpy as np
import pytest

from multiagentrl import core
from multiagentrl.agents.batch import Decisions
from multiagentrl.agents.tabular import QLearning
from multiagentrl.common.hashing import hashable
from multiagentrl.common.terms import Phase
from multiagentrl.core import Step
from multiagentrl.storage.learner_migrations import upgrade_learner
from multiagentrl.storage.run_folder import read_policy
from tests.support.processes import games
from tests.support.spies import scripted

MOVES = {"up": (0, 1), "right": (1, 0), "down": (0, -1), "left": (-1, 0)}


class Cliff(core.Simulator):
    """Example 6.6 of Sutton and Barto: the shortest path runs along the cliff's edge."""

    actions = tuple(MOVES)

    def reset(self, game):
        self.place, self.steps = (0, 0), 0
        return Step({0: self.place})

    def step(self, actions):
        across, up = MOVES[actions[0]]
        x, y = min(11, max(0, self.place[0] + across)), min(3, max(0, self.place[1] + up))
        fell = y == 0 and 0 < x < 11
        self.place, self.steps = (0, 0) if fell else (x, y), self.steps + 1
        return Step(
            {0: self.place}, {0: -100 if fell else -1}, None, self.place == (11, 0), self.steps == 300
        )


def test_on_the_cliff_q_learning_finds_the_shortest_path_and_sarsa_the_safer_one(run):
    options = {"epsilon": 0.1, "final_epsilon": 0.1, "discount": 1}
    results = [
        run(Cliff, (agent, options), learn_games=1500, test_games=3) for agent in ("q-learning", "sarsa")
    ]
    shortest, safer = (set(result.returns("agent")) for result in results)
    assert shortest == {-13}
    assert safer in ({-15}, {-17})
    falling, careful = (result.returns("agent", "learn")[-500:].mean() for result in results)
    assert careful > falling + 10


def values(result):
    policy = read_policy(result.folder / "policies/team.msgpack").groups[0].policy
    return dict(zip(policy["states"], policy["values"].tolist(), strict=True))


@pytest.mark.parametrize("agent", ["q-learning", "sarsa"])
@pytest.mark.parametrize(("ending", "value"), [("terminated", 1), ("truncated", 2)])
def test_truncation_bootstraps_and_termination_does_not(run, agent, ending, value):
    simulator = scripted(Step({"a": "s"}), Step({"a": "s"}, {"a": 1}, **{ending: True}), actions="x")
    result = run(simulator, f"{agent}:discount=0.5", learn_games=200, test_games=0)
    assert values(result)["s"] == pytest.approx([value])


@pytest.mark.parametrize("agent", ["q-learning", "sarsa"])
def test_legal_actions_bound_the_choice_the_exploration_and_the_target(run, agent):
    steps = (
        Step({"a": 0}, None, {"a": "x"}),
        Step({"a": 1}, None, {"a": "y"}),
        Step({"a": 2}, {"a": -4}, None, True),
    )
    table = values(run(scripted(*steps), f"{agent}:discount=0.5", learn_games=200))
    assert table[0] + table[1] == pytest.approx([-2, 0, 0, -4])


def test_any_state_is_a_key_and_equal_states_share_a_row(run):
    states = [{"a": [1, np.nan], "b": np.eye(2)}, {"b": np.eye(2), "a": [1.0, float("nan")]}, {"a": {1, 2}}]
    steps = [Step({"a": state}) for state in states] + [Step({"a": states[0]}, terminated=True)]
    assert len(values(run(scripted(*steps), "q-learning", learn_games=3))) == 2


INNER = np.dtype([("flag", np.int8), ("number", np.int32)], align=True)
PADDED = np.dtype([("sign", np.int8), ("pairs", INNER, (2,)), ("last", np.int8)], align=True)


def record(sign, rubbish):
    records = np.frombuffer(bytearray([rubbish] * PADDED.itemsize), PADDED)
    records["sign"], records["last"] = sign, 1
    records["pairs"]["flag"], records["pairs"]["number"] = 2, 3
    return records


def test_padding_at_any_depth_is_no_part_of_a_records_key():
    assert hashable(record(0, 7)) == hashable(record(0, 9)) != hashable(record(1, 9))
    assert hashable(record(0, 7)[0]) == hashable(record(0, 9)[0]) != hashable(record(1, 9)[0])
    changed = record(0, 7)
    changed["pairs"]["number"][0, 1] = 4
    assert hashable(changed) != hashable(record(0, 7))


@pytest.mark.parametrize("shared", [True, False])
def test_a_table_whose_stored_keys_hold_padding_still_finds_its_states(shared):
    agent, one = QLearning(shared=shared), np.zeros(1, int)
    agent.actions, agent.agent_ids, agent.phase = "xy", ["a"], Phase.TEST
    agent.slot_count = 1
    agent.prepare()
    keys = [((), PADDED.str, record(0, rubbish).tobytes()) for rubbish in (5, 6, 7)]
    table = np.array([[0.0, 0.0], [0.0, 3.0], [0.1, 0.0]])
    stored = {"states": keys if shared else [("a", key) for key in keys], "values": table}
    agent.set_policy(upgrade_learner(1, "q-learning", stored, is_checkpoint=False)[1])
    rows = agent.perceive(Decisions(*[one] * 5, record(0, 9), np.ones((1, 2), bool), one))
    assert agent.get_policy()["values"][rows - 1].tolist() == [[0, 3]]


def test_states_that_never_repeat_are_an_error_with_advice(run):
    steps = [Step({"a": number}) for number in range(20)]
    with pytest.raises(core.MultiagentError, match="states hardly repeat"):
        run(scripted(*steps), "q-learning:max_states=10")


def test_a_budget_in_steps_ends_learning_there(run):
    learned = []

    class Counting(core.BatchAgent):
        def act(self, decisions, explore):
            return (decisions.random() * 4).astype(int)

        def learn(self, transitions):
            learned.append(len(transitions))

    result = run(Cliff, Counting, learn_steps=5000, test_games=1, parallel=4)
    assert 4990 <= sum(learned) <= 5004
    assert sum(int(row["steps"]) for row in games(result.folder, phase="learn")) < 5000 + 4 * 300


def test_separate_tables_stay_with_their_agents_when_one_is_named_apart(run):
    class Opposites(core.Simulator):
        teams, actions = {"a": "team", "b": "team"}, ("a", "b")

        def reset(self, game):
            return Step({"a": 0, "b": 0})

        def step(self, actions):
            return Step({}, {agent: action == agent for agent, action in actions.items()}, terminated=True)

    learned = run(Opposites, "q-learning:shared=false", learn_games=50)
    assert run(Opposites, {"a": "random"}, policies=learned.folder, learn_games=0).returns("team").min() == 1


def test_when_games_grow_longer_they_end_at_the_budget_and_none_is_started_past_it(run):
    class Growing(Cliff):
        def reset(self, game):
            self.left = 1 if game.number < 4 else 100
            return Step({0: 0})

        def step(self, actions):
            self.left -= 1
            return Step({0: 0}, terminated=not self.left)

    result = run(Growing, "q-learning", learn_steps=500, test_games=3, parallel=4)
    assert [(phase["games"], phase["steps"]) for phase in result.summary.values()] == [(12, 502), (3, 3)]
    assert [int(row["game"]) for row in games(result.folder, phase="learn")] == list(range(12))
