import contextlib
import itertools
import json
import re
import tracemalloc

import msgpack
import msgspec
import numpy as np
import pytest
import zmq

import multiagentrl
from multiagentrl.common.errors import UsageError
from multiagentrl.common.settings import Settings
from multiagentrl.messages.spaces import write_actions
from multiagentrl.shipping import short_form
from multiagentrl.shipping.saved_run import SavedRun
from tests.shipping.test_stored_policies import without_settings
from tests.shipping.trained import KINDS, SEED, counting_run
from tests.shipping.worlds import MOVES, TEST_GAMES, assert_same_action, games_in, numbers, words, world
from tests.support.processes import ROOT, cli
from tests.support.wire import Wire, message

GOOD = [0.5, -1, 0.2]


def state(value, **fields):
    return message("State", state=value, **fields)


def actions(replies):
    return [reply.get("action", reply["type"]) for reply in replies]


def files_in(folder):
    return {file: file.stat().st_mtime_ns for file in folder.rglob("*")}


def scores(result):
    return result.summary["test"]["teams"]


@pytest.mark.parametrize("kind", KINDS)
def test_the_client_that_trained_gets_its_test_games_and_nothing_is_written(trained, serve, kind):
    run, (agent, shape) = trained(kind), KINDS[kind]
    before, simulator = files_in(run.folder), world(**shape)
    settings = {"learn_games": 24, "test_games": TEST_GAMES, "seed": SEED, "name": "again"}
    result = multiagentrl.run(simulator, agent, controller=serve(run.folder), **settings)
    for served, tested in zip(games_in(simulator.log), run.games, strict=True):
        for found, expected in zip(served, tested, strict=True):
            assert_same_action(found.action, expected.action)
    assert [result.summary[phase]["games"] for phase in ("learn", "test")] == [0, TEST_GAMES]
    assert files_in(run.folder) == before


@pytest.mark.parametrize("kind", ["q-learning", "own class", "ppo on words", "ppo with parts", "qmix"])
def test_the_short_form_gives_the_actions_of_the_test_games(trained, serve, kind):
    run = trained(kind)
    with Wire(serve(run.folder, seed=SEED)) as wire:
        for game in run.games:
            states = [
                state(
                    plain(own.state, kind),
                    agent_id=own.agent_id,
                    game=own.game,
                    legal_actions=plain(write_actions(own.legal), ""),
                )
                for own in game
            ]
            for found, expected in zip(actions(wire.ask(*states)), game, strict=True):
                assert_same_action(found, expected.action)


def plain(value, kind):
    if kind == "own class":  # it takes a state as a key, so a tuple must stay one
        return [msgpack.ExtType(1, b"t"), *value]
    return msgspec.to_builtins(value, enc_hook=np.ndarray.tolist)


def test_pac_man_is_served_with_the_scripted_opponent_that_it_trained_against(run, serve):
    same = {"options": {"layout": "small", "max_moves": 50}, "test_games": 40}
    trained = run("pacman", {"pacman": "eater"}, learn_games=32, record=0, **same)
    served = multiagentrl.run("pacman", controller=serve(trained.folder), **same)
    assert served.agents == trained.agents
    assert scores(served)["ghost"] == pytest.approx(scores(trained)["ghost"])


def test_a_team_without_a_policy_never_plays_untrained(run, serve):
    simulator = world(teams={0: "hunter", 1: "prey"})
    endpoint = serve(run(simulator, {"hunter": "linear-q"}, learn_games=2, test_games=0).folder)
    with pytest.raises(UsageError, match="no policy for team prey, so linear-q would play untrained"):
        multiagentrl.run(simulator, {"prey": "linear-q"}, controller=endpoint)
    with pytest.raises(UsageError, match="has policies for hunter, and none for a, b"):
        multiagentrl.run(world(teams={0: "a", 1: "b"}), controller=endpoint)


BAD = {
    "too short": (state([1, 2]), "3 numbers"),
    "not finite": (state([float("nan"), 0, 0]), "finite"),
    "a strange action": (state(GOOD, legal_actions=["fly"]), "'fly' is not among"),
    "no action": (state(GOOD, legal_actions=[]), "no legal actions"),
    "a strange agent": (state(GOOD, agent_id="z"), "agent 'z'"),
    "a misspelt field": (state(GOOD, legal=["wait"]), "unknown field 'legal'"),
    "a strange game": (state(GOOD, game=-5), "game"),
}


