"""What is due happens once the games in flight have ended, and nothing about it is predicted."""

import re
import shlex

import numpy as np
import pytest

from multiagentrl import core
from multiagentrl.controller.league import fit_strengths
from tests.controller.test_evaluation import table
from tests.support.processes import ROOT, cli, games
from tests.support.wire import Wire, message, opening


class Lengthening(core.Simulator):
    """Games grow from 1 step to 40, as those of a learner that improves."""

    actions, probed = (0, 1), False

    def reset(self, game):
        self.left = 1 if game.number < 100 and game.phase == "learn" else 40
        return core.Step({0: 0})

    def step(self, actions):
        self.left -= 1
        return core.Step({0: 0}, {0: 1}, terminated=not self.left)


@pytest.mark.parametrize("parallel", [1, 8])
def test_an_evaluation_is_late_by_at_most_the_games_in_flight_and_counts_only_those_played(run, parallel):
    settings = {"learn_steps": 6000, "eval_every": 1000, "eval_games": 1, "parallel": parallel}
    folder = run(Lengthening, "q-learning", test_games=0, **settings).folder
    played, found = games(folder), table(folder)
    assert [int(row["game"]) for row in played] == list(range(len(played)))
    assert [int(row["steps"]) // 1000 for row in found] == [1, 2, 3, 4, 5, 6]
    for row in found:
        assert int(row["steps"]) % 1000 <= 40 * parallel
        assert sum(int(own["steps"]) for own in played[: int(row["games"])]) == int(row["steps"])
    cut_off = {row["game"] for row in table(folder, "cut_off.csv")}
    assert cut_off == {row["game"] for row in played if row["outcome"] == "timeout"} != set()


def test_a_client_that_cannot_pause_is_dealt_only_the_games_that_it_starts_at_once(controller):
    settings = {"learn_games": 100, "eval_every": 5, "parallel": 2}
    with Wire(controller.endpoint) as plain, Wire(controller.endpoint) as pausing:
        assert plain.ask(*opening("q-learning", **settings))[-1]["games"] == [0, 1]
        assert len(pausing.ask(*opening("q-learning", can_pause=True, **settings))[-1]["games"]) == 32
        pausing.ask(message("StartGame"))
        kinds = [pausing.ask(message("State", agent_id=0, state=0))[-1]["type"] for _ in range(6)]
        assert kinds == ["Action"] * 4 + ["Pause"] * 2
        assert pausing.ask(message("FinishGame"), message("NextGames"))[-1]["is_evaluation"]


def test_fitted_strengths_recover_the_true_ones_and_stay_finite_when_every_game_is_won():
    rng, truth = np.random.default_rng(0), np.linspace(0, 4, 9)
    line, results = [("a", period) for period in range(9)], []
    for one in range(1, 9):
        for other in rng.integers(one, size=3):
            chance = 1 / (1 + np.exp(truth[other] - truth[one]))
            results.append((line[one], line[other], float(rng.binomial(300, chance)), 300))
    fitted = np.array(list(fit_strengths(results, [line]).values()))
    assert fitted - fitted[0] == pytest.approx(truth, abs=0.3)
    first, second = fit_strengths([(line[1], line[0], 1000.0, 1000)], [line[:2]]).values()
    assert 2 < second - first < 10


def manual_command(start):
    [line] = re.findall(
        f"^multiagentrl ({re.escape(start)}.*)$", (ROOT / "docs/evaluation.md").read_text(), re.M
    )
    return shlex.split(line)


def test_the_manuals_evaluation_command_evaluates_every_ten_thousand_steps(tmp_path):
    shown = cli(*manual_command("run gym:CartPole-v1 --agent ppo"), cwd=tmp_path).stderr
    parallel, found = int(re.search(r"(\d+) at a time", shown)[1]), table(tmp_path / "runs/pole")
    assert max(np.diff([0, *(int(row["steps"]) for row in found)])) <= 10_000 + 500 * parallel
    assert len(found) >= 8
    assert int(found[-1]["games"]) == len(games(tmp_path / "runs/pole", phase="learn"))
    assert "test" in cli(*manual_command("run gym:CartPole-v1 --policy"), cwd=tmp_path).stdout


@pytest.mark.timeout(600)  # it runs at full size
def test_the_manuals_league_command_takes_forty_snapshots_and_both_ratings_rise(tmp_path):
    cli(*manual_command("run pacman"), "--out", tmp_path, timeout=600)
    for team in ("pacman", "ghost"):
        rows = [row for row in table(tmp_path, "ratings.csv") if row["team"] == team]
        assert (len(rows), min(int(row["games"]) for row in rows) > 100) == (40, True)
        assert float(rows[-1]["rating"]) > 300
