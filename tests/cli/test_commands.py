import json
import subprocess
import sys
import tomllib

import pytest

from multiagentrl import __version__
from multiagentrl import cli as command_line
from tests.support.processes import AGENTS, CORRIDOR, ROOT, cli, games, games_bytes


@pytest.fixture
def refused(monkeypatch, capsys, tmp_path):
    """The one line with which the command refuses its arguments."""

    def refuse(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["multiagentrl", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            command_line.main()
        [line] = capsys.readouterr().err.splitlines()
        assert exit_info.value.code == 2
        assert not (tmp_path / "runs").exists()
        return line

    return refuse


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("vacum", "unknown simulator 'vacum'. Did you mean 'vacuum'?"),
        ("vacuum --agent reflx", "unknown agent 'reflx'. Did you mean 'reflex'?"),
        ("vacuum --agent vacum=reflex", "unknown team 'vacum'. Did you mean 'vacuum'?"),
        ("vacuum --agent sarsa:rat=1", "agent sarsa: unknown option 'rat'. Did you mean 'rate'?"),
        ("vacuum --agent sarsa:rate=fast", "rate must be a number, not 'fast'"),
        ("vacuum --agent sarsa:rate=7", "rate must be 0 to 1"),
        ("vacuum --agent sarsa:shared=no", "shared must be true or false"),
        ("vacuum --agent vacuum=", "an agent's name is empty"),
        ("vacuum --agent sarsa --agent reflex", "--agent is given twice"),
        ("vacuum --set widht=3", "unknown option 'widht'. Did you mean 'width'?"),
        ("vacuum --set width=2.5", "width must be a whole number, not 2.5"),
        ("vacuum --set width", "an option is written key=value"),
        ("vacuum --agents-from missing.py", "there is no file missing.py"),
        ("vacuum --policy nowhere", "nowhere holds no saved policy"),
        ("vacuum --freeze ghost", "unknown team 'ghost'"),
        ("missing.toml", "cannot read missing.toml"),
        ("gym:CartPol-v1", "Did you mean: `CartPole`?"),
        ("pettingzoo:classic.nothing_v0", "cannot import pettingzoo.classic.nothing_v0"),
    ],
)
def test_a_mistake_gets_one_line_that_names_the_cause_before_anything_runs(refused, arguments, words):
    assert words in refused("run", *arguments.split(), "--in-process")


def test_an_agents_file_that_cannot_be_imported_is_named_with_its_line(tmp_path):
    (tmp_path / "mine.py").write_text("import math\nmath.sqrt(-1)\n")
    done = cli("run", "vacuum", "--agents-from", "mine.py", cwd=tmp_path, code=2)
    assert "mine.py (line 2): ValueError" in done.stderr
    assert "Traceback" not in done.stderr


def test_run_prints_a_table_and_where_the_run_folder_is(tmp_path):
    done = cli(
        "run", CORRIDOR, "--agent", "sarsa:rate=0.3", "--learn-games", 50, "--set", "length=3", cwd=tmp_path
    )
    [folder] = (tmp_path / "runs").iterdir()
    assert done.stdout.splitlines()[-1] == f"Run folder: runs/{folder.name}"
    assert [line.split()[:4] for line in done.stdout.splitlines() if "walker" in line] == [
        ["learn", "walker", "sarsa", "50"],
        ["test", "walker", "sarsa", "100"],
    ]
    settings = tomllib.loads((folder / "experiment.toml").read_text())
    assert (settings["options"]["length"], settings["versions"]["multiagentrl"]) == (3, __version__)
    assert "rate=0.3," in settings["agents"]["walker"]
    assert json.loads((folder / "summary.json").read_text()).keys() == {"learn", "test"}
    assert (folder / "report.html").is_file()


def test_a_simulators_exception_keeps_its_traceback_and_names_the_game(tmp_path):
    errors = cli("run", CORRIDOR, "--set", "fail_in_game=7", cwd=tmp_path, code=1).stderr
    assert "RuntimeError: the corridor fell in\nin reset of test game 7" in errors


