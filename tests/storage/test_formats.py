"""Files that a release wrote open in every later one. Never write the ones in format-1 again."""

import shutil
from pathlib import Path

import pytest

import multiagentrl
from multiagentrl.report import write_report
from multiagentrl.storage.run_folder import RunFolder
from tests.support.processes import games, games_bytes

FORMAT_1 = Path(__file__).with_name("format-1")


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
