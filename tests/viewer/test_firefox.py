"""A smoke test in Firefox. Playwright drives only its own build, so this speaks WebDriver BiDi."""

import json
import subprocess

import pytest
from websockets.sync.client import connect

from tests.support.processes import needs, wait_until


class Firefox:
    def __init__(self, socket):
        self._socket = socket
        self.call("session.new", capabilities={})
        self.context = self.call("browsingContext.create", type="tab")["context"]

    def call(self, method, **parameters):
        self._socket.send(json.dumps({"id": 1, "method": method, "params": parameters}))
        reply = json.loads(self._socket.recv(150))
        assert reply["type"] == "success", reply
        return reply["result"]

    def open(self, address):
        self.call("browsingContext.navigate", context=self.context, url=address, wait="complete")

    def value(self, code):
        reply = self.call(
            "script.evaluate", expression=code, target={"context": self.context}, awaitPromise=True
        )
        return reply["result"].get("value")

    def wait_for_text(self, selector, text):
        wait_until(lambda: text in (self.value(f"document.querySelector({selector!r})?.innerText") or ""))

    def press(self, key):
        strokes = [{"type": kind, "value": key} for kind in ("keyDown", "keyUp")]
        self.call(
            "input.performActions",
            context=self.context,
            actions=[{"type": "key", "id": "keys", "actions": strokes}],
        )


@pytest.fixture
def firefox(tmp_path):
    (profile := tmp_path / "profile").mkdir()
    words = [needs("firefox-esr"), "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(
                lambda: any("}" in file.read_text() for file in profile.glob("WebDriverBiDiServer.json"))
            )
            port = json.loads((profile / "WebDriverBiDiServer.json").read_text())["ws_port"]
            with connect(f"ws://127.0.0.1:{port}/session", proxy=None, max_size=None) as socket:
                yield Firefox(socket)
        finally:
            process.terminate()


def test_a_person_plays_and_a_run_is_shown_in_firefox(firefox, watch, run):
    options = ("--set", "width=2", "--set", "height=1", "--set", "dirt=1")
    firefox.open(watch("vacuum", "--agent", "human", *options).address)
    firefox.wait_for_text("figcaption", "Dirty cells: 2")
    firefox.press(" ")
    firefox.wait_for_text(".score", "10")
    pixels = "getContext('2d').getImageData(0, 0, 2000, 1000).data"
    assert firefox.value(f"new Set(document.querySelector('.screen canvas').{pixels}).size") > 20

    firefox.open(watch(run("vacuum", "reflex", learn_games=30, test_games=1).folder).address)
    firefox.wait_for_text(".name", "reflex")
    firefox.value("document.querySelector('[for=by-steps]').click()")
    firefox.wait_for_text("#report", "counting every action of every agent")
