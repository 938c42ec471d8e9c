import re

import pytest

from multiagentrl.cli import display
from tests.support.processes import ROOT
from tests.viewer import toy


@pytest.mark.parametrize("in_process", [True, False])
def test_a_budget_of_steps_shows_progress_though_no_game_ends(run, monkeypatch, capsys, in_process):
    monkeypatch.setattr(display, "_PLAIN_LINE_SECONDS", 0)
    settings = {"options": {"steps": 0, "pause": 0.002}, "parallel": 1, "in_process": in_process}
    run(
        toy.__file__, "sarsa", learn_steps=400, test_games=0, watcher=display.Display(trace=False), **settings
    )
    lines = re.findall(r"Learning: (\d+)%, (\d+) of 400 steps", capsys.readouterr().err)
    steps = [int(count) for _, count in lines]
    assert steps == sorted(steps)
    assert any(0 < count < 400 for count in steps)
    assert all(abs(int(share) - int(count) / 4) <= 0.5 for share, count in lines)


def test_an_evaluation_in_self_play_says_why_it_is_zero(run, capsys):
    watcher = display.Display(trace=False)
    run(ROOT / "examples/nim.py", learn_games=20, eval_every=50, eval_games=4, test_games=0, watcher=watcher)
    assert "player 0 (it plays itself, so its returns cancel)" in capsys.readouterr().err