def test_in_the_short_form_a_bad_state_gets_an_error_and_the_others_get_their_actions(trained, serve):
    good = state(GOOD, agent_id="a", legal_actions=["wait"])
    with Wire(serve(trained("ppo with history").folder)) as wire:
        for bad, reason in [
            *(({"agent_id": "a"} | bad, reason) for bad, reason in BAD.values()),
            (state(GOOD), "say which agent acts"),
            (message("NextGames"), "not part of the short form"),
            (7, "a map"),
        ]:
            replies = wire.ask(good, bad, good)
            assert actions(replies) == ["wait", "Error", "wait"]
            assert re.match(f"message 2: .*{reason}", replies[1]["text"])


def test_in_a_declared_session_a_bad_state_gets_an_error_and_the_game_goes_on(trained, serve):
    with Wire(serve(trained("ppo with history").folder)) as wire:
        declared = [message("StartExperiment", agent_id=own, actions=MOVES) for own in "ab"]
        wire.ask(message("Open", test_games=1), *declared, message("NextGames"), message("StartGame"))
        for bad, reason in BAD.values():
            assert reason in wire.error({"agent_id": "a"} | bad)
            assert actions(wire.ask(state(GOOD, agent_id="a", legal_actions=["wait"]))) == ["wait"]
        *_, results = wire.ask(message("FinishGame"), message("NextGames"), message("FinishExperiment"))
        assert (results["finished"], results["summary"]["test"]["steps"]) == (True, len(BAD))


def test_too_many_new_actions_in_one_state_do_not_spoil_the_policy(trained, serve):
    known = words(np.random.default_rng(0), False)
    with Wire(serve(trained("ppo on words").folder)) as wire:
        assert "vocabulary" in wire.error(state(known, legal_actions=list(range(100))))
        assert actions(wire.ask(state(known, legal_actions=["wait"]))) == ["wait"]


def test_each_client_game_and_agent_has_its_own_memory_until_it_finishes(run, serve):
    endpoint = serve(counting_run(run))
    with Wire(endpoint) as one, Wire(endpoint, zmq.REQ) as other:
        three = state(0), state(0, game=4), state(0, agent_id="npc")
        assert actions(one.ask(*three, *three)) == [11] * 3 + [12] * 3
        assert actions(other.ask(*three)) == [11] * 3
        assert actions(one.ask(message("FinishGame", game=4), *three)) == [13, 11, 13]
        assert actions(one.ask(message("FinishGame", agent_id="npc"), *three)) == [14, 12, 11]
        assert actions(one.ask(message("Reward", agent_id=0, reward=1), message("FinishGame"), *three)) == [
            11,
            13,
            11,
        ]
        [columns] = one.ask(message("States", team="agent", games=[4, 9], members=[0, 0], states=[0, 0]))
        assert columns["actions"] == [14, 11]


def test_clients_that_number_no_games_do_not_all_draw_alike(trained, serve):
    endpoint = serve(trained("ppo").folder)
    with Wire(endpoint) as one, Wire(endpoint) as other:
        assert actions(one.ask(*[state(GOOD)] * 50)) != actions(other.ask(*[state(GOOD)] * 50))


@pytest.mark.parametrize("field", ["game", "agent_id"])
def test_a_policy_with_no_memory_serves_a_client_that_never_finishes_anything_in_flat_memory(
    run, monkeypatch, field
):
    monkeypatch.setattr(short_form, "REMEMBERED_AGENTS", 20)
    folder = run(world(numbers), "linear-q", learn_games=1, test_games=0).folder
    session = short_form.ShortForm([SavedRun(folder, Settings(None)).players("agent")], itertools.count())

    def meet(number):
        assert all(
            own.action in MOVES for own in session.answer([state(GOOD), state(GOOD, **{field: number})])
        )

    assert growth(meet) < 20_000


def test_a_session_at_its_limit_refuses_new_games_and_forgets_none(run, monkeypatch):
    monkeypatch.setattr(short_form, "REMEMBERED_AGENTS", 20)
    session = short_form.ShortForm([SavedRun(counting_run(run), Settings(None)).players("agent")], iter([0]))
    for expected in (11, 12):
        answers = session.answer([state(0, game=game) for game in range(25)])
        assert [own.action for own in answers[:21]] == [expected] * 21
        assert all("send a FinishGame" in own.text for own in answers[21:])
    assert session.answer([message("FinishGame", game=0), state(0, game=24)])[0].action == 11


