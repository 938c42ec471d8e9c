"""Promise 1: the controller builds transitions. Each table runs on every pair of forms."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import multiagentrl
from multiagentrl import core
from multiagentrl.core import Step
from tests.support import forms
from tests.support.processes import games
from tests.support.spies import batch_spy, ordinary_spy, scripted

XY = ["x", "y"]
TABLES = {
    "simultaneous": (
        [
            Step({"a": 1, "b": 2}),
            Step({"a": 3, "b": 4}, {"a": 1, "b": -1}, {"a": ["y"]}),
            Step({"a": 5, "b": 6}, {"a": 10, "b": -10}, terminated=True),
        ],
        {
            "a": [(1, "x", 1, 3, ["y"], ""), (3, "y", 10, 5, XY, "terminated")],
            "b": [(2, "x", -1, 4, XY, ""), (4, "x", -10, 6, XY, "terminated")],
        },
    ),
    "turn-based: reward off turn adds to one's own last action, and the loser is told": (
        [
            Step({"a": 1}),
            Step({"b": 2}, {"a": 1, "b": 100}),
            Step({"a": 3}, {"a": 2, "b": 4}),
            Step({"a": 5, "b": 6}, {"a": 8, "b": -8}, terminated=True),
        ],
        {
            "a": [(1, "x", 3, 3, XY, ""), (3, "x", 8, 5, XY, "terminated")],
            "b": [(2, "x", 96, 6, XY, "terminated")],
        },
    ),
    "joining late, dying and coming back": (
        [
            Step({"a": 1}, absent={"b"}),
            Step({"a": 2, "b": 3}, {"a": 1}),
            Step({"a": 4, "b": 5}, {"a": -5, "b": 2}, terminated={"a"}),
            Step({"a": 6, "b": 7}, {"b": 3}),
            Step({"a": 8, "b": 9}, {"a": 7}, truncated=True),
        ],
        {
            "a": [(1, "x", 1, 2, XY, ""), (2, "x", -5, 4, XY, "terminated"), (6, "x", 7, 8, XY, "truncated")],
            "b": [(3, "x", 2, 5, XY, ""), (5, "x", 3, 7, XY, ""), (7, "x", 0, 9, XY, "truncated")],
        },
    ),
    "one agent alone, up to a time limit": (
        [
            Step({"a": 1}),
            Step({"a": 2}, {"a": 1}, {"a": ["y"]}),
            Step({"a": 3}, {"a": 2}, {"a": ["x"]}, truncated=True),
        ],
        {"a": [(1, "x", 1, 2, ["y"], ""), (2, "y", 2, 3, ["x"], "truncated")]},
    ),
    "one agent is cut off, and the other plays on": (
        [
            Step({"a": 1, "b": 2}),
            Step({"a": 3, "b": 4}, {"a": 1}, {"a": ["y"]}, truncated={"a"}),
            Step({"b": 5}, {"b": 2}, terminated=True),
        ],
        {
            "a": [(1, "x", 1, 3, ["y"], "truncated")],
            "b": [(2, "x", 0, 4, XY, ""), (4, "x", 2, 5, XY, "terminated")],
        },
    ),
    "zero steps": ([Step({"a": 1, "b": 2}, {"a": 5}, terminated=True)], {}),
    "the game ends before one agent's turn": (
        [Step({"a": 1}), Step({"a": 2}, {"a": 1, "b": -1}, terminated=True)],
        {"a": [(1, "x", 1, 2, XY, "terminated")]},
    ),
    "a win on the last allowed step is a termination": (
        [Step({"a": 1}), Step({"a": 2}, terminated=True, truncated=True)],
        {"a": [(1, "x", 0, 2, XY, "terminated")]},
    ),
    "one agent dies as the time runs out": (
        [Step({"a": 1, "b": 2}), Step({"a": 3, "b": 4}, terminated={"a": False, "b": True}, truncated=True)],
        {"a": [(1, "x", 0, 3, XY, "truncated")], "b": [(2, "x", 0, 4, XY, "terminated")]},
    ),
    "the executed action is the one learned from": (
        [Step({"a": 1}), Step({"a": 2}, {"a": 1}, executed={"a": "y"}, terminated=True)],
        {"a": [(1, "y", 1, 2, XY, "terminated")]},
    ),
    "steps in which nobody is due": (
        [Step({}), Step({"a": 1}, {"a": 1}), Step({}, {"a": 2}), Step({"a": 2}, {"a": 4}, terminated=True)],
        {"a": [(1, "x", 7, 2, XY, "terminated")]},
    ),
}
FORMS = {
    "rows, ordinary agent": (ordinary_spy, "ab", 1),
    "rows, batch agent": (batch_spy, "ab", 2),
    "columns, ordinary agent": (ordinary_spy, "abcdefgh", 1),
    "columns, batch agent": (batch_spy, "ab", 7),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("table", TABLES)
def test_every_game_gives_the_tables_transitions_and_nothing_carries_over(run, table, form):
    (steps, expected), (make_spy, agents, parallel) = TABLES[table], FORMS[form]
    spy, seen = make_spy()
    run(scripted(*steps, agents=agents), spy, learn_games=20, test_games=2, parallel=parallel)
    assert seen == {(game, agent): rows for game in range(20) for agent, rows in expected.items()}


OTHER_FORMS = [
    (table, form)
    for table, (steps, _) in TABLES.items()
    for form, make in forms.FORMS.items()
    if form != "simulator" and make(forms.Script(steps))
]


@pytest.mark.parametrize(("make_spy", "parallel"), [(ordinary_spy, 1), (batch_spy, 3)])
@pytest.mark.parametrize(("table", "form"), OTHER_FORMS)
def test_every_other_form_of_simulator_gives_the_same_transitions(run, table, form, make_spy, parallel):
    (steps, expected), (spy, seen) = TABLES[table], make_spy()
    simulator = forms.FORMS[form](forms.Script(steps))
    run(simulator, spy, learn_games=5, test_games=1, parallel=1 if form == "own_loop" else parallel)
    if form in ("gym", "zoo_parallel", "zoo_turns"):  # their actions are numbers
        seen = {
            (game, agent or "a"): [
                (s, XY[a], r, n, [XY[one] for one in legal], e) for s, a, r, n, legal, e in rows
            ]
            for (game, agent), rows in seen.items()
        }
    assert seen == {(game, agent): rows for game in range(5) for agent, rows in expected.items()}


def test_each_form_can_express_several_of_the_tables():
    counts = Counter(form for _, form in OTHER_FORMS)
    assert counts["program"] == counts["own_loop"] == len(TABLES)
    assert min(counts[form] for form in ("batch", "gym", "zoo_parallel", "zoo_turns")) >= 3


@pytest.mark.parametrize("make_spy", [ordinary_spy, batch_spy])
def test_falsy_states_and_actions_work(run, make_spy):
    spy, seen = make_spy()
    steps = [Step({0: 0}), Step({0: ()}), Step({0: None}), Step({0: False}, terminated=True)]
    run(scripted(*steps, agents=[0], actions=[0, 1]), spy, learn_games=1, test_games=0)
    assert [row[:4] for row in seen[0, 0]] == [(0, 0, 0, ()), ((), 0, 0, None), (None, 0, 0, False)]


@pytest.mark.parametrize("make_spy", [ordinary_spy, batch_spy])
def test_legal_actions_need_no_declared_list(run, make_spy):
    spy, seen = make_spy()
    steps = [
        Step({"a": 1}, legal_actions={"a": [(0, 1)]}),
        Step({"a": 2}, legal_actions={"a": {(2, 2), (1, 1)}}),
        Step({"a": 3}, legal_actions={"a": [[7]]}, truncated=True),
    ]
    run(scripted(*steps, actions=None), spy, learn_games=1, test_games=0)
    assert seen[0, "a"] == [(1, (0, 1), 0, 2, [(1, 1), (2, 2)], ""), (2, (1, 1), 0, 3, [[7]], "truncated")]


@pytest.mark.parametrize("form", FORMS)
def test_what_an_agent_received_never_changes_afterwards(run, form):
    make_spy, agents, parallel = FORMS[form]

    class OneObject(core.Simulator):
        def __init__(self):
            self.teams, self.actions, self.state = dict.fromkeys(agents, "team"), XY, np.zeros(1)

        def reset(self, game):
            self.state[0] = 0
            return Step({"a": self.state})

        def step(self, actions):
            self.state += 1
            return Step({"a": self.state}, terminated=self.state[0] == 2)

    spy, seen = make_spy()
    run(OneObject, spy, learn_games=20, test_games=0, parallel=parallel)
    assert [[(row[0][0], row[3][0]) for row in rows] for rows in seen.values()] == 20 * [[(0, 1), (1, 2)]]


def test_flags_for_each_agent_end_the_game_with_its_last_agent(run):
    last = Step({"a": 2, "b": 3}, terminated={"a": True, "b": False}, truncated={"a": False, "b": True})
    result = run(scripted(Step({"a": 1}), last), test_games=1)
    assert [row["outcome"] for row in games(result.folder)] == ["ended", "timeout"]


def test_truncation_without_a_final_state_is_refused_rather_than_learned_from_a_stale_one(run):
    with pytest.raises(core.MultiagentError, match=r"'a' in learn game 0.*truncated without a final state"):
        run(scripted(Step({"a": 1}), Step({}, truncated=True)), "q-learning")


class Relay(core.BatchSimulator):
    """Agents take turns for three ticks. Agent 0 drops out after its move, and then time runs out."""

    actions = XY

    def __init__(self):
        self.teams = {"a": "team", "b": "team"}
        self.constants = {"track": np.arange(3)}

    def state_dtype(self, team):
        return np.dtype([("tick", np.int8), ("agent", np.int32)])

    def allocate(self, slots):
        self.ticks = np.zeros(slots, np.int8)

    def reset(self, slots, seeds):
        self.ticks[slots] = 0

    def due(self, slots):
        return np.array([[True, False], [False, True], [True, True]])[self.ticks[slots]]

    def observe(self, team, slots, agents):
        states = np.zeros(len(slots), self.state_dtype(team))
        states["tick"], states["agent"] = self.ticks[slots], agents
        return states, np.stack([states["tick"] != 1, states["tick"] >= 0], axis=1)

    def step(self, slots, actions):
        self.ticks[slots] += 1
        ticks = self.ticks[slots, None]
        rewards = np.where(ticks == 1, [1, 2], [0, 4])
        executed = np.where(ticks == 3, 1, actions)
        return core.BatchStep(rewards, (ticks == 1) & [True, False], ticks[:, 0] == 3, executed=executed)


@pytest.mark.parametrize(("make_spy", "parallel"), [(ordinary_spy, 1), (batch_spy, 5)])
def test_an_array_simulator_gives_the_same_transitions_to_both_forms_of_agent(run, make_spy, parallel):
    spy, seen = make_spy()
    result = run(Relay, spy, learn_games=20, test_games=1, parallel=parallel)
    expected = {
        "a": [(0, "x", 1, 1, ["y"], "terminated")],
        "b": [(1, "y", 6, 2, XY, ""), (2, "y", 4, 3, XY, "truncated")],
    }
    ticks = {key: [(r[0]["tick"], *r[1:3], r[3]["tick"], *r[4:]) for r in rows] for key, rows in seen.items()}
    assert ticks == {(game, agent): rows for game in range(20) for agent, rows in expected.items()}
    scores = [(row["return"], row["steps"], row["outcome"]) for row in games(result.folder, phase="test")]
    assert scores == [("1.0", "1", "ended"), ("10.0", "2", "timeout")]


def test_an_ordinary_agent_reads_an_array_simulators_fields_and_constants_and_cannot_change_them(run):
    spy, seen = ordinary_spy()
    run(Relay, spy, learn_games=2, test_games=0)
    state = seen[0, "b"][0][0]
    assert (state.tick, state["agent"], state.track.tolist()) == (1, 1, [0, 1, 2])
    assert {state: "found"}[seen[1, "b"][0][0]] == "found"
    with pytest.raises(ValueError, match="read-only"):
        state.track[0] = 9
    with pytest.raises(AttributeError, match="Did you mean 'tick'"):
        _ = state.tock


ticks = st.tuples(
    st.sets(st.sampled_from("abc")), st.dictionaries(st.sampled_from("abc"), st.integers(-9, 9))
)


@settings(max_examples=25)
@given(st.lists(ticks, max_size=8), st.sampled_from(list(FORMS.values())))
def test_the_reward_that_agents_learn_from_adds_up_to_what_was_paid(tmp_path_factory, script, form):
    make_spy, agents, parallel = form
    steps = [Step(dict.fromkeys(sorted(due), tick), rewards) for tick, (due, rewards) in enumerate(script)]
    steps.append(Step(dict.fromkeys("abc", -1), {"a": 1}, terminated=True))
    paid, decisions = Counter(a=1), Counter()
    for due, rewards in script:
        paid.update(rewards)
        decisions.update(due)
    spy, seen = make_spy()
    simulator, out = scripted(*steps, agents=sorted({*agents, "c"})), tmp_path_factory.mktemp("run")
    multiagentrl.run(simulator, spy, learn_games=8, test_games=0, parallel=parallel, out=out)
    for row in games(out):
        agent, learned = row["agent_id"], seen[int(row["game"]), row["agent_id"]]
        assert (float(row["return"]), int(row["steps"])) == (paid[agent], decisions[agent])
        assert len(learned) == decisions[agent]
        assert sum(transition[2] for transition in learned) == (paid[agent] if learned else 0)
