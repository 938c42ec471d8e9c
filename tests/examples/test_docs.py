"""The docs' examples are true."""

import json
import os
import re
import subprocess
import sys

import msgpack
import numpy as np
import pytest

from multiagentrl.messages.codec import Encoder
from multiagentrl.messages.schema import REPLIES, REQUESTS
from tests.support.processes import ROOT, cli
from tests.support.wire import Wire

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PROTOCOL = (ROOT / "docs/protocol.md").read_text()
EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_files_that_a_page_shows_are_the_real_ones_and_its_links_lead_somewhere(page):
    text = page.read_text()
    for name, shown in re.findall(r"<!-- file: (\S+) -->\n```\w*\n(.*?)^```", text, re.S | re.M):
        assert shown == (ROOT / name).read_text()
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]


def test_every_option_in_the_docs_commands_exists():
    lines = [
        line for page in PAGES for line in re.findall(r"^multiagentrl (\w+)([^#\n]*)", page.read_text(), re.M)
    ]
    helps = {name: cli(name, "--help").stdout for name in {name for name, _ in lines}}
    assert len(lines) > 20
    for name, rest in lines:
        for option in re.findall(r" (--[\w-]+)", rest):
            assert re.search(rf"{option}\b", helps[name]), (name, option)


def script(name, folder, **environment):
    command = [sys.executable, EXAMPLES / name]
    return subprocess.check_output(command, cwd=folder, env=os.environ | environment, text=True).strip()


def test_the_tutorials_pacman_learns_to_win_and_then_beats_the_eater(tmp_path):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    text = (ROOT / "docs/tutorial.md").read_text()
    untrained, _, ranking = (
        cli(*line.split(), cwd=tmp_path).stdout
        for line in re.findall(r"^multiagentrl ((?:run|compare) pacman .*)", text, re.M)
    )
    assert re.search(r"Muncher.* 0\.0%", untrained)
    summary = json.loads((tmp_path / "runs/muncher/summary.json").read_text())
    assert summary["test"]["teams"]["pacman"]["win_rate"] > 0.5
    assert re.search(r"\d +muncher .*\d +eater ", ranking, re.S)


def test_the_own_loop_learns_alone_and_against_a_controller(tmp_path, start_controller):
    controller = start_controller("--agents-from", EXAMPLES / "north.py")
    assert script("north.py", tmp_path, MULTIAGENTRL_CONTROLLER=controller.endpoint) == "10.0"
    assert script("north.py", tmp_path) == "10.0"
    assert len(list((tmp_path / "runs").iterdir())) == 2


def test_the_notebook_example_learns(tmp_path):
    _, before, _, after = script("notebook.py", tmp_path).split()
    assert int(before) < -100 < 0 < int(after)


def test_nim_is_plugged_in_with_under_30_lines_and_learned(run):
    assert len((EXAMPLES / "nim.py").read_text().splitlines()) < 30
    learned = run(EXAMPLES / "nim.py")
    result = run(EXAMPLES / "nim.py", {"second": "random"}, policies=learned.folder, learn_games=0)
    assert result.summary["test"]["teams"]["player"]["win_rate"] > 0.9


def test_the_array_example_finds_every_prize(run):
    result = run(EXAMPLES / "arrays.py", agents_from=[EXAMPLES / "arrays.py"], test_games=3000)
    assert result.returns("agent").tolist() == [1] * 3000


def test_the_hand_written_experiment_runs(run):
    result = run(EXAMPLES / "small_maze.toml")
    assert (result.agents["pacman"], result.summary["test"]["games"]) == ("eater", 200)


def test_the_protocols_conversation_and_its_bytes_are_real(controller):
    requests, replies = (
        [json.loads(line) for line in re.findall(f"^{mark} (.*)", PROTOCOL, re.M)] for mark in "><"
    )
    request_bytes, reply_bytes = map(bytes.fromhex, re.findall(r"```hex\n(.*?)```", PROTOCOL, re.S))
    assert msgpack.unpackb(request_bytes)["messages"] == requests[1]
    with Wire(controller.endpoint) as wire:
        wire.session = "s"
        for messages, shown in zip(requests, replies, strict=True):
            if wire.number == 1:
                wire.socket.send(request_bytes)
                assert wire.socket.recv() == reply_bytes
                wire.number += 1
            else:
                answers = zip(shown, wire.ask(*messages), strict=True)
                assert all(fields.items() <= answer.items() for fields, answer in answers)


def test_the_protocols_values_are_real():
    rows = re.findall(r"^\| `(.*)` \| `([0-9a-f ]+)` \|$", PROTOCOL, re.M)
    assert len(rows) == 7
    for value, data in rows:
        assert Encoder().encode(eval(value, {"np": np})) == bytes.fromhex(data)


@pytest.mark.parametrize("name", REQUESTS | REPLIES)
def test_the_protocol_lists_every_field_of_every_message(name):
    [listed] = re.findall(rf"^\| `{name}` \|([^|]*)\|", PROTOCOL, re.M)
    if name == "Open":
        table = PROTOCOL.partition("| Fields of `Open` |")[2].partition("\n\n")[0]
        listed = "".join(re.findall(r"^\|([^|]*)\|", table, re.M))
    assert set(re.findall(r"`(\w+)`", listed)) == set((REQUESTS | REPLIES)[name].__struct_encode_fields__)
