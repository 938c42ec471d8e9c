import json

import pytest

import multiagentrl
from multiagentrl import core
from multiagentrl.cli.options import split_policy
from multiagentrl.common.settings import Settings
from multiagentrl.common.team_names import split_agent
from multiagentrl.viewer.panels import PanelSet
from tests.support.processes import cli, games

CREW = """
from multiagentrl import core

class Crew(core.Simulator):
    actions = (0, 1)
    learn_games, test_games = 300, 5

    def __init__(self, ids=("red_0", "red_1", "blue_0", 7)):
        self.teams = dict.fromkeys(ids, "crew")

    def reset(self, game):
        return core.Step(dict.fromkeys(self.teams, 0))

    def step(self, actions):  # a shared table cannot serve both colours
        rewards = {own: action == ("red" in str(own)) for own, action in actions.items()}
        return core.Step({}, rewards, terminated=True)
"""


@pytest.fixture(autouse=True)
def _crew(tmp_path, monkeypatch):
    (tmp_path / "crew.py").write_text(CREW)
    monkeypatch.chdir(tmp_path)


def teams_in(folder):
    return {row["agent_id"]: row["team"] for row in games(folder)}


def means(result):
    return {team: own["mean"] for team, own in result.summary["test"]["teams"].items()}


def test_regrouped_teams_learn_apart_and_their_policy_brings_the_teams_with_it(run, tmp_path):
    words = ("--regroup", "red=red_*", "--regroup", "rest=blue_0, 7", "--agent", "q-learning")
    cli("run", "crew.py", *words, "--out", "sides", "--in-process", cwd=tmp_path)
    assert means(run("crew.py", policies="sides", learn_games=0)) == {"red": 1, "rest": 1}
    assert means(run("sides/experiment.toml")) == {"red": 1, "rest": 1}
    assert means(multiagentrl.resume("sides", learn_games=400)) == {"red": 1, "rest": 1}
    assert run("crew.py", policies={"red": "sides"}).agents == {"red": "q-learning", "crew": "random"}
    [panel] = PanelSet(Settings("crew.py"), [], [("", "sides")], tmp_path, None).panels
    assert [role.team for role in panel.roles] == ["red", "rest"]


def test_an_id_wins_over_a_pattern_and_an_agent_can_still_play_apart(run):
    result = run("crew.py", {"red_1": "random"}, regroup={"all": "*", "seven": 7})
    assert teams_in(result.folder) == {"red_0": "all", "red_1": "red_1", "blue_0": "all", "7": "seven"}


@pytest.mark.parametrize(
    ("simulator", "regroup", "said"),
    [
        ("crew.py", {"a": ["red_0", "bleu_0"]}, "Did you mean 'blue_0'"),
        ("crew.py", {"a": "red_*", "b": "*_0"}, "red_0 in two teams: a and b"),
        ("crew.py", {"a": "7", "b": "7"}, "7 in two teams"),
        ("crew.py", {"a": []}, "needs a team and its agents"),
        ("pacman", {"all": "*"}, "split them but not mix them"),
    ],
)
def test_a_regrouping_that_is_unclear_is_refused(run, simulator, regroup, said):
    with pytest.raises(core.UsageError, match=said):
        run(simulator, regroup=regroup)


def test_the_tutorials_loop_is_regrouped(run):
    class Pair(core.BaseExperiment):
        agents = [core.BaseAdapterAgent(agent_id=own, state=0, actions=[0, 1]) for own in (0, 1)]

        def execute_game(self):
            for agent in self.agents:
                agent.reward = float(agent.receive_action() == agent.agent_id)
                agent.send_reward()

    learned = run(Pair(), "q-learning", regroup={"second": 1}, learn_games=200, test_games=0)
    assert means(run(Pair(), policies=learned.folder, learn_games=0)) == {"agent": 1, "second": 1}


def test_a_comparison_ranks_a_regrouped_team_whatever_its_name(tmp_path):
    entries = ("--agent", "red:side=q-learning", "--agent", "red:side=random")
    cli("compare", "crew.py", "--regroup", "red:side=red_*", *entries, "--out", "ranked", cwd=tmp_path)
    content = json.loads((tmp_path / "ranked/ranking.json").read_text())
    best = content["rankings"][0]["entries"][0]
    assert (content["team"], best["agent"], best["mean"]) == ("red:side", "q-learning", 1)


def test_long_names_with_any_signs_work_in_options_files_and_records(run, tmp_path):
    ids = ["red=a=b", "red=a=c", "ns:red", "ns:blue=rate=1/" + "é" * 492 + "."]
    assert len(ids[-1].encode()) == 1000
    start = ("run", "crew.py", "--in-process", "--set", f"ids={ids!r}")
    agents = [word for own in ids for word in ("--agent", f"{own}=q-learning:discount=0.5")]
    cli(*start, *agents, "--out", "x=y", cwd=tmp_path)
    assert means(run("x=y/experiment.toml")) == dict.fromkeys(ids, 1)
    raised = ("--agent", f"{ids[-1]}=q-learning:max_states=99999999")
    cli("resume", "x=y", "--in-process", "--learn-games", 400, *raised, cwd=tmp_path)
    frozen = [word for own in ids for word in ("--policy", f"{own}=x=y", "--freeze", own)]
    cli(*start, *frozen, "--out", "frozen", cwd=tmp_path)
    assert {(row["team"], row["return"]) for row in games(tmp_path / "frozen")} == {
        (own, "1.0") for own in ids
    }


@pytest.mark.parametrize(
    ("text", "names", "team"),
    [
        ("Mine:rival=random", ["crew"], ""),
        ("Mine:rival=random", ["Mine:rival"], "Mine:rival"),
        ("a=b=ppo:rate=1", [], "a=b"),
        ("a=ppo:rate=1,depth=2", ["a"], "a"),
    ],
)
def test_a_colon_starts_an_agents_options_unless_a_teams_name_holds_it(text, names, team):
    assert split_agent(text, names) == (team, text.removeprefix(f"{team}="))


def test_a_policy_whose_folder_is_missing_is_split_at_the_first_sign():
    assert split_policy("crew=runs/a=b") == ("crew", "runs/a=b")