def test_the_short_form_can_name_a_newborns_team(run, serve):
    births = {"max_agents": 3, "birth_teams": ["cats", "mice"], "team_of": lambda *_: "cats"}
    with Wire(serve(counting_run(run, teams={"tom": "cats", "jerry": "mice"}, **births))) as wire:
        assert "send a StartGame with its agent_team" in wire.error(state(0, agent_id="pip"))
        born = message("StartGame", agent_id="pip", agent_team="mice")
        assert actions(wire.ask(born, state(0, agent_id="pip"), state(0, agent_id="pip"))) == [11, 12]


def test_memory_stays_flat_in_an_endless_game_whose_agents_come_and_go(run):
    births = {"max_agents": 3, "birth_teams": ["agent"], "team_of": lambda *_: "agent"}
    team = SavedRun(counting_run(run, **births), Settings(None)).players("agent")
    session = short_form.ShortForm([team], iter([0]))

    def live(number):
        session.answer([state(0), state(0, agent_id=number), message("FinishGame", agent_id=number)])

    assert growth(live) < 20_000


def growth(step):
    """In bytes, over 400 steps after as many."""
    sizes = []
    tracemalloc.start()
    for number in range(1, 801):
        step(number)
        sizes += [tracemalloc.get_traced_memory()[0]] * (number % 400 == 0)
    tracemalloc.stop()
    return sizes[1] - sizes[0]


def test_two_hundred_clients_are_answered_at_once(run, serve):
    endpoint = serve(counting_run(run))
    with contextlib.ExitStack() as stack:
        wires = [stack.enter_context(Wire(endpoint)) for _ in range(200)]
        for expected in (11, 12):
            for wire in wires:
                wire.send(state(0))
            assert [wire.receive()["messages"][0]["action"] for wire in wires] == [expected] * 200


def test_a_repeated_request_is_answered_again_and_applied_once(run, serve):
    with Wire(serve(counting_run(run))) as wire:
        assert actions(wire.ask(state(0))) == [11]
        wire.send(state(0), number=1)
        assert actions(wire.receive()["messages"]) + actions(wire.ask(state(0))) == [11, 12]


def test_an_old_policy_without_its_simulator_serves_a_client_that_declares_its_agents(serve, tmp_path):
    endpoint = serve(without_settings("ppo-continuous", tmp_path))
    with Wire(endpoint) as wire:
        assert "declares its agents" in wire.error(state(1))
    result = multiagentrl.run("gym:tests.storage.worlds:StoredBox-v0", controller=endpoint, test_games=2)
    assert result.summary["test"]["steps"] == 10


def test_the_protocols_short_form_is_real(run, serve):
    text = (ROOT / "docs/protocol.md").read_text().partition("## The short form")[2]
    requests, replies = (
        [json.loads(line) for line in re.findall(f"^{mark}{mark} (.*)", text, re.M)] for mark in "><"
    )
    with Wire(serve(run(world(numbers), "linear-q", learn_games=1, test_games=0).folder)) as wire:
        for messages, shown in zip(requests, replies, strict=True):
            answers = zip(shown, wire.ask(*messages), strict=True)
            assert all(fields.items() <= answer.items() for fields, answer in answers)
    assert len(requests) == 2


def test_serve_has_the_controllers_refusals_and_exit_codes(trained, start_server, tmp_path):
    folder = trained("q-learning").folder
    assert "needs a key" in cli("serve", folder, "--bind", "tcp://0.0.0.0:*", code=2).stderr
    assert "no saved policy" in cli("serve", tmp_path, "--bind", "tcp://127.0.0.1:*", code=2).stderr
    server = start_server(folder)
    assert "cannot bind" in cli("serve", folder, "--bind", server.endpoint, code=1).stderr
    with Wire(server.endpoint) as wire:
        wire.socket.send(b"\xc1")
        assert "cannot decode" in msgpack.unpackb(wire.socket.recv())["messages"][0]["text"]
        assert actions(wire.ask(state([0, 1])))[0] in MOVES


def test_an_adapter_that_is_served_names_no_run_folder(run, serve):
    folder = run("gym:Taxi-v4", "q-learning", learn_games=2, test_games=0).folder
    done = cli("adapter", "gym:Taxi-v4", "--test-games=1", "--connect", serve(folder))
    assert "q-learning" in done.stdout
    assert "Run folder" not in done.stdout
