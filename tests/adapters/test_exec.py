"""`exec:COMMAND`: a program that speaks JSON lines is a simulator."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import multiagentrl
from multiagentrl import core
from multiagentrl.adapters.exec import program
from multiagentrl.common.errors import SimulatorError
from multiagentrl.common.settings import Settings
from multiagentrl.common.spaces import ArraySpace, DiscreteSpace
from multiagentrl.launch.cluster import StagedFiles
from multiagentrl.launch.input_files import InputFiles, digests
from multiagentrl.launch.simulators import find
from multiagentrl.viewer.panels import PanelSet
from tests.support.forms import replaying
from tests.support.processes import ROOT, cli, games, games_bytes, has_ended, needs, start, wait_until

GAME = ROOT / "multiagentrl/cli/template/exec/game.py"
LIFT = ROOT / "examples/exec/lift.js"
FIRST = {"teams": {"a": "team"}, "actions": ["x", "y"]}
PRELUDE = f"""
import json, os, subprocess, sys, time
def say(**fields): print(json.dumps(fields), flush=True)
FIRST = {FIRST}
"""


def python(*words):
    return "exec:" + shlex.join([sys.executable, "-I", "-S", *map(str, words)])


def source(code):
    return python("-c", PRELUDE + code)


@pytest.fixture(autouse=True)
def _no_program_is_left():
    before = set(psutil.Process().children())
    yield
    assert not [child for child in set(psutil.Process().children()) - before if "-S" in child.cmdline()]


def test_the_node_example_passes_its_check_and_learns(run):
    lift = f"exec:{shlex.join([needs('node'), str(LIFT)])}"
    assert multiagentrl.check(lift, games=2) == []
    result = run(lift, "q-learning", options={"floors": 3}, learn_games=300, parallel=2)
    assert result.summary["test"]["teams"]["lift"]["win_rate"] == 1


def test_a_node_programs_error_keeps_its_message_and_line_however_deep_its_stack(run, tmp_path):
    code = "Error.stackTraceLimit = 200;\nconst dig = (depth) => depth ? dig(depth - 1) : floors;\ndig(150);"
    (file := tmp_path / "deep.js").write_text(code)
    with pytest.raises(SimulatorError, match=r"(?s)deep.js:2.*ReferenceError: floors is not defined"):
        run(f"exec:{needs('node')} {file}", "random")


def test_the_docs_conversation_is_real():
    page = (ROOT / "docs/exec.md").read_text()
    requests, answers = (re.findall(f"^{mark} (.*)", page, re.M) for mark in "><")
    said = subprocess.check_output([needs("node"), LIFT], input="\n".join(requests), text=True)
    assert list(map(json.loads, said.splitlines())) == list(map(json.loads, answers))


def test_the_simpy_example_prefers_the_job_that_pays_more_by_the_hour(run):
    result = run(ROOT / "examples/workshop.py", "q-learning", learn_games=100, test_games=5)
    assert result.returns("machine").min() > 85  # large jobs earn about 20


def test_new_starts_a_program_that_learns_with_workers_and_is_drawn(tmp_path):
    assert "gems/game.toml" in cli("new", "gems", "--exec", cwd=tmp_path).stdout
    arguments = ("run", "gems/game.toml", "--set=size=4", "--parallel=2", "--test-games=10")
    cli(*arguments, "--learn-games=300", "--workers=2", "--out=learned", cwd=tmp_path)
    assert min(float(row["return"]) for row in games(tmp_path / "learned", phase="test")) >= 8
    assert re.search(r"\|( .){4} \|", cli(*arguments, "--learn-games=0", "--trace", cwd=tmp_path).stdout)


def test_a_run_is_resumed_from_another_folder_and_after_its_project_has_moved(tmp_path, monkeypatch):
    (project := tmp_path / "my project").mkdir()
    shutil.copy(GAME, project)
    monkeypatch.chdir(project)
    settings = {"options": {"size": 4}, "test_games": 3, "parallel": 2}
    multiagentrl.run(python("game.py"), out="run", learn_games=8, **settings)
    monkeypatch.chdir(tmp_path)
    multiagentrl.resume(project / "run", learn_games=16)
    assert len(games(project / "run", phase="learn")) == 16
    multiagentrl.run(project.rename(tmp_path / "moved") / "run/experiment.toml", out="again")
    assert len(games("again", phase="learn")) == 16


def test_a_comparison_is_run_again_only_if_the_program_has_changed(tmp_path):
    file = Path(shutil.copy(GAME, tmp_path / "game.txt"))  # not Python, as far as the name tells
    arguments = (
        "compare",
        python("game.txt"),
        "--agent=random",
        "--test-games=5",
        "--parallel=1",
        "--out=out",
        "--reuse",
    )

    def scores():
        cli(*arguments, cwd=tmp_path)
        return {games_bytes(found.parent) for found in (tmp_path / "out").rglob("games.csv")}

    first, recorded = scores(), digests(python(file), {}, ())[0]
    file.write_text(file.read_text().replace("10 if", "1000 if"))
    assert scores() != first
    changed = digests(python(file), {}, ())[0]
    assert changed.keys() == recorded.keys() == {"game.txt"}
    assert changed != recorded


def test_a_worker_gets_the_files_of_a_command_and_its_options_but_not_the_interpreter(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "say(**FIRST, options={'map': None}, constants={'read': [open(path).read() for path in (%s)]})"
    paths = "sys.argv[1][8:], json.loads(os.environ['MULTIAGENTRL_OPTIONS'])['map']"
    files = {"game.py": PRELUDE + code % paths, "rules.toml": "rules", "town.xml": "town", "fast": ""}
    for name, text in files.items():
        Path(name).write_text(text)
    found = find(Settings(python("game.py", "--rules=rules.toml", "fast"), {"map": "town.xml"}))
    settings = Settings(found.label, found.options)
    sent = InputFiles().of_settings(settings)
    assert sorted(Path(name).name for name in sent) == ["game.py", "rules.toml", "town.xml"]
    for name in files:
        Path(name).unlink()
    simulator = find(StagedFiles(sent, tmp_path / "worker").local_settings(settings)).make()
    simulator.close()
    assert simulator.constants == {"read": ["rules", "town"]}


def test_no_shell_reads_the_command():
    words = ["$HOME", "*", ";", "`id`", ">out", "#", "a.toml"]
    simulator = find(Settings(f"{source('say(notices=sys.argv[1:])')} {' '.join(words)}")).make()
    simulator.close()
    assert simulator.notices == words


def test_the_viewers_page_changes_declared_options_and_never_the_command(tmp_path):
    panels = PanelSet(Settings(python(GAME)), [], [], tmp_path, None)
    assert [field["name"] for field in panels.describe()["fields"]] == ["size", "max_steps"]
    [settings] = panels.world("1", {"size": "4"})
    assert (settings.simulator, settings.options) == (python(GAME), {"size": 4})
    for name in ("simulator", "command", "timeout"):
        with pytest.raises(core.UsageError, match="unknown options"):
            panels.world("1", {name: "true"})
    for text in ("exec:true", "./game.py", "$(true)"):
        with pytest.raises(core.UsageError, match="takes numbers and words"):
            panels.world("1", {"size": text})


def test_spaces_integer_ids_and_other_languages_forms_are_read():
    first = {
        "teams": {"0": "arms", "1": "arms", "07": "eyes"},
        "actions": {"low": ["-inf", 0], "high": 1},
        "actions_of": {"eyes": {"parts": [["a", "b"], {"low": [0], "high": [1]}]}},
        "state_space": {"kind": "discrete", "count": 3.0},
        "spaces_of": {"1": {"state": {"kind": "array", "shape": [2]}}},
        "constants": [],
        "learn_games": 5.0,
        "parallel": None,
    }
    answer = {
        "states": {"0": 1},
        "rewards": {"1": "2"},
        "terminated": ["1", 0],
        "truncated": 0,
        "outcomes": [],
    }
    pictures = [{"picture": "text"}, {"picture": [[[1, 2, 3]]]}]
    simulator = find(Settings(replaying(first | {"pictures": True}, answer, *pictures))).make()
    step = simulator.reset(core.Game(core.Phase.LEARN, 0, 0))
    assert (simulator.picture(), simulator.picture().shape) == ("text", (1, 1, 3))
    simulator.close()
    assert (list(simulator.teams), simulator.learn_games, simulator.parallel) == ([0, 1, "07"], 5, 8)
    assert [simulator.spaces_of(one).state for one in (0, 1)] == [DiscreteSpace(3), ArraySpace((2,))]
    assert simulator.spaces_of(1).actions.low.tolist() == [-float("inf"), 0]
    assert simulator.spaces_of("07").actions.parts[0] == ["a", "b"]
    assert (step.states, step.rewards, step.terminated, step.truncated) == ({0: 1}, {1: 2}, [1, 0], False)


def first_step(first, answer):
    with find(Settings(replaying(first, answer))).inspected() as simulator:
        return simulator, simulator.reset(core.Game(core.Phase.LEARN, 0, 0))


def test_a_byte_order_mark_as_dotnet_writes_it_is_skipped():
    simulator, step = first_step("\ufeff" + json.dumps(FIRST), '\ufeff{"states": {"a": 3}}')
    assert (simulator.teams, step.states) == ({"a": "team"}, {"a": 3})


def test_a_bare_value_as_r_writes_it_is_a_list_of_one():
    first = {
        "teams": {"a": "team", "b": "arm", "2": "team"},
        "actions": "x",
        "actions_of": {"arm": {"parts": [0, [1, 2]]}},
        "spaces_of": {"b": {"state": {"kind": "array", "shape": 1}}},
        "notices": "hello",
        "birth_teams": "team",
        "max_agents": 4,
    }
    legal = {"a": "x", "b": {"parts": [0, 2]}}
    answer = {
        "states": {"a": 5, "b": 5},
        "legal_actions": legal,
        "absent": 2,
        "terminated": "a",
        "truncated": 2,
    }
    simulator, step = first_step(first, answer)
    assert (simulator.actions, simulator.notices, simulator.birth_teams) == (["x"], ["hello"], ["team"])
    assert list(simulator.actions_of("arm").parts) == [[0], [1, 2]]
    assert (step.legal_actions["a"], list(step.legal_actions["b"].parts)) == (["x"], [[0], [2]])
    assert (step.states, step.absent, step.terminated, step.truncated) == (
        {"a": 5, "b": [5]},
        [2],
        ["a"],
        [2],
    )


@pytest.mark.parametrize("ids", [[0], [0, 1]])
def test_a_list_as_php_writes_it_is_a_map_whose_ids_count_from_0(ids):
    each = {"states": [7, 8], "rewards": 1, "legal_actions": ["x"], "terminated": True, "outcomes": "won"}
    answer = {name: [value] * len(ids) for name, value in each.items()} | {"truncated": [0], "figures": []}
    simulator, step = first_step({"teams": ["team"] * len(ids), "actions": ["x"], "options": []}, answer)
    assert simulator.teams == dict.fromkeys(ids, "team")
    assert {name: getattr(step, name) for name in each} == {
        name: dict.fromkeys(ids, value) for name, value in each.items()
    }
    assert step.truncated == [0]


@pytest.mark.parametrize("earlier", ["", "say(**FIRST); input(); "])
def test_stray_text_before_an_answer_is_named_without_waiting_for_the_timeout(run, monkeypatch, earlier):
    monkeypatch.setattr(program, "_SECONDS_AFTER_STRAY_TEXT", 0.1)
    monkeypatch.setattr(program, "TIMEOUT_SECONDS", 9999)
    answer = "say(states=dict(a=0))" if earlier else "say(**FIRST)"
    with pytest.raises(SimulatorError, match=r"wrote 'Loading\.\.\.' before its answer"):
        run(source(f"{earlier}print('Loading...', end=''); {answer}; input()"), "random", test_games=1)


def test_a_program_may_log_json_and_its_own_answers(run):
    code = """
