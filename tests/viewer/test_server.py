import http.client
import json
import re
import socket
from urllib.parse import urlsplit

import pytest

from multiagentrl.common import limits
from multiagentrl.messages.codec import encode
from multiagentrl.storage.run_folder import RunFolder, RunStatus
from tests.support.accounts import STRANGER, account
from tests.support.processes import CORRIDOR, cli
from tests.viewer import toy


def request(viewer, path, body=None, **headers):
    connection = http.client.HTTPConnection(urlsplit(viewer.address).netloc, timeout=90)
    method = "GET" if body is None else "POST"
    connection.request(method, path, body, {name.replace("_", "-"): text for name, text in headers.items()})
    return connection.getresponse()


def test_only_the_viewers_own_page_is_served_and_obeyed(watch):
    viewer = watch(CORRIDOR)
    own = request(viewer, "/", Origin=viewer.address.rstrip("/"))
    assert own.status == 200
    assert "default-src 'none'; script-src 'self'" in own.headers["Content-Security-Policy"]
    for headers in (
        {"Host": "other.example"},
        {"Host": "localhost.other.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site"},
    ):
        assert request(viewer, "/api/site", **headers).status == 403
        assert request(viewer, "/api/tabs", "", **headers).status == 403
    assert not viewer.players

    stream = request(viewer, "/api/tabs", "")
    tab = json.loads(stream.readline())["tab"]
    for options, words in (({"simulator": "os"}, "unknown options"), ({"length": "os:system"}, "with --set")):
        order = json.dumps({"round": 1, "seed": "0", "options": options})
        assert words in json.load(request(viewer, f"/api/tabs/{tab}/play", order))["problem"]
    for order, words in (("{", "must be JSON"), ("{}", "not understood"), (" " * 70_000, "at most")):
        assert words in json.load(request(viewer, f"/api/tabs/{tab}/play", order))["problem"]
    assert not viewer.players


def test_another_account_is_refused_and_told_why(watch):
    viewer = watch(CORRIDOR)
    with account(STRANGER):
        refused = request(viewer, "/api/site")
    assert refused.status == 403
    assert b"only the account that started it" in refused.read()
    assert request(viewer, "/api/site").status == 200


def test_a_learner_is_trained_first_only_when_asked(watch):
    for arguments, training in (((), "untrained"), (("--learn-games", 40), "learned for 40 games")):
        site = json.load(request(watch(CORRIDOR, "--agent", "sarsa", *arguments), "/api/site"))
        assert site["panels"] == [[{"team": "walker", "agent": "sarsa", "training": training}]]


def test_a_recording_that_has_only_the_shapes_of_arrays_is_still_drawn(watch, run):
    folder = RunFolder(run("pettingzoo:classic.tictactoe_v3", "random", test_games=1).folder)
    frames = folder.read_replay(0)
    for move in (move for frame in frames for move in frame["moves"]):
        move["state"], count = re.subn(r"(?<=3x3x2): [\d ;]+", "", move["state"])
        assert count == 1
    folder.write_replay(0, list(map(encode, frames)))
    drawn = json.load(request(watch(folder.path), "/api/replays/0", "{}"))
    assert all(frame["image"] for frame in drawn["frames"])


def test_a_comparison_that_was_stopped_says_so_and_only_its_own_runs_are_shown(watch, run, tmp_path):
    (out := tmp_path / "out/entries").mkdir(parents=True)
    RunFolder(out.parent).write_status(RunStatus("running", "0 of 2 experiments played"))
    viewer, other = watch(out.parent), run(CORRIDOR, "random", test_games=1).folder
    page = json.load(request(viewer, "/api/run"))
    assert (page["about"], "--reuse" in page["sections"]) == ("Stopped · 0 of 2 experiments played", True)
    assert "there is no run" in json.load(request(viewer, f"/api/run?run=../{other.name}"))["problem"]


def test_a_replay_that_was_cut_says_so(watch, run):
    folder = run(toy.Toy, "random", options={"steps": limits.REPLAY_FRAMES + 50}, test_games=1).folder
    viewer = watch(folder)
    replay = json.load(request(viewer, "/api/replays/0"))
    assert replay["is_cut"]
    assert replay["frames"][-1]["scores"][0]["return"] == limits.REPLAY_FRAMES + 50
    assert json.load(request(viewer, "/api/replays/7")) == {"problem": "game 7 was not recorded"}
    assert "shown as it was run" in cli("watch", folder, "--seed", 1, "--port", 0, code=2).stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["--agent", "reflux"], "Did you mean 'reflex'?"), (["--set", "widht=3"], "Did you mean 'width'?")],
)
def test_a_misspelt_name_is_refused_before_the_page_is_served(arguments, words):
    assert words in cli("watch", "vacuum", *arguments, "--port", 0, code=2).stderr


def test_a_busy_port_is_a_clear_error():
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        assert f"cannot listen on port {port}" in cli("watch", "vacuum", "--port", port, code=2).stderr
