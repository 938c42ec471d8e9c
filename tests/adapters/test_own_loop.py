"""Promise 2: `act` runs once for each executed action, after `learn` for the one before."""

import itertools

import pytest

from multiagentrl import core, messages
from tests.support.processes import games


def journal_agent():
    calls = []

    class Journal(core.BaseControllerAgent):
        def act(self, state, legal_actions, explore):
            calls.append(("act", state, explore))
            return legal_actions[0]

        def observe(self, t):
            calls.append(("learn", t.next_state, t.action, t.reward, t.terminated, t.truncated))

    return Journal, calls


def experiment(play, agent_class, count=1, **counts):
    class Experiment(core.BaseExperiment):
        def execute_game(self):
            play(*self.agents)

    made = Experiment(**{"learn_games": 1, "test_games": 0} | counts)
    made.agents = [
        core.BaseAdapterAgent(agent_id=number, agent_class=agent_class, actions=["x", "y"], state=0)
        for number in range(count)
    ]
    return made


def two_steps(agent):
    agent.state = 0
    agent.send_state()
    for step in (1, 2):
        agent.receive_action()
        agent.state, agent.reward = step, 10 * step
        agent.send_state()
        if agent.is_learning:
            agent.send_reward()


def test_act_runs_once_for_each_action_though_the_state_is_sent_twice(run):
    agent, calls = journal_agent()
    run(experiment(two_steps, agent, test_games=1))
    assert calls == [
        ("act", 0, True),
        ("learn", 1, "x", 10, False, False),
        ("act", 1, True),
        ("learn", 2, "x", 20, True, False),
        ("act", 0, False),
        ("act", 1, False),
    ]


def test_only_the_first_read_of_action_asks_for_a_decision_and_repr_does_not(run):
    agent, calls = journal_agent()

    def play(first):
        reply = first.send_state()
        assert "not decided" in repr(reply)
        assert calls == []
        assert reply.action == reply.action == "x"

    run(experiment(play, agent))
    assert [call[0] for call in calls] == ["act", "learn"]


def test_a_stale_reply_raises(run):
    def play(first):
        old = first.send_state()
        first.send_state()
        _ = old.action

    with pytest.raises(core.MultiagentError, match="stale"):
        run(experiment(play, "random", test_games=1))


def test_a_state_is_snapshotted_when_it_is_communicated_and_replies_may_be_read_in_any_order(run):
    agent, calls = journal_agent()

    def play(*agents):
        board = []
        replies = []
        for one in agents:
            board.append(one.agent_id)
            replies.append(one.communicate(messages.StateMessage(one.agent_id, board, ["x"], reward=1)))
        board.clear()
        assert [reply.action for reply in reversed(replies)] == ["x", "x"]

    result = run(experiment(play, agent, count=2))
    assert calls[:2] == [("act", [0, 1], True), ("act", [0], True)]
    assert [row["return"] for row in games(result.folder)] == ["1.0", "1.0"]


def test_the_agent_learns_the_executed_action_and_the_time_limit(run):
    agent, calls = journal_agent()

    def play(first):
        first.receive_action()
        first.state, first.action, first.reward, first.truncated = 1, "y", 3, True
        first.send_reward()

    result = run(experiment(play, agent))
    assert calls[-1] == ("learn", 1, "y", 3, False, True)
    assert games(result.folder)[0]["outcome"] == "timeout"


def test_without_test_rewards_the_result_says_so_and_is_not_zero(run):
    result = run(experiment(two_steps, "q-learning", test_games=2))
    assert result.summary["learn"]["teams"]["agent"]["mean"] == 30
    assert result.summary["test"]["teams"]["agent"]["mean"] is None
    assert [row["return"] for row in games(result.folder)] == ["30.0", "", ""]


def test_the_environment_names_another_controller(controller, monkeypatch):
    monkeypatch.setenv("MULTIAGENTRL_CONTROLLER", controller.endpoint)
    result = experiment(two_steps, "Bandit").run()
    assert result.folder.parent == controller.out
    assert (result.folder / "policies" / "agent.msgpack").is_file()


def test_a_class_travels_as_a_name_that_another_controller_must_know(controller):
    with pytest.raises(core.UsageError, match=r"unknown agent 'Journal'.*--agents-from"):
        experiment(two_steps, journal_agent()[0]).run(controller.endpoint)


def test_agents_of_one_team_may_have_different_classes(run):
    made = experiment(lambda *agents: [agent.receive_action() for agent in agents], None, count=2)
    (one, first_calls), (other, second_calls) = journal_agent(), journal_agent()
    other.__name__ = "Other"
    made.agents[0].agent_class, made.agents[1].agent_class = one, other
    assert run(made).agents == {"agent": "Journal+Other"}
    assert len(first_calls) == len(second_calls) == 2


def test_a_rule_that_never_learns_plays_a_learn_phase_only_if_the_user_asks(run):
    made = experiment(two_steps, "random", learn_games=3, test_games=1)
    assert [row["phase"] for row in games(run(made).folder)] == ["test"]
    assert len(games(run(made, learn_games=2).folder, phase="learn")) == 2
    assert len(games(run(made, "q-learning").folder, phase="learn")) == 3


def together(*agents):
    while True:
        for agent in agents:
            agent.receive_action()
        for agent in agents:
            agent.send_reward()


def together_and_paid_late(*agents):
    for agent in itertools.cycle(agents):
        agent.send_reward()
        agent.receive_action()


def in_turns(*agents):
    for agent in itertools.cycle(agents):
        agent.receive_action()
        agent.send_reward()


@pytest.mark.parametrize(
    ("play", "turn_based", "actions"),
    [
        (together, False, 12),
        (together_and_paid_late, False, 12),
        (in_turns, False, 6),
        (together_and_paid_late, True, 6),
    ],
)
def test_the_limit_of_a_test_game_counts_the_simulators_steps(run, play, turn_based, actions):
    made = experiment(play, "random", count=2, test_games=2)
    made.turn_based = turn_based
    assert run(made, test_game_steps=6).summary["test"]["steps"] == 2 * actions