say(**FIRST); print("got", input()); print('clock: {"time": 3}', flush=True); time.sleep(0.1)
print("sending", end=" "); say(terminated=True); say(terminated=True)
"""
    assert len(games(run(source(code), "random", test_games=1).folder)) == 1


def test_actions_of_every_kind_and_the_games_fields_reach_the_program(run, tmp_path):
    code = f"""
box = dict(low=[1, 2], high=[1, 2])
say(teams={{0: "box", 1: "parts"}}, actions=box, actions_of=dict(parts=dict(parts=[["a", "b"], box])))
with open({str(tmp_path / "log")!r}, "a") as log:
    for line in sys.stdin:
        log.write(line)
        say(states={{0: 0, 1: 0}}, legal_actions={{1: dict(parts=[["b"], None])}}, terminated="step" in line)
"""
    run(source(code), "random", learn_games=4, test_games=1, parallel=1)
    requests = list(map(json.loads, (tmp_path / "log").read_text().splitlines()))
    assert requests[1::2] == 5 * [{"step": {"0": [1, 2], "1": ["b", [1, 2]]}}]
    assert [request["reset"]["progress"] for request in requests[::2]] == [0, 0.25, 0.5, 0.75, 1]
    assert list(requests[0]["reset"]) == ["phase", "number", "seed", "progress", "needs_global_state"]


def test_the_programs_of_a_batch_step_at_the_same_time(run, tmp_path):
    code = f"""
