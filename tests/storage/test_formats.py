"""Files that a release wrote open in every later one. Never write the ones in format-1 or format-2 again."""

import shutil
import tomllib
from pathlib import Path

import pytest

import multiagentrl
from multiagentrl.report import write_report
from multiagentrl.storage.run_folder import RunFolder
from tests.storage import worlds
from tests.support.processes import games, games_bytes

HERE = Path(__file__).parent
FORMAT_1 = HERE / "format-1"
NONE = {"literal": "None"}
POLICIES = sorted(folder.relative_to(HERE).as_posix() for folder in HERE.glob("format-*/policies/*"))
CHECKPOINTS = sorted(
    file.relative_to(HERE).as_posix()[:-4] for file in HERE.glob("format-*/checkpoints/*.csv")
)
# The rest of these runs needs no learning, or only that of a learner whose arithmetic is the release's.
EXACT = {"own-class", "policy-gradient-testing", "ppo-testing", "sarsa-padded-records", "q-learning-words"}


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FORMAT_1 / "stopped", tmp_path / "stored")


def test_a_stored_checkpoint_resumes_to_the_result_that_its_release_gave(stored):
    multiagentrl.resume(stored)
    assert games_bytes(stored) == (FORMAT_1 / "whole-games.csv").read_bytes()


def test_a_stored_policy_plays_as_it_did(run, stored):
    again = run(stored / "experiment.toml", policies=stored, learn_games=0, test_games=16)
    assert games(again.folder) == games(stored, phase="test")


def test_a_stored_replay_and_table_can_be_shown(stored):
    frames = RunFolder(stored).read_replay(0)
    assert (frames[0]["picture"]["width"], frames[-1]["endings"][0]["agent"]) == (2, "0")
    assert "q-learning" in write_report(stored).read_text()


def settings_of(folder):
    """A run's settings, with the simulator's class where a script gave one."""
    settings = tomllib.loads((folder / "experiment.toml").read_text())
    settings["options"] = {name: value for name, value in settings["options"].items() if value != NONE}
    return settings | {"simulator": vars(worlds).get(settings["simulator"], settings["simulator"])}


def assert_same_games(found, expected):
    """Continuous actions are rounded differently by another processor."""
    returns = [[float(row.pop("return")) for row in rows] for rows in (found, expected)]
    assert found == expected
    assert returns[0] == pytest.approx(returns[1], abs=1e-4)


@pytest.mark.parametrize("name", POLICIES)
def test_a_stored_policy_of_any_agent_gives_the_test_games_of_its_release(run, name):
    folder = HERE / name
    settings = settings_of(folder)
    same = {key: settings[key] for key in ("options", "agents_from", "test_games")}
    again = run(settings["simulator"], policies=folder, learn_games=0, record=0, **same)
    assert_same_games(games(again.folder), games(folder, phase="test"))


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_stored_checkpoint_of_any_agent_goes_on_from_where_it_stopped(tmp_path, name):
    folder = shutil.copytree(HERE / name, tmp_path / "stored")
    stored_rows, whole = games(folder), tmp_path / "whole"
    whole.mkdir()
    shutil.copy(HERE / f"{name}.csv", whole / "games.csv")

    multiagentrl.resume(folder, settings_of(folder)["simulator"])

    rows, release_rows = games(folder), games(whole)
    assert 0 < len(stored_rows) < len(rows) == len(release_rows)
    assert rows[: len(stored_rows)] == stored_rows
    # Any learner plays its next game before its next update, so lost weights or statistics show here.
    assert_same_games([dict(rows[len(stored_rows)])], [dict(release_rows[len(stored_rows)])])
    if Path(name).name in EXACT:
        assert rows == release_rows
