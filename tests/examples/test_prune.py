import json
import signal
import subprocess
import sys

from tests.support.processes import ROOT

EXAMPLE = ROOT / "examples/prune.py"


def test_a_search_prunes_some_trials_and_plays_test_games_only_with_its_choice(tmp_path):
    done = subprocess.run([sys.executable, EXAMPLE], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert 0 < int(done.stdout.split()[1]) < 8
    summaries = [json.loads(file.read_text()) for file in tmp_path.glob("runs/*/summary.json")]
    assert len(summaries) < 9
    [tested] = (summary["test"] for summary in summaries if summary["test"]["games"])
    assert done.stdout.split()[-1] == str(tested["teams"]["agent"]["mean"])


def test_ctrl_c_ends_the_search_and_is_not_taken_for_pruning(tmp_path):
    interrupting = f"""
import optuna, runpy, signal
optuna.Trial.report = lambda *_: signal.raise_signal(signal.SIGINT)
optuna.Trial.should_prune = lambda _: True
runpy.run_path({str(EXAMPLE)!r}, run_name="__main__")
"""
    done = subprocess.run([sys.executable, "-c", interrupting], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == -signal.SIGINT
    assert len(list((tmp_path / "runs").iterdir())) == 1