say(**FIRST, timeout=30)
for line in sys.stdin:
    if "step" in line:  # it answers only once another program has been asked too
        open(f"{tmp_path}/asked-{{os.getpid()}}", "w").close()
        while sum(name.startswith("asked") for name in os.listdir("{tmp_path}")) < 2:
            time.sleep(0.01)
    say(states=dict(a=0), terminated="step" in line)
"""
    assert len(games(run(source(code), "random", test_games=4, parallel=4).folder)) == 4


BEGUN = "say(**FIRST); input(); "


@pytest.mark.parametrize(
    ("simulator", "words"),
    [
        (
            source("print('banner'); sys.exit('no licence')"),
            r"(?s)exit code 1.*error output:\n  no licence\n.*\n  banner$",
        ),
        (source(BEGUN + "os.kill(os.getpid(), 9)"), "was ended by SIGKILL before it answered"),
        (source(BEGUN + "subprocess.Popen(['sleep', '300']); sys.exit(3)"), "exit code 3"),
        (source(BEGUN + "say(states=dict(a=0))"), "exit code 0 before it answered"),
        (source("say(**FIRST, timeout=0.3); time.sleep(300)"), "did not answer within 0.3 s.*flush"),
        (source("say(**FIRST, timeout=0.3)\nwhile 1: print('oh', file=sys.stderr)"), "did not answer"),
        (source(BEGUN + "\nwhile 1: print('chatter ' * 99)"), "more than the limit of 1,000,000 bytes"),
        (source(BEGUN + "\nwhile 1: print('{' * 999, end='')"), "more than the limit"),
        (source(BEGUN + """os.write(1, 2 * b'{"states": {"a": 0}}\\n'); input()"""), "nothing asked for"),
        (replaying(FIRST, '{"states": NaN}'), r'bad line: JSON is malformed.*\n  \{"states": NaN\}'),
        (replaying(FIRST, '{"states": {"a": ' + "[" * 50_000), "bad line"),
        (replaying(FIRST, {"truncate": True}), "Did you mean 'truncated'"),
        (replaying(FIRST, {"rewards": {"a": "much"}}), r"Expected `float`.*rewards"),
        (replaying(FIRST, {"states": {"b": 0}}), "Step.states: unknown agent 'b'"),
        (replaying(FIRST, {"legal_actions": {"a": {"x": True}}}), "legal actions are a list"),
        (replaying(FIRST | {"pictures": True}, {"states": {"a": 0}}, {"picture": {"width": 1}}), "height"),
        (replaying({"action": ["x"]}), "Did you mean 'actions'"),
        (replaying({"actions": {"low": 0}}), "a map with `low` and `high`"),
        (replaying({"actions": {"low": [1], "high": [0]}}), "must not be above"),
        (replaying({"spaces_of": {"9": {}}}), "spaces_of: unknown agent 9"),
        (replaying({"teams": {}, "max_agents": 2}), "births need"),
        (replaying({"max_agents": 2, "birth_teams": ["x", "y"]}, {"states": {"b": 0}}), "newborn's team"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_program_that_misbehaves_is_named_with_the_end_of_its_output(run, monkeypatch, simulator, words):
    monkeypatch.setattr(program, "OUTPUT_BYTES", 1_000_000)
    with pytest.raises(SimulatorError, match=words) as caught:
        run(simulator, "random", test_games=1, parallel=1)
    assert len(str(caught.value)) < 6000


@pytest.mark.parametrize(
    ("simulator", "options", "words"),
    [
        ("exec: ", {}, "needs a command"),
        ("exec:node 'game.js", {}, "no closing quotation"),
        ("exec:no-such-program game.py", {}, "cannot start 'no-such-program'.*No such file"),
        (f"exec:{LIFT}", {}, "Permission denied"),
        (python(GAME), {"sise": 3}, "unknown option 'sise'. Did you mean 'size'"),
        (python(GAME), {"size": object()}, "options travel as JSON"),
    ],
)
def test_a_bad_command_or_option_is_refused(run, simulator, options, words):
    with pytest.raises(core.UsageError, match=words):
        run(simulator, options=options)


@pytest.mark.parametrize("ending", ["finish", "kill"])
def test_a_program_that_ignores_its_closed_input_ends_with_its_adapter_and_so_does_its_child(
    tmp_path, ending
):
    code = """
child = subprocess.Popen(["sleep", "300"])
open("draft", "w").write(f"{os.getpid()} {child.pid}"); os.rename("draft", "ids")
say(**FIRST); input()
while not os.path.exists("finish"): time.sleep(0.01)
say(terminated=True); time.sleep(300)
"""
    adapter = start("run", source(code), "--agent=random", "--test-games=1", "--in-process", cwd=tmp_path)
    try:
        wait_until((tmp_path / "ids").exists)
        started = [psutil.Process(int(pid)) for pid in (tmp_path / "ids").read_text().split()]
        (tmp_path / ending).touch()
        if ending == "finish":
            assert adapter.wait() == 0
    finally:
        adapter.kill()
        adapter.communicate()
    wait_until(lambda: all(map(has_ended, started)))
