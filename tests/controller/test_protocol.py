"""The controller as a client in another language meets it."""

import msgpack
import numpy as np
import pytest
import zmq
from hypothesis import given, settings
from hypothesis import strategies as st

from multiagentrl import __version__
from tests.support.processes import ControllerProcess, games
from tests.support.wire import Wire, envelope, message, opening

START, FINISH = message("StartGame"), message("FinishGame")
STATE = message("State", agent_id=0, state=0)


@pytest.fixture(scope="module")
def controller(tmp_path_factory):
    process = ControllerProcess(tmp_path_factory.mktemp("runs"))
    yield process
    process.kill()


@pytest.fixture
def wire(controller):
    with Wire(controller.endpoint) as wire:
        yield wire


def numbers(*values, dtype="<i4"):
    header = bytes([3, 1]) + dtype.encode() + len(values).to_bytes(4, "little")
    return msgpack.ExtType(2, header + np.array(values, dtype).tobytes())


def columns(kind, games=(0,), members=(0,), **fields):
    return message(kind, team="agent", games=numbers(*games), members=numbers(*members), **fields)


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        ([STATE], "message 1 (State) of request 2: `game` is needed, since 0 games are in flight"),
        (
            [START, message("Stat")],
            "message 2 of request 2: unknown message type 'Stat'. Did you mean 'State",
        ),
        ([START, message("State", agent_id=0)], "State lacks the field state"),
        (
            [START, message("FinishGame", truncted=True)],
            "unknown field 'truncted'. Did you mean 'truncated'?",
        ),
        ([START, message("Reward", agent_id=0, reward="1")], "Reward.reward must be a number, not '1'"),
        ([START, message("Reward", agent_id=0, reward=float("nan"))], "must be a finite number, not nan"),
        ([START, message("Reward", agent_id="0", reward=1)], "agent '0' is not among those declared: [0]"),
        ([START, message("FinishGame", outcome="win")], "unknown outcome 'win'. Did you mean 'won'?"),
        ([START, message("FinishGame", agent_id=0), STATE], "agent 0 is not in game 0"),
        ([START, FINISH, STATE | {"game": 0}], "game 0 has finished"),
        ([STATE | {"game": 1}], "game 1 has not been started"),
        ([START | {"game": 2**62}], "is not among those that NextGames gave"),
        ([START, START | {"game": 1}], "at most 1 games may be in flight"),
        ([START, START], "game 0 has started already"),
        ([START, STATE, STATE], "appears twice in one tick"),
        ([message("NextGames")], "16 of the games that NextGames gave have not finished"),
        ([message("Open")], "Open cannot come after the first NextGames"),
        ([[1]], "a message must be a map with a string `type`"),
        ([START, columns("States", members=[1], states=[0])], "members must be 0 to 0"),
        ([START, columns("States", games=[-5], states=[0])], "game -5 is not among"),
        ([START, columns("States", states=[0, 0])], "a row for each of the 1 games"),
        (
            [START, columns("Rewards", rewards=numbers(1, 2))],
            "rewards must be an array of numbers of shape (1,)",
        ),
    ],
)
def test_an_error_says_which_message_which_field_and_what_was_expected(wire, messages, words):
    wire.ask(*opening())
    assert words in wire.error(*messages)


def test_a_message_before_open_is_refused(wire):
    assert "StartGame cannot come before Open" in wire.error(START)


def test_different_versions_are_refused_with_both_named(wire):
    wire.socket.send(envelope(1, version=7))
    [error] = wire.receive()["messages"]
    assert f"version 7, but multiagentrl {__version__} here speaks version 1" in error["text"]


def test_a_session_that_the_controller_does_not_know_is_told_so(wire):
    wire.number = 41
    assert "has restarted" in wire.error(START)


def test_a_repeated_request_gets_the_same_reply_and_is_applied_once(wire):
    plan, _ = wire.ask(*opening(test_games=1))
    pay = message("Reward", agent_id=0, reward=1)
    first, second = wire.ask(START, pay, STATE), wire.ask(pay)
    wire.send(START, pay, STATE, number=2)
    wire.send(pay, number=3)
    wire.send(pay, number=5)  # it overtook a lost one, and gets no answer
    assert [wire.receive()["messages"] for _ in range(2)] == [first, second]
    wire.ask(FINISH, message("FinishExperiment"))
    assert [(row["return"], row["steps"]) for row in games(plan["folder"])] == [("2.0", "1")]


def test_two_adapters_both_use_agent_0_and_one_failing_leaves_the_other_alone(controller, wire):
    with Wire(controller.endpoint, zmq.REQ) as other:
        plan, _ = other.ask(*opening(test_games=1))
        wire.ask(*opening(test_games=1))
        other.ask(START, STATE)
        wire.error(START, FINISH, FINISH)
        other.ask(message("Reward", agent_id=0, reward=3), FINISH, message("FinishExperiment"))
    assert [row["return"] for row in games(plan["folder"])] == ["3.0"]


def test_a_request_is_answered_in_order_with_one_action_for_each_state_that_wants_one(wire):
    wire.ask(*opening("Echo", agents=[0, 1], parallel=2))
    asks = [
        message("State", game=1, agent_id=1, state="y"),
        message("State", game=1, agent_id=0, state="x", wants_action=False),
        columns("States", games=[0, 0], members=[1, 0], states=["x", "y"]),
    ]
    assert wire.ask(message("StartGames", games=numbers(0, 1)), *asks) == [
        message("Action", game=1, agent_id=1, action="y"),
        message("Actions", actions=["x", "y"]),
    ]


some = {"agent_id": st.sampled_from([0, 1, 2, "0"]), "game": st.integers(-1, 3)}
in_game = st.one_of(
    st.fixed_dictionaries({"type": st.sampled_from(["StartGame", "FinishGame"])}, optional=some),
    st.fixed_dictionaries({"type": st.just("State"), "state": st.integers(0, 3), **some}),
    st.fixed_dictionaries({"type": st.just("Reward"), "reward": st.floats(), **some}),
    st.sampled_from(
        [message("NextGames"), message("FinishExperiment"), message("FinishGame", truncated=True)]
    ),
)


@settings(max_examples=60)
@given(st.lists(st.lists(in_game, max_size=3), max_size=6), st.sampled_from(["q-learning", "Bandit"]))
def test_requests_in_any_order_get_one_reply_each_and_never_an_internal_error(controller, requests, agent):
    with Wire(controller.endpoint) as wire:
        wire.ask(*opening(agent, agents=[0, 1], learn_games=2, test_games=1), START)
        for messages in requests:
            wire.send(*messages)
            reply = wire.receive()
            assert reply["id"] == wire.number
            assert all(answer.get("code", "protocol") == "protocol" for answer in reply["messages"])
        wire.ask(message("FinishExperiment"))