def test_a_hand_written_toml_works_however_it_was_saved_and_options_override_it(run, tmp_path):
    text = (
        f'simulator = "{CORRIDOR}"\nagents_from = ["{AGENTS}"]\ntest_games = 9\n[agents]\nwalker = "First"\n'
    )
    (tmp_path / "clean.toml").write_text(text)
    (tmp_path / "WINDOWS.TOML").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "  \r\n\r\n").encode())
    clean = run(tmp_path / "clean.toml")
    assert games_bytes(run(tmp_path / "WINDOWS.TOML").folder) == games_bytes(clean.folder)
    changed = run(tmp_path / "clean.toml", "random", test_games=2)
    assert (clean.agents, changed.agents, len(games(changed.folder))) == (
        {"walker": "First"},
        {"walker": "random"},
        4,
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('simulator = "vacuum"\nlearn_gams = 1', "Did you mean 'learn_games'?"),
        ('simulator = "vacuum"\nseed = "one"', "seed must be a whole number"),
        ('simulator = "vacuum"\nagents = "reflex"', "agents must be a table"),
        ("seed = 1", "needs the option simulator"),
        ("simulator = vacuum", "line 1"),
    ],
)
def test_a_bad_toml_is_refused_with_the_cause(refused, tmp_path, text, words):
    (tmp_path / "bad.toml").write_text(text)
    assert words in refused("run", "bad.toml")


def test_trace_prints_whole_games_in_order_with_board_state_action_score_and_thought(tmp_path):
    lines = cli(
        "run", "vacuum", "--trace", "--test-games", 3, "--set", "width=2", cwd=tmp_path
    ).stdout.splitlines()
    numbers = [int(line.split()[1].rstrip(",")) for line in lines if line.startswith("Game ")]
    assert numbers == sorted(numbers)
    assert len(numbers) == sum(int(row["steps"]) + 1 for row in games(next((tmp_path / "runs").iterdir())))
    for start in (
        "+-----+",
        "vacuum 0: action Suck, score",
        "  state: {position: (",
        "  thought: ",
        "  report: ",
    ):
        assert any(line.startswith(start) for line in lines), start


def test_list_shows_simulators_agents_and_options():
    assert all(name in cli("list").stdout for name in ("wumpus", "cautious", "q-learning"))
    details = cli("list", "vacuum", "--agents-from", AGENTS).stdout
    assert all(words in details for words in ("dirt=0.5", "model-based (default)", "discount=0.99", "Bandit"))
    own_loop = ROOT / "examples/north.py"
    assert "Climber" in cli("list", own_loop, "--agents-from", own_loop).stdout


def test_installed_packages_add_simulators_and_agents_through_entry_points(tmp_path):
    (info := tmp_path / "plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[multiagentrl.simulators]\nhall = corridor:Corridor\n[multiagentrl.agents]\neager = agents:First\n"
    )
    path = {"PYTHONPATH": f"{tmp_path}:{AGENTS.parent}"}
    assert "eager" in cli("run", "hall", "--agent", "eager", cwd=tmp_path, env=path).stdout


def test_importing_core_loads_nothing_heavy():
    heavy = "{'numba', 'torch', 'rich', 'typer', 'gymnasium', 'starlette'}"
    code = f"import sys, multiagentrl.core; print({heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    "arguments",
    [
        *(f"{name} PATH" for name in ("run", "watch", "report", "resume", "new", "check", "key")),
        "run PATH.py",
        "run vacuum --policy PATH",
        "run vacuum --agents-from PATH.py",
        "run wumpus --set worlds=PATH",
        "controller --key PATH",
        "compare vacuum --out PATH",
        "run vacuum --in-process --out PATH",
    ],
)
def test_a_path_that_is_too_long_is_a_clear_error(refused, arguments):
    assert "File name too long" in refused(*arguments.replace("PATH", "x" * 300).split())
