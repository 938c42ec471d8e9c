"""A run folder names code. Loading it must find the user's own, and run nothing that came with the folder."""

import shutil
import subprocess
import sys

import pytest

from tests.shipping.worlds import cell, world
from tests.support.processes import AGENTS

LOAD = """
import sys, multiagentrl
print(multiagentrl.load_policy(sys.argv[1], agents_from=sys.argv[2:]).act((0, 0), agent_id="a"))
"""


def load_elsewhere(folder, *sources, cwd=None):
    """In a process that has not met the class."""
    words = [sys.executable, "-P", "-c", LOAD, folder, *sources]
    done = subprocess.run(words, capture_output=True, text=True, cwd=cwd)
    return done.stdout + done.stderr


def name_source(folder, source):
    settings = folder / "experiment.toml"
    settings.write_text(settings.read_text().replace(str(AGENTS), str(source)))


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained("own class").folder, tmp_path / "run")


def test_a_class_is_found_where_the_run_recorded_it_also_for_the_best_policy(folder):
    shutil.copytree(folder / "policies", folder / "best" / "policies")
    assert load_elsewhere(folder / "best").strip() in world().actions


@pytest.mark.parametrize("source", ["{folder}/brought.py", "brought.py", "brought", "{folder}/../link.py"])
def test_code_inside_the_folder_runs_only_when_the_user_names_it(folder, source):
    (folder / "brought.py").write_text(f"{AGENTS.read_text()}\nprint('it ran')\n")
    (folder.parent / "link.py").symlink_to(folder / "brought.py")
    name_source(folder, source.format(folder=folder))
    refusal = load_elsewhere(folder, cwd=folder)
    assert "it ran" not in refusal
    assert "--agents-from" in refusal


def test_a_class_that_has_moved_is_given_by_the_user(folder):
    name_source(folder, "/gone/agents.py")
    assert load_elsewhere(folder, AGENTS).strip() in world().actions


def test_a_named_file_that_the_policy_does_not_need_is_not_run(run, tmp_path):
    folder = run(world(cell), "q-learning", agents_from=AGENTS, learn_games=1, test_games=0).folder
    (tmp_path / "other.py").write_text("print('it ran')")
    name_source(folder, tmp_path / "other.py")
    assert load_elsewhere(folder).strip() in world().actions
