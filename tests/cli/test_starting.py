import random
import shutil
import subprocess
import sys

import pytest

import multiagentrl
from multiagentrl import core
from multiagentrl.core import Step
from tests.support.corridor import Corridor
from tests.support.processes import CORRIDOR, cli
from tests.support.spies import scripted

ONE_AGENT = """
from multiagentrl import core

class Only(core.BaseControllerAgent):
    def act(self, state, legal_actions, explore):
        return legal_actions[{}]
"""


def test_new_writes_a_folder_that_runs_passes_its_own_tests_and_is_never_overwritten(tmp_path):
    cli("new", "race", cwd=tmp_path)
    assert "Seeker" in cli("run", "race", "--learn-games", 50, cwd=tmp_path).stdout
    tested = subprocess.run(
        [sys.executable, "-m", "pytest", "race"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "2 passed" in tested.stdout
    assert "never overwritten" in cli("new", "race", cwd=tmp_path, code=2).stderr


def test_the_check_command_exits_with_0_or_1():
    assert "passes" in cli("check", CORRIDOR).stdout
    assert "has not ended after 3 random actions" in cli("check", CORRIDOR, "--max-steps", 3, code=1).stderr


class IgnoresItsSeed(Corridor):
    def reset(self, game):
        super().reset(game)
        return Step(dict.fromkeys(self.teams, random.random()))


class RemembersEarlierGames(Corridor):
    played = 0

    def reset(self, game):
        super().reset(game)
        self.played += 1
        return Step(dict.fromkeys(self.teams, self.played))


@pytest.mark.parametrize(
    ("simulator", "words"),
    [
        (scripted(Step({"a": object()})), "cannot send <object .* convert it to plain"),
        (scripted(Step({"a": 0}), actions=None), "no legal actions: list them"),
        (scripted(Step({"a": 0}, None, {"a": ["z"]})), "'z' is not among the declared actions"),
        (scripted(Step({"a": 0}), Step({"a": 0}, {"a": float("nan")})), "must be a finite number, not nan"),
        (scripted(Step({"a": 0}), Step({"a": 0}, {"c": 1})), "Step.rewards: unknown agent 'c'"),
        (
            scripted(Step({"a": 0}), Step({"a": 0}, {"b": 1}, terminated={"b"}), Step({"a": 0}, {"b": 1})),
            "not in",
        ),
        (scripted(Step({"a": 0}), Step({}, terminated=True, outcomes={"a": "win"})), "Did you mean 'won'"),
        (scripted(*[Step({"a": 0})] * 200), "Give it a time limit"),
        (scripted(({"a": 0}, {})), "reset must return a core.Step"),
        (scripted(Step([0])), "map agent ids to values"),
        (scripted(Step({"a": 0}, None, ["x"])), "legal_actions map agent ids"),
        (scripted(Step({"a": 0}, None, {0: ["x"]})), "Step.legal_actions: unknown agent 0"),
        (scripted(Step({"a": 0}, None, {"a": [True, False]}), actions=[0, 1]), "not the flags"),
        (scripted(Step({"a": 0}, None, {"a": [1, 0, 1]}), actions=[0, 1, 2]), "not the flags"),
        (IgnoresItsSeed, "the seed is ignored.*game.rng"),
        (RemembersEarlierGames, "games affect each other"),
    ],
)
def test_check_says_what_is_wrong_and_how_to_mend_it(simulator, words):
    with pytest.raises(core.MultiagentError, match=words):
        multiagentrl.check(simulator, max_steps=100)


def test_check_remarks_on_games_that_all_begin_alike():
    [remark] = multiagentrl.check(scripted(Step({"a": 0}), Step({"a": 1}, terminated=True)))
    assert "Every game began with the same state" in remark


@pytest.mark.parametrize("game", ["pacman", "wumpus", "vacuum"])
def test_the_built_in_games_pass(game):
    assert all("began with the same state" in remark for remark in multiagentrl.check(game))


def test_a_script_that_runs_a_folder_again_gets_the_edited_files(run, tmp_path):
    shutil.copy(CORRIDOR, tmp_path / "adapter.py")
    means = []
    for place in ("0", "-1"):
        (tmp_path / "agents.py").write_text(ONE_AGENT.format(place))
        means.append(run(tmp_path, test_games=20).returns("walker").mean())
    assert means[0] < 0 < means[1]


def test_check_takes_the_file_of_an_experiment_that_has_a_league(tmp_path):
    file = tmp_path / "league.toml"
    file.write_text(f"simulator = '{CORRIDOR}'\nleague = true\n")
    assert multiagentrl.check(file) == []
